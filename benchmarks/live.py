"""The roles against a real kube-apiserver. Pods go straight into its etcd, the one way to make them fast enough."""

import itertools
import json
import os
import signal
import sqlite3
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager

from benchmarks.cluster import MASTERS, Cluster
from benchmarks.measure import cost, cpu, python, ratio, report
from benchmarks.protobuf import Protobuf
from streamer.model.times import millis
from tests import builders as b
from tests.lab import standins
from tests.lab.broker import Broker
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import Streamer, memory, wait_for

_LIBRARY_WATCH = """
import asyncio, sys
from kubernetes_asyncio import client, config, watch
async def main(kubeconfig, version, events):
    await config.load_kube_config(kubeconfig)
    async with client.ApiClient() as api, watch.Watch() as watcher:
        left = int(events)
        async for _ in watcher.stream(client.CoreV1Api(api).list_pod_for_all_namespaces, resource_version=version):
            if not (left := left - 1):
                return
asyncio.run(main(*sys.argv[1:]))
"""
_RATE, _SECONDS = 1000, 60
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


def _apply(plane, events):
    plane.store_raw(
        (b"/registry/pods/%b/%b" % (pod.namespace, pod.name), None if type_ == b"DELETED" else pod.body)
        for type_, pod in events
    )


def _paced(plane, events):
    """At `_RATE` a second. Returns the rate that was reached."""
    began, sent = time.monotonic(), 0
    while part := list(itertools.islice(events, 50)):
        time.sleep(max(began + sent / _RATE - time.monotonic(), 0))
        _apply(plane, part)
        sent += len(part)
    return sent / (time.monotonic() - began)


@contextmanager
def _serving(*size):
    """Without its watch cache, the server can send any stream twice, and holds 150,000 pods in little memory."""
    with ExitStack() as stack:
        in_memory = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))  # the disk is left to the log
        plane = ControlPlane(in_memory, controllers=False, flags=["--watch-cache=false"])
        # With so small a heap, Go would collect all the time, and the server could not keep up with the load.
        plane.apiserver.env = os.environ | {"GOGC": "400"}
        stack.enter_context(plane)
        plane.make_openshift(b.scheduler())
        cluster = Cluster(*size, encode=Protobuf(plane).pod)
        plane.store(cluster.all_but_pods())
        _apply(plane, ((b"ADDED", pod) for pod in cluster.pods()))
        yield plane, cluster


def _ask(log, query, *values):
    with closing(sqlite3.connect(log)) as db:
        return db.execute(query, values).fetchone()[0]


def _wait_keyframe(log):
    wait_for(lambda: _ask(log, "SELECT count(*) FROM meta WHERE name = 'position watch'"), "a keyframe", 600, 0.5)


