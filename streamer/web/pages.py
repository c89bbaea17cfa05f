"""The console's three pages."""

from bisect import bisect
from collections import Counter
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import urlencode

from aiohttp import web
from msgspec.structs import replace

from streamer.analysis.coverage import Coverage, Hole, holes
from streamer.clock import wall_clock
from streamer.log.protocol import LogUnavailable
from streamer.model.errors import StreamerError
from streamer.model.incidents import Incident
from streamer.model.times import HOUR, millis
from streamer.model.violations import RANK
from streamer.query.live.filters import Filters
from streamer.query.live.status import Stage
from streamer.query.recording.watched_periods import Period
from streamer.query.story.explain import story_without_events
from streamer.web.answers import Answers, Busy, Layout, Recent
from streamer.web.cards import BLIND_PERIODS, FIX_CHARACTERS, card_for, cards
from streamer.web.replies import html
from streamer.web.shown import Few, exception_tag, few, last_few, sink_tag

# What one page holds, so that its size follows neither the fleet's nor the storm's.
_FLEET_INCIDENTS, _PER_CLUSTER = 400, 5
_INCIDENTS, _CASES = 25, 12
_DAEMONSETS, _HOLES, _POOLS, _NOTES, _EXCEPTIONS, _VICTIMS = 150, 8, 100, 20, 250, 4
_UNREADABLE = (LogUnavailable, StreamerError, Busy)


class _Row(NamedTuple):
    name: str
    stages: list[Stage]
    counts: Counter[str]  # of all that is open, since a filter must not turn a cluster green
    matching: Counter[str]
    incidents: list[Incident]
    more: bool

    @property
    def tone(self) -> str:
        """Only a cluster that is known to be well is green."""
        if any(stage.well is False for stage in self.stages):
            return "critical"
        calm = "good" if self.stages[0].well else "blind"
        return max(self.counts, key=RANK.__getitem__, default=calm)  # type: ignore[arg-type]

    @property
    def tally(self) -> str:
        return ", ".join(f"{self.counts[each]:,} {each}" for each in reversed(RANK) if self.counts[each])

    @property
    def order(self) -> tuple[object, ...]:
        unwell = any(stage.well is False for stage in self.stages)
        return not (unwell or self.counts["critical"]), *(-self.counts[each] for each in reversed(RANK)), self.name


class _DaemonSet(NamedTuple):
    coverage: Coverage
    holes: Few[Hole]

    @property
    def nodes(self) -> int:
        return len(self.coverage.eligible) + len(self.coverage.excluded)

    @property
    def unfolded(self) -> bool:
        return bool(self.coverage.required_but_excluded) or len(self.holes.shown) < 3


def _given(request: web.Request) -> dict[str, str]:
    return {name: text for name in Filters.__struct_fields__ if (text := request.query.get(name, "").strip())}


def _daemonset_matches(row: Coverage, filters: Filters) -> bool:
    return filters.namespace in ("", row.namespace) and filters.has_text(f"{row.namespace}/{row.name}")


class Pages:
    def __init__(self, answers: Answers) -> None:
        self._answers, self._fleet = answers, answers.fleet

    async def fleet(self, request: web.Request) -> web.Response:
        filters, given, index = Filters.parse(request.query, wall_clock()), _given(request), self._fleet.index
        shown = filters if filters.state or filters.since or filters.until else replace(filters, state="open")
        members = {name: member for name, member in self._fleet.members.items() if filters.cluster in ("", name)}
        limit = max(min(_PER_CLUSTER, _FLEET_INCIDENTS // max(len(members), 1)), 1)
        rows = [
            _Row(
                name,
                member.stages(),
                index.open_counts(name, Filters()),
                index.open_counts(name, filters),
                *index.incidents(name, shown, limit, 1),
            )
            for name, member in members.items()
        ]
        given_on = urlencode({name: text for name, text in given.items() if name != "cluster"})
        return html(
            "fleet.html",
            rows=sorted(rows, key=lambda row: row.order),
            critical=sum(1 for row in rows if row.tone == "critical"),
            trouble=self._fleet.trouble,
            filters=given,
            query=given_on and f"?{given_on}",
        )

    async def cluster(self, request: web.Request) -> web.Response:
        name, now = request.match_info["name"], wall_clock()
        if (member := self._fleet.members.get(name)) is None:
            raise web.HTTPNotFound(text=f"There is no cluster named {name[:130]}.")
        filters, given = Filters.parse(request.query, now), _given(request)
        incidents, more = self._fleet.index.incidents(name, filters, _INCIDENTS, _CASES)
        day = (filters.until or now) - 24 * HOUR if member.recorded.log else None
        period = Period(filters.since or day, filters.until)
        layout: Layout | None = None
        recent: Recent | None = None
        unread = ""
        try:
            recent = await self._answers.recent(name, period, filters, tuple(given.items()))
            layout = await self._answers.layout(name, filters.until if (filters.until or now) < now - 60_000 else None)
        except _UNREADABLE as error:  # the incidents are still worth showing
            unread = str(error) or "The console is busy."
        daemonsets = [row for row in (layout.coverage if layout else ()) if _daemonset_matches(row, filters)]
        pools = [pool for pool in (layout.pools if layout else ()) if not filters.node or filters.node in pool.nodes]
        matching = few(daemonsets, _DAEMONSETS)
        listed = [_DaemonSet(row, few(holes(row, pools, filters.node), _HOLES)) for row in matching.shown]
        exceptions = [(each, exception_tag(each, now)) for each in (layout.exceptions if layout else ())]
        ends = [millis((case.resolved or case.opened).time) for each in incidents for case in each.cases]
        return html(
            "cluster.html",
            name=name,
            stages=member.stages(),
            sinks=[(sink, sink_tag(sink)) for sink in (member.status.sinks if member.status else ())],
            cards=cards(incidents, max([layout.time if layout else 0, *ends]), {}),
            more=more,
            layout=layout,
            notes=few(layout.notes if layout else (), _NOTES),
            pools=few(pools, _POOLS),
            daemonsets=Few(listed, matching.left_out),
            exceptions=few(exceptions, _EXCEPTIONS),
            blind=last_few(recent.blind if recent else (), BLIND_PERIODS),
            recent=recent,
            last_day=bool(day and not filters.since),
            unread=unread,
            filters=given,
        )

    async def violation(self, request: web.Request) -> web.Response:
        if (case := self._fleet.index.case(request.match_info["id"])) is None:
            raise web.HTTPNotFound(text="No violation has that id. It may have ended before the log's retention began.")
        story, card, whole = story_without_events(case), card_for(case, None), False
        with suppress(*_UNREADABLE):  # whoever was paged gets the fix, whatever else fails
            (story, card), whole = await self._answers.story(case), True
        cause = next(each.opened.cause for each in card.incident.cases if each.opened.id == case.opened.id)
        fix, incident = story.sections.get("Fix", []), card.incident
        victims = ", ".join(each.opened.victim for each in incident.cases[:_VICTIMS])
        if incident.size > _VICTIMS:
            victims += f" and {incident.size - _VICTIMS:,} more"
        stages = self._fleet.members[case.opened.cluster].stages()
        return html(
            "violation.html",
            case=case,
            cause=cause,
            story=story,
            card=card,
            whole=whole,
            stages=stages,
            fix=few(fix, bisect(list(accumulate(map(len, fix))), FIX_CHARACTERS)),
            victims=victims,
            tone="good" if case.resolved and not incident.open_count else case.opened.severity,
            lasted=millis((case.resolved or case.opened).time) - millis(case.opened.since),
        )
