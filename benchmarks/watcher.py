"""The watcher's CPU per event, beside that of a client-go informer on the same stream; and a quiet cluster's volume."""

import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.measure import cpu, ratio, report
from benchmarks.serving import ask, paced, serving
from tests import builders as b
from tests.lab import tools
from tests.lab.broker import Broker
from tests.lab.processes import Process, Streamer, wait_for

_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


def _informer():
    go, environment = tools.go()
    program = tools.LAB / "informer"
    subprocess.run([go, "build", "-o", program], cwd=Path(__file__).parent / "informer", env=environment, check=True)
    return program


def _watching(folder, plane):
    watch = Streamer(folder / "watch", "watch", "--log", log := folder / "log.db", "--kubeconfig", plane.kubeconfig())
    watch.start().wait_logged('"watching"', timeout=300)
    wait_for(lambda: ask(log, "SELECT count(*) FROM meta WHERE name = 'position watch'"), "a keyframe", 600, 0.5)
    return watch, log


def watcher(folder):
    """Both at once, at 1,000 events a second, so that a slow spell of the machine hits them alike."""
    events, program = 20_000, _informer()

    def one_round(marker):
        before = [cpu(each.child.pid) for each in (watch, informer)]
        paced(plane, cluster.churn(events))
        plane.create(b.pod(marker, namespace="agents"))
        logged = "SELECT count(*) FROM (SELECT key FROM events ORDER BY offset DESC LIMIT 100) WHERE key = ?"
        wait_for(
            lambda: ask(log, logged, f"Pod/agents/{marker}") and marker in informer.out.read_text(), marker, 120, 0.2
        )
        return [(cpu(each.child.pid) - was) / events * 1e6 for each, was in zip((watch, informer), before, strict=True)]

    with serving(500, 15_000) as (plane, cluster):
        (watch, log), informer = _watching(folder, plane), Process([program, plane.kubeconfig()], folder / "go").start()
        wait_for(lambda: "synced" in informer.out.read_text(), informer.logged, 300)
        size = ask(log, _SIZE)
        ours, theirs = map(statistics.median, zip(*(one_round(f"round-{n}") for n in range(3)), strict=True))
        grown = ask(log, _SIZE) - size
        informer.kill()
        watch.stop()
        assert "changes may have been missed" not in watch.logged()
    ratio("watcher: CPU per event against a client-go informer", ours, theirs, "µs", at_most=0.75)
    report("SQLite: bytes per change", grown / (3 * events // 2), "B")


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
    """The same cluster under `run`, with one sink: what one broker stores in three minutes, and for one keyframe."""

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
        time.sleep(180)
        ours, internal = ((now - was) * 480 for now, was in zip(stored(), before, strict=True))
        run.stop()
    detail = f"four times the {start / 1e6:.2f} MB of its start, and {ours / 1e6:.1f} MB of ticks and cursors"
    report("a quiet cluster on Kafka: a day in its topics", (4 * start + ours) / 1e6, "MB", detail)
    report("a quiet cluster on Kafka: a day in the broker's own, before compaction", internal / 1e6, "MB")
