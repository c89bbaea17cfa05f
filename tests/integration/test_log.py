"""One suite for both back ends, and what only SQLite has."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest
from aiokafka.errors import KafkaConnectionError

from streamer.log import kafka, open_log
from streamer.log.protocol import MAX_RECORD, Fenced, Outgoing, Overrun, scan
from streamer.log.records import outgoing_event
from streamer.log.settings import KafkaSettings, LogSettings
from streamer.model.errors import NewerFormat, StreamerError
from streamer.model.events import Listed
from streamer.model.objects import Node


def record(text, topic="events", key="k"):
    return Outgoing(topic, key, text.encode(), "test", "id", "2026-01-01T00:00:00.000Z")


async def values(cluster, topic, *span):
    return [entry.value.decode() async for entries in scan(cluster, topic, *span) for entry in entries]


async def eventually(question, answer):
    """Kafka publishes a transaction a moment after it has acknowledged it."""
    async with asyncio.timeout(30):
        while await question() != answer:
            await asyncio.sleep(0.05)


@pytest.fixture
async def log(log_flags, prefix):
    return await open_log(str(log_flags[1]), LogSettings(kafka=KafkaSettings(prefix=prefix)), create=True)


@pytest.fixture
async def cluster(log):
    cluster = log.cluster("c")
    await cluster.prepare()
    return cluster


async def test_a_new_log_is_empty(log, cluster):
    assert await log.clusters() == ["c"]
    assert (await cluster.bounds("events"), await cluster.position("detect"), await values(cluster, "events")) == (
        (0, 0),
        None,
        [],
    )


async def test_records_keep_their_order_and_the_offsets_that_commit_returned(cluster):
    texts = [f"{n} {'é' * 300}" for n in range(3000)] + ["x" * MAX_RECORD]
    async with cluster.writer("watch") as writer:
        offsets = await writer.commit(list(map(record, texts[:5]))) + await writer.commit(list(map(record, texts[5:])))
    await eventually(lambda: values(cluster, "events"), texts)
    assert await values(cluster, "events", offsets[4], offsets[2500]) == texts[4:2500]


async def test_topics_and_position_are_committed_together(cluster):
    async with cluster.writer("detect") as writer:
        await writer.commit([record("v", "violations"), record("c", "checkpoints")], 7)
    async with cluster.writer("detect"):
        assert await cluster.position("detect") == 7 and await cluster.position("watch") is None
        assert (await values(cluster, "violations"), await values(cluster, "checkpoints")) == (["v"], ["c"])


async def test_a_reader_waits_for_what_comes_later(cluster):
    async with cluster.reader({"violations": 0, "notices": 0}) as reader, cluster.writer("deliver") as writer:
        assert await reader.read(0.05) == []
        waiting = asyncio.create_task(reader.read(20))
        await writer.commit([record("n", "notices")])
        assert [(entry.topic, entry.key, entry.value) for entry in await waiting] == [("notices", b"k", b"n")]


async def test_two_writers_of_one_role_cannot_both_write(cluster):
    async with cluster.writer("watch") as old:
        await old.commit([record("old")])
        with pytest.raises((Fenced, StreamerError)):
            async with cluster.writer("watch"):  # SQLite refuses the newcomer; Kafka fences the old owner
                await old.commit([record("zombie")])
    await eventually(lambda: values(cluster, "events"), ["old"])


async def test_retention_keeps_the_last_keyframe_and_a_late_reader_is_told(tmp_path):
    settings = LogSettings(retention_days=1e-8, keyframe_hours=1e-8)
    cluster = (await open_log(str(tmp_path / "log.db"), settings, create=True)).cluster("c")
    async with cluster.writer("watch") as writer, cluster.reader({"events": 1}) as reader:
        await writer.commit([record(str(n)) for n in range(6000)], 5998)
        await asyncio.sleep(0.01)
        await writer.expire()
        with pytest.raises(Overrun):
            await reader.read(0)
        assert [entry.value for entry in await reader.read(0)] == [b"5998", b"5999"]


async def test_sqlite_refuses_what_is_not_its_own(tmp_path, write):
    async def opened(path):
        return await open_log(str(path), LogSettings(), create=True)

    with pytest.raises(StreamerError, match="not a database"):
        await opened(notes := write("notes.txt", "keep me " * 100))
    assert notes.read_text() == "keep me " * 100
    await (await opened(tmp_path / "newer.db")).aclose()
    for name, statement, error in (
        ("newer.db", "PRAGMA user_version = 2", NewerFormat),
        ("other.db", "CREATE TABLE t (x)", StreamerError),
    ):
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(statement)
        with pytest.raises(error):
            await opened(tmp_path / name)


def test_an_oversized_keyframe_part_is_split_and_an_oversized_object_becomes_a_gap():
    nodes = [Node(name=str(size), labels={"a": "x" * size}) for size in (500_000, 500_001, 1_000_000)]
    assert [part.type for part in outgoing_event(Listed(time=1, objects=nodes))] == ["listed", "listed", "gap"]


async def test_futures_that_aiokafka_abandons_log_no_traceback_and_ours_still_do(caplog):
    for error in (KafkaConnectionError, ValueError):
        asyncio.get_running_loop().create_future().set_exception(error())
    assert [record.exc_info[0] for record in caplog.records] == [ValueError]


async def test_a_process_that_is_starved_while_it_closes_a_client_goes_on(broker, prefix, monkeypatch):
    """At one step of aiokafka's closing, a timeout cancels a future that it awaits again."""
    log = await open_log(broker.url, LogSettings(kafka=KafkaSettings(prefix=prefix)), create=True)
    await (cluster := log.cluster("c")).prepare()
    shut = kafka.cluster.shut

    async def starve(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        time.sleep(1.05)

    for turns in range(2, 7):
        monkeypatch.setattr(kafka.cluster, "shut", lambda client, n=turns: asyncio.gather(starve(n), shut(client)))
        assert await cluster.bounds("events") == (0, 0)
    await asyncio.sleep(0.1)
    await log.aclose()
    await asyncio.sleep(0.1)
    assert asyncio.all_tasks() == {asyncio.current_task()}
