"""A watcher that waits for the active one to fall silent."""

import random
import time

import structlog

from streamer.clock import wall_clock
from streamer.log import stored
from streamer.log.protocol import ClusterLog, LogUnavailable, Overrun
from streamer.model.times import MINUTE
from streamer.runtime.supervisor import Progress
from streamer.sources.kube.journal import Journal

log = structlog.get_logger()
# Seconds. An idle watcher ticks every 10. Each standby draws its own, so that two seldom take over together.
_SILENCE = (15, 18)
_OWN_PAUSE = 3
_LONG_DEAD = 5 * MINUTE  # by two machines' clocks


async def stand_by(cluster: ClusterLog, journal: Journal, start: int, progress: Progress) -> int:
    """Follows the log into the journal, so as to be ready at once. Returns the offset that it has reached."""
    if wall_clock() - journal.time > _LONG_DEAD:
        return start
    log.info("standing by", cluster=cluster.name)
    progress.ready()
    heard = time.monotonic()
    patience = random.uniform(*_SILENCE)
    async with cluster.reader({"events": start}) as reader:
        while (began := time.monotonic()) - heard < patience:
            progress.made()
            try:
                entries = await reader.read(0.5)
            except Overrun as overrun:
                raise LogUnavailable(str(overrun)) from None
            for entry in entries:
                journal.recall(stored.event_of(entry, cluster.name, journal.time))
            # After a pause of our own, or of the log, the active one has not had its chance.
            if entries or time.monotonic() - began > _OWN_PAUSE:
                heard = time.monotonic()
        log.warning("the active watcher has fallen silent; taking over", cluster=cluster.name)
        return reader.positions["events"]
