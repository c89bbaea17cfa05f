"""Runs the rules over recorded events: the live engine, reading from an earlier point."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from streamer.engine.core import Engine
from streamer.log.record_filter import RecordFilter
from streamer.model.checkpoint import Checkpoint, PolicyChange
from streamer.model.errors import NotCovered
from streamer.model.events import Change, Event, Listed, Started
from streamer.model.settings import Settings
from streamer.model.times import PATIENCE
from streamer.model.violations import Violation
from streamer.query.recording.watched_periods import Covered, Period
from streamer.rules.api import Rules


@dataclass
class Recording:
    cluster: str
    checkpoint: Checkpoint | None  # if there is one, the events begin with its keyframe
    batches: AsyncIterator[list[Event]]
    asked: Period
    limits: Period = field(default_factory=Period)  # of an export
    policies: list[PolicyChange] = field(default_factory=list)  # that the detector took up after the checkpoint
    estimated: bool = False  # a capture without times
    # The records just after the period that are no changes. Gaps and audit events among them are about the period.
    afterwards: list[Event] = field(default_factory=list)

    record_filter: RecordFilter = field(default_factory=RecordFilter)  # a log's records pass through it

    def __post_init__(self) -> None:
        self.covered = Covered(self.checkpoint, self.limits)
        since, until = ([time for time in pair if time] for pair in zip(self.asked, self.limits, strict=True))
        self.period = Period(max(since, default=None), min(until, default=None))

    def engine(self, rules: Rules, instead: Settings | None) -> Engine:
        """Judges as the detector did, unless it is given settings to use instead."""
        if instead is not None:
            return Engine(self.cluster, rules, instead, self.checkpoint)
        return Engine.as_recorded(self.cluster, rules, Settings(), self.checkpoint, self.policies)

    async def events(self) -> AsyncIterator[list[Event]]:
        """Yields the events up to the end of the period. It then raises NotCovered if the source saw nothing of
        that.
        """
        until = self.period.until
        after = self.afterwards
        async for batch in self.batches:
            self.covered.see(batch)
            if until is None or not batch or batch[-1].time <= until:
                yield batch
                continue
            if within := [event for event in batch if event.time <= until and not after]:
                yield within
            self.record_filter.narrow(())
            for event in batch[len(within) :]:
                if type(event) not in (Change, Listed):
                    after.append(event)
                elif not after:
                    after.append(Listed(time=event.time, objects=[]))  # only to show that time went on
            if batch[-1].time > after[0].time + PATIENCE and self.covered.start <= until and not self.covered.blind_now:
                break
        self.covered.require(self.asked)


async def replay(
    recording: Recording, engine: Engine, after: Callable[[Event | None, list[Violation]], None] | None = None
) -> AsyncIterator[list[Violation]]:
    """The violation records of the period. `after` is shown each event, with all that it led to."""
    async for batch in recording.events():
        found: list[Violation] = []
        for event in batch:
            records = engine.feed(event)
            found += records
            if after:
                after(event, records)
        if found:
            yield [record for record in found if recording.period.holds(record.time)]
    if "Node" not in engine.visibility.listed and not engine.loading:
        raise NotCovered("The source holds no list of nodes, so there is nothing to judge.")
    # No hold may end on what was true when a watcher died. But a policy can change after the last record.
    until = recording.period.until
    if not (recording.afterwards and type(recording.afterwards[0]) is not Started):
        until = max((change.time for change in engine.policies if change.time <= (until or change.time)), default=None)
    if until:
        records = engine.advance(until)
        if after:
            after(None, records)
        yield [record for record in records if recording.period.holds(record.time)]