def watcher(folder):
    events, log = 30_000, folder / "log.db"

    def cpu_per_event(before, marker):
        plane.create(b.pod(marker, namespace="agents"))
        logged = "SELECT count(*) FROM (SELECT key FROM events ORDER BY offset DESC LIMIT 100) WHERE key = ?"
        wait_for(lambda: _ask(log, logged, f"Pod/agents/{marker}"), "the log to hold the last change", 120, 0.2)
        return (cpu(watch.child.pid) - before) / events * 1e6

    def on_a_backlog(marker):
        """The library cannot keep the pace, so it is always reading a backlog. Give the watcher one too."""
        watch.signal(signal.SIGSTOP)
        version = plane.call("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
        _apply(plane, cluster.churn(events))
        one, before = cost(*python(_LIBRARY_WATCH, plane.kubeconfig(), version, 1)).cpu, cpu(watch.child.pid)
        watch.signal(signal.SIGCONT)  # both at once, so that a slow spell of the machine hits them alike
        many = cost(*python(_LIBRARY_WATCH, plane.kubeconfig(), version, 10_001)).cpu
        return (many - one) / 10_000 * 1e6, cpu_per_event(before, marker)

    with _serving(500, 15_000) as (plane, cluster):
        watch = Streamer(folder / "watch", "watch", "--log", log, "--kubeconfig", plane.kubeconfig()).start()
        watch.wait_logged('"watching"', timeout=300)
        _wait_keyframe(log)
        size, before = _ask(log, _SIZE), cpu(watch.child.pid)
        _paced(plane, cluster.churn(events))
        paced, grown = cpu_per_event(before, "paced"), _ask(log, _SIZE) - size
        library, ours = map(statistics.median, zip(*(on_a_backlog(f"backlog-{n}") for n in range(3)), strict=True))
        watch.stop()
        assert "changes may have been missed" not in watch.logged()
    ratio("watcher: the library's CPU per event against ours", library, ours, "µs", at_least=30)
    ratio("watcher: the same, with ours fed 1,000 events a second", library, paced, "µs", at_least=30)
    report("SQLite: bytes per change", grown / (events // 2), "B")


def _catch_up(plane, hook, name):
    """The detector starts behind the whole first list. With each alert that is waited for, it is less behind."""
    for pod in (f"{name}-{nth}".lower() for nth in ("first", "second", "third")):
        plane.create(b.pod(pod, MASTERS[0], "agents"))
        wait_for(lambda pod=pod: any(r["subject"]["name"] == pod for r in hook.accepted), f"the alert for {pod}", 300)


def _latency(plane, cluster, hook, name):
    """Four pods a second are put on masters, and a master's guard blips every 5 s. Each is timed to the webhook."""
    made, rates = {}, []
    load = threading.Thread(target=lambda: rates.append(_paced(plane, cluster.churn(_RATE * _SECONDS))))
    load.start()
    for n in itertools.takewhile(lambda _: load.is_alive(), itertools.count()):
        # A fault exists once the API server has accepted it.
        plane.create(b.pod(f"{name}-{n}".lower(), MASTERS[0], "agents"))
        made[f"{name}-{n}".lower()] = time.monotonic()
        if n % 20 == 0:
            plane.set_taints(MASTERS[1])
            made[n // 20] = time.monotonic()
            plane.set_taints(MASTERS[1], b.GUARD)
        time.sleep(0.25)

    def alerts():
        blips, arrived = itertools.count(), {}
        for request in list(hook.requests):
            record = json.loads(request.body)
            if record["state"] == "open":
                subject = record["subject"]
                arrived[subject["name"] if subject["kind"] == "Pod" else next(blips)] = request.time, record
        return made.keys() <= arrived.keys() and [(moment, *arrived[fault]) for fault, moment in made.items()]

    epoch, taken = time.time() - time.monotonic(), wait_for(alerts, "every alert", 300, 1)
    legs = {
        "fault to webhook": [heard - moment for moment, heard, _ in taken],
        "of which, until the watcher has it": [millis(r["since"]) / 1000 - epoch - moment for moment, _, r in taken],
        "of which, after the hold": [heard + epoch - millis(r["opened"]) / 1000 for _, heard, r in taken],
    }
    report(f"{name}: load reached", rates[0], "/s", at_least=_RATE - 50)
    for (leg, delays), target in zip(legs.items(), (3.5, None, None), strict=True):
        detail = f"{len(delays)} faults, median {statistics.median(delays):.2f} s"
        report(f"{name}: {leg}, p99", sorted(delays)[len(delays) * 99 // 100], "s", detail, at_most=target)


def _full_size(folder, plane, cluster, name, log):
    with ExitStack() as stack:
        hook = stack.enter_context(closing(standins.Receiver()))
        # A keyframe is due again as soon as one ends.
        settings = {"log": {"keyframe_hours": 0.0001}, "sinks": [{"name": "hook", "type": "webhook", "url": hook.url}]}
        (config := folder / "config.yaml").write_text(json.dumps(settings))

        def start(role, *flags):
            process = Streamer(folder / f"{name}-{role}", role, "--log", log, "--config", config, *flags)
            stack.callback(process.kill)
            return process

        def timed(process, event):
            began = time.monotonic()
            process.start().wait_logged(f'"{event}"', timeout=900)
            return time.monotonic() - began

        watch, detect, deliver = start("watch", "--kubeconfig", plane.kubeconfig()), start("detect"), start("deliver")
        listing = timed(watch, "watching")
        timed(detect, "detecting")
        timed(deliver, "delivering")
        _catch_up(plane, hook, name)
        sharers = {"watch": watch, "detect": detect, "deliver": deliver, "server": plane.apiserver, "etcd": plane.etcd}
        began, before = time.monotonic(), {who: cpu(process.child.pid) for who, process in sharers.items()}
        _latency(plane, cluster, hook, name)
        took = time.monotonic() - began
        for who, process in sharers.items():
            report(f"{name}: CPU of {who} meanwhile", (cpu(process.child.pid) - before[who]) / took, "cores")

        missed = list(cluster.churn(600))  # encoding needs the server
        watch.signal(signal.SIGSTOP)
        plane.apiserver.kill()
        _apply(plane, missed)
        plane.compact()
        plane.start_apiserver(900)  # it reads every pod before it is ready
        watch.signal(signal.SIGCONT)
        relist = '"kind": "Pod", "reason": "the server no'
        wait_for(lambda: '"event": "watching"' in watch.logged().partition(relist)[2], watch.logged, 900, 1)
        time.sleep(15)
        for role, process in (("watch, through a relist", watch), ("detect", detect)):
            report(f"{name}: peak memory of {role}", memory(process.child.pid), "MiB", at_most=250)
        for role, process, event in (("watch", watch, "watching"), ("detect", detect, "detecting")):
            process.kill()
            ratio(f"{name}: recovery of {role} against the first list", timed(process, event), listing)


def full_size(folder):
    with _serving() as (plane, cluster):
        _full_size(folder, plane, cluster, "SQLite", log := folder / "log.db")
        last = "(SELECT value FROM meta WHERE name = 'position watch')"
        end = f"(SELECT min(offset) FROM events WHERE key = 'keyframe-end' AND offset > {last})"
        size = _ask(
            log, f"SELECT sum(length(value)) FROM events WHERE key = 'listed' AND offset BETWEEN {last} AND {end}"
        )
        report("one keyframe, uncompressed", size / 2**20, "MiB")
        with Broker(folder / "broker") as broker:
            _full_size(folder, plane, cluster, "Kafka", broker.url)
