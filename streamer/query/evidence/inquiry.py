"""Reads the sources in the order of their times, and comes to a verdict. Whatever no source shows is a gap."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from streamer.engine.core import Engine
from streamer.engine.history.causes import When
from streamer.formats.evidence import NodeInPool, PodStay, Row, Unguarded, Unseen, VerdictRow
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
from streamer.query.evidence.occupancy import Occupancy, pool_key
from streamer.query.evidence.overlaps import Overlaps
from streamer.query.evidence.periods import Stretch, uncovered
from streamer.query.evidence.policies import PolicyHistory, recorded_policies, spans
from streamer.query.recording.open_source import Recorded
from streamer.query.recording.replay import Recording
from streamer.query.recording.watched_periods import Period
from streamer.rules import all_rules

_NEVER = 2**62
# The engine remembers how a pod came to its node for as long as this rule finds fault with it.
_RULE = "pod-in-reserved-pool"
_NOT_HELD = "no source holds this period"
_NOT_ARRIVED = "its last changes may not have arrived yet"


class _Reading:
    """Follows the pool through one source, from `since` on. `start` is when that began, and is None until then."""

    def __init__(
        self, recording: Recording, engine: Engine, occupancy: Occupancy, since: int, begins: Callable[[int], None]
    ) -> None:
        self._since = max(since, recording.period.since or 0)
        self.recording = recording
        self.engine = engine
        self._occupancy = occupancy
        self._begins = begins
        self.start: int | None = None
        self.pods_known: int | None = None  # since when
        self.late_from = _NEVER  # the changes from then on came only after the end
        self.landmarks = Landmarks()
        self._ready: int | None = None  # when the nodes were first known
        self._listed: set[Kind] = set()
        self._next_look = _NEVER
        self.nodes: set[str] = set()  # the uids of those that it began or ended with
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
        self.nodes.update(node.node.uid for node in engine.state.nodes.values())
        for event in self.recording.afterwards:
            engine.take_evidence(event)
        engine.authors.conclude(_NEVER)

    @property
    def end(self) -> int:
        return self.recording.covered.within(self.recording.period)[1]

    @property
    def complete_until(self) -> int:
        """Returns the time before which the source has every change to nodes and pods. A watch can lag, or hang."""
        complete = dict(self.engine.visibility.complete)
        for event in self.recording.afterwards:
            if type(event) is Tick:
                complete |= event.complete
        return min(self.end, self.late_from, complete.get("Node", _NEVER), complete.get("Pod", _NEVER))

    def _changed(self, old: Object | None, new: Object | None, _: dict[str, Cause], when: When) -> None:
        self.landmarks.note(old, new, when)
        if self.start is not None:
            self._occupancy.changed(old, new, when)

    def _kinds_listed(self) -> None:
        visibility = self.engine.visibility
        now = self.engine.now
        if visibility.listed == self._listed:
            return
        self._listed = set(visibility.listed)
        if "Pod" in self._listed and self.pods_known is None:
            self.pods_known = now
        awaited = any(why == NOT_LISTED and kind not in self._listed for kind, why in visibility.blind.items())
        if self.start is not None:
            self._occupancy.look(now)
        elif self._ready is None and "Node" in self._listed and (self.pods_known is not None or not awaited):
            self._ready = self._next_look = max(now, self._since)

    def _pass_time(self, until: int) -> None:
        """Looks at the whole cluster at the start, and whenever the policy changes or an exception ends."""
        while self._next_look <= until:
            now = self._next_look
            engine = self.engine
            engine.advance(now)
            if self.start is None:
                self.start = now
                self.nodes.update(node.node.uid for node in engine.state.nodes.values())
                self._begins(now)
                self._occupancy.follow(engine)
            self._occupancy.look(now)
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
    """Judges one pool over a period, from one source after another.

    It returns the verdict at the end, and passes every other row to `write`. `instead` gives the settings to judge a
    cluster by, or None for those that its log has recorded.
    """

    def __init__(
        self, pool: str, period: Period, instead: Callable[[str], Settings | None], write: Callable[[Row], None]
    ) -> None:
        self._pool = pool
        self._period = period
        self._instead = instead
        self._write = write
        self._occupancy = Occupancy(pool, self._count)
        self._policies = PolicyHistory(pool)
        self._overlaps = Overlaps()
        self._counts = Counter[str]()
        self._gaps = self._overlaps.unseen  # what some source did not show
        self._seen: list[Stretch] = []  # what some source did show
        self._nodes: set[str] = set()  # the uids of those in the last source
        self._start: int | None = None
        self._end = 0  # of what has been read
        self._complete_until = 0
        self._cluster = ""
        self._estimated = False
        self._pools = {MASTERS_BY_NAME}  # that any policy has

    def _count(self, row: Row) -> None:
        if type(row) is PodStay:
            self._counts["allowed" if row.allowed else "doubtful" if row.allowed is None else "intruders"] += 1
        elif type(row) is NodeInPool or type(row) is Unguarded:
            self._counts["nodes" if type(row) is NodeInPool else "lapses"] += 1
        self._overlaps.written(row)
        self._write(row)

    def _begins(self, now: int) -> None:
        if self._start is None:
            self._start = now
        elif now > self._end:
            self._occupancy.close(self._end)
            self._gaps.append(Stretch(self._end, now, f"{_NOT_HELD}: there is a break between two of them"))

    async def read(self, source: Recorded, audit_logs: AuditLogs | None) -> None:
        """Reads the part of a source that overlaps the earlier ones, and then goes on with the rest."""
        since, until = self._period
        readings: list[tuple[_Reading, list[Stretch]]] = []
        if self._start is not None:
            second_look = Occupancy(self._pool, self._overlaps.seen_again)
            reading = await self._replay(source, Period(since, self._end), second_look, lambda _: None, audit_logs)
            if reading.start is not None:
                second_look.close(reading.end)
                readings.append((reading, self._unseen_in(reading, reading.start)))
        ended_before = self._end
        goes_on = self._start is None or not readings or readings[0][0].recording.covered.end > self._end
        if goes_on and (until is None or self._end < until):
            reading = await self._replay(
                source, Period(self._end or since, until), self._occupancy, self._begins, audit_logs
            )
            if reading.start is not None:
                self._list_policies(reading, reading.start)
                readings.append((reading, self._unseen_in(reading, reading.start)))
                self._gaps += readings[-1][1]
                if self._complete_until < ended_before:
                    self._gaps.append(Stretch(self._complete_until, ended_before, _NOT_ARRIVED))
                self._end = reading.end
                self._complete_until = max(reading.complete_until, reading.start)
        if readings:
            first = readings[0][0]
            last = readings[-1][0]
            assert first.start is not None
            self._refuse_other_cluster(first, follows_on=first.start <= ended_before)
            self._nodes = last.nodes
            whole = Stretch(first.start, max(last.complete_until, first.start))
            self._seen += uncovered(whole, [gap for _, gaps in readings for gap in gaps])

    async def _replay(
        self,
        source: Recorded,
        period: Period,
        occupancy: Occupancy,
        begins: Callable[[int], None],
        audit_logs: AuditLogs | None,
    ) -> _Reading:
        since, until = period
        from_the_start = since is not None and await self._judged_otherwise(source, since)
        async with source.open(Period(None if from_the_start else since, until)) as recording:
            self._cluster = recording.cluster
            self._estimated |= recording.estimated
            engine = recording.engine({_RULE: all_rules()[_RULE]}, self._instead(recording.cluster))
            engine.authors.keeps_everything = audit_logs is not None
            reading = _Reading(recording, engine, occupancy, since or 0, begins)
            await reading.read()
        self._pools.update(pool.name for change in self._applied(recording) for pool in change.settings.pools)
        if audit_logs and reading.start is not None:
            found = audit_logs.authors(engine, occupancy.causes(), reading.landmarks, (reading.start, reading.end))
            for key, authors in found.items():
                occupancy.sign(key, authors)
        return reading

    def _applied(self, recording: Recording) -> list[PolicyChange]:
        """Returns the policies that a source is judged by."""
        instead = self._instead(recording.cluster)
        if instead:
            return [PolicyChange(time=0, settings=instead)]
        return recorded_policies(recording) or [PolicyChange(time=0, settings=Settings())]

    def _list_policies(self, reading: _Reading, start: int) -> None:
        instead = self._instead(reading.recording.cluster)
        for settings, first, last in spans(self._applied(reading.recording), start, reading.end):
            self._policies.add(settings, first, last, "config" if instead else "log", applied=True)
        if instead:
            for settings, first, last in spans(recorded_policies(reading.recording), start, reading.end):
                self._policies.add(settings, first, last, "log", applied=False)

    def _refuse_other_cluster(self, reading: _Reading, follows_on: bool) -> None:
        """Refuses a source that follows on from the last and shares no node with it. A capture names no cluster."""
        if follows_on and self._nodes.isdisjoint(reading.nodes):
            raise StreamerError(
                "Two of the sources share no node, so they are of different clusters. Evidence is about one."
            )

    async def _judged_otherwise(self, source: Recorded, since: int) -> bool:
        """Whether a log's checkpoint was made under another policy, and so may not say how a pod came to the pool."""
        if source.log is None or (instead := self._instead(source.log.name)) is None:
            return False
        async with source.open(Period(since)) as recording:
            return recording.checkpoint is not None and recording.checkpoint.settings != instead

    def _unseen_in(self, reading: _Reading, start: int) -> list[Stretch]:
        """Returns the times within a reading at which the pool could not be judged."""
        end = reading.end
        applied = self._applied(reading.recording)
        gaps = [
            Stretch(first, last, f"the policy in force had no pool named {self._pool}")
            for settings, first, last in spans(applied, start, end)
            if pool_key(self._pool, settings) is None
        ]
        if reading.pods_known is None or reading.pods_known > start:
            gaps.append(Stretch(start, reading.pods_known or end, "the source holds no list of the pods"))
        pools = [pool for change in applied for pool in change.settings.pools if pool.name == self._pool]
        by_labels = any(entry.namespace_labels for pool in pools for _, entry in pool.entries())
        needed = ("Node", "Pod", "Namespace") if by_labels else ("Node", "Pod")
        for blind in reading.recording.covered.blind(start, end):
            if blind.kinds.isdisjoint(needed):
                continue
            if blind.lost:
                gaps.append(Stretch(max(blind.start, start), min(blind.end, end), blind.what))
            elif blind.end + SETTLE > end:  # none of its changes was lost, but they came after the end
                reading.late_from = min(reading.late_from, blind.start)
        return gaps

    def conclude(self, now: int, stopped: bool) -> VerdictRow:
        """Returns the verdict. `stopped` says that the last source is a log that has been silent for too long."""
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
            return self._verdict(since, until, [Stretch(since, until, _NOT_HELD)])
        self._occupancy.close(self._end)
        for row in self._overlaps.missed():
            self._count(row)
        since = since or self._start
        gaps = self._gaps
        if since < self._start:
            gaps.append(Stretch(since, self._start, f"{_NOT_HELD}, which is before the first"))
        if until is None:
            breached = self._counts["intruders"] or self._counts["lapses"]
            until = now if stopped else self._end if breached or self._complete_until <= since else self._complete_until
        if self._complete_until < min(until, self._end):
            gaps.append(Stretch(self._complete_until, min(until, self._end), _NOT_ARRIVED))
        if self._end < until:
            gaps.append(Stretch(self._end, until, f"{_NOT_HELD}, which is after the last"))
        return self._verdict(since, until, sorted(part for gap in gaps for part in self._left_unseen(gap)))

    def _left_unseen(self, gap: Stretch) -> list[Stretch]:
        """Returns what no other source fills of a gap. A source that merely ends or begins there fills nothing."""
        return uncovered(gap, [seen for seen in self._seen if seen.start < gap.end and gap.start < seen.end])

    @property
    def last_seen(self) -> int:
        return self._end

    def _verdict(self, since: int, until: int, gaps: list[Stretch]) -> VerdictRow:
        for policy in self._policies.rows:
            self._write(policy)
        unseen = 0
        reached = since
        for gap in gaps:
            arriving = gap.reason == _NOT_ARRIVED
            self._write(Unseen(since=iso(gap.start), until=iso(gap.end), reason=gap.reason, arriving=arriving))
            unseen += max(min(gap.end, until) - max(gap.start, reached), 0)
            reached = max(reached, gap.end)
        counts = self._counts
        faults = []
        doubts = []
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
        return VerdictRow(
            verdict=verdict,
            cluster=self._cluster,
            pool=self._pool,
            since=iso(since),
            until=iso(until),
            seen=math.floor(seen * 10**6) / 10**6,
            reasons=faults + doubts or ["Every node had its guards, and every pod was allowed, for the whole period."],
            estimated=self._estimated,
        )
