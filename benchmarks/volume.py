"""100,000 open violations: the memory of each role, the size of a checkpoint, and the console."""

import asyncio
import json
import statistics
import time
import urllib.request
from contextlib import closing

import orjson
from msgspec.structs import replace

from benchmarks import inputs
from benchmarks.cluster import MASTERS, Cluster, capture_line
from benchmarks.logs import prepared
from benchmarks.measure import cost, ratio, report, streamer
from benchmarks.serving import ask
from streamer.log.records import outgoing_violation
from streamer.sources.trim import DECODERS
from tests import builders as b
from tests.lab import standins
from tests.lab.broker import Broker
from tests.lab.processes import Streamer, free_port, memory, wait_for
from tests.timeline import Timeline

OPEN = 100_000


def _storm():
    """The pods land while the masters have no guard, so each has a cause and a binding to remember."""
    cluster = Cluster(50, OPEN + 600)
    timeline = Timeline(*(b.master(name) for name in MASTERS), b.worker(), start=int(time.time() - 600) * 1000).wait(5)
    timeline.put(*(b.master(name, []) for name in MASTERS))
    for n in range(OPEN):
        pod = DECODERS["Pod"].decode(cluster.replica(n, node=MASTERS[n % 3]).body).trim()
        timeline.put_trimmed(replace(pod, node=""), pod)
    return timeline.put(*map(b.master, MASTERS)).wait(5).keyframe().wait(1)


def volume(folder):
    log, timeline = folder / "log.db", _storm()

    async def write():
        async with prepared(log, "test") as cluster:
            return (await timeline.write(cluster))[-1]

    last = asyncio.run(write())
    detect = Streamer(folder / "detect", "detect", "--log", log).start()
    position = "SELECT coalesce(max(value), 0) FROM meta WHERE name = 'position detect'"
    wait_for(lambda: ask(log, position) > last, detect.logged, 600, 0.5)
    report("100,000 open: peak memory of detect", memory(detect.child.pid), "MiB", at_most=300)
    detect.kill()
    assert f'"open": {OPEN}' in detect.start().wait_logged('"detecting"', timeout=600).logged()
    report("100,000 open: the same, after a restart", memory(detect.child.pid), "MiB", at_most=300)
    detect.kill()
    report("100,000 open: a checkpoint", ask(log, "SELECT sum(length(value)) FROM checkpoints") / 1e6, "MB", at_most=30)
    for flags in ((), ("--detail",), ("-o", "jsonl")):
        peak = cost(*streamer("status", "--log", log, *flags)).peak
        report(f"100,000 open: status {' '.join(flags)}", peak, "MiB", at_most=150)
    with closing(standins.Receiver()) as pager, closing(standins.Slack()) as chat:
        pager.take = lambda request, half: (pager.accepted.append(request.body.count(b"alertname")), (200, ""))[1]
        sinks = [
            {"name": "a", "type": "alertmanager", "url": pager.url},
            {"name": "s", "type": "slack", "url": chat.url},
        ]
        (config := folder / "config.yaml").write_text(json.dumps({"sinks": sinks}))
        deliver = Streamer(folder / "deliver", "deliver", "--log", log, "--config", config).start()
        wait_for(lambda: sum(pager.accepted) >= 2 * OPEN and chat.accepted, deliver.logged, 600, 0.5)
        report("100,000 open: deliver, to Alertmanager and Slack", memory(deliver.child.pid), "MiB", at_most=150)
        deliver.kill()


