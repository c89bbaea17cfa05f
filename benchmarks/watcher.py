"""The watcher's CPU per event, beside that of a client-go informer on the same stream; and a quiet cluster's volume."""

import statistics
import subprocess
import time
from pathlib import Path

from benchmarks import objects
from benchmarks.measure import RELEASE, cpu, ratio, released_streamer, report
from benchmarks.recorded import recorded_pods
from benchmarks.serving import ask, paced, serving
from tests import builders as b
from tests.lab import tools
from tests.lab.broker import Broker
from tests.lab.processes import STREAMER, Process, Streamer, memory, wait_for

_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


def _informer():
    go, environment = tools.go()
    program = tools.LAB / "informer"
    subprocess.run([go, "build", "-o", program], cwd=Path(__file__).parent / "informer", env=environment, check=True)
    return program


def _watching(folder, plane, program=STREAMER):
    log = folder / "log.db"
    watch = Streamer(folder / "watch", "watch", "--log", log, "--kubeconfig", plane.kubeconfig(), program=program)
    watch.start().wait_logged('"watching"', timeout=300)
    wait_for(lambda: ask(log, "SELECT count(*) FROM meta WHERE name = 'position watch'"), "a keyframe", 600, 0.5)
    return watch, log


def _informing(folder, plane, program):
    informer = Process([program, plane.kubeconfig()], folder / "go").start()
    wait_for(lambda: "synced" in informer.out.read_text(), informer.logged, 300)
    return informer


def _first_lists(folder, plane, program):
    """Returns the server's CPU for our first list, and for the informer's.

    One list can cost the server three times as much as the next, when its heap has to grow or be collected.
    """
    ours, theirs = [], []
    for number in range(3):
        (scratch := folder / f"list-{number}").mkdir()
        before = cpu(plane.apiserver.child.pid)
        _informing(scratch, plane, program).kill()
        between = cpu(plane.apiserver.child.pid)
        watch, _ = _watching(scratch, plane)
        watch.kill()
        theirs.append(between - before)
        ours.append(cpu(plane.apiserver.child.pid) - between)
    return statistics.median(ours), statistics.median(theirs)


