"""The search box: any name of the last day, whole or in part, and any id."""

import re
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from aiohttp import web

from streamer.model.errors import NotCovered
from streamer.model.events import Change, Listed, Write
from streamer.model.kinds import WORKLOAD_KINDS
from streamer.model.text import clean
from streamer.query.live.filters import Filters
from streamer.query.live.fleet import Member
from streamer.web.access import see_other
from streamer.web.answers import UNREADABLE, Answers, last_day
from streamer.web.replies import html
from streamer.web.shown import few

_KINDS = ("Node", *WORKLOAD_KINDS, "User", "Pod")  # in the order in which they are offered
_KIND_OF = {kind.lower(): kind for kind in _KINDS}
_AS_SPELT = "\0"  # no name has it, once it has been cleaned
_SHOWN = 50
_VIOLATIONS = 10
_COMPARED = 5000


class Found(NamedTuple):
    cluster: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, cluster: str, line: str) -> "Found":
        kind, namespace, name = line.rpartition(_AS_SPELT)[2].split("/", 2)
        return cls(cluster, _KIND_OF[kind], namespace, name)


def _line_of(kind: str, name: str) -> str:
    """Writes a name in lower case, to be searched. One with capitals, such as a user's, follows as it is spelt."""
    spelt = f"{kind.lower()}/{clean(name)}"
    if spelt == spelt.lower():
        return f"{spelt}\n"
    return f"{spelt.lower()}{_AS_SPELT}{spelt}\n"


async def _names_in(member: Member) -> str:
    """A line of kind/namespace/name for each. One text takes far less memory than a list, and is quick to search."""
    names: dict[str, set[str]] = {kind: set() for kind in _KINDS}
    async with member.recorded.open(last_day(member)) as recording:
        with suppress(NotCovered):
            async for batch in recording.events():
                for event in batch:
                    if type(event) is Write:
                        names["User"].add(f"/{event.user}")
                    for obj in (
                        event.objects if type(event) is Listed else [event.object] if type(event) is Change else ()
                    ):
                        if obj.kind in names:
                            names[obj.kind].add(f"{obj.namespace}/{obj.name}")
    return "".join(_line_of(kind, name) for kind in _KINDS for name in sorted(names[kind]))


def _lines_with(part: str, text: str, limit: int) -> list[str]:
    """Finds the lines that have the part, whatever its case."""
    lines: list[str] = []
    position = 0
    part = part.lower()
    while len(lines) < limit and (found := text.find(part, position)) >= 0:
        position = text.index("\n", found) + 1
        lines.append(text[text.rfind("\n", 0, found) + 1 : position - 1])
    return lines


def _near(asked: str, names: dict[str, str]) -> list[Found]:
    every = (Found.of(cluster, line[0]) for cluster, text in names.items() for line in re.finditer(".+", text))
    by_name = {each.name: each for each in islice(every, _COMPARED)}
    return [by_name[name] for name in get_close_matches(asked.rpartition("/")[2].lower(), by_name, 8)]


class Search:
    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._fleet = answers.fleet

    async def _names(self, clusters: tuple[str, ...]) -> dict[str, str]:
        async def work() -> dict[str, str]:
            names = {}
            for name in clusters:
                with suppress(*UNREADABLE):
                    names[name] = await _names_in(self._fleet.members[name])
            return names

        return await self._answers.once(("names", clusters), work)

    async def show(self, request: web.Request) -> web.Response:
        filters = await self._answers.filters(request)
        index = self._fleet.index
        if incident := index.incident(filters.q, 1):
            return see_other(f"/incidents/{incident.id}")
        if case := index.case(filters.q):
            return see_other(f"/violations/{case.opened.id}")
        clusters = filters.cluster or tuple(sorted(self._fleet.members))
        names = await self._names(clusters) if filters.q else {}
        part = filters.q.replace("Node/", "Node//")  # a node has no namespace
        found = [Found.of(name, line) for name, text in names.items() for line in _lines_with(part, text, _SHOWN + 1)]
        found.sort(key=lambda each: (each.name != filters.q, _KINDS.index(each.kind)))
        unread = filters.q and len(names) < len(clusters)
        return html(
            "search.html",
            asked=filters.q,
            found=few(found, _SHOWN),
            near=[] if found else _near(filters.q, names),
            violations=index.page(Filters(cluster=filters.cluster, q=filters.q), _VIOLATIONS, None)
            if filters.q
            else [],
            doubt=self._fleet.doubt(filters.cluster) or ("The log of a cluster could not be read." if unread else ""),
            **({"name": filters.cluster[0]} if filters.cluster else {}),  # type: ignore[arg-type]
        )
