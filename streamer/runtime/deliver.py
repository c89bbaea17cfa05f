"""The deliver role: each sink follows the log with a cursor of its own, which moves only once it has accepted."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Literal

import msgspec
import structlog

from streamer.clock import wall_clock
from streamer.log.protocol import TOPICS, ClusterLog, Entry, Overrun, Topic, Writer, replaced
from streamer.log.records import event_id
from streamer.model.errors import StreamerError
from streamer.model.events import Change, Gap
from streamer.model.times import MINUTE, millis
from streamer.model.violations import Violation
from streamer.runtime import cursors, metrics, stored
from streamer.runtime.config import Config
from streamer.runtime.cursors import Cursor, Rejection
from streamer.runtime.supervisor import Progress
from streamer.runtime.unwatched import UnwatchedAlarm
from streamer.sinks import courier, make_sink
from streamer.sinks.api import Item, Outcome, Sink, Verdict
from streamer.sinks.digest import Digest
from streamer.sinks.outlets import outlet_for
from streamer.sinks.settings import Silence
from streamer.tasks import forever, together

log = structlog.get_logger()

_SAVE_EVERY = 500  # while there is a backlog; a crash repeats at most this many milliseconds of it
_REFRESH_EVERY = 60 * MINUTE  # so that retention never takes an idle sink's cursor
_NEWS = 60 * MINUTE
_NOT_TRAIL = {b"tick", b"listed", b"write", b"started", b"keyframe-start", b"keyframe-end"}
_REPLAY_PATIENCE = 45  # seconds


@asynccontextmanager
async def open_sinks(config: Config) -> AsyncIterator[list[Sink[Any]]]:
    sinks = [make_sink(settings) for settings in config.sinks]
    try:
        yield sinks
    finally:
        for sink in sinks:
            await sink.close()


def _in_force(silences: Sequence[Silence], now: int) -> list[Silence]:
    return [silence for silence in silences if now < millis(silence.until)]


class Follower:
    """One sink, following one cluster."""

    def __init__(
        self, cluster: ClusterLog, writer: Writer, sink: Sink[Any], cursor: Cursor, silences: Sequence[Silence]
    ) -> None:
        self._cluster, self._writer, self._sink, self._cursor, self._silences = cluster, writer, sink, cursor, silences
        self._outlet = outlet_for(sink, cursor.digest)
        self._log = log.bind(cluster=cluster.name, sink=cursor.sink)
        self._behind_since: float | None = None

    async def run(self) -> None:
        cursor = self._cursor
        topics: list[Topic] = ["notices", "violations"]
        if getattr(self._sink.settings, "events", False):
            topics.append("events")
        self._note_silences()
        cursor.offsets = {topic: cursor.offsets.get(topic, -1) for topic in topics}
        identities = await stored.identities(self._cluster, *topics)
        for topic in topics:
            if cursor.offsets[topic] < 0:
                cursor.offsets[topic] = await self._first_offset(topic)
            elif replaced(cursor.identities.get(topic, ""), identities[topic]):
                cursor.offsets[topic] = (await self._cluster.bounds(topic))[0]
                self._overrun(f"the {topic} were deleted, with any that this sink had not taken")
                if topic == "violations" and self._sink.audience == "chat":
                    cursor.repeats_until = cursor.last_violation
        cursor.identities = identities
        if self._sink.audience == "pager":
            await self._recall(())
        await self._save()
        async with self._cluster.reader(cursor.offsets) as reader:
            while True:
                self._note_silences()
                try:
                    entries = await reader.read(0.25)
                except Overrun as overrun:
                    self._overrun(str(overrun))
                    cursor.offsets = dict(reader.positions)
                    if self._sink.audience != "siem":  # or what was resolved in the lost part would stay open
                        await self._recall(())
                    await self._save()
                    continue
                self._behind_since = (self._behind_since or time.monotonic()) if entries else None
                await self._forward(entries)
                if len(entries) < 200:  # a digest is written from the whole backlog, not from its first page
                    await self._end_silences()
                    await self._send_what_is_due()

    def _overrun(self, what: str) -> None:
        self._log.error("records were lost before this sink took them", reason=what)
        metrics.SINK_FAILURES.labels(self._cluster.name, self._cursor.sink, "overrun").inc()
        self._cursor.overruns = [*self._cursor.overruns[-4:], what]

    async def _first_offset(self, topic: Topic) -> int:
        """A new SIEM gets the whole log. People get what is still open and the last hour, not every fault there was."""
        start, end = await self._cluster.bounds(topic)
        if self._sink.audience == "siem":
            return start
        still_open, start = await stored.open_before(self._cluster, topic, wall_clock() - _NEWS, end)
        self._outlet.take([*map(Item.of, filter(self._sink.settings.takes, still_open))], wall_clock())
        return start

    async def _forward(self, entries: list[Entry]) -> None:
        cursor, step = self._cursor, self._sink.batch if self._sink.audience != "chat" else max(len(entries), 1)
        moved = False
        for start in range(0, len(entries), step):
            part = entries[start : start + step]
            items = [item for entry in part if (item := self._item(entry))]
            await self._send(self._outlet.take(items, wall_clock()))
            cursor.offsets |= {entry.topic: entry.offset + 1 for entry in part}
            moved = moved or bool(items) or part[-1].topic != "events"
            if moved and abs(wall_clock() - cursor.time) > _SAVE_EVERY:
                await self._save()
                moved = False
        if moved or abs(wall_clock() - cursor.time) > _REFRESH_EVERY:
            await self._save()

    def _item(self, entry: Entry) -> Item | None:
        name = self._cluster.name
        if entry.topic != "events":
            violation, cursor = stored.violation_of(entry, name), self._cursor
            if violation and entry.topic == "violations":
                if violation.time <= cursor.repeats_until:
                    return None
                cursor.last_violation = violation.time
            return Item.of(violation, entry.value) if violation and self._sink.settings.takes(violation) else None
        if entry.key in _NOT_TRAIL:
            return None
        event = stored.event_of(entry, name, wall_clock())
        if not isinstance(event, Change | Gap):
            return None
        json = msgspec.json.encode(event)
        return Item(f"{name.replace('.', '_')}-{entry.offset}-{event_id(event.time, json)}", name, event, json)

    async def _send_what_is_due(self) -> None:
        due = self._outlet.due(wall_clock())
        if self._sink.audience != "chat":
            return await self._send(due)
        for message in due:
            await self._send([message])
            self._outlet.sent(message, wall_clock())
            await self._save()

    async def _send(self, records: Sequence[Any]) -> None:
        if records:
            self._behind_since = self._behind_since or time.monotonic()
            await courier.deliver(self._sink, records, self._report)
            if self._cursor.state != "ok":
                self._log.info("the sink is taking records again")
                self._cursor.state, self._cursor.problem = "ok", ""
                await self._save()

    async def _report(self, outcome: Outcome, rejected: Sequence[Any]) -> None:
        cursor = self._cursor
        metrics.SINK_FAILURES.labels(self._cluster.name, cursor.sink, outcome.verdict.value).inc()
        if rejected:
            self._log.error(
                "the sink refused records for good; see `streamer status`", count=len(rejected), reason=outcome.reason
            )
            await self._save([Rejection.of(cursor.sink, what, outcome.reason, wall_clock()) for what in rejected])
        if outcome.verdict in (Verdict.RETRY, Verdict.PAUSE):
            state: Literal["paused", "retrying"] = "paused" if outcome.verdict is Verdict.PAUSE else "retrying"
            if cursor.state != state or abs(wall_clock() - cursor.time) > MINUTE:
                self._log.warning(f"the sink is {state}; its records wait in the log", reason=outcome.reason)
                cursor.state, cursor.problem = state, outcome.reason
                await self._save()

    def _note_silences(self) -> None:
        if self._sink.audience != "siem":
            self._outlet.silences = _in_force(self._silences, wall_clock())
            self._cursor.silences = list(dict.fromkeys([*self._cursor.silences, *self._outlet.silences]))

    async def _end_silences(self) -> None:
        """What a silence kept quiet, and is still open when it ends, is told then."""
        if ended := [silence for silence in self._cursor.silences if silence not in self._outlet.silences]:
            await self._recall(ended)
            self._cursor.silences = list(self._outlet.silences)
            await self._save()

    async def _recall(self, ended: Sequence[Silence]) -> None:
        still_open = filter(self._sink.settings.takes, await stored.everything_open(self._cluster))
        self._outlet.recall(list(still_open), ended, wall_clock())

    async def _save(self, rejections: Sequence[Rejection] = ()) -> None:
        self._cursor.time = wall_clock()
        await self._writer.commit([*map(cursors.outgoing, rejections), cursors.outgoing(self._cursor)])

    def lag(self) -> float:
        return time.monotonic() - self._behind_since if self._behind_since else 0

    def keeps_up(self, patience: float) -> bool:
        return self._cursor.state == "ok" and self.lag() <= patience


async def _expire(writer: Writer) -> None:
    while True:
        await asyncio.sleep(2 * _REFRESH_EVERY / 1000)
        await writer.expire()


class DeliverJob:
    topics = tuple(topic for topic in TOPICS if topic != "checkpoints")

    def __init__(self, name: str, sinks: Sequence[Sink[Any]], config: Config) -> None:
        self._sinks, self._config = [sink for sink in sinks if sink.settings.serves(name)], config
        self._followers: dict[str, Follower] = {}
        self._alarm: UnwatchedAlarm | None = None
        self._idle_since = time.monotonic()
        metrics.UNWATCHED.labels(name)
        for sink in (sink.settings.name for sink in self._sinks):
            metrics.SINK_LAG.labels(name, sink).set_function(partial(self._lag, sink))
            for verdict in ("retry", "pause", "rejected", "overrun"):  # from zero, or no rate would show the first one
                metrics.SINK_FAILURES.labels(name, sink, verdict)

    def _lag(self, sink: str) -> float:
        return self._followers[sink].lag() if self._followers else time.monotonic() - self._idle_since

    @property
    def all_well(self) -> bool:
        """The cluster is watched, judged and delivered."""
        keeping_up = (follower.keeps_up(self._config.unwatched_seconds) for follower in self._followers.values())
        return self._alarm is not None and self._alarm.all_well and all(keeping_up)

    async def run(self, cluster: ClusterLog, progress: Progress) -> None:
        async with cluster.writer("deliver") as writer:
            known = (await cursors.read_deliveries(cluster, rejections=False)).cursors
            try:
                for sink in self._sinks:
                    cursor = known.get(name := sink.settings.name) or Cursor(sink=name)
                    self._followers[name] = Follower(cluster, writer, sink, cursor, self._config.silences)
                self._alarm = UnwatchedAlarm(cluster, writer, self._config.unwatched_seconds)
                log.info("delivering", cluster=cluster.name, sinks=len(self._sinks))
                progress.ready()
                await forever(
                    self._alarm.run(progress),
                    _expire(writer),
                    *(follower.run() for follower in self._followers.values()),
                )
            finally:
                self._followers, self._alarm, self._idle_since = {}, None, time.monotonic()


async def deliver_once(records: Sequence[Violation], cluster: str, config: Config) -> None:
    """For `replay --deliver`. There is no cursor to come back to, so a sink that stays down is an error."""
    failures: list[str] = []

    async def to(sink: Sink[Any]) -> None:
        name, outlet, failing_since = sink.settings.name, outlet_for(sink, Digest()), time.monotonic()

        async def report(outcome: Outcome, rejected: Sequence[Any]) -> None:
            failures.extend(f"sink {name} rejected {what.id}: {outcome.reason}" for what in rejected)
            if outcome.verdict is Verdict.PAUSE or (
                not rejected and time.monotonic() - failing_since > _REPLAY_PATIENCE
            ):
                raise StreamerError(f"sink {name} did not take every record: {outcome.reason}")
            log.warning("a send failed", sink=name, reason=outcome.reason)

        outlet.silences = _in_force(config.silences, wall_clock())
        items = [Item.of(record) for record in records if sink.settings.takes(record)]
        outgoing = [*outlet.take(items, wall_clock()), *outlet.due(wall_clock(), everything=True)]
        try:
            for start in range(0, len(outgoing), sink.batch):
                failing_since = time.monotonic()
                await courier.deliver(sink, outgoing[start : start + sink.batch], report)
        except StreamerError as error:
            failures.insert(0, str(error))

    async with open_sinks(config) as sinks:
        await together(*(to(sink) for sink in sinks if sink.settings.serves(cluster)))
    if failures:
        raise StreamerError(f"Delivery is incomplete: {'; '.join(failures[:5])}. Try `streamer doctor --send-test`.")
