"""The pages of the fleet, of one cluster, and of `why`."""

from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import urlencode

from aiohttp import web
from msgspec.structs import replace

from streamer.analysis.coverage import Coverage, Hole, holes
from streamer.clock import wall_clock
from streamer.model.incidents import Incident
from streamer.model.times import HOUR, MINUTE
from streamer.model.violations import RANK
from streamer.query.live.filters import EVER, BadParameter, Filters, filters_among
from streamer.query.live.fleet import Member
from streamer.query.live.following import LOADING
from streamer.query.live.status import SinkStatus, Stage
from streamer.query.recording.watched_periods import Period
from streamer.web.answers import CHANGES_SHOWN, UNREADABLE, Answers, Layout, NotYet, Recent
from streamer.web.cards import BLIND_PERIODS, Context, cards
from streamer.web.node_map import LETTERS, node_map
from streamer.web.replies import html
from streamer.web.shown import Few, Tag, exception_tag, few, last_few, sink_tag, skip_of
from streamer.web.silencing import Silencing

# What one page holds, so that its size follows neither the fleet's nor the storm's.
_FLEET_INCIDENTS, _PER_CLUSTER = 400, 5
_INCIDENTS, _CASES = 25, 12
_DAEMONSETS, _HOLES, _POOLS, _EXCEPTIONS = 150, 8, 100, 250


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[each]:,} {each}" for each in reversed(RANK) if counts[each])


class _Row(NamedTuple):
    name: str
    stages: list[Stage]
    counts: Counter[str]  # of all that is open, since a filter must not turn a cluster green
    matching: Counter[str]
    incidents: list[Incident]
    more: bool
    silences: int  # in force
    missing: str  # what is not read

    @property
    def tone(self) -> str:
        """Only a cluster that is known to be well is green."""
        if self.unwell:
            return "critical"
        calm = "good" if self.stages[0].well else "blind"
        return max(self.counts, key=RANK.__getitem__, default=calm)  # type: ignore[arg-type]

    @property
    def tally(self) -> str:
        return _tally(self.counts)

    @property
    def unwell(self) -> bool:
        return any(stage.well is False for stage in self.stages)

    @property
    def order(self) -> tuple[object, ...]:
        return not (self.unwell or self.counts["critical"]), *(-self.counts[each] for each in reversed(RANK)), self.name


class _DaemonSet(NamedTuple):
    coverage: Coverage
    holes: Few[Hole]

    @property
    def nodes(self) -> int:
        return len(self.coverage.eligible) + len(self.coverage.excluded)

    @property
    def not_ready(self) -> list[str]:
        """The nodes that it is eligible for, and has no Ready pod on."""
        return [] if self.coverage.ready is None else sorted(set(self.coverage.eligible) - set(self.coverage.ready))

    @property
    def unfolded(self) -> bool:
        return bool(self.coverage.required_but_excluded) or len(self.holes.shown) < 3


def _query(given: dict[str, list[str]], *without: str) -> str:
    return urlencode({name: texts for name, texts in given.items() if name not in without}, doseq=True)


def _daemonset_matches(row: Coverage, filters: Filters) -> bool:
    return filters.admits("namespace", row.namespace) and filters.has_text(f"{row.namespace}/{row.name}")


