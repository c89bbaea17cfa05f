"""The answers that take a reading of the log. One is worked out at a time, and kept for a while."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

from streamer.analysis.checked import Scope, scope_with_exceptions, unknown_to_the_filters
from streamer.analysis.coverage import Coverage, coverage
from streamer.analysis.node_states import NodeState, node_states
from streamer.analysis.pools import Pool, masters_of, pools_of
from streamer.analysis.why import Answer, waiting_pods, why
from streamer.analysis.workload_states import WorkloadState, workload_states
from streamer.clock import wall_clock
from streamer.config import did_you_mean
from streamer.engine.state.cluster import ClusterState
from streamer.formats.changes import ChangeRecord
from streamer.log.protocol import LogUnavailable
from streamer.model.errors import NotCovered, StreamerError
from streamer.model.incidents import Case, Incident
from streamer.model.settings import HOUSE, Accepted
from streamer.model.snapshot import Snapshot
from streamer.model.text import some
from streamer.model.times import HOUR, SECOND
from streamer.model.violations import UNWATCHED
from streamer.model.vitals import Vitals, vitals_of
from streamer.query.changes.listing import Changes, Question
from streamer.query.live.filters import BadParameter, Filters
from streamer.query.live.fleet import Fleet, Member
from streamer.query.live.following import LOADING
from streamer.query.live.index import SHORTEST_PREFIX
from streamer.query.recording.state_at import latest, snapshot_at
from streamer.query.recording.watched_periods import BlindPeriod, Period
from streamer.query.story.explain import Story, explain, story_without_events
from streamer.query.story.targets import parse_target
from streamer.query.story.what_happened import Past
from streamer.rules import all_rules, registry
from streamer.rules.api import Rule
from streamer.rules.house import house_rules
from streamer.web.cards import Context, context_of
from streamer.web.object_view import ObjectView, view_of
from streamer.web.shown import Few

_T = TypeVar("_T")
_KEPT = 32
_WAITING = 16
# With these, a page that is left open takes a tenth of a core at most.
_FRESH_FOR = 2  # seconds
_TIMES_ITS_COST = 10
CHANGES_SHOWN = 100
_EXPLAINED = 100


class NotYet(Exception):
    """The answer is not known now, and may be in a moment. The text says why."""


UNREADABLE = (LogUnavailable, StreamerError, NotYet)


class Layout(NamedTuple):
    time: int
    pools: list[Pool]  # the masters first
    coverage: list[Coverage]
    exceptions: tuple[Accepted, ...]
    scope: Scope
    nodes: list[NodeState]
    waiting: list[tuple[str, str]]  # the pods that have no node
    workloads: list[WorkloadState]
    namespaces: list[str]
    vitals: Vitals
    house_rules: list[Rule]


class Recent(NamedTuple):
    changes: list[ChangeRecord]  # newest first
    total: int
    hidden: int  # by the filters
    blind: list[BlindPeriod]
    start: int  # of what the source covers of the period; after `end` if that is nothing
    end: int


class Reasons(NamedTuple):
    """What `why` says of one pod."""

    headline: str
    rows: list[tuple[str, str]]
    closing: str
    answer: Answer


class Explained(NamedTuple):
    time: int
    pods: Few[Reasons]
    unknown: list[str]


def last_day(member: Member) -> Period:
    """The last day of a log, or all of a file. It begins on the hour, so that an answer about it can be kept."""
    return Period((member.now() // HOUR - 24) * HOUR if member.recorded.log else None)


class Answers:
    """Looks up or works out what the pages and the API show. It raises NotYet if too many readings are waiting."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._kept: dict[Hashable, tuple[float, Any]] = {}

    async def once(self, key: Hashable, work: Callable[[], Awaitable[_T]]) -> _T:
        if self._kept.get(key, (0,))[0] < time.monotonic():
            if self._waiting >= _WAITING:
                raise NotYet("Too many readings of the log are waiting.")
            self._waiting += 1
            try:
                async with self._turn:
                    if self._kept.get(key, (0,))[0] < (began := time.monotonic()):
                        found = await work()
                        now = time.monotonic()
                        self._kept = {k: kept for k, kept in list(self._kept.items())[-_KEPT:] if kept[0] > now}
                        self._kept[key] = now + max(_FRESH_FOR, _TIMES_ITS_COST * (now - began)), found
            finally:
                self._waiting -= 1
        answer: _T = self._kept[key][1]
        return answer

    def _missing(self, what: str, id_: str) -> Exception:
        if doubt := self.fleet.doubt():
            return NotYet(doubt)
        if len(id_) < SHORTEST_PREFIX:
            return web.HTTPNotFound(text=f"That is too short for an id. Give at least {SHORTEST_PREFIX} characters.")
        reasons = "It may be mistyped, be the start of several, or have ended before the log's retention began."
        return web.HTTPNotFound(text=f"No {what} has that id. {reasons}")

    def incident(self, id_: str, cases: int, skip: int = 0) -> Incident:
        incident = self.fleet.index.incident(id_, cases, skip)
        if incident is None or not incident.cases:
            raise self._missing("incident", id_)
        if self.fleet.members[cluster := incident.lead.cluster].trouble == LOADING:  # only a part of it may be known
            raise NotYet(self.fleet.doubt([cluster]))
        return incident

    def case(self, id_: str, cases: int) -> tuple[Case, Incident]:
        if (case := self.fleet.index.case(id_)) is None:
            raise self._missing("violation", id_)
        return case, self.incident(case.opened.incident, cases)

    async def filters(self, request: web.Request, cluster: str = "") -> Filters:
        """Refuses a cluster, rule or node that does not exist, since its empty list would look like an all-clear."""
        filters = Filters.parse(request.query.items(), wall_clock())
        members = self.fleet.members
        for name in filters.cluster:
            if name not in members and self.fleet.trouble:
                raise NotYet(self.fleet.trouble)
            if name not in members:
                raise BadParameter("cluster", f"there is no cluster named {name}{did_you_mean(name, list(members))}")
        for rule in filters.rule:
            if rule not in registry() and not rule.startswith(HOUSE):
                raise BadParameter("rule", f"there is no rule {rule}{did_you_mean(rule, list(registry()))}")
        clusters = [cluster] if cluster else filters.cluster or list(members)
        for node in filters.node:
            if not self.fleet.index.names_node(node) and not await self._has_node(clusters, node):
                raise BadParameter(
                    "node", f"no node named {node} is in the log of {some(clusters, 3) or 'any cluster'}"
                )
        return filters

    async def _has_node(self, clusters: Sequence[str], node: str) -> bool:
        async def work() -> bool:
            for whole_log in (False, True):  # nearly always, it is a node that exists now
                for name in clusters:
                    recorded = self.fleet.members[name].recorded
                    async with recorded.open(Period() if whole_log else await latest(recorded)) as recording:
                        changes = Changes(recording, Question(("Node", "", node)))
                        recording.asked = Period()
                        with suppress(NotCovered):
                            async for _ in changes.batches():
                                pass
                    if changes.target_seen:
                        return True
            return False

        return await self.once(("node", tuple(clusters), node), work)

    async def _cluster_at(self, name: str, until: int | None) -> tuple[ClusterState, Snapshot]:
        recorded = self.fleet.members[name].recorded
        async with recorded.open(Period(until, until) if until else await latest(recorded)) as recording:
            snapshot = await snapshot_at(recording, engine := self.fleet.judge(recording))
        return engine.state, snapshot

    async def layout(self, name: str, until: int | None = None) -> Layout:
        async def work() -> Layout:
            state, snapshot = await self._cluster_at(name, until)
            waiting = sorted(key for key, pod in state.objects["Pod"].items() if not pod.node and pod.live)
            return Layout(
                snapshot.present(),
                [*masters_of(state), *pools_of(state)],
                list(coverage(state)),
                state.settings.exceptions,
                scope_with_exceptions(all_rules(), state, snapshot),
                node_states(state),
                waiting,
                workload_states(state),
                sorted({name for _, name in state.objects["Namespace"]} | {space for space, _ in state.objects["Pod"]}),
                vitals_of(state.objects),
                list(house_rules(state.settings).values()),
            )

        return await self.once(("layout", name, until), work)

    async def why(self, name: str, target: str, at: int | None = None) -> Explained:
        """Explains one pod or workload or, given no target, the pods that wait."""

        async def work() -> Explained:
            try:
                state, snapshot = await self._cluster_at(name, at)
            except NotCovered as error:
                raise BadParameter("at" if at else "cluster", str(error)) from None
            if "Pod" not in snapshot.kinds:
                raise BadParameter("cluster", "its source holds no pods, so there is nothing to judge by")
            try:
                found = iter(why(state, parse_target(target)) if target else waiting_pods(state))
            except StreamerError as error:
                raise BadParameter("target", str(error)) from None
            pods = [
                Reasons(each.headline, each.rows, each.closing, each.answer()) for each in islice(found, _EXPLAINED)
            ]
            return Explained(snapshot.present(), Few(pods, sum(1 for _ in found)), unknown_to_the_filters(snapshot))

        return await self.once(("why", name, target, at), work)

    async def about(self, name: str, target: str, period: Period) -> ObjectView:
        """What has happened to one object."""
        if not (key := parse_target(target))[0]:
            raise BadParameter("target", "it takes Kind/name or Kind/namespace/name")

        async def work() -> ObjectView:
            try:
                async with self.fleet.members[name].recorded.open(period) as recording:
                    past = await Past(recording, self.fleet.judge(recording), key[2]).read(self.fleet.audit_logs)
            except NotCovered as error:
                raise BadParameter("since" if period.since else "until", str(error)) from None
            if self.fleet.audit_logs:
                past.name_actors(self.fleet.audit_logs)
            try:
                return view_of(past, key)
            except StreamerError as error:
                raise BadParameter("target", str(error)) from None

        return await self.once(("about", name, key, period), work)

    async def recent(self, name: str, period: Period, filters: Filters, skip: int, key: Hashable) -> Recent:
        """A page of changes, after the newest `skip` of them."""

        async def work() -> Recent:
            last = deque[ChangeRecord](maxlen=skip + CHANGES_SHOWN)
            total = 0
            member = self.fleet.members[name]
            hidden = 0
            async with member.recorded.open(period) as recording:
                with suppress(NotCovered):
                    async for record in Changes(recording, Question(), self.fleet.audit_logs).records():
                        if record.object is None:
                            continue  # a gap, which `blind` tells once for all kinds
                        if filters.keeps(record):
                            last.append(record)
                            total += 1
                        else:
                            hidden += 1
            covered = recording.covered
            now = member.now()
            if not recording.afterwards and covered.end and now - covered.end > self.fleet.patience * SECOND:
                covered.still_silent_at(now)
            blind = covered.blind(period.since or 0, period.until or 2**62)
            return Recent(list(reversed(last))[skip:], total, hidden, blind, *covered.within(period))

        return await self.once(("recent", name, skip, key), work)

    async def story(self, case: Case, incident: Incident) -> tuple[Story, Context]:
        """The story of one violation, and what else the events tell of its incident."""

        async def work() -> tuple[Story, Context]:
            member = self.fleet.members[case.opened.cluster]
            past = None if case.opened.rule == UNWATCHED else await member.past(case)
            if past is None:
                return story_without_events(case), Context()
            return explain(past, case.opened.id), context_of(past, incident.cases)

        return await self.once(("story", case.opened, case.resolved, incident.size, incident.open_count), work)
