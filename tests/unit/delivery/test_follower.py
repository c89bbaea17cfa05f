"""A follower, on a real SQLite log."""

import asyncio

from streamer import tasks
from streamer.delivery import digest
from streamer.delivery import follower as follower_module
from streamer.delivery.cursors import Cursor
from streamer.delivery.follower import Follower
from streamer.log import open_log
from streamer.log.records import outgoing_violation
from streamer.log.settings import LogSettings
from streamer.model.silences import Silence
from streamer.sinks.api import ACCEPTED, Sink
from streamer.sinks.settings import File
from tests import builders as b
from tests.timeline import Timeline


class Channel(Sink):
    audience = "chat"

    def __init__(self):
        super().__init__(File(name="chat", path=""))
        self.heard = []

    async def send(self, batch):
        self.heard += [message.parts[-1][1] for message in batch]
        return ACCEPTED


async def test_a_violation_that_opens_as_its_silence_ends_is_counted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(digest, "GATHER", 0)
    monkeypatch.setattr(digest, "FOLLOW_UP", 0)
    opened, resolved = Timeline(b.master()).wait(5).put(pod := b.pod("p", "master-0")).wait(5).delete(pod).records()
    cluster = (await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)).cluster("test")
    cursor, sink = Cursor(sink="chat", silences=[Silence(reason="over", until="2020-01-01")]), Channel()
    cursor.offsets, everything_open = {"violations": 0, "notices": 0}, follower_module.everything_open

    async def until(condition):
        async with asyncio.timeout(10):
            while not condition():
                await asyncio.sleep(0.02)

    async with cluster.writer("detect") as detector, cluster.writer("deliver") as deliverer:

        async def opens_meanwhile(cluster):
            monkeypatch.setattr(follower_module, "everything_open", everything_open)
            await detector.commit([outgoing_violation(opened)])
            return await everything_open(cluster)

        monkeypatch.setattr(follower_module, "everything_open", opens_meanwhile)
        following = asyncio.create_task(Follower(cluster, deliverer, sink, cursor, (), print).run())
        await until(lambda: sink.heard and not cursor.silences and cursor.offsets["violations"])
        await detector.commit([outgoing_violation(resolved)])
        await until(lambda: sink.heard[-1] == "All resolved.")
        await tasks.stop([following])
