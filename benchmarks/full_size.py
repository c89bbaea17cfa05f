"""The three roles on a full-size cluster: the delay of an alert, memory, and recovery."""

import itertools
import json
import signal
import statistics
import threading
import time
from contextlib import ExitStack, closing

from benchmarks.cluster import MASTERS, POLICY
from benchmarks.measure import cpu, report
from benchmarks.serving import RATE, apply, ask, paced, serving
from streamer.model.times import millis
from tests import builders as b
from tests.lab import standins
from tests.lab.broker import Broker
from tests.lab.processes import Streamer, memory, wait_for

_SECONDS = 60


def _catch_up(plane, hook, name):
    """The detector starts behind the whole first list. With each alert that is waited for, it is less behind."""
    for pod in (f"{name}-{nth}".lower() for nth in ("first", "second", "third")):
        plane.create(b.pod(pod, MASTERS[0], "agents"))
        wait_for(lambda pod=pod: any(r["subject"]["name"] == pod for r in hook.accepted), f"the alert for {pod}", 300)


def _warm_up(plane, cluster):
    """Runs the load until the API server's heap has stopped growing.

    Until then, its page faults take the core that is left, and it sends its events seconds late.
    """
    before = 0
    while memory(plane.apiserver.child.pid) > before * 1.005:
        before = memory(plane.apiserver.child.pid)
        paced(plane, cluster.churn(RATE * 5))


def _latency(plane, cluster, hook, name):
    """Pods are put on a master, and with every twentieth a master's guard blips. Each is timed to the webhook."""
    made, rates = {}, []
    load = threading.Thread(target=lambda: rates.append(paced(plane, cluster.churn(RATE * _SECONDS))))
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
    report(f"{name}: load reached", rates[0], "/s", at_least=RATE - 50)
    for (leg, delays), target in zip(legs.items(), (3, None, None), strict=True):
        detail = f"{len(delays)} faults, median {statistics.median(delays):.2f} s" if target else ""
        report(f"{name}: {leg}, p99", sorted(delays)[len(delays) * 99 // 100], "s", detail, at_most=target)


def _full_size(folder, plane, cluster, name, log):
    with ExitStack() as stack:
        hook = stack.enter_context(closing(standins.Receiver()))
        # A keyframe is due again as soon as one ends.
        settings = {"log": {"keyframe_hours": 0.0001}, "sinks": [{"name": "hook", "type": "webhook", "url": hook.url}]}
        (config := folder / "config.yaml").write_text(json.dumps(settings | POLICY))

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
        _warm_up(plane, cluster)
        _catch_up(plane, hook, name)
        sharers = {"watch": watch, "detect": detect, "deliver": deliver, "server": plane.apiserver, "etcd": plane.etcd}
        began, before = time.monotonic(), {who: cpu(process.child.pid) for who, process in sharers.items()}
        _latency(plane, cluster, hook, name)
        took = time.monotonic() - began
        cores = {who: (cpu(process.child.pid) - before[who]) / took for who, process in sharers.items()}
        shares = ", ".join(f"{who} {share:.2f}" for who, share in cores.items())
        report(f"{name}: CPU meanwhile", sum(cores.values()), "cores", shares)

        missed = list(cluster.churn(600))  # encoding needs the server
        watch.signal(signal.SIGSTOP)
        plane.apiserver.kill()
        apply(plane, missed)
        plane.compact()
        plane.start_apiserver(900)  # it reads every pod before it is ready
        watch.signal(signal.SIGCONT)
        relist = '"kind": "Pod", "reason": "the server no'
        wait_for(lambda: '"event": "watching"' in watch.logged().partition(relist)[2], watch.logged, 900, 1)
        time.sleep(15)
        for role, process, most in (("watch, through a relist", watch, 300), ("detect", detect, 250)):
            report(f"{name}: peak memory of {role}", memory(process.child.pid), "MiB", at_most=most)
        for role, process, event in (("watch", watch, "watching"), ("detect", detect, "detecting")):
            process.kill()
            detail, most = ("", 10) if role == "detect" else (f"the first list took {listing:.0f} s", None)
            report(f"{name}: recovery of {role}", timed(process, event), "s", detail, at_most=most)


def full_size(folder):
    with serving() as (plane, cluster):
        _full_size(folder, plane, cluster, "SQLite", log := folder / "log.db")
        last = "(SELECT value FROM meta WHERE name = 'position watch')"
        end = f"(SELECT min(offset) FROM events WHERE key = 'keyframe-end' AND offset > {last})"
        size = ask(
            log, f"SELECT sum(length(value)) FROM events WHERE key = 'listed' AND offset BETWEEN {last} AND {end}"
        )
        report("one keyframe, uncompressed", size / 2**20, "MiB")
        with Broker(folder / "broker") as broker:
            _full_size(folder, plane, cluster, "Kafka", broker.url)
