"""The deliver role: each sink follows the log with a cursor of its own, which moves only once it has accepted."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal

import msgspec
import structlog

from streamer.clock import wall_clock
from streamer.log.protocol import ClusterLog, Entry, Overrun, Topic, Writer
from streamer.log.records import event_id
from streamer.model.errors import StreamerError
from streamer.model.events import Change, Gap
from streamer.model.times import MINUTE, millis
from streamer.model.violations import Violation
from streamer.service import cursors, health, stored
from streamer.service.config import Config
from streamer.service.cursors import Cursor, Rejection
from streamer.service.tasks import together
from streamer.service.unwatched import keep_watch
from streamer.sinks import courier, make_sink
from streamer.sinks.api import Item, Outcome, Sink, Verdict
from streamer.sinks.digest import Digest
from streamer.sinks.outlets import outlet_for
from streamer.sinks.settings import Silence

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
        for topic in topics:
            if cursor.offsets[topic] < 0:
                cursor.offsets[topic] = await self._first_offset(topic)
        health.SINK_LAG.labels(self._cluster.name, cursor.sink).set_function(self._lag)
        for verdict in ("retry", "pause", "rejected", "overrun"):  # from zero, or no rate would show the first one
            health.SINK_FAILURES.labels(self._cluster.name, cursor.sink, verdict)
        if self._sink.audience == "pager":
            await self._recall(())
        await self._save()
        async with self._cluster.reader(cursor.offsets) as reader:
            while True:
                self._note_silences()
                try:
                    entries = await reader.read(0.25)
                except Overrun as overrun:
                    self._log.error("records were lost before this sink took them", reason=str(overrun))
                    health.SINK_FAILURES.labels(self._cluster.name, cursor.sink, "overrun").inc()
                    cursor.overruns, cursor.offsets = [*cursor.overruns[-4:], str(overrun)], dict(reader.positions)
                    await self._save()
                    continue
                self._behind_since = (self._behind_since or time.monotonic()) if entries else None
                await self._forward(entries)
                if len(entries) < 200:  # a digest is written from the whole backlog, not from its first page
                    await self._end_silences()
                    await self._send_what_is_due()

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
            violation = stored.violation_of(entry, name)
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
        health.SINK_FAILURES.labels(self._cluster.name, cursor.sink, outcome.verdict.value).inc()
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

    def _lag(self) -> float:
        return time.monotonic() - self._behind_since if self._behind_since else 0


async def _expire(writer: Writer) -> None:
    while True:
        await asyncio.sleep(2 * _REFRESH_EVERY / 1000)
        await writer.expire()


async def deliver(cluster: ClusterLog, sinks: Sequence[Sink[Any]], config: Config) -> None:
    try:
        with health.pulse(f"deliver {cluster.name}") as pulse:
            async with cluster.writer("deliver") as writer:
                known = (await cursors.read_deliveries(cluster, rejections=False)).cursors
                followers = [
                    Follower(
                        cluster,
                        writer,
                        sink,
                        known.get(name := sink.settings.name) or Cursor(sink=name),
                        config.silences,
                    )
                    for sink in sinks
                    if sink.settings.serves(cluster.name)
                ]
                log.info("delivering", cluster=cluster.name, sinks=len(followers))
                pulse.ready()
                await together(
                    keep_watch(cluster, writer, config.unwatched_seconds, pulse),
                    _expire(writer),
                    *(follower.run() for follower in followers),
                )
    finally:
        health.forget(health.SINK_LAG, cluster.name)
        health.forget(health.UNWATCHED, cluster.name)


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
