"""Through the log: the Kafka back end's rate, a fleet in one detector, and a backlog drained to a sink."""

import asyncio
import json
import pickle
import time
from contextlib import aclosing, asynccontextmanager, closing

import aiohttp
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from confluent_kafka.admin import NewTopic
from msgspec.structs import replace

from benchmarks.cluster import Cluster
from benchmarks.measure import cost, cpu, python, ratio, report
from benchmarks.serving import ask
from streamer.log import open_log, stored
from streamer.log.records import outgoing_event, outgoing_violation
from streamer.log.settings import LogSettings
from streamer.model.events import Change
from streamer.model.secrets import Secret
from streamer.sinks import http, make_sink
from streamer.sinks.api import ACCEPTED, Item
from streamer.sinks.settings import Otlp
from streamer.sources.trim import DECODERS
from tests import builders as b
from tests.lab import standins, tools
from tests.lab.broker import Broker
from tests.lab.processes import Process, Streamer, free_port, memory, wait_for
from tests.timeline import START, Timeline

_IDLE = 30  # seconds; an idle reader has chores every 5 and every 15, and a short sample may miss them
_BARE_POSTS = """
import asyncio, pickle, sys, aiohttp
async def main(batches):
    async with aiohttp.ClientSession(headers={"Authorization": sys.argv[3]}) as session:
        for body in batches:
            async with session.post(sys.argv[2], data=body) as response:
                await response.read()
asyncio.run(main(pickle.load(open(sys.argv[1], "rb"))))
"""


@asynccontextmanager
async def prepared(location, name, **settings):
    async with aclosing(await open_log(str(location), LogSettings(**settings), create=True)) as log:
        await (cluster := log.cluster(name)).prepare()
        yield cluster


async def _rate(count, work):
    began = time.monotonic()
    await work
    return count / (time.monotonic() - began)


async def _kafka_round(broker, events, name):
    async with prepared(broker.url, name) as ours, prepared(broker.url, f"{name}-bare") as other:
        return await _rates(broker, events, ours, other.partition("events").topic)


async def _rates(broker, events, ours, bare):
    """Ours also encodes, adds the CloudEvents headers and commits transactions; then decodes."""
    ready = [(record.key.encode(), record.value) for event in events for record in outgoing_event(event)]

    async def commit(writer):
        for start in range(0, len(events), 5000):  # the watcher's backlog
            await writer.commit([record for event in events[start : start + 5000] for record in outgoing_event(event)])

    async def send(producer):
        for key, value in ready:
            await producer.send(bare, value, key)
        await producer.flush()

    async def read():
        assert sum([len(batch) async for batch in stored.events(ours, 0)]) == len(events)

    async def consume():
        async with AIOKafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest") as consumer:
            consumer.assign([TopicPartition(bare, 0)])
            for _ in events:
                await consumer.getone()

    async with ours.writer("watch") as writer, AIOKafkaProducer(bootstrap_servers=broker.address) as producer:
        return [await _rate(len(events), work) for work in (commit(writer), send(producer), read(), consume())]


def kafka(folder):
    pods = (DECODERS["Pod"].decode(pod.body).trim() for _, pod in Cluster().churn(100_000, status_updates=0))
    events = [Change(time=START + n, verb="update", object=pod, resource_version=str(n)) for n, pod in enumerate(pods)]
    with Broker(folder) as broker:
        rounds = [asyncio.run(_kafka_round(broker, events, f"round{n}")) for n in range(4)][1:]  # one warms the JVM
    committed, sent, read, consumed = (sorted(rates)[1] for rates in zip(*rounds, strict=True))
    ratio("Kafka: written against a bare send() loop", committed, sent, "records/s", at_least=1)
    ratio("Kafka: read and decoded against a bare consumer", read, consumed, "records/s")
    size = sum(file.stat().st_size for file in folder.glob("data/streamer.events.round1-0/*.log"))
    report("Kafka: bytes per change, in full batches", size / len(events), "B")


def fleet(folder):
    timeline = Timeline(b.master(), b.worker(), *(b.pod(f"p{n}", "worker-0") for n in range(300)))
    timeline.wait(5).put(b.master(taints=[])).wait(5)

    async def feed(names):
        for name in names:
            async with prepared(broker.url, name) as cluster:
                await timeline.write(cluster)

    def serve(clusters):
        began = time.monotonic()
        detect = Streamer(folder / f"detect-{clusters}", "detect", "--log", broker.url).start()
        wait_for(lambda: detect.logged().count('"detecting"') >= clusters, detect.logged, 300)
        took = time.monotonic() - began
        for n in range(clusters):
            wait_for(lambda n=n: broker.messages(f"streamer.violations.c{n}"), "each cluster's violation")
        before = cpu(detect.child.pid)
        time.sleep(_IDLE)
        measured = memory(detect.child.pid), (cpu(detect.child.pid) - before) / _IDLE * 100, took
        detect.stop()
        return measured

    with Broker(folder / "broker") as broker:
        asyncio.run(feed(["c0"]))
        one = serve(1)
        asyncio.run(feed(f"c{n}" for n in range(1, 100)))
        hundred = serve(100)
    for index, (what, unit) in enumerate([("memory", "MiB"), ("idle CPU", "% of a core"), ("time to start", "s")]):
        ratio(f"100 clusters in one detector against one: {what}", hundred[index], max(one[index], 0.1), unit)


