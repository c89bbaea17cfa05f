"""The detect role: events in, violations and checkpoints out, exactly once."""

from collections import Counter
from collections.abc import Iterable
from contextlib import aclosing
from typing import cast

import structlog

from streamer.clock import wall_clock
from streamer.engine.core import Engine
from streamer.log import stored
from streamer.log.checkpoints import Saved, find_checkpoint, outgoing_checkpoint, outgoing_policy, read_policies
from streamer.log.protocol import (
    WRITES,
    ClusterLog,
    Entry,
    LogUnavailable,
    Outgoing,
    Overrun,
    Topic,
    Writer,
    replaced,
    scan,
)
from streamer.log.records import outgoing_violation
from streamer.log.verdicts import since_checkpoint
from streamer.model.checkpoint import PolicyChange
from streamer.model.events import Event, Gap, KeyframeEnd, KeyframeStart
from streamer.model.settings import Settings
from streamer.model.times import millis
from streamer.model.violations import SET_ASIDE, Violation, track_open
from streamer.rules.api import Rules
from streamer.runtime import metrics
from streamer.runtime.supervisor import Progress
from streamer.tasks import waiting

log = structlog.get_logger()


def _up_to_a_checkpoint(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Splits a batch after its first keyframe, so that a backlog never has several checkpoints in memory at once."""
    for index, entry in enumerate(entries):
        if entry.key == KeyframeEnd.type.encode():
            return entries[: index + 1], entries[index + 1 :]
    return entries, []


class DetectJob:
    topics: tuple[Topic, ...] = ("events", *WRITES["detect"])

    def __init__(self, name: str, rules: Rules, settings: Settings) -> None:
        self.rules = rules
        self.settings = settings
        self.judged_until = wall_clock()
        metrics.DETECT_LAG.labels(name).set_function(lambda: max(wall_clock() - self.judged_until, 0) / 1000)
        metrics.GAPS.labels(name, "detect")
        metrics.RULES_ASIDE.labels(name)
        for rule in rules:
            metrics.OPEN.labels(name, rule)

    async def run(self, cluster: ClusterLog, progress: Progress) -> None:
        async with cluster.writer("detect") as writer:
            await Detector(self, cluster, writer, progress).run()


class Detector:
    """Feeds one cluster's events to the engine, and commits what it finds.

    It starts by rebuilding the engine from the last checkpoint and the events since. What the violations log says is
    open then counts, so a restart does not announce it again.
    """

    def __init__(self, job: DetectJob, cluster: ClusterLog, writer: Writer, progress: Progress) -> None:
        self._job = job
        self._cluster = cluster
        self._writer = writer
        self._progress = progress
        self._engine: Engine
        self._keyframe: int | None = None  # where the full keyframe that is being read began
        self._violations_end = 0
        self._identities: dict[str, str] = {}

    async def run(self) -> None:
        with waiting(f"the events of {self._cluster.name} since the last checkpoint, to be judged again"):
            position = await self._recover()
        log.info("detecting", cluster=self._cluster.name, open=len(self._engine.open_violations()))
        self._progress.ready()
        async with self._cluster.reader({"events": position}) as reader:
            while True:
                self._job.judged_until = self._engine.now or self._job.judged_until
                self._progress.made()
                try:
                    entries = await reader.read(1)
                except Overrun as overrun:
                    raise LogUnavailable(str(overrun)) from None
                while entries:
                    part, entries = _up_to_a_checkpoint(entries)
                    position = entries[0].offset if entries else reader.positions["events"]
                    await self._commit(self._judge(part), position)

    async def _commit(self, records: list[Violation | Outgoing], position: int) -> None:
        """Stores the records and the position of the events that led to them, together or not at all.

        After a crash, the next detector replays up to the stored position in silence and speaks from there on.
        """
        for rule, error in self._engine.take_failures():
            log.error("a rule has failed, and is set aside", cluster=self._cluster.name, rule=rule, exc_info=error)
        outgoing = (outgoing_violation(record) if type(record) is Violation else record for record in records)
        offsets = await self._writer.commit(cast(Iterable[Outgoing], outgoing), position)
        for record, offset in zip(records, offsets, strict=True):
            if type(record) is Violation:
                self._violations_end = offset + 1
        if any(type(record) is Outgoing and record.type == "checkpoint" for record in records):
            await self._writer.expire()

    def _judge(self, entries: list[Entry]) -> list[Violation | Outgoing]:
        records: list[Violation | Outgoing] = []
        for entry in entries:
            event = stored.event_of(entry, self._cluster.name, self._engine.now)
            if found := self._feed(entry.offset, event):
                records += found
                self._count(found)
            if type(event) is KeyframeEnd and event.full and self._keyframe is not None:
                records += outgoing_checkpoint(
                    self._engine.checkpoint(), self._keyframe, self._violations_end, self._identities
                )
            elif type(event) is Gap:
                metrics.GAPS.labels(self._cluster.name, "detect").inc()
        return records

    def _feed(self, offset: int, event: Event) -> list[Violation]:
        if type(event) is KeyframeStart and event.full:
            self._keyframe = offset
        return self._engine.feed(event)

    async def _recover(self) -> int:
        """Rebuild the engine as it was at the stored position, and square it with what the violations log says."""
        cluster = self._cluster
        job = self._job
        position = await cluster.position("detect")
        saved = await find_checkpoint(cluster)
        checkpoint = saved.whole() if saved else None
        first, end = await cluster.bounds("events")
        self._violations_end = (await cluster.bounds("violations"))[1]
        self._identities = await stored.identities(cluster, "events", "violations")
        # If the violations were deleted, what is open and what has happened since the checkpoint is written again.
        again = list(saved.open() if saved else ()) if await self._violations_are_lost(saved) else None
        policies = await read_policies(cluster, saved.head if saved else None)
        recorded = policies[-1].settings if policies else saved.head.settings if saved else None
        usable = saved if saved and first <= saved.keyframe < end else None
        start, checkpoint = (usable.keyframe, checkpoint) if usable else (first, None)
        self._engine = Engine.as_recorded(cluster.name, job.rules, recorded or job.settings, checkpoint, policies)
        if not usable and (saved or (position or 0) < first):
            self._begin_after_loss(saved, first)
        if position is not None and position <= end:
            position = await self._replay(start, max(position, start), None, again)
        else:
            # Kafka forgets the offsets of a group that has been idle for a week. The records' times still tell.
            spoken = saved.head.time if saved else -1
            async for batch in since_checkpoint(cluster, saved):
                spoken = max([spoken, *(millis(record.time) for record in batch[-1:])])
            position = await self._replay(start, end, spoken, again)
        if policies:  # the last one may have come after the last event
            told = self._engine.advance(policies[-1].time)
            if again is not None:
                again += told
        truth = await self._announced(saved)
        if again is not None:
            log.warning("the violations were deleted; writing them again under their ids", cluster=cluster.name)
            track_open(truth, again)
        reconfigured = self._engine.adopt(truth)
        records: list[Violation | Outgoing] = [*(again or ()), *reconfigured]
        if recorded != job.settings:
            due = await self._rest_of_the_moment(position, end) if recorded else []
            records += self._judge(due) + self._change_policy()
            position = due[-1].offset + 1 if due else position
        await self._commit(records, position)
        counts = Counter(violation.rule for violation in self._engine.open_violations())
        for rule in self._job.rules:
            metrics.OPEN.labels(cluster.name, rule).set(counts[rule])
        metrics.RULES_ASIDE.labels(cluster.name).set(counts[SET_ASIDE])
        metrics.OPEN_BY_PLACE.counts.pop(cluster.name, None)
        metrics.OPEN_BY_PLACE.add(cluster.name, self._engine.open_violations(), 1)
        return position

    async def _violations_are_lost(self, saved: Saved | None) -> bool:
        """Whether their topic was deleted, and they have not been written again yet."""
        if wrote_to := await self._cluster.wrote_to("detect"):
            return replaced(wrote_to, self._identities["violations"])
        # The position went with the events. But writing again is the first commit, so any record shows that it is done.
        deleted = saved is not None and saved.violations_deleted
        return deleted and not any([bool(batch) async for batch in since_checkpoint(self._cluster, saved)])

    async def _announced(self, saved: Saved | None) -> dict[str, Violation]:
        """What the violations log says is open. Where the engine agrees, its copy is used, and takes no more room."""
        mine = {violation.id: violation for violation in self._engine.open_violations()}
        truth = {violation.id: violation for violation in saved.open()} if saved else {}
        async for batch in since_checkpoint(self._cluster, saved):
            track_open(truth, (mine[each.id] if mine.get(each.id) == each else each for each in batch))
        return truth

    async def _rest_of_the_moment(self, start: int, end: int) -> list[Entry]:
        """Returns the events that are left of the engine's current millisecond.

        A policy changes between two milliseconds, and the last detector may have stopped inside one.
        """
        rest = list[Entry]()
        now = self._engine.now
        async with aclosing(scan(self._cluster, "events", start, end)) as batches:
            async for entries in batches:
                for entry in entries:
                    if stored.event_of(entry, self._cluster.name, now).time > now:
                        return rest
                    rest.append(entry)
        return rest

    def _change_policy(self) -> list[Violation | Outgoing]:
        """Puts the job's policy in force, and returns its record with what it resolves.

        They are stored together, so that a replay changes over at the same moment.
        """
        engine = self._engine
        change = PolicyChange(time=engine.now and engine.now + 1, settings=self._job.settings)
        engine.policies.append(change)
        resolved = engine.advance(change.time) if change.settings != engine.state.settings else []
        return [*resolved, *outgoing_policy(change)]

    def _begin_after_loss(self, saved: Saved | None, first: int) -> None:
        reason = f"the events before offset {first} were lost to retention" if first else "the events were deleted"
        log.warning(f"{reason}; starting from the next keyframe", cluster=self._cluster.name)
        since = saved.head.time if saved else 0
        if saved:
            self._engine.state.recall(saved.head.history)
        self._engine.feed(Gap(time=since, since=since, kinds=(), reason=reason))
        metrics.GAPS.labels(self._cluster.name, "detect").inc()

    async def _replay(self, start: int, end: int, until: int | None, found: list[Violation] | None) -> int:
        """Feeds old events up to an offset or a time, and puts their records in `found`, if given. Returns the next
        offset.
        """
        async with aclosing(scan(self._cluster, "events", start, end)) as batches:
            async for entries in batches:
                self._progress.made()
                for entry in entries:
                    event = stored.event_of(entry, self._cluster.name, self._engine.now)
                    if until is not None and event.time > until and not self._engine.loading:
                        self._engine.advance(until)
                        return entry.offset
                    records = self._feed(entry.offset, event)
                    if found is not None:
                        found += records
        return end

    def _count(self, records: list[Violation]) -> None:
        for record in records:
            if record.state == "attributed":
                continue
            step = 1 if record.state == "open" else -1
            metrics.OPEN_BY_PLACE.add(self._cluster.name, [record], step)
            if record.rule == SET_ASIDE:
                metrics.RULES_ASIDE.labels(self._cluster.name).inc(step)
            else:
                metrics.OPEN.labels(self._cluster.name, record.rule).inc(step)
