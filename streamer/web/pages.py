"""The pages of one cluster: its tabs, its objects, and `why`."""

from typing import Any, NamedTuple

from aiohttp import web

from streamer.analysis.coverage import Coverage, Hole, holes
from streamer.clock import wall_clock
from streamer.config.mistakes import did_you_mean
from streamer.model.objects import path
from streamer.model.times import HOUR, MINUTE
from streamer.query.live.filters import EVER, BadParameter, Filters, filters_among
from streamer.query.live.fleet import Member
from streamer.query.live.following import LOADING
from streamer.query.live.status import SinkStatus
from streamer.query.recording.watched_periods import Period
from streamer.web.answers import CHANGES_SHOWN, UNREADABLE, Answers, Layout, NotYet, Recent, last_day
from streamer.web.cards import BLIND_PERIODS, Context, cards
from streamer.web.node_map import LETTERS, node_map
from streamer.web.replies import html
from streamer.web.shown import Few, Tag, exception_tag, few, last_few, query_of, sink_tag, skip_of, tally_of, worst_of
from streamer.web.silencing import Silencing

TABS = ("overview", "nodes", "workloads", "changes", "policy", "silences")
# What one page holds, so that its size follows neither the cluster's nor the storm's.
_WORKLOADS = 300
_WAITING = 30
_INCIDENTS = 25
_CASES = 12
_DAEMONSETS = 150
_HOLES = 8
_POOLS = 100
_EXCEPTIONS = 250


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


def _matches(filters: Filters, namespace: str, name: str) -> bool:
    return filters.admits("namespace", namespace) and filters.has_text(f"{namespace}/{name}")


def _mistyped(filters: Filters, known: list[str]) -> list[str]:
    unknown = (each for each in filters.namespace if each not in known)
    return [f"There is no namespace named {each}{did_you_mean(each, known)}." for each in unknown]


class Pages:
    """Renders these pages. A tab still shows its incidents when the events cannot be read."""

    def __init__(self, answers: Answers, silencing: Silencing) -> None:
        self._answers = answers
        self._fleet = answers.fleet
        self._silencing = silencing

    def _member(self, request: web.Request) -> tuple[str, Member]:
        name = request.match_info["name"]
        member = self._fleet.members.get(name)
        if member is None and not self._fleet.trouble:
            raise web.HTTPNotFound(text=f"There is no cluster named {name[:130]}.")
        if member is None or member.trouble == LOADING:
            raise NotYet(self._fleet.doubt([name]))
        return name, member

    async def cluster(self, request: web.Request) -> web.Response:
        name, member = self._member(request)
        now = wall_clock()
        skip = skip_of(request)
        filters = await self._answers.filters(request, name)
        given = filters_among(request.query.items())
        day = (filters.until or now) - 24 * HOUR if member.recorded.log else None
        period = Period(filters.since or day, filters.until)
        layout: Layout | None = None
        recent: Recent | None = None
        unread = member.trouble
        tab = request.match_info.get("tab", TABS[0])
        at = filters.until if (filters.until or now) < now - MINUTE else None
        try:
            if not unread and tab in ("overview", "changes"):
                recent = await self._answers.recent(name, period, filters, skip, query_of(given))
            if not unread and tab != "silences":
                layout = await self._answers.layout(name, at)
        except UNREADABLE as error:  # the incidents are still worth showing
            unread = str(error)
        index = self._fleet.index
        incidents, more = index.incidents(name, filters, _INCIDENTS, _CASES)
        counts, hit = index.open_at(name, at) if at else (index.open_counts(name, Filters()), index.nodes_hit(name))
        blind = recent.blind if recent else []
        stored, configured = self._silencing.of_cluster(name)
        return html(
            f"cluster/{tab}.html",
            tab=tab,
            tabs=TABS,
            at=at,
            name=name,
            stages=member.stages(),
            sinks=self._sinks(member),
            cards=cards(incidents, member.now(), lambda _: Context(blind=blind)),
            more=more,
            open_counts=counts,
            open_tone=worst_of(counts),
            tally=tally_of(counts),
            many_down=layout and layout.vitals.many_down,
            mistyped=_mistyped(filters, layout.namespaces) if layout else [],
            muting={each.id for each in stored if each.state == "active"},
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
            query=query_of(given),
            periodless=query_of(given, "since", "until"),
            **self._laid_out(layout, hit, filters, now),
        )

    def _sinks(self, member: Member) -> list[tuple[SinkStatus, Tag]]:
        status = member.status
        patience = self._fleet.patience
        if status is None:
            return []
        return [
            (sink, sink_tag(sink, not member.trouble and status.vouches_for(sink, patience))) for sink in status.sinks
        ]

    def _laid_out(self, layout: Layout | None, hit: set[str], filters: Filters, now: int) -> dict[str, Any]:
        """The parts of a cluster's page that tell of its nodes, pools and DaemonSets."""
        if layout is None:
            return {"layout": None}
        pools = [pool for pool in layout.pools if not filters.node or not set(filters.node).isdisjoint(pool.nodes)]
        matching = few([row for row in layout.coverage if _matches(filters, row.namespace, row.name)], _DAEMONSETS)
        listed = [_DaemonSet(row, few(holes(row, pools, filters.node), _HOLES)) for row in matching.shown]
        nodes = [node for node in layout.nodes if filters.admits("node", node.name)]
        return {
            "layout": layout,
            "node_map": node_map(nodes, hit),
            "waiting": few([path("Pod", *pod) for pod in layout.waiting if _matches(filters, *pod)], _WAITING),
            "workloads": few(
                [each for each in layout.workloads if _matches(filters, each.namespace, each.name)], _WORKLOADS
            ),
            "letters": LETTERS,
            "absent_nodes": sorted(set(filters.node) - {node.name for node in nodes}),
            "pools": few(pools, _POOLS),
            "daemonsets": Few(listed, matching.left_out),
            "exceptions": few([(each, exception_tag(each, now)) for each in layout.exceptions], _EXCEPTIONS),
        }

    async def object(self, request: web.Request) -> web.Response:
        name, member = self._member(request)
        try:
            it = await self._answers.about(name, request.match_info["target"], last_day(member))
        except BadParameter as error:
            raise web.HTTPNotFound(text=error.why) from None
        return html("object.html", name=name, it=it, stages=member.stages(), estimated=member.estimated)

    async def why(self, request: web.Request) -> web.Response:
        name, member = self._member(request)
        target = request.query.get("target", "").strip()
        explained = None
        mistake = ""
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
