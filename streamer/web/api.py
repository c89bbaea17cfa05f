"""The console's JSON API."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from contextlib import aclosing
from typing import Annotated, Generic, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from streamer.analysis.coverage import Coverage
from streamer.clock import wall_clock
from streamer.formats.changes import ChangeRecord
from streamer.formats.codec import convert
from streamer.formats.violations import Violation
from streamer.model.errors import NotCovered
from streamer.model.times import millis
from streamer.query.changes.listing import Changes, Question
from streamer.query.live.filters import BadParameter, Filters
from streamer.query.live.status import Stage
from streamer.query.recording.watched_periods import Period
from streamer.query.story.explain import Story
from streamer.web.answers import Answers
from streamer.web.openapi import LIMIT, MAX_LIMIT, Endpoint, describe
from streamer.web.replies import json

_T = TypeVar("_T")
_Moment = Annotated[int, Meta(ge=0, lt=2**47)]


class Page(Struct, Generic[_T]):
    """`next` is null on the last page, and otherwise goes back as `after`."""

    items: list[_T]
    next: str | None


class Cluster(Struct):
    """`healthy`: it is watched and judged, and no sink is failing. `open` counts violations by severity."""

    cluster: str
    healthy: bool
    stages: list[Stage]
    open: dict[str, int]


class ViolationWithStory(Violation, frozen=True, kw_only=True):
    story: Story


def _paging(request: web.Request, shape: type[_T]) -> tuple[int, _T | None]:
    text, after = request.query.get("limit") or str(LIMIT), request.query.get("after")
    if not (text.isascii() and text.isdecimal() and len(text) < 6 and 0 < int(text) <= MAX_LIMIT):
        raise BadParameter("limit", f"it takes a number from 1 to {MAX_LIMIT}")
    try:
        return int(text), msgspec.json.decode(urlsafe_b64decode(f"{after}=="), type=shape) if after else None
    except ValueError:
        raise BadParameter("after", "it takes the `next` of the page before") from None


def _page(items: list[_T], limit: int, place: Callable[[list[_T]], object]) -> Page[_T]:
    """`items` has one too many if there is another page."""
    mark = urlsafe_b64encode(msgspec.json.encode(place(items[:limit]))).decode() if len(items) > limit else None
    return Page(items[:limit], mark and mark.rstrip("="))


class Api:
    def __init__(self, answers: Answers) -> None:
        self._answers, self._fleet = answers, answers.fleet

    def _cluster(self, request: web.Request) -> str:
        members, name = self._fleet.members, request.query.get("cluster")
        if not name and len(members) == 1:
            return next(iter(members))
        if name not in members:
            raise BadParameter("cluster", "it takes the name of one that /api/v1/clusters lists")
        return name

    async def clusters(self, request: web.Request) -> Page[Cluster]:
        """Each cluster, by name."""
        (limit, after), items = _paging(request, str), []
        for name, member in sorted(self._fleet.members.items()):
            if name > (after or ""):
                stages, counts = member.stages(), self._fleet.index.open_counts(name, Filters())
                healthy = bool(stages[0].well) and all(stage.well is not False for stage in stages)
                items.append(Cluster(name, healthy, stages, dict(counts)))
        return _page(items, limit, lambda shown: shown[-1].cluster)

    async def violations(self, request: web.Request) -> Page[Violation]:
        """Violations, newest first, each as its latest record."""
        limit, after = _paging(request, tuple[str, str])
        found = self._fleet.index.page(Filters.parse(request.query, wall_clock()), limit + 1, after)
        return _page(convert(found, list[Violation]), limit, lambda shown: (shown[-1].opened, shown[-1].id))

    async def violation(self, request: web.Request) -> ViolationWithStory:
        """One violation, with the story that `explain` tells."""
        if (case := self._fleet.index.case(request.match_info["id"])) is None:
            raise web.HTTPNotFound(text="No violation has that id.")
        record = msgspec.structs.asdict(convert(case.resolved or case.opened, Violation))
        return ViolationWithStory(**record, story=(await self._answers.story(case))[0])

    async def changes(self, request: web.Request) -> Page[ChangeRecord]:
        """One cluster's changes, oldest first."""
        name, filters = self._cluster(request), Filters.parse(request.query, wall_clock())
        limit, after = _paging(request, tuple[_Moment, int])
        since, skip = after or (filters.since or 0, 0)  # several can share a millisecond

        async def work() -> Page[ChangeRecord]:
            items: list[ChangeRecord] = []
            passed = 0
            async with self._fleet.members[name].recorded.open(Period(since or None, filters.until)) as recording:
                recording.asked = Period() if after else recording.asked
                async with aclosing(Changes(recording, Question(), self._fleet.audit_logs).records()) as records:
                    async for record in records:
                        if filters.keeps(record) and (passed := passed + 1) > skip:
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
        name, (limit, after) = self._cluster(request), _paging(request, tuple[str, str])
        rows = [row for row in (await self._answers.layout(name)).coverage if (row.namespace, row.name) > (after or ())]
        return _page(rows, limit, lambda shown: (shown[-1].namespace, shown[-1].name))

    def routes(self) -> list[web.RouteDef]:
        paged, about_changes = ("limit", "after"), ("cluster", "namespace", "node", "actor", "q", "since", "until")
        endpoints = [
            Endpoint("/api/v1/clusters", self.clusters, paged),
            Endpoint("/api/v1/violations", self.violations, (*Filters.__struct_fields__, *paged)),
            Endpoint("/api/v1/violations/{id}", self.violation, ()),
            Endpoint("/api/v1/changes", self.changes, (*about_changes, *paged)),
            Endpoint("/api/v1/coverage", self.coverage, ("cluster", *paged)),
        ]

        async def described(_: web.Request) -> web.Response:
            return json(describe(endpoints))

        return [*(web.get(each.path, each.handle) for each in endpoints), web.get("/openapi.json", described)]