class Pages:
    def __init__(self, answers: Answers, silencing: Silencing) -> None:
        self._answers, self._fleet, self._silencing = answers, answers.fleet, silencing

    def _row(self, name: str, filters: Filters, limit: int) -> _Row:
        member, index, now = self._fleet.members[name], self._fleet.index, wall_clock()
        shown = filters if filters.state or filters.since or filters.until else replace(filters, state=("open",))
        stored, configured = self._silencing.of_cluster(name)
        silences = sum(each.state == "active" for each in stored) + sum(each.in_force(now) for each in configured)
        return _Row(
            name,
            member.stages(),
            index.open_counts(name, Filters()),
            index.open_counts(name, filters),
            *index.incidents(name, shown, limit, 1),
            silences,
            member.status.missing if member.status else "",
        )

    async def fleet(self, request: web.Request) -> web.Response:
        if self._fleet.trouble and not self._fleet.members:
            raise NotYet(self._fleet.trouble)
        filters, given = await self._answers.filters(request), filters_among(request.query.items())
        names = [name for name in self._fleet.members if filters.admits("cluster", name)]
        limit = max(min(_PER_CLUSTER, _FLEET_INCIDENTS // max(len(names), 1)), 1)
        rows = sorted((self._row(name, filters, limit) for name in names), key=lambda row: row.order)
        if given.keys() - {"cluster"}:
            rows.sort(key=lambda row: not row.incidents)
        return html(
            "fleet.html",
            rows=rows,
            critical=sum(1 for row in rows if row.tone == "critical"),
            unwell=sum(row.unwell for row in rows),
            tally=_tally(sum((row.counts for row in rows), Counter())),
            trouble=self._fleet.trouble,
            estimated=any(self._fleet.members[name].estimated for name in names),
            filters=given,
            values=self._fleet.index.values(names) | {"cluster": sorted(self._fleet.members)},
            query=_query(given, "cluster"),
            periodless=_query(given, "since", "until"),
        )

    def _member(self, request: web.Request) -> tuple[str, Member]:
        name = request.match_info["name"]
        member = self._fleet.members.get(name)
        if member is None and not self._fleet.trouble:
            raise web.HTTPNotFound(text=f"There is no cluster named {name[:130]}.")
        if member is None or member.trouble == LOADING:
            raise NotYet(self._fleet.doubt([name]))
        return name, member

    async def cluster(self, request: web.Request) -> web.Response:
        (name, member), now, skip = self._member(request), wall_clock(), skip_of(request)
        filters, given = await self._answers.filters(request, name), filters_among(request.query.items())
        day = (filters.until or now) - 24 * HOUR if member.recorded.log else None
        period = Period(filters.since or day, filters.until)
        layout: Layout | None = None
        recent: Recent | None = None
        unread = member.trouble
        try:
            if not unread:
                recent = await self._answers.recent(name, period, filters, skip, _query(given))
                at = filters.until if (filters.until or now) < now - MINUTE else None
                layout = await self._answers.layout(name, at)
        except UNREADABLE as error:  # the incidents are still worth showing
            unread = str(error)
        incidents, more = self._fleet.index.incidents(name, filters, _INCIDENTS, _CASES)
        blind, (stored, configured) = recent.blind if recent else [], self._silencing.of_cluster(name)
        return html(
            "cluster.html",
            name=name,
            stages=member.stages(),
            sinks=self._sinks(member),
            cards=cards(incidents, member.now(), lambda _: Context(blind=blind)),
            more=more,
            open_now=self._fleet.index.open_counts(name, Filters()).total(),
            blind=last_few(blind, BLIND_PERIODS),
            recent=recent,
            starts_late=bool(recent and period.since and period.since > EVER and recent.start > period.since),
            skip=skip,
            step=CHANGES_SHOWN,
            unread=unread,
            stored=stored,
            configured=configured,
            silences_unread=member.silences.trouble,
            silencing=self._silencing,
            estimated=member.estimated,
            filters=given,
            values=self._fleet.index.values([name]),
            query=_query(given),
            periodless=_query(given, "since", "until"),
            **self._laid_out(name, layout, filters, now),
        )

    def _sinks(self, member: Member) -> list[tuple[SinkStatus, Tag]]:
        status, patience = member.status, self._fleet.patience
        if status is None:
            return []
        return [
            (sink, sink_tag(sink, not member.trouble and status.vouches_for(sink, patience))) for sink in status.sinks
        ]

    def _laid_out(self, name: str, layout: Layout | None, filters: Filters, now: int) -> dict[str, Any]:
        """The parts of a cluster's page that tell of its nodes, pools and DaemonSets."""
        if layout is None:
            return {"layout": None}
        pools = [pool for pool in layout.pools if not filters.node or not set(filters.node).isdisjoint(pool.nodes)]
        matching = few([row for row in layout.coverage if _daemonset_matches(row, filters)], _DAEMONSETS)
        listed = [_DaemonSet(row, few(holes(row, pools, filters.node), _HOLES)) for row in matching.shown]
        nodes = [node for node in layout.nodes if filters.admits("node", node.name)]
        return {
            "layout": layout,
            "node_map": node_map(nodes, self._fleet.index.nodes_hit(name)),
            "letters": LETTERS,
            "absent_nodes": sorted(set(filters.node) - {node.name for node in nodes}),
            "pools": few(pools, _POOLS),
            "daemonsets": Few(listed, matching.left_out),
            "exceptions": few([(each, exception_tag(each, now)) for each in layout.exceptions], _EXCEPTIONS),
        }

    async def why(self, request: web.Request) -> web.Response:
        (name, member), target = self._member(request), request.query.get("target", "").strip()
        explained, mistake = None, ""
        try:
            explained = await self._answers.why(name, target)
        except BadParameter as error:
            mistake = error.why
        return html(
            "why.html",
            status=400 if mistake else 200,
            name=name,
            target=target,
            explained=explained,
            mistake=mistake,
            stages=member.stages(),
            estimated=member.estimated,
        )
