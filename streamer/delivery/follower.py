"""One sink follows one cluster's log, with a cursor that moves only once the sink has accepted."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

import structlog

from streamer.clock import wall_clock
from streamer.delivery import retry
from streamer.delivery.cursors import Cursor, rejection
from streamer.delivery.dispatchers import Chat, Dispatcher, Firing
from streamer.delivery.notices import outage_incident, records_lost
from streamer.delivery.paging import Paging
from streamer.formats import events
from streamer.formats.changes import ChangeRecord
from streamer.log import stored
from streamer.log.packed import Packed
from streamer.log.protocol import MISSING_KEY, ClusterLog, Entry, Outgoing, Overrun, Topic, Writer, replaced
from streamer.log.records import event_id, outgoing_violation
from streamer.log.silences import SilenceBook
from streamer.log.verdicts import everything_open, open_before
from streamer.model.events import Trailed
from streamer.model.silences import Silence
from streamer.model.times import MINUTE, REFUSAL_COUNTS
from streamer.sinks.api import Item, Outcome, Page, SendResult, Sink

log = structlog.get_logger()

_SAVE_EVERY = 500  # while there is a backlog; a crash repeats at most this many milliseconds of it
_REFRESH_EVERY = MINUTE  # an idle sink's cursor shows that its deliverer is alive, and stays ahead of retention
_NEWS = 60 * MINUTE
_Read = tuple[Entry, Trailed | None, ChangeRecord | None]


class Trail(Protocol):
    """Tells the difference and the author of each change among the events."""

    async def resume(self, offset: int) -> None: ...
    def ripe(self, entries: list[Entry]) -> list[_Read]: ...


def in_force(silences: Sequence[Silence], now: int) -> list[Silence]:
    return [silence for silence in silences if silence.in_force(now)]


def dispatcher_for(sink: Sink[Any], cursor: Cursor) -> Dispatcher:
    match sink.audience:
        case "pager":
            return Firing(round(sink.resend_seconds * 1000))
        case "chat":
            return Chat(cursor.digest, sink.links)
        case "incident pager":
            return Paging(cursor.paged, cursor.outdated)
    return Dispatcher()


class Follower:
    """Reads one cluster's log for one sink, hands the records to the sink's dispatcher, and sends what that gives.

    The stored cursor never passes a record that is neither accepted, rejected, nor kept in the cursor itself. So a
    crash may repeat a few records, and loses none.
    """

    def __init__(
        self,
        cluster: ClusterLog,
        writer: Writer,
        sink: Sink[Any],
        cursor: Cursor,
        silences: Sequence[Silence],
        failed: Callable[[str], None],
        trail: Trail | None = None,
        book: SilenceBook | None = None,
    ) -> None:
        """`silences` are those of the configuration, and `book` has those of the log."""
        self._book = book or SilenceBook(cluster.name)
        self._cluster = cluster
        self._writer = writer
        self._sink = sink
        self._cursor = cursor
        self._silences = silences
        self._dispatcher = dispatcher_for(sink, cursor)
        self._log = log.bind(cluster=cluster.name, sink=cursor.sink)
        self._failed = failed
        self._trail = trail
        self._behind_since: float | None = None
        self._overran = False
        self._taken: dict[Topic, int] = {}  # how far the dispatcher has taken records; the cursor follows once it may
        self._notices: list[Outgoing] = []  # to be stored with the cursor
        self._refused_at = 0
        self._sending = False  # a page that has left the dispatcher's queue may still be refused

    async def run(self) -> None:
        cursor = self._cursor
        topics: list[Topic] = ["notices", "violations"]
        if self._trail:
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
        if self._sink.audience.endswith("pager"):
            self._dispatcher.recall(await self._still_open(), (), wall_clock())
        await self._save()
        if self._sink.audience == "incident pager":
            # The log takes writes. A process that paged because it did not may have died, and could store nothing.
            await self._send([Page(outage_incident(self._cluster.name), None)])
        if self._trail:
            await self._trail.resume(cursor.offsets["events"])
        async with self._cluster.reader(cursor.offsets) as reader:
            while True:
                before = dict(reader.positions)
                try:
                    entries = await reader.read(0.02 if self._dispatcher.busy else 0.25)
                except Overrun as overrun:
                    self._overrun(str(overrun))
                    moved = {
                        topic: reader.positions[topic] for topic in topics if before[topic] != reader.positions[topic]
                    }
                    cursor.offsets |= moved
                    self._taken |= moved
                    await self._save()
                    continue
                self._note_silences()
                self._behind_since = (self._behind_since or time.monotonic()) if entries else None
                read: list[_Read] = [(entry, None, None) for entry in entries if entry.topic != "events"]
                if not entries:  # past Kafka's transaction markers, whose expiry is no loss
                    self._taken |= {topic: reader.positions[topic] for topic in ("notices", "violations")}
                if self._trail:
                    read += self._trail.ripe([entry for entry in entries if entry.topic == "events"])
                await self._tell_of_silences()
                await self._forward(read)
                if len(entries) < 200:  # a digest is written from the whole backlog, not from its first page
                    await self._tell_what_was_hidden(reader.positions)
                    await self._show_what_is_open(reader.positions)
                    await self._send_what_is_due()

    def _overrun(self, what: str) -> None:
        self._log.error("records were lost before this sink took them", reason=what)
        self._failed("overrun")
        self._overran = self._sink.audience != "siem"
        self._cursor.overruns = [*self._cursor.overruns[-4:], what]
        self._cursor.overran_at = now = wall_clock()
        records = records_lost(self._cluster.name, self._sink, what, now)
        self._notices += [outgoing_violation(record, "notices") for record in records]

    async def _first_offset(self, topic: Topic) -> int:
        """A new SIEM gets the whole log. People get what is still open and the last hour, not every fault there was."""
        start, end = await self._cluster.bounds(topic)
        if self._sink.audience == "siem":
            return start
        if self._sink.audience == "incident pager":  # nobody is woken for what is over
            return end
        still_open, start = await open_before(self._cluster, topic, wall_clock() - _NEWS, end)
        if self._sink.audience == "chat":  # a pager is told what is open at every start
            for violation in filter(self._sink.settings.takes, still_open.values()):
                self._dispatcher.take([Item.of(violation)], wall_clock())
        return start

    async def _forward(self, entries: list[_Read]) -> None:
        cursor = self._cursor
        step = self._sink.batch if self._sink.audience != "chat" else max(len(entries), 1)
        moved = False
        for start in range(0, len(entries), step):
            part = entries[start : start + step]
            items = [item for read in part if (item := self._item(*read))]
            await self._send(self._dispatcher.take(items, wall_clock()))
            self._taken |= {entry.topic: entry.offset + 1 for entry, _, _ in part}
            moved = moved or bool(items) or part[0][0].topic != "events"
            if moved and abs(wall_clock() - cursor.time) > _SAVE_EVERY:
                await self._save()
                moved = False
        if moved or abs(wall_clock() - cursor.time) > _REFRESH_EVERY:
            await self._save()

    def _item(self, entry: Entry, event: Trailed | None, told: ChangeRecord | None) -> Item | None:
        name = self._cluster.name
        if entry.key == MISSING_KEY:
            self._overrun(f"rows of the {entry.topic} are missing, up to offset {entry.offset}")
            return None
        if entry.topic != "events":
            violation = stored.violation_of(entry, name)
            cursor = self._cursor
            if violation and entry.topic == "violations":
                if violation.time <= cursor.repeats_until:
                    return None
                cursor.last_violation = violation.time
            return Item.of(violation, entry.value) if violation and self._sink.settings.takes(violation) else None
        if event is None:
            return None
        json = events.encode(event)
        identity = f"{name.replace('.', '_')}-{entry.offset}-{event_id(event.time, json)}"
        return Item(f"{identity}-correction" if told and told.correction else identity, name, event, json, told)

    async def _send_what_is_due(self) -> None:
        due = self._dispatcher.due(wall_clock())
        if self._sink.batch > 1:
            return await self._send(due)
        for one in due:
            await self._send([one])
            await self._save()

    async def _send(self, records: Sequence[Any]) -> None:
        if records:
            self._behind_since = self._behind_since or time.monotonic()
            self._sending = True
            await retry.deliver(self._sink, records, self._report)
            self._sending = False
            for record in records:
                self._dispatcher.sent(record, wall_clock())
            if self._cursor.state != "ok":
                self._log.info("the sink is taking records again")
                self._cursor.state = "ok"
                self._cursor.problem = ""
                await self._save()

    async def _report(self, outcome: Outcome, rejected: Sequence[Any]) -> None:
        cursor = self._cursor
        self._failed(outcome.verdict.value)
        if rejected:
            self._refused_at = wall_clock()
            self._log.error(
                "the sink refused records for good; see `streamer status`", count=len(rejected), reason=outcome.reason
            )
            await self._save([rejection(cursor.sink, what, outcome.reason, wall_clock()) for what in rejected])
        if outcome.verdict in (SendResult.RETRY, SendResult.PAUSE):
            state: Literal["paused", "retrying"] = "paused" if outcome.verdict is SendResult.PAUSE else "retrying"
            if cursor.state != state or abs(wall_clock() - cursor.time) > MINUTE:
                self._log.warning(f"the sink is {state}; its records wait in the log", reason=outcome.reason)
                cursor.state = state
                cursor.problem = outcome.reason
                await self._save()

    def _note_silences(self) -> None:
        if self._sink.audience != "siem":
            self._dispatcher.silences = in_force([*self._silences, *self._book.not_ended()], self._book.clock.now())
            self._cursor.silences = list(dict.fromkeys([*self._cursor.silences, *self._dispatcher.silences]))

    async def _tell_of_silences(self) -> None:
        changes = self._book.changes
        cursor = self._cursor
        name = self._cluster.name
        if self._sink.audience == "siem" and len(changes) != cursor.silences_told and not self._book.trouble:
            # Fewer than were told means that the topic was made anew.
            untold = list(changes.values())[cursor.silences_told if len(changes) > cursor.silences_told else 0 :]
            told = len(changes)
            for change in untold:
                await self._send([Item.of_silence(name, change)])
            cursor.silences_told = told
            await self._save()

    async def _tell_what_was_hidden(self, positions: dict[Topic, int]) -> None:
        """What a silence or an overrun kept from the sink, and is still open afterwards, is told then."""
        ended = [silence for silence in self._cursor.silences if silence not in self._dispatcher.silences]
        if not (ended or self._overran or self._dispatcher.needs_recall) or not await self._at_the_end(positions):
            return
        still_open = await self._still_open()
        # A record that is counted here and read afterwards would be counted twice, and never get its all-clear.
        if await self._at_the_end(positions):
            newest_first = map(still_open.__getitem__, reversed(list(still_open)))
            untold = (each for each in newest_first if self._overran or any(one.covers(each) for one in ended))
            self._dispatcher.recall(still_open, untold, wall_clock())
            self._cursor.silences = list(self._dispatcher.silences)
            self._overran = False
            await self._save()

    async def _show_what_is_open(self, positions: dict[Topic, int]) -> None:
        """Gives chat new samples, once all that it had of a large incident have been mended."""
        if self._dispatcher.needs_samples(wall_clock()) and await self._at_the_end(positions):
            self._dispatcher.take_samples(await self._still_open())

    async def _at_the_end(self, positions: dict[Topic, int]) -> bool:
        topics: tuple[Topic, ...] = ("violations", "notices")
        return all([positions[topic] >= (await self._cluster.bounds(topic))[1] for topic in topics])

    async def _still_open(self) -> Packed:
        still_open = await everything_open(self._cluster)
        for id_ in [each.id for each in still_open.values() if not self._sink.settings.takes(each)]:
            del still_open[id_]
        return still_open

    async def _save(self, rejections: Sequence[Outgoing] = ()) -> None:
        self._cursor.time = wall_clock()
        if not self._dispatcher.holds_records_back and not self._sending:
            self._cursor.offsets |= self._taken
        notices = self._notices
        self._notices = []
        await self._writer.commit([*notices, *rejections, self._cursor.outgoing()])

    def lag(self) -> float:
        return time.monotonic() - self._behind_since if self._behind_since else 0

    def keeps_up(self, patience: float) -> bool:
        refuses = wall_clock() - max(self._refused_at, self._cursor.overran_at) < REFUSAL_COUNTS
        return self._cursor.state == "ok" and self.lag() <= patience and not refuses
