"""Runs the rules over recorded events: the live engine, reading from an earlier point."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import NamedTuple

from streamer.engine.checkpoint import Checkpoint
from streamer.engine.core import Engine
from streamer.model.events import Event
from streamer.model.times import iso
from streamer.model.violations import Violation


class Period(NamedTuple):
    since: int | None = None
    until: int | None = None

    def within(self, since: int | None, until: int | None) -> "Period":
        return Period(
            max(filter(None, (self.since, since)), default=None), min(filter(None, (self.until, until)), default=None)
        )

    def holds(self, moment: str) -> bool:
        return (self.since is None or moment >= iso(self.since)) and (self.until is None or moment <= iso(self.until))


@dataclass
class Recording:
    cluster: str
    checkpoint: Checkpoint | None  # if there is one, the events begin with its keyframe
    batches: AsyncIterator[list[Event]]
    period: Period

    async def events(self) -> AsyncIterator[list[Event]]:
        """Up to and including the first one past the period, which shows what time did to the holds before it."""
        until = self.period.until
        async for batch in self.batches:
            if until is not None and batch and batch[-1].time > until:
                yield batch[: next(index for index, event in enumerate(batch) if event.time > until) + 1]
                return
            yield batch


async def replay(
    recording: Recording, engine: Engine, after: Callable[[Event, list[Violation]], None] | None = None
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