def drain(folder):
    """The receiver is the tests' Splunk stand-in, which parses every event."""
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[]), b.pod("p", "master-0")).wait(5)
    stray = timeline.records()[-1]

    async def fill(log, count):
        async with prepared(log, "test") as cluster, cluster.writer("detect") as writer:
            await writer.commit([outgoing_violation(replace(stray, id=f"{n:016x}")) for n in range(count)])

    def rate(splunk):
        return len(splunk.accepted) / (splunk.requests[-1].time - splunk.requests[0].time)

    def ours_and_bare(name, count):
        asyncio.run(fill(log := folder / f"{name}.db", count))
        with closing(standins.Splunk()) as splunk:
            sink = {"name": "siem", "type": "splunk", "url": splunk.url, "token": standins.TOKEN}
            (config := folder / "config.yaml").write_text(json.dumps({"sinks": [sink]}))
            deliver = Streamer(folder / name, "deliver", "--log", log, "--config", config).start()
            wait_for(lambda: len(splunk.accepted) >= count, deliver.logged, every=0.2)
            ours, peak = rate(splunk), memory(deliver.child.pid)
            deliver.stop()
            (batches := folder / "batches").write_bytes(pickle.dumps([request.body for request in splunk.requests]))
        del splunk
        with closing(standins.Splunk()) as splunk:
            cost(*python(_BARE_POSTS, batches, f"{splunk.url}/services/collector/event", f"Splunk {standins.TOKEN}"))
            return ours / rate(splunk), ours, rate(splunk), peak

    _, ours, bare, peak = sorted(ours_and_bare(f"round{n}", 100_000) for n in range(3))[1]
    ratio("a backlog of 100,000 against a bare aiohttp loop", ours, bare, "records/s", at_least=0.5)
    ratio(
        "deliver: memory against a tenth of that backlog", peak, ours_and_bare("tenth", 10_000)[3], "MiB", at_most=1.1
    )


def drain_to_streams(folder):
    """The `otlp` sink to the collector's own receiver, and the `kafka` sink to a broker. Start-up is not counted."""
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[]), b.pod("p", "master-0")).wait(5)
    stray, port = timeline.records()[-1], free_port()
    violations = [replace(stray, id=f"{n:016x}") for n in range(100_000)]

    async def fill(log, count):
        async with prepared(log, "test") as cluster, cluster.writer("detect") as writer:
            await writer.commit(map(outgoing_violation, violations[:count]))

    def drained(sink, count):
        """Returns records a second, and the peak memory."""
        asyncio.run(fill(log := folder / f"{sink['type']}-{count}.db", count))
        (config := folder / "config.yaml").write_text(
            json.dumps({"sinks": [sink | {"name": "s", "rules": [stray.rule]}]})
        )
        deliver = Streamer(log.with_suffix(""), "deliver", "--log", log, "--config", config).start()
        deliver.wait_logged("delivering")
        began, last = (
            time.monotonic(),
            "SELECT max(json_extract(CAST(value AS TEXT), '$.offsets.violations')) FROM deliveries",
        )
        wait_for(lambda: (ask(log, last) or 0) >= count, deliver.logged)
        measured = count / (time.monotonic() - began), memory(deliver.child.pid)
        deliver.stop()
        return measured

    async def bare_posts(sink):
        bodies = []

        async def keep(url, body, headers):
            bodies.append(body)
            return http.Answer(ACCEPTED)

        sink.post = keep
        for start in range(0, len(violations), sink.batch):
            await sink.send(list(map(Item.of, violations[start : start + sink.batch])))

        async def post():
            for body in bodies:
                async with session.post(f"{sink.url}/v1/logs", data=body, raise_for_status=True) as response:
                    await response.read()

        async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
            return await _rate(len(violations), post())

    async def bare_sends(broker):
        values = [Item.of(each).json for each in violations]

        async def send():
            for value in values:
                await producer.send("out", value, b"key")
            await producer.flush()

        async with AIOKafkaProducer(bootstrap_servers=broker.address, enable_idempotence=True) as producer:
            return await _rate(len(values), send())

    def compare(sink, bare):
        (_, small), (ours, peak) = drained(sink, 10_000), drained(sink, 100_000)
        ratio(
            f"{sink['type']}: a backlog of 100,000 against a bare client",
            ours,
            asyncio.run(bare),
            "records/s",
            at_least=0.5,
        )
        ratio(f"{sink['type']}: memory against a tenth of that backlog", peak, small, "MiB", at_most=1.1)

    url = f"http://127.0.0.1:{port}"
    receiver = Process([tools.otlp_receiver(), f"127.0.0.1:{port}"], folder / "receiver").start()
    compare({"type": "otlp", "url": url}, bare_posts(make_sink(Otlp(name="s", url=Secret(url)))))
    receiver.kill()
    with Broker(folder / "broker") as broker:
        admin = broker.admin()
        admin.create_topics([NewTopic("out", 1)])["out"].result()
        compare({"type": "kafka", "brokers": [broker.address], "topic": "out"}, bare_sends(broker))
