"""What Kubernetes' Events cost: in the log, for a real rollout; and in CPU and memory, at full size."""

import itertools
import threading
import time

import orjson

from benchmarks.cluster import policy_file
from benchmarks.measure import RELEASE, cpu, ratio, released_streamer, report
from benchmarks.serving import ask, paced, serving
from tests import builders as b
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import STREAMER, Streamer, memory, wait_for

_RATE, _SECONDS = 200, 15
_AN_HOUR = 36 * _RATE  # so many new Events that we keep, after which the server forgets the first
_SIZE = "SELECT sum(length(value)) FROM events"


def _event(name, reason, count):
    about = b.pod(f"service-{name}", namespace="team-0")
    return b"/registry/events/team-0/%b" % name.encode(), orjson.dumps(
        b.event(about, reason, f"What a kubelet or a controller has to say of service-{name}", name, count=count)
    )


def _stream():
    """Of each hundred: 79 of a routine reason, 10 of an unknown one, 10 repeats of one that we keep, and a new one."""
    for turn in itertools.count():
        yield from (_event(f"routine-{n}", "Pulled", turn) for n in range(79))
        yield from (_event(f"unknown-{n}", "SomeOperatorsOwn", turn) for n in range(10))
        yield from (_event(f"repeated-{n}", "FailedMount", turn) for n in range(10))
        yield _event(f"new-{turn}", "FailedMount", 1)
        if turn >= _AN_HOUR:
            yield _event(f"new-{turn - _AN_HOUR}", "FailedMount", 1)[0], None


def with_events(folder):
    """`watch` and `detect` on a full-size cluster."""
    flags = ("--log", folder / "log.db", "--config", policy_file(folder))
    with serving() as (plane, cluster):
        watch = Streamer(folder / "watch", "watch", *flags, "--kubeconfig", plane.kubeconfig()).start()
        watch.wait_logged("reading the whole cluster")
        detect = Streamer(folder / "detect", "detect", *flags).start()
        watch.wait_logged('"watching"', timeout=900)
        detect.wait_logged('"detecting"', timeout=900)
        used = None
        while used is None or cpu(watch.child.pid) + cpu(detect.child.pid) - used > 0.5:  # until both have caught up
            used = cpu(watch.child.pid) + cpu(detect.child.pid)
            time.sleep(3)
        _send_events(plane, cluster, watch, detect)
        logged = watch.logged()
        watch.stop()
        detect.stop()
    assert "cannot watch" not in logged, logged[-3000:]


def _send_events(plane, cluster, watch, detect):
    """The load beside them is 500 pod events a second, so that the server keeps up."""
    events = _stream()

    def send():
        began = time.monotonic()
        for tenth in range(10 * _SECONDS):
            time.sleep(max(began + tenth / 10 - time.monotonic(), 0))
            plane.store_raw(itertools.islice(events, _RATE // 10))

    def spent(*others):
        before = cpu(watch.child.pid)
        for thread in others:
            thread.start()
        paced(plane, cluster.churn(500 * _SECONDS), rate=500)
        for thread in others:
            thread.join()
        time.sleep(1)
        return cpu(watch.child.pid) - before

    rounds = [(spent(threading.Thread(target=send)), spent()) for _ in range(2)]
    ratio("the watcher's CPU with 200 Events a second, against none", *map(sum, zip(*rounds, strict=True)), at_most=1.2)
    resident = []
    for count in (100_000, 900_000):
        plane.store_raw(itertools.islice(events, count))
        time.sleep(5)
        resident.append([memory(role.child.pid, "VmRSS") for role in (watch, detect)])
    for role, process, early, late, most in zip(
        ("watch", "detect"), (watch, detect), *resident, (300, 250), strict=True
    ):
        report(f"with Events: peak memory of {role}", memory(process.child.pid), "MiB", at_most=most)
        ratio(f"with Events: {role} after a million, against after 100,000", late, early, "MiB", at_most=1.1)


def rollout(folder):
    """This release and the last each watch the real controllers replace 100 pods, with the audit log."""

    def roll_out(command):
        plane.shell(f"kubectl -n shop {command}; kubectl -n shop rollout status deploy/web --timeout=200s")
        wait_for(lambda: len(plane.items("/api/v1/namespaces/shop/pods")) == 100)
        time.sleep(3)

    with ControlPlane(folder / "plane", readies=True) as plane:
        plane.reset().create(b.workload("Deployment", "web", replicas=100, cpu="100m"))
        roll_out("get deploy")
        logs = {folder / "ours.db": STREAMER, folder / "released.db": released_streamer(folder)}
        flags = ("--kubeconfig", plane.kubeconfig(), "--audit-log", plane.audit_log)
        watchers = [Streamer(log, "watch", "--log", log, *flags, program=each).start() for log, each in logs.items()]
        for watcher in watchers:
            watcher.wait_logged('"watching"')
        time.sleep(3)
        before = [ask(log, _SIZE) for log in logs]
        roll_out("set env deploy/web RELEASE=next")
        grown = [(ask(log, _SIZE) - was) / 1000 for log, was in zip(logs, before, strict=True)]
        for watcher in watchers:
            watcher.stop()
    ratio(f"bytes in the log for a rollout of 100 pods, against {RELEASE}", *grown, "kB", at_most=1.5)