def console(folder):
    """100 clusters on Kafka. Each has ten incidents, of one violation or of a hundred."""
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.pod("p", "master-0")).wait(5)
    (stray,) = timeline.records()

    async def fill(start, end):
        for number in range(100):
            alike = (
                replace(stray, id=f"{number:08x}{n:08x}", cluster=f"c{number}", incident=f"{number:08x}{n % 10}")
                for n in range(start, end)
            )
            async with prepared(broker.url, f"c{number}") as cluster, cluster.writer("detect") as writer:
                if not start:
                    await timeline.write(cluster)
                await writer.commit(map(outgoing_violation, alike))

    def fetch(path):
        began = time.monotonic()
        body = urllib.request.urlopen(f"http://{address}{path}", timeout=120).read()
        return time.monotonic() - began, body

    def measured(total):
        serve = (
            Streamer(folder / f"serve-{total}", "serve", broker.url, "--web", address).start().wait_logged("serving")
        )

        def loaded():
            items = json.loads(fetch("/api/v1/clusters")[1])["items"]  # a 503 until then
            return sum(each["open"].get("critical", 0) for each in items) == total and "unknown" not in str(items)

        wait_for(loaded, serve.logged, 600, 1)
        times = [statistics.median(fetch(path)[0] for _ in range(21)) * 1000 for path in ("/", "/api/v1/violations")]
        size = max(
            len(fetch(path)[1]) for path in ("/", "/clusters/c0", f"/violations/{0:016x}", f"/incidents/{0:09x}")
        )
        peak = memory(serve.child.pid)
        serve.kill()
        return *times, size, peak

    address = f"127.0.0.1:{free_port()}"
    with Broker(folder / "broker") as broker:
        asyncio.run(fill(0, 10))
        few = measured(1000)
        asyncio.run(fill(10, 1000))
        many = measured(OPEN)
    ratio("console: the fleet page, 100,000 open against 1,000", many[0], few[0], "ms", at_most=2)
    ratio("console: a first page of violations, the same", many[1], few[1], "ms", at_most=2)
    report("console: the largest page", many[2] / 1e6, "MB", at_most=1)
    report("console: peak memory", many[3], "MiB", at_most=300)


def churned_nodes(folder):
    """`report` of a log in which nodes came and went, each with a start-up taint and a label that came later."""

    def export(nodes):
        timeline = Timeline(b.master(), b.worker())
        for n in range(nodes):
            name, labels = f"spot-{n}.compute.example.test", {f"example.test/label-{key}": str(n) for key in range(20)}
            timeline.put(b.worker(name, [b.STARTING], labels, ready=False)).wait(5).put(b.worker(name, (), labels))
            timeline.wait(50).delete(b.worker(name))
        (path := folder / f"{nodes}.jsonl").write_bytes(timeline.wait(5).export())
        return path

    few, many = (cost(*streamer("report", export(n), "--out", folder / "report.html")).peak for n in (5000, 20_000))
    ratio("report: memory for 20,000 nodes that came and went, against 5,000", many, few, "MiB", at_most=1.2)


def finding_things(folder):
    """The search and a workload's page, on an export of a full-size cluster with 200 violations."""
    address = f"127.0.0.1:{free_port()}"
    strays = (capture_line(5000 + n, b"ADDED", orjson.dumps(b.pod(f"p{n}", MASTERS[0], "agents"))) for n in range(200))
    end = capture_line(20_000, b"MODIFIED", orjson.dumps(b.namespace("agents")))
    with inputs.capture(events=0).open("rb") as listing:
        capture = inputs.write(folder / "capture", listing, strays, [end])
    cost(*streamer("export", capture, "--out", export := folder / "export.gz"))
    serve = Streamer(folder / "serve", "serve", export, "--web", address).start().wait_logged("serving", timeout=300)

    def fetch(path):
        began = time.monotonic()
        body = urllib.request.urlopen(f"http://{address}{path}", timeout=300).read()
        return (time.monotonic() - began) * 1000, len(body)

    def usual(path):
        return statistics.median(fetch(path)[0] for _ in range(21))

    pages = {"a search": "/search?q=service-77", "a workload's page": "/clusters/default/Deployment/team-7/service-7"}
    for what, path in pages.items():
        report(f"console: {what}, the first time", fetch(path)[0] / 1000, "s")
        ratio(
            f"console: {what} after that, against a first page of violations",
            usual(path),
            usual("/api/v1/violations"),
            "ms",
            at_most=5,
        )
    largest = max(fetch(f"/clusters/default/{tab}")[1] for tab in ("nodes", "workloads", "policy"))
    report("console: the largest tab", largest / 1e6, "MB", at_most=1)
    report("console: memory", memory(serve.child.pid), "MiB", at_most=400)
    serve.kill()
