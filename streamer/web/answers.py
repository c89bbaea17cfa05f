"""The answers that take a reading of the log. One is worked out at a time, and kept for a while."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from streamer.analysis import idle_policy
from streamer.analysis.coverage import Coverage, coverage
from streamer.analysis.pools import Pool, masters_of, pools_of
from streamer.formats.changes import ChangeRecord
from streamer.model.errors import NotCovered
from streamer.model.incidents import Case
from streamer.model.settings import Accepted
from streamer.model.violations import UNWATCHED
from streamer.query.changes.listing import Changes, Question
from streamer.query.live.filters import Filters
from streamer.query.live.fleet import Fleet
from streamer.query.recording.replay import replay
from streamer.query.recording.state_at import latest
from streamer.query.recording.watched_periods import BlindPeriod, Period
from streamer.query.story.explain import Story, explain, story_without_events
from streamer.web.cards import Card, card_for

_T = TypeVar("_T")
_KEPT, _WAITING = 32, 16
_FRESH_FOR, _TIMES_ITS_COST = 2, 10  # seconds; so that a page left open takes a tenth of a core at most
CHANGES_SHOWN = 100


class Busy(Exception):
    pass


class Layout(NamedTuple):
    time: int
    pools: list[Pool]  # the masters first
    coverage: list[Coverage]
    exceptions: tuple[Accepted, ...]
    notes: list[str]


class Recent(NamedTuple):
    changes: list[ChangeRecord]  # newest first
    total: int
    blind: list[BlindPeriod]


class Answers:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self._turn, self._waiting = fleet, asyncio.Lock(), 0
        self._kept: dict[Hashable, tuple[float, Any]] = {}

    async def once(self, key: Hashable, work: Callable[[], Awaitable[_T]]) -> _T:
        if self._kept.get(key, (0,))[0] < time.monotonic():
            if self._waiting >= _WAITING:
                raise Busy
            self._waiting += 1
            try:
                async with self._turn:
                    if self._kept.get(key, (0,))[0] < (began := time.monotonic()):
                        found, now = await work(), time.monotonic()
                        self._kept = {k: kept for k, kept in list(self._kept.items())[-_KEPT:] if kept[0] > now}
                        self._kept[key] = now + max(_FRESH_FOR, _TIMES_ITS_COST * (now - began)), found
            finally:
                self._waiting -= 1
        answer: _T = self._kept[key][1]
        return answer

    async def layout(self, name: str, until: int | None = None) -> Layout:
        async def work() -> Layout:
            recorded = self.fleet.members[name].recorded
            async with recorded.open(Period(until, until) if until else await latest(recorded)) as recording:
                recording.asked = recording.asked if until else Period()
                async for _ in replay(recording, engine := self.fleet.judge(recording)):
                    pass
            state = engine.state
            pools = [*masters_of(state), *pools_of(state)]
            return Layout(
                engine.now, pools, list(coverage(state)), state.settings.exceptions, idle_policy.matches_nothing(state)
            )

        return await self.once(("layout", name, until), work)

    async def recent(self, name: str, period: Period, filters: Filters, key: Hashable) -> Recent:
        async def work() -> Recent:
            shown, total = deque[ChangeRecord](maxlen=CHANGES_SHOWN), 0
            async with self.fleet.members[name].recorded.open(period) as recording:
                with suppress(NotCovered):
                    async for record in Changes(recording, Question(), self.fleet.audit_logs).records():
                        if filters.keeps(record):
                            shown.append(record)
                            total += 1
            return Recent(
                list(reversed(shown)), total, recording.covered.blind(period.since or 0, period.until or 2**62)
            )

        return await self.once(("recent", name, key), work)

    async def story(self, case: Case) -> tuple[Story, Card]:
        async def work() -> tuple[Story, Card]:
            member = self.fleet.members[case.opened.cluster]
            past = None if case.opened.rule == UNWATCHED else await member.past(case)
            return explain(past, case.opened.id) if past else story_without_events(case), card_for(case, past)

        return await self.once(("story", case.opened, case.resolved), work)
