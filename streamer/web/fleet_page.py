"""The table of every cluster."""

from collections import Counter
from typing import NamedTuple

from aiohttp import web
from msgspec.structs import replace

from streamer.clock import wall_clock
from streamer.model.incidents import Incident
from streamer.model.violations import RANK
from streamer.model.vitals import Vitals
from streamer.query.live.filters import BadParameter, Filters, filters_among
from streamer.query.live.status import Stage
from streamer.web.answers import Answers, NotYet
from streamer.web.cards import headline_of
from streamer.web.replies import html
from streamer.web.shown import Tag, query_of, stage_tag, tally_of, worst_of
from streamer.web.silencing import Silencing

# With these, the page's size follows neither the fleet's nor the storm's.
_INCIDENTS = 300
_PER_CLUSTER = 3
_COLUMNS = {
    "name": "Cluster",
    "state": "State",
    "open": "Open incidents",
    "nodes_down": "Nodes down",
    "pods_waiting": "Pods waiting",
    "workloads_short": "Workloads short",
    "last_day": "Last day",
}


class _Row(NamedTuple):
    """One cluster's line: its health, what is open, and its last day."""

    name: str
    stages: list[Stage]
    counts: Counter[str]  # of all that is open, since a filter must not turn a cluster green
    matching: Counter[str]
    incidents: list[Incident]
    more: bool
    silences: int  # in force
    missing: str  # what is not read
    vitals: Vitals | None
    last_day: list[int]  # the violations that opened in each hour

    @property
    def state(self) -> Tag:
        """The tag that sums the cluster up. Only a cluster that is known to be well is green."""
        for stage in self.stages:
            if stage.well is False:
                return stage_tag(stage)
        worst = worst_of(self.counts)
        if self.vitals and self.vitals.many_down and worst in ("", "info"):
            return Tag("warning", "nodes down")
        if worst:
            return Tag(worst, f"{self.counts[worst]:,} {worst}")
        return Tag("good", "well") if self.stages[0].well else Tag("blind", "recorded")

    @property
    def tone(self) -> str:
        return self.state.tone

    @property
    def tally(self) -> str:
        return tally_of(self.counts)

    @property
    def unwell(self) -> bool:
        return any(stage.well is False for stage in self.stages)

    def order(self, column: str) -> tuple[object, ...]:
        """Returns the sort key for a column, by which the worst come first."""
        by_state = self.tone != "critical", self.tone != "warning", *(-self.counts[each] for each in reversed(RANK))
        own = {"name": (), "state": by_state, "open": (-self.counts.total(),), "last_day": (-sum(self.last_day),)}
        return *own.get(column, (-getattr(self.vitals, column, 0),)), self.name


class FleetPage:
    def __init__(self, answers: Answers, silencing: Silencing) -> None:
        self._answers = answers
        self._fleet = answers.fleet
        self._silencing = silencing

    def _row(self, name: str, filters: Filters, limit: int) -> _Row:
        member = self._fleet.members[name]
        index = self._fleet.index
        now = wall_clock()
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
            member.vitals,
            index.opened_each_hour(name, member.now(), 24),
        )

    async def show(self, request: web.Request) -> web.Response:
        if self._fleet.trouble and not self._fleet.members:
            raise NotYet(self._fleet.trouble)
        filters = await self._answers.filters(request)
        given = filters_among(request.query.items())
        if (sort := request.query.get("sort", "state")) not in _COLUMNS:
            raise BadParameter("sort", f"it takes one of {', '.join(_COLUMNS)}")
        names = [name for name in self._fleet.members if filters.admits("cluster", name)]
        limit = max(min(_PER_CLUSTER, _INCIDENTS // max(len(names), 1)), 1)
        rows = sorted((self._row(name, filters, limit) for name in names), key=lambda row: row.order(sort))
        if given.keys() - {"cluster"} and sort == "state":
            rows.sort(key=lambda row: not row.incidents)
        return html(
            "fleet.html",
            rows=rows,
            headline_of=headline_of,
            columns=_COLUMNS,
            sort=sort,
            critical=sum(1 for row in rows if row.tone == "critical"),
            unwell=sum(row.unwell for row in rows),
            tally=tally_of(sum((row.counts for row in rows), Counter())),
            trouble=self._fleet.trouble,
            estimated=any(self._fleet.members[name].estimated for name in names),
            filters=given,
            values=self._fleet.index.values(names) | {"cluster": sorted(self._fleet.members)},
            query=query_of(given, "cluster"),
            unsorted=query_of(given),
            periodless=query_of(given, "since", "until"),
        )
