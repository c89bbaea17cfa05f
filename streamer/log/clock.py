"""The time by a log's own clock, which is its watcher's. This machine's may be minutes off."""

import time
from collections.abc import Callable

from streamer.clock import wall_clock
from streamer.log import stored
from streamer.log.protocol import ClusterLog
from streamer.model.times import HOUR, SECOND

_TICKS_WITHIN = 12 * SECOND  # an idle watcher writes every ten seconds
_WORST_CLOCK = 2 * HOUR  # a log that has been silent for longer has no watcher
_LAST_RECORDS = 10  # Kafka's transaction markers take offsets too


class LogClock:
    """Goes by this machine's clock for as long as the log does not contradict it."""

    def __init__(self) -> None:
        self._ahead = 0  # how far the log's clock is ahead of this machine's

    def now(self) -> int:
        return wall_clock() + self._ahead

    def saw(self, stamp: int) -> None:
        """Takes the time of a record that has just been written."""
        ahead = stamp - wall_clock()
        self._ahead = ahead if abs(ahead) > _TICKS_WITHIN else 0

    async def set_by(self, cluster: ClusterLog, matters: Callable[[int], bool] = lambda _: True) -> None:
        """Compares the clocks. A last record that looks old means a dead watcher, or that this clock is ahead.

        Only waiting for the next record tells which, so it first asks whether the time of the last one `matters`.
        """
        end = (await cluster.bounds("events"))[1]
        last = 0
        async for batch in stored.events(cluster, max(end - _LAST_RECORDS, 0), end):
            last = max([last, *(event.time for event in batch)])
        age = wall_clock() - last
        if age <= _TICKS_WITHIN:
            self.saw(last)
        elif age < _WORST_CLOCK and matters(last):
            deadline = time.monotonic() + _TICKS_WITHIN / SECOND
            async with cluster.reader({"events": end}) as reader:
                while time.monotonic() < deadline:
                    if entries := await reader.read(0.5):
                        return self.saw(stored.event_of(entries[-1], cluster.name, wall_clock()).time)
