"""The console's view of a live log."""

import asyncio
from contextlib import aclosing

from streamer.clock import wall_clock
from streamer.log import open_log
from streamer.log.records import outgoing_event
from streamer.log.settings import LogSettings
from streamer.model.events import Tick
from streamer.model.times import iso
from streamer.query.live import following
from streamer.query.live.index import Index


async def test_a_detector_that_moves_but_stays_far_behind_is_never_well(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_ASK_EVERY", 0)
    async with aclosing(await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)) as log:
        cluster, follower = log.cluster("c"), following.Follower("c", Index(), 10**9)
        await cluster.prepare()
        task = asyncio.create_task(follower.run(lambda: cluster, asyncio.Semaphore()))

        async def until(condition):
            async with asyncio.timeout(60):
                while not condition():
                    await asyncio.sleep(0.02)

        await until(lambda: follower.status)
        times = [wall_clock() - age for age in (300_000, 200_000, 0)]
        async with cluster.writer("watch") as watcher, cluster.writer("detect") as detector:
            offsets = await watcher.commit(record for time in times for record in outgoing_event(Tick(time=time)))
            await until(lambda: follower.status.unjudged_since == iso(times[0]))
            await detector.commit([], offsets[1])
            await until(lambda: follower.status.unjudged_since != iso(times[0]))
            assert follower.status.unjudged_since == iso(times[1]) and not follower.status.judged(60)
            await detector.commit([], offsets[2] + 1)
            await until(lambda: follower.status.unjudged_since is None)
        task.cancel()
        await asyncio.wait([task])
