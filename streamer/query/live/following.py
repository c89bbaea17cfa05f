"""Follows one cluster of a live log: its violations into the index, and its status up to date."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from itertools import islice

import structlog

from streamer.clock import wall_clock
from streamer.formats.deliveries import DELIVERY, Cursor
from streamer.log import stored
from streamer.log.checkpoints import find_checkpoint
from streamer.log.protocol import ALERT_TOPICS, ClusterLog, Entry, LogUnavailable, Overrun, Topic
from streamer.log.records import TICK_KEY
from streamer.log.silences import SilenceBook
from streamer.log.verdicts import everything_open
from streamer.model.errors import StreamerError
from streamer.model.events import Gap, Tick
from streamer.model.times import SECOND, iso, millis
from streamer.query.live.index import Index
from streamer.query.live.status import GAPS_KEPT, SinkStatus, Stage, Status, first_unread, read_status
from streamer.tasks import forever

log = structlog.get_logger()
_ASK_EVERY = 3  # seconds
_PRUNE_EVERY = 3600  # seconds
_NO_ANSWER = 15
LOADING = "its log is still being read"
_TOPICS: tuple[Topic, ...] = (*ALERT_TOPICS, "events", "deliveries")


class Follower:
    """Loads what the log holds of a cluster and then reads on. After a failure it says why, and loads again."""

    def __init__(self, name: str, index: Index, retention: int) -> None:
        self._name = name
        self._index = index
        self._retention = retention
        self.status: Status | None = None
        self.silences = SilenceBook(name)
        self._trouble = LOADING
        self._heard = time.monotonic()
        self._cursors: dict[str, Cursor] = {}
        self._ends: dict[Topic, int] = {}  # just past the last record that was read
        self._unjudged: deque[tuple[int, int]] = deque()  # some records that the detector is yet to pass: offset, time

    @property
    def trouble(self) -> str:
        """Why the index may be behind the log. It is empty while the two agree."""
        if not self._trouble and time.monotonic() - self._heard > _NO_ANSWER:
            return "the log does not answer"
        return self._trouble

    def stages(self, patience: float) -> list[Stage]:
        """Says whether the cluster is watched, judged and delivered. What cannot be read is never said to be well."""
        if self.trouble or self.status is None:
            return [Stage("watched", False, f"unknown, because {self.trouble}")]
        return self.status.stages(patience)

    async def run(self, cluster: Callable[[], ClusterLog], loading: asyncio.Semaphore) -> None:
        while True:
            try:
                async with loading:
                    offsets = await self._load(current := cluster())
                await forever(self._follow(current, offsets), self.silences.follow(current))
            except (LogUnavailable, Overrun, StreamerError) as error:
                if self._trouble != (trouble := f"its log cannot be read: {error}"):
                    log.warning("cannot read a cluster's log", cluster=self._name, reason=str(error))
                self._trouble = trouble
                await asyncio.sleep(_ASK_EVERY)

    async def _load(self, cluster: ClusterLog) -> dict[Topic, int]:
        """Reads the violations and the status so far, and returns the offsets to follow from.

        What the index has already stays there meanwhile, and is not added twice.
        """
        await cluster.check(_TOPICS)
        await self.silences.read_if_possible(cluster)
        offsets = {topic: (await cluster.bounds(topic))[1] for topic in _TOPICS}
        saved = await find_checkpoint(cluster)
        for topic in ALERT_TOPICS:
            async for batch in stored.violations(cluster, topic, end=offsets[topic]):
                self._index.add(batch)
        # Their openings may be older than retention.
        still_open = await everything_open(cluster, saved)
        if self.status:  # the end of one may have gone by unread
            self._index.end_others(self._name, still_open, iso(wall_clock()))
        records = iter(still_open.values())
        while batch := list(islice(records, 1000)):
            self._index.add(batch)
            await asyncio.sleep(0)
        self._cursors = (await stored.read_deliveries(cluster, rejections=False)).cursors
        self.status = await read_status(cluster, saved)
        self._unjudged.clear()
        if since := self.status.unjudged_since:
            self._unjudged.append((await cluster.position("detect") or 0, millis(since)))
        return offsets

    async def _follow(self, cluster: ClusterLog, offsets: dict[Topic, int]) -> None:
        asked = pruned = time.monotonic()
        async with cluster.reader(offsets) as reader:
            while True:
                self._trouble = ""
                self._heard = time.monotonic()
                self._take(await reader.read(1))
                if self._heard - asked > _ASK_EVERY:
                    await self._ask(cluster)
                    asked = self._heard
                if self._heard - pruned > _PRUNE_EVERY:
                    self._index.forget(self._name, wall_clock() - self._retention)
                    pruned = self._heard

    def _take(self, entries: list[Entry]) -> None:
        status = self.status
        name = self._name
        assert status
        self._index.add(filter(None, (stored.violation_of(e, name) for e in entries if e.topic in ALERT_TOPICS)))
        for entry in entries:
            self._ends[entry.topic] = entry.offset + 1
            if entry.topic == "events" and entry.key in (TICK_KEY, b"gap"):
                event = stored.event_of(entry, name, wall_clock())
                if isinstance(event, Tick):
                    status.take_tick(event)
                    self.silences.clock.saw(event.time)
                elif isinstance(event, Gap) and event not in status.gaps:
                    status.gaps = [*status.gaps[1 - GAPS_KEPT :], event]
                    status.gap_count = status.gap_count + 1
                self._mark(entry.offset, event.time)
            elif entry.topic == "deliveries" and (record := stored.decoded(DELIVERY.decode, entry, name)):
                if isinstance(record, Cursor):
                    self._cursors[record.sink] = record
                elif sink := next((sink for sink in status.sinks if sink.name == record.sink), None):
                    sink.rejected = [*sink.rejected[-999:], record]

    def _mark(self, offset: int, time: int) -> None:
        """Notes the time of an unjudged record. Marks lie further apart as the backlog ages, so they stay few."""
        marks = self._unjudged
        if not marks or time - marks[-1][1] >= max(SECOND, (time - marks[0][1]) // 20):
            marks.append((offset, time))

    async def _ask(self, cluster: ClusterLog) -> None:
        status = self.status
        assert status
        await cluster.check(_TOPICS)
        marks = self._unjudged
        position = (await cluster.position("detect") or 0) if marks else 0
        while marks and marks[0][0] < position:
            marks.popleft()
        status.unjudged_since = iso(marks[0][1]) if marks else None
        known = {sink.name: sink for sink in status.sinks}
        sinks = []
        for name, cursor in sorted(self._cursors.items()):
            if cursor.retired:
                continue
            before = known.get(name) or SinkStatus(name, "", "", 0, [], [])
            behind = any(cursor.offsets.get(topic, 0) < self._ends.get(topic, 0) for topic in ALERT_TOPICS)
            since = await first_unread(cluster, cursor) if behind or before.waiting_since else None
            sinks.append(SinkStatus.of(cursor, 0, before.rejected, since))
        status.sinks = sinks
