"""The `kafka` and `otlp` sinks, with their real receivers."""

import asyncio
import json
import socket

import pytest
from confluent_kafka.admin import NewTopic
from msgspec.structs import replace

from streamer.delivery import retry
from streamer.sinks.api import Item, SendResult
from tests.integration.test_deliver import setup, strays  # noqa: F401
from tests.lab import tools
from tests.lab.broker import Broker
from tests.lab.processes import Process, free_port, wait_for
from tests.unit.sinks.test_sinks import NASTY, RECORDS, TRAIL, send_all


def create(broker, topic):
    admin = broker.admin()
    admin.create_topics([NewTopic(topic, 1)])[topic].result()


def test_a_topic_gets_what_a_file_gets_from_a_sqlite_log(broker, prefix, setup, start, tmp_path):  # noqa: F811
    create(broker, prefix)
    brokers, file = [broker.url.removeprefix("kafka://")], tmp_path / "out.jsonl"
    sinks = [
        {"name": "k", "type": "kafka", "brokers": brokers, "topic": prefix, "rules": ["pod-on-master"]},
        {"name": "f", "type": "file", "path": str(file), "events": True, "rules": ["pod-on-master"]},
    ]
    start("deliver", *setup(strays(4).wait(60).wait(60), sinks))

    def in_both():
        lines = set(file.read_bytes().splitlines()) if file.exists() else set()
        messages = broker.messages(prefix)
        return len(lines) == 12 and {each.value() for each in messages} == lines and messages

    of_one_pod = [json.loads(each.value()) for each in wait_for(in_both) if each.key() == b"test/Pod/shop/p0"]
    assert [each["state"] for each in of_one_pod if each["type"] == "violation"] == ["open", "resolved"]
    assert {each["verb"] for each in of_one_pod if each["type"] == "change"} == {"create", "delete"}


async def test_the_kafka_sink_classifies_what_goes_wrong(broker, prefix, sink):
    nobody = sink("kafka", brokers=[f"127.0.0.1:{free_port()}"], topic=prefix)
    assert (await nobody.send(TRAIL)).verdict is SendResult.RETRY
    made = sink("kafka", brokers=[broker.url.removeprefix("kafka://")], topic=prefix, timeout_seconds=60)
    assert (await made.send(TRAIL)).verdict is SendResult.PAUSE
    create(broker, prefix)

    async def go_on(*_):
        """A new topic may take a moment to be known."""

    await retry.deliver(made, [Item.of(NASTY)], go_on)
    assert json.loads(broker.messages(prefix)[0].value())["message"] == NASTY.message
    assert (await made.send([Item.of(replace(NASTY, message="x" * 2**21))])).verdict is SendResult.SPLIT


@pytest.mark.long
async def test_a_topic_gets_every_record_in_order_through_a_brokers_outage(tmp_path, sink):
    failures = []

    async def note(outcome, rejected):
        failures.append((outcome.verdict, rejected))

    with Broker(tmp_path) as broker:
        create(broker, "out")
        made = sink("kafka", brokers=[broker.url.removeprefix("kafka://")], topic="out", timeout_seconds=3)
        items = [Item.of(replace(RECORDS[0], id=f"{n:016x}")) for n in range(3000)]
        await retry.deliver(made, items[:1000], note)
        broker.process.kill()
        sending = asyncio.create_task(retry.deliver(made, items[1000:], note))
        while (SendResult.RETRY, []) not in failures:
            await asyncio.sleep(0.1)
        await asyncio.to_thread(broker.start)
        await sending
        ids = (dict(each.headers())["id"].decode() for each in broker.messages("out"))
        assert list(dict.fromkeys(ids)) == [item.id for item in items]


@pytest.mark.long
async def test_the_collectors_own_receiver_takes_the_logs(tmp_path, cleanup, sink):
    port = free_port()
    receiver = Process([tools.otlp_receiver(), f"127.0.0.1:{port}"], tmp_path / "receiver").start()
    cleanup.callback(receiver.kill)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens)
    await send_all(sink("otlp", url=f"http://127.0.0.1:{port}"), [Item.of(NASTY), *TRAIL])
    (logs,) = json.loads(receiver.out.read_text())["resourceLogs"]
    taken = logs["scopeLogs"][0]["logRecords"]
    assert [each["eventName"] for each in taken] == ["streamer.violation", "streamer.change", "streamer.gap"]
    assert json.loads(taken[0]["body"]["stringValue"])["message"] == NASTY.message
