"""What a role leaves behind in its process when the log fails under it."""

import asyncio
import gc
import weakref
from collections import Counter

from streamer.config import load_config
from streamer.config.reloading import LiveConfig
from streamer.log import is_kafka, sqlite
from streamer.log.kafka.writer import KafkaWriter
from streamer.log.protocol import LogUnavailable
from streamer.runtime import detect, roles, watch


def count_survivors(monkeypatch, module, name):
    """Each time that the class is made: how many of its earlier instances still hold their objects."""
    make, copies, survivors = getattr(module, name), [], []

    def counted(*arguments):
        survivors.append(sum(copy() is not None for copy in copies))
        made = make(*arguments)
        copies.append(weakref.ref(getattr(made, "state", made)))
        return made

    monkeypatch.setattr(module, name, counted)
    return survivors


async def test_the_old_copy_of_the_cluster_is_freed_before_a_new_one_is_read(plane, log_flags, monkeypatch, cleanup):
    journals = count_survivors(monkeypatch, watch, "Journal")
    engines = count_survivors(monkeypatch, detect.Engine, "as_recorded")
    writer = KafkaWriter if is_kafka(str(log_flags[1])) else sqlite._Writer
    commit, commits = writer.commit, Counter()

    async def fails_the_fourth(self, *arguments):
        commits[self] += 1
        if commits[self] == 4:
            raise LogUnavailable("injected")
        return await commit(self, *arguments)

    monkeypatch.setattr(writer, "commit", fails_the_fourth)
    gc.disable()  # with a large cluster, a full collection can be hours away
    cleanup.callback(gc.enable)
    cleanup.callback(gc.unfreeze)
    where = roles.Where(str(log_flags[1]), kubeconfig=plane.kubeconfig())
    config = load_config(log_flags[3] if log_flags[2:] else None, "log")
    serving = asyncio.create_task(roles.serve({"watch", "detect"}, where, LiveConfig(None, lambda: config), None))
    async with asyncio.timeout(90):
        while min(len(journals), len(engines)) < 2 and not serving.done():
            await asyncio.sleep(0.05)
    assert serving.cancel(), serving.exception()
    await asyncio.wait([serving])
    assert journals[:2] == engines[:2] == [0, 0]
