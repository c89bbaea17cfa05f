"""The deliver role, on a real SQLite log."""

import asyncio

from streamer import tasks
from streamer.config import Config
from streamer.log import open_log, stored
from streamer.log.records import outgoing_violation
from streamer.log.settings import LogSettings
from streamer.runtime.deliver import DeliverJob
from streamer.runtime.supervisor import Progress
from streamer.sinks.api import ACCEPTED, Sink
from streamer.sinks.settings import File
from tests import builders as b
from tests.timeline import Timeline


class Siem(Sink):
    def __init__(self, name, broken=False):
        super().__init__(File(name=name, path=""))
        self.broken, self.heard = broken, []

    async def send(self, batch):
        if self.broken:
            raise ZeroDivisionError
        self.heard += [item.id for item in batch]
        return ACCEPTED


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.02)


async def test_a_bug_in_one_sink_restarts_only_that_sink(tmp_path):
    records = Timeline(b.master()).wait(5).put(pod := b.pod("p", "master-0")).wait(5).delete(pod).records()
    cluster = (await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)).cluster("test")
    sound, broken, ids = Siem("sound"), Siem("broken", broken=True), [record.record_id for record in records]
    async with cluster.writer("detect") as detector:
        await detector.commit(map(outgoing_violation, records))
    job = asyncio.create_task(DeliverJob("test", [sound, broken], Config(), lambda: "").run(cluster, Progress()))

    async def states():
        cursors = (await stored.read_deliveries(cluster, rejections=False)).cursors
        return {name: (cursor.state, cursor.offsets["violations"]) for name, cursor in cursors.items()}

    async def reached(**wanted):
        return await states() == wanted

    await until(lambda: reached(sound=("ok", 2), broken=("retrying", 0)))
    broken.broken = False
    await until(lambda: reached(sound=("ok", 2), broken=("ok", 2)))
    assert not job.done() and sound.heard == broken.heard == ids
    await tasks.stop([job])
