"""Reads the sources in the order of their times, and comes to a verdict. Whatever no source shows is a gap."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from streamer.engine.core import Engine
from streamer.engine.history.causes import When
from streamer.formats.evidence import NodeInPool, PodStay, Row, Unguarded, Unseen, Verdict
from streamer.model.checkpoint import MASTERS_BY_NAME, PolicyChange
from streamer.model.errors import NotCovered, StreamerError
from streamer.model.events import NOT_LISTED, KeyframeEnd, KeyframeStart, Started, Tick
from streamer.model.kinds import Kind
from streamer.model.objects import Object
from streamer.model.settings import Settings
from streamer.model.text import count, some
from streamer.model.times import SETTLE, iso, millis
from streamer.model.violations import Cause
from streamer.query.changes.audit_files import AuditLogs, Landmarks
from streamer.query.evidence.policies import PolicyHistory, recorded_policies, spans
from streamer.query.evidence.witness import Witness, pool_key
from streamer.query.recording.open_source import Recorded
from streamer.query.recording.replay import Recording
from streamer.query.recording.watched_periods import Period
from streamer.rules import all_rules

_NEVER = 2**62
# The engine remembers how a pod came to its node for as long as this rule finds fault with it.
_RULE = "pod-in-reserved-pool"
_NOT_HELD = "no source holds this period"


class _Gap(NamedTuple):
    start: int
    end: int
    reason: str


class _Reading:
    """Shows one source to the witness, from `since` on. `start` is when that began, and is None until then."""

    def __init__(
        self, recording: Recording, engine: Engine, witness: Witness, since: int, begins: Callable[[int], None]
    ) -> None:
        self._since = max(since, recording.period.since or 0)
        self.recording, self.engine, self._witness, self._begins = recording, engine, witness, begins
        self.start: int | None = None
        self.pods_known: int | None = None  # since when
        self.landmarks = Landmarks()
        self._ready: int | None = None  # when the nodes were first known
        self._listed: set[Kind] = set()
        self._next_look = _NEVER
        engine.observer = self._changed

    async def read(self) -> None:
        engine = self.engine
        with suppress(NotCovered):  # that is a gap like any other
            async for batch in self.recording.events():
                for event in batch:
                    if event.time >= self._next_look:
                        self._pass_time(event.time)
                    engine.feed(event)
                    if type(event) is KeyframeEnd and not engine.loading:
                        self._kinds_listed()
        self._pass_time(self.end)
        for event in self.recording.afterwards:
            engine.take_evidence(event)
        engine.authors.conclude(_NEVER)

    @property
    def end(self) -> int:
        return self.recording.covered.within(self.recording.period)[1]

    @property
    def complete_until(self) -> int:
        """A watch can lag, or hang unnoticed. Every change to nodes and pods before this time is in the source."""
        complete = dict(self.engine.visibility.complete)
        for event in self.recording.afterwards:
            if type(event) is Tick:
                complete |= event.complete
        return min(self.end, complete.get("Node", _NEVER), complete.get("Pod", _NEVER))

    def _changed(self, old: Object | None, new: Object | None, _: dict[str, Cause], when: When) -> None:
        self.landmarks.note(old, new, when)
        if self.start is not None:
            self._witness.changed(old, new, when)

    def _kinds_listed(self) -> None:
        visibility, now = self.engine.visibility, self.engine.now
        if visibility.listed == self._listed:
            return
        self._listed = set(visibility.listed)
        if "Pod" in self._listed and self.pods_known is None:
            self.pods_known = now
        awaited = any(why == NOT_LISTED and kind not in self._listed for kind, why in visibility.blind.items())
        if self.start is not None:
            self._witness.look(now)
        elif self._ready is None and "Node" in self._listed and (self.pods_known is not None or not awaited):
            self._ready = self._next_look = max(now, self._since)

    def _pass_time(self, until: int) -> None:
        """Looks at the whole cluster at the start, and whenever the policy changes or an exception ends."""
        while self._next_look <= until:
            now, engine = self._next_look, self.engine
            engine.advance(now)
            if self.start is None:
                self.start = now
                self._begins(now)
                self._witness.follow(engine)
            self._witness.look(now)
            ends = [millis(each.until) for each in engine.state.settings.exceptions if each.until]
            moments = [*ends, *(change.time for change in engine.policies)]
            self._next_look = min((moment for moment in moments if moment > now), default=_NEVER)


async def _first_moment(source: Recorded) -> tuple[int, str, str]:
    """When a source begins, and the name and the uid of its cluster."""
    uid = ""
    async with source.open(Period()) as recording:
        with suppress(NotCovered):
            async for batch in recording.events():
                for event in batch:
                    if type(event) is Started or type(event) is KeyframeStart:
                        uid = event.cluster_uid or uid
                    elif type(event) is KeyframeEnd:
                        return recording.covered.start, recording.cluster, uid
        return _NEVER, recording.cluster, uid


async def in_order(sources: list[Recorded]) -> list[Recorded]:
    """Sorts the sources by their starts, and refuses those of different clusters."""
    if len(sources) < 2:
        return sources
    heads = [await _first_moment(source) for source in sources]
    if len(names := {name for _, name, _ in heads}) > 1:
        raise StreamerError(f"The sources are of different clusters: {some(names)}. Evidence is about one.")
    if len({uid for _, _, uid in heads if uid}) > 1:
        raise StreamerError(f"The sources are of different clusters that are all named {heads[0][1]}.")
    return [sources[number] for number in sorted(range(len(sources)), key=lambda number: heads[number][0])]


class Inquiry:
    """Is given each source in turn, and then asked for the verdict. It passes every other row to `write`.

    `instead` gives the settings to judge a cluster by, or None for those that its log has recorded.
    """

    def __init__(
        self, pool: str, period: Period, instead: Callable[[str], Settings | None], write: Callable[[Row], None]
    ) -> None:
        self._pool, self._period, self._instead, self._write = pool, period, instead, write
        self._witness, self._policies = Witness(pool, self._count), PolicyHistory(pool)
        self._counts = Counter[str]()
        self._gaps: list[_Gap] = []
        self._still_blind: _Gap | None = None  # at the end of what has been read; the next source may show no loss
        self._start: int | None = None
        self._end = self._complete_until = 0  # of what has been read
        self._cluster, self._estimated = "", False
        self._pools = {MASTERS_BY_NAME}  # that any policy has

    def _count(self, row: Row) -> None:
        if type(row) is PodStay:
            self._counts["allowed" if row.allowed else "doubtful" if row.allowed is None else "intruders"] += 1
        elif type(row) is NodeInPool or type(row) is Unguarded:
            self._counts["nodes" if type(row) is NodeInPool else "lapses"] += 1
        self._write(row)

    def _begins(self, now: int) -> None:
        if self._start is None:
            self._start = now
        elif now > self._end:
            self._witness.close(self._end)
            self._gaps.append(_Gap(self._complete_until, now, f"{_NOT_HELD}: there is a break between two of them"))

    async def read(self, source: Recorded, audit_logs: AuditLogs | None) -> None:
        since, until = self._period
        if self._start is not None and until is not None and self._end >= until:
            return
        since = self._end or since
        from_the_start = since is not None and await self._judged_otherwise(source, since)
        async with source.open(Period(None if from_the_start else since, until)) as recording:
            self._cluster, self._estimated = recording.cluster, self._estimated or recording.estimated
            instead, recorded = self._instead(recording.cluster), recorded_policies(recording)
            engine = recording.engine({_RULE: all_rules()[_RULE]}, instead)
            engine.authors.keeps_everything = audit_logs is not None
            await (reading := _Reading(recording, engine, self._witness, since or 0, self._begins)).read()
        applied = [PolicyChange(time=0, settings=instead or Settings())] if instead or not recorded else recorded
        self._pools.update(pool.name for change in applied for pool in change.settings.pools)
        if reading.start is None:
            return
        start, end = reading.start, reading.end
        if audit_logs:
            for key, authors in audit_logs.authors(
                engine, self._witness.causes(), reading.landmarks, (start, end)
            ).items():
                self._witness.sign(key, authors)
        for settings, first, last in spans(applied, start, end):
            self._policies.add(settings, first, last, "config" if instead else "log", applied=True)
            if pool_key(self._pool, settings) is None:
                self._gaps.append(_Gap(first, last, f"the policy in force had no pool named {self._pool}"))
        for settings, first, last in spans(recorded, start, end) if instead else ():
            self._policies.add(settings, first, last, "log", applied=False)
        self._note_blindness(reading, start, end, applied)

    async def _judged_otherwise(self, source: Recorded, since: int) -> bool:
        """Whether a log's checkpoint was made under another policy, and so may not say how a pod came to the pool."""
        if source.log is None or (instead := self._instead(source.log.name)) is None:
            return False
        async with source.open(Period(since)) as recording:
            return recording.checkpoint is not None and recording.checkpoint.settings != instead

    def _note_blindness(self, reading: _Reading, start: int, end: int, applied: list[PolicyChange]) -> None:
        if reading.pods_known is None or reading.pods_known > start:
            self._gaps.append(_Gap(start, reading.pods_known or end, "the source holds no list of the pods"))
        pools = [pool for change in applied for pool in change.settings.pools if pool.name == self._pool]
        by_labels = any(entry.namespace_labels for pool in pools for _, entry in pool.entries())
        self._end, self._complete_until = end, max(reading.complete_until, start)
        covered, earlier, self._still_blind = reading.recording.covered, self._still_blind, None
        if earlier and covered.start <= earlier.start:
            start = earlier.start
        elif earlier:
            self._gaps.append(earlier)
        for blind in covered.blind(start, end):
            if blind.kinds.isdisjoint(("Node", "Pod", "Namespace") if by_labels else ("Node", "Pod")):
                continue
            gap = _Gap(max(blind.start, start), min(blind.end, end), blind.what)
            if blind.ongoing:
                self._still_blind = gap
            elif blind.lost:
                self._gaps.append(gap)
            elif blind.end + SETTLE > end:  # none of its changes was lost, but they came after the end
                self._complete_until = max(min(self._complete_until, blind.start), start)

    def conclude(self, now: int, stopped: bool) -> Verdict:
        """`stopped` says that the last source is a log that has had no record for a while, though it should."""
        if self._pool not in self._pools:
            raise StreamerError(
                f"No policy has a pool named {self._pool}. There is: {some(self._pools, 10)}. A capture holds no "
                "policy, and a log only that of its detector; --config gives one."
            )
        since, until = self._period
        if self._start is None:
            if since is None:
                raise NotCovered("The source holds no list of nodes in that period, so there is nothing to judge.")
            until = max(until or now, since)
            return self._verdict(since, until, [_Gap(since, until, _NOT_HELD)])
        self._witness.close(self._end)
        since, gaps = since or self._start, self._gaps
        if self._still_blind:
            gaps.append(self._still_blind)
        if since < self._start:
            gaps.append(_Gap(since, self._start, f"{_NOT_HELD}, which is before the first"))
        if until is None:
            breached = self._counts["intruders"] or self._counts["lapses"]
            until = now if stopped else self._end if breached or self._complete_until <= since else self._complete_until
        if self._complete_until < min(until, self._end):
            gaps.append(_Gap(self._complete_until, min(until, self._end), "its last changes may not have arrived yet"))
        if self._end < until:
            gaps.append(_Gap(self._end, until, f"{_NOT_HELD}, which is after the last"))
        return self._verdict(since, until, sorted(gaps))

    @property
    def last_seen(self) -> int:
        return self._end

    def _verdict(self, since: int, until: int, gaps: list[_Gap]) -> Verdict:
        for policy in self._policies.rows:
            self._write(policy)
        unseen, reached = 0, since
        for gap in gaps:
            self._write(Unseen(since=iso(gap.start), until=iso(gap.end), reason=gap.reason))
            unseen += max(min(gap.end, until) - max(gap.start, reached), 0)
            reached = max(reached, gap.end)
        counts, faults, doubts = self._counts, [], []
        if counts["intruders"]:
            faults.append(f"{count(counts['intruders'], 'pod')} ran where the policy does not allow it.")
        if counts["lapses"]:
            faults.append(f"A node lacked a guard in {count(counts['lapses'], 'period')}.")
        if gaps:
            doubts.append(f"The period has {count(len(gaps), 'gap')}.")
        if self._estimated:
            doubts.append("The source has no times, so it cannot show that any period was watched.")
        if counts["doubtful"]:
            doubts.append(f"Of {count(counts['doubtful'], 'pod')} it is unknown whether the policy allows it.")
        if not counts["nodes"] and self._start is not None:
            doubts.append("No node was in the pool at any time, so its selector may be wrong.")
        verdict: Literal["held", "breached", "unknown"] = "breached" if faults else "unknown" if doubts else "held"
        seen = 1 - unseen / (until - since) if until > since else float(not gaps)
        if self._estimated:
            seen = 0
        return Verdict(
            verdict=verdict,
            cluster=self._cluster,
            pool=self._pool,
            since=iso(since),
            until=iso(until),
            seen=math.floor(seen * 10**6) / 10**6,
            reasons=faults + doubts or ["Every node had its guards, and every pod was allowed, for the whole period."],
            estimated=self._estimated,
        )
