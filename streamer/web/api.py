"""The console's JSON API."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from contextlib import aclosing
from operator import attrgetter
from typing import Annotated, Generic, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from streamer.analysis.checked import Scope
from streamer.analysis.coverage import Coverage
from streamer.analysis.why import Answer
from streamer.clock import wall_clock
from streamer.engine.history.authorship import KEPT_FOR
from streamer.formats.changes import ChangeRecord
from streamer.formats.codec import convert
from streamer.formats.violations import Cause, Violation
from streamer.log.silences import StoredSilence
from streamer.model.errors import NotCovered
from streamer.model.incidents import Case, Incident
from streamer.model.times import iso, millis
from streamer.model.vitals import Vitals
from streamer.query.changes.listing import Changes, Question
from streamer.query.live.filters import BadParameter, Filters
from streamer.query.live.status import Stage
from streamer.query.recording.watched_periods import Period
from streamer.query.story.explain import Story
from streamer.web.answers import Answers, NotYet
from streamer.web.cards import ROWS
from streamer.web.openapi import LIMIT, MAX_LIMIT, Endpoint, describe
from streamer.web.replies import json
from streamer.web.silencing import NewSilence, Silencing

_T = TypeVar("_T")
_LEAD_IN = 2 * KEPT_FOR
_Moment = Annotated[int, Meta(ge=0, lt=2**47)]


class Page(Struct, Generic[_T]):
    """One page of a list. `next` is null on the last page, and otherwise goes back as `after`."""

    items: list[_T]
    next: str | None


class Cluster(Struct):
    """One cluster's health and what is open in it.

    `healthy`: it is watched and judged, and no sink is failing. `open` counts violations by severity.
    """

    cluster: str
    healthy: bool
    stages: list[Stage]
    open: dict[str, int]
    vitals: Vitals | None


class ViolationWithStory(Violation, frozen=True, kw_only=True):
    story: Story


class IncidentSummary(Struct):
    """An incident in brief. `open` and `total` count its violations, and `lead` is the one that speaks for it."""

    id: str
    cluster: str
    state: Literal["open", "resolved"]
    open: int
    total: int
    began: str
    rules: dict[str, int]
    lead: Violation


class WholeIncident(IncidentSummary):
    """An incident in full. The lists hold the worst 400, the open ones first. `fix` is for the open ones listed."""

    causes: list[Cause]
    violations: list[Violation]
    fix: list[str]


def _latest(case: Case) -> Violation:
    return convert(case.resolved or case.opened, Violation)


def _summary(incident: Incident, began: str) -> IncidentSummary:
    lead = next(_latest(case) for case in incident.cases if case.opened is incident.lead)
    state: Literal["open", "resolved"] = "open" if incident.open_count else "resolved"
    rules = dict(incident.hit)
    return IncidentSummary(incident.id, lead.cluster, state, incident.open_count, incident.size, began, rules, lead)


def _moment(request: web.Request, name: str) -> int | None:
    try:
        return Filters.parse([("until", request.query.get(name, ""))], wall_clock()).until
    except BadParameter:
        raise BadParameter(name, "it takes a time such as 2027-06-01T12:00:00Z, or an age such as 2h") from None


def _paging(request: web.Request, shape: type[_T]) -> tuple[int, _T | None]:
    text = request.query.get("limit") or str(LIMIT)
    after = request.query.get("after")
    if not (text.isascii() and text.isdecimal() and len(text) < 6 and 0 < int(text) <= MAX_LIMIT):
        raise BadParameter("limit", f"it takes a number from 1 to {MAX_LIMIT}")
    try:
        return int(text), msgspec.json.decode(urlsafe_b64decode(f"{after}=="), type=shape) if after else None
    except ValueError:
        raise BadParameter("after", "it takes the `next` of the page before") from None


def _page(items: list[_T], limit: int, place: Callable[[list[_T]], object]) -> Page[_T]:
    """Makes a page, with the mark of the next. `items` has one too many if there is another page."""
    mark = urlsafe_b64encode(msgspec.json.encode(place(items[:limit]))).decode() if len(items) > limit else None
    return Page(items[:limit], mark and mark.rstrip("="))


class Api:
    """Serves the endpoints under /api/v1. Each handler's docstring is its summary in /openapi.json."""

    def __init__(self, answers: Answers, silencing: Silencing) -> None:
        self._answers = answers
        self._fleet = answers.fleet
        self._silencing = silencing

    def _require_sure(self, clusters: Sequence[str] = ()) -> None:
        """Raises NotYet if a list about these clusters may lack something."""
        if doubt := self._fleet.doubt(clusters):
            raise NotYet(doubt)

    async def _filters(self, request: web.Request) -> Filters:
        filters = await self._answers.filters(request)
        self._require_sure(filters.cluster)
        return filters

    def _cluster(self, request: web.Request) -> str:
        members = self._fleet.members
        name = request.query.get("cluster")
        name = name or (next(iter(members)) if len(members) == 1 else "")
        if name not in members and self._fleet.trouble:
            raise NotYet(self._fleet.trouble)
        if name not in members or len(set(request.query.getall("cluster", ()))) > 1:
            raise BadParameter("cluster", "it takes the name of one that /api/v1/clusters lists")
        self._require_sure([name])
        return name

    async def clusters(self, request: web.Request) -> Page[Cluster]:
        """Each cluster, by name."""
        limit, after = _paging(request, str)
        items = []
        if self._fleet.loading:
            raise NotYet(self._fleet.doubt())
        for name, member in sorted(self._fleet.members.items()):
            if name > (after or ""):
                stages = member.stages()
                counts = self._fleet.index.open_counts(name, Filters())
                healthy = bool(stages[0].well) and all(stage.well is not False for stage in stages)
                items.append(Cluster(name, healthy, stages, dict(counts), member.vitals))
        return _page(items, limit, lambda shown: shown[-1].cluster)

    async def violations(self, request: web.Request) -> Page[Violation]:
        """Violations, newest first, each as its latest record."""
        limit, after = _paging(request, tuple[str, str])
        found = self._fleet.index.page(await self._filters(request), limit + 1, after)
        return _page(convert(found, list[Violation]), limit, lambda shown: (shown[-1].opened, shown[-1].id))

    async def violation(self, request: web.Request) -> ViolationWithStory:
        """One violation, with the story that `explain` tells."""
        case, incident = self._answers.case(request.match_info["id"], ROWS)
        return ViolationWithStory(**asdict(_latest(case)), story=(await self._answers.story(case, incident))[0])

    async def incidents(self, request: web.Request) -> Page[IncidentSummary]:
        """Incidents of which a violation matches, newest first. `state` is that of the incident."""
        limit, after = _paging(request, tuple[str, str])
        found = self._fleet.index.incident_page(await self._filters(request), limit + 1, after)
        items = [_summary(incident, began) for began, incident in found]
        return _page(items, limit, lambda shown: (shown[-1].began, shown[-1].id))

    async def incident(self, request: web.Request) -> WholeIncident:
        """One incident, with its changes, its violations and the fix for what is open."""
        incident = self._answers.incident(request.match_info["id"], ROWS)
        index = self._fleet.index
        self._require_sure([incident.lead.cluster])
        return WholeIncident(
            **asdict(_summary(incident, index.began(incident.id))),
            causes=convert(index.causes(incident.id, ROWS)[0], list[Cause]),
            violations=list(map(_latest, incident.cases)),
            fix=incident.fix(),
        )

    async def why(self, request: web.Request) -> Page[Answer]:
        """Why a pod has no node, or where a new one could go. With no target: the first hundred pods that wait."""
        target = request.query.get("target", "")
        explained = await self._answers.why(self._cluster(request), target, _moment(request, "at"))
        return Page([each.answer for each in explained.pods.shown], None)

    async def explain(self, request: web.Request) -> Story:
        """What has happened to one object, and why. `target` is Kind/name or Kind/namespace/name."""
        period = Period(_moment(request, "since"), _moment(request, "until"))
        return (await self._answers.about(self._cluster(request), request.query.get("target", ""), period)).story

    async def checked(self, request: web.Request) -> Scope:
        """What is checked in one cluster and what is not, as `check` says it."""
        return (await self._answers.layout(self._cluster(request))).scope

    async def silences(self, request: web.Request) -> Page[StoredSilence]:
        """The silences of the log that are in force, or are yet to start."""
        limit, after = _paging(request, tuple[str, str])
        filters = await self._filters(request)
        found = []
        for name, member in self._fleet.members.items():
            if filters.admits("cluster", name):
                if member.silences.trouble:
                    raise NotYet(f"The silences of {name} cannot be read: {member.silences.trouble}")
                found += member.silences.listed()
        items = sorted((each for each in found if (each.added, each.id) > (after or ())), key=attrgetter("added", "id"))
        return _page(items, limit, lambda shown: (shown[-1].added, shown[-1].id))

    async def changes(self, request: web.Request) -> Page[ChangeRecord]:
        """One cluster's changes, oldest first."""
        name = self._cluster(request)
        filters = await self._answers.filters(request, name)
        limit, after = _paging(request, tuple[_Moment, int])
        since, skip = after or (filters.since or 0, 0)  # several can share a millisecond

        async def work() -> Page[ChangeRecord]:
            items: list[ChangeRecord] = []
            passed = 0
            # A later page is read from early enough to have all the evidence about authors that one long page has.
            start = max(since - _LEAD_IN, filters.since or 0) or None
            async with self._fleet.members[name].recorded.open(Period(start, filters.until)) as recording:
                recording.asked = Period() if after else recording.asked
                async with aclosing(Changes(recording, Question(), self._fleet.audit_logs).records()) as records:
                    async for record in records:
                        if record.time >= iso(since) and filters.keeps(record) and (passed := passed + 1) > skip:
                            items.append(record)
                        if len(items) > limit:
                            break

            def place(shown: list[ChangeRecord]) -> tuple[int, int]:
                last = millis(shown[-1].time)
                on_earlier_pages = skip if last == since else 0
                return last, on_earlier_pages + sum(each.time == shown[-1].time for each in shown)

            return _page(items, limit, place)

        try:
            return await self._answers.once(("changes", request.query_string), work)
        except NotCovered as error:
            raise BadParameter(
                "since" if filters.since else "until" if filters.until else "cluster", str(error)
            ) from None

    async def coverage(self, request: web.Request) -> Page[Coverage]:
        """Each DaemonSet of one cluster against each node."""
        name = self._cluster(request)
        limit, after = _paging(request, tuple[str, str])
        rows = [row for row in (await self._answers.layout(name)).coverage if (row.namespace, row.name) > (after or ())]
        return _page(rows, limit, lambda shown: (shown[-1].namespace, shown[-1].name))

    def routes(self) -> list[web.RouteDef]:
        paged = ("limit", "after")
        about_changes = ("cluster", "namespace", "node", "actor", "q", "since", "until")
        endpoints = [
            Endpoint("/api/v1/clusters", self.clusters, paged),
            Endpoint("/api/v1/violations", self.violations, (*Filters.__struct_fields__, *paged)),
            Endpoint("/api/v1/violations/{id}", self.violation, ()),
            Endpoint("/api/v1/incidents", self.incidents, (*Filters.__struct_fields__, *paged)),
            Endpoint("/api/v1/incidents/{id}", self.incident, ()),
            Endpoint("/api/v1/why", self.why, ("cluster", "target", "at")),
            Endpoint("/api/v1/explain", self.explain, ("cluster", "target", "since", "until")),
            Endpoint("/api/v1/checked", self.checked, ("cluster",)),
            Endpoint("/api/v1/silences", self.silences, ("cluster", *paged)),
            Endpoint("/api/v1/silences", self._silencing.add, (), "POST", NewSilence),
            Endpoint("/api/v1/silences/{id}", self._silencing.end, ("by",), "DELETE"),
            Endpoint("/api/v1/changes", self.changes, (*about_changes, *paged)),
            Endpoint("/api/v1/coverage", self.coverage, ("cluster", *paged)),
        ]

        async def described(_: web.Request) -> web.Response:
            return json(describe(endpoints))

        return [
            *(web.route(each.method, each.path, each.handle) for each in endpoints),
            web.get("/openapi.json", described),
        ]