def _beside_an_informer(folder, name, size, cached, load, events, pods):
    """Both read the same stream at once, so that a slow spell of the machine hits them alike."""
    program = _informer()

    def one_round(marker, *readers):
        """The CPU per event of each reader, and last of the API server."""
        processes = (*readers, plane.apiserver)
        before = [cpu(each.child.pid) for each in processes]
        # Each kubelet reports its node's status every five minutes. Here that is one event in fifty.
        reports = [cluster.worker(n % len(cluster.workers), heard=marker) for n in range(events // 50)]
        plane.store(reports)
        load(plane, cluster, events)
        plane.create(b.pod(marker, namespace="agents"))
        logged = "SELECT count(*) FROM (SELECT key FROM events ORDER BY offset DESC LIMIT 100) WHERE key = ?"
        if watch in readers:
            wait_for(lambda: ask(log, logged, f"Pod/agents/{marker}"), marker, 120, 0.2)
        if informer in readers:
            wait_for(lambda: marker in informer.out.read_text(), marker, 120, 0.2)
        return [(cpu(each.child.pid) - was) / events * 1e6 for each, was in zip(processes, before, strict=True)]

    with serving(*size, cached=cached, pods=pods) as (plane, cluster):
        plane.call("GET", "/api/v1/pods?limit=1", timeout=120)  # it waits for the cache to be filled
        listing = _first_lists(folder, plane, program)
        watch, informer = None, _informing(folder, plane, program)
        serving_the_informer = one_round("informer-alone", informer)[-1]
        watch, log = _watching(folder, plane)
        size = ask(log, _SIZE), ask(log, "SELECT count(*) FROM events")
        (last_release := folder / "last-release").mkdir()
        released, _ = _watching(last_release, plane, released_streamer(folder))
        rounds = [one_round(f"round-{n}", watch, informer, released) for n in range(3)]
        released.kill()
        ours, theirs, earlier, _ = map(statistics.median, zip(*rounds, strict=True))
        grown = (ask(log, _SIZE) - size[0]) / (ask(log, "SELECT count(*) FROM events") - size[1])
        peaks = memory(watch.child.pid), memory(informer.child.pid)
        informer.kill()
        serving_us = one_round("watch-alone", watch)[-1]
        watch.stop()
        assert "changes may have been missed" not in watch.logged()
    ratio(f"watcher, {name}: CPU per event against the informer", ours, theirs, "µs", at_most=0.75 if cached else 0.6)
    ratio(f"watcher, {name}: CPU per event against {RELEASE}", ours, earlier, "µs", at_most=1.05)
    ratio(f"watcher, {name}: peak memory against the informer", *peaks, "MiB", at_most=1)
    ratio(f"watcher, {name}: the server's CPU for the first list", *listing, at_most=1.5)
    ratio(f"watcher, {name}: the server's CPU per event", serving_us, serving_the_informer, "µs")
    report(f"watcher, {name}: bytes per record in SQLite", grown, "B")


def watcher(folder):
    def load(plane, cluster, events):
        paced(plane, cluster.churn(events))

    _beside_an_informer(folder, "steady", (500, 15_000), False, load, 15_000, objects.pod)


def watcher_in_bursts(folder):
    def load(plane, cluster, events):
        paced(plane, cluster.lives(events), rate=400, burst=20)

    _beside_an_informer(folder, "in bursts", (1000, 30_000), True, load, 6000, recorded_pods(folder))


def quiet(folder):
    """100 nodes and 3,000 pods, and no change: a day is four keyframes, and a tick every 10 s."""
    with serving(100, 3000) as (plane, _):
        watch, log = _watching(folder, plane)
        time.sleep(5)
        watch.stop()
    since = "offset >= (SELECT value FROM meta WHERE name = 'position watch')"
    keyframe = ask(log, f"SELECT sum(length(value)) FROM events WHERE key != 'tick' AND {since}")
    tick = ask(log, f"SELECT max(length(value)) FROM events WHERE key = 'tick' AND {since}")
    detail = f"keyframes of {keyframe / 1e6:.1f} MB, ticks of at most {tick} B"
    report("a quiet cluster: events in a day, uncompressed", (4 * keyframe + 8640 * tick) / 1e6, "MB", detail)


def quiet_on_kafka(folder):
    """The same cluster under `run`, with one sink: what one broker stores in 90 s, and for one keyframe."""

    def stored():
        ours, internal = ("data/streamer.*/*.log",), ("data/__consumer_offsets-*/*.log", "data/__transaction_*/*.log")
        return [sum(file.stat().st_size for each in them for file in folder.glob(each)) for them in (ours, internal)]

    (config := folder / "config.yaml").write_text(f"sinks: [{{name: file, type: file, path: {folder}/out.jsonl}}]")
    with serving(100, 3000) as (plane, _), Broker(folder) as broker:
        flags = ("--log", broker.url, "--kubeconfig", plane.kubeconfig(), "--config", config)
        run = Streamer(folder / "run", "run", *flags).start().ready()
        wait_for(lambda: broker.messages("streamer.checkpoints.lab"), "a keyframe", 300, 1)
        start = stored()[0]
        time.sleep(130)  # ticks are frequent for two minutes after a change
        before = stored()
        time.sleep(90)
        ours, internal = ((now - was) * 960 for now, was in zip(stored(), before, strict=True))
        run.stop()
    detail = f"four times the {start / 1e6:.2f} MB of its start, and {ours / 1e6:.1f} MB of ticks and cursors"
    report("a quiet cluster on Kafka: a day in its topics", (4 * start + ours) / 1e6, "MB", detail)
    report("a quiet cluster on Kafka: a day in the broker's own, before compaction", internal / 1e6, "MB")
