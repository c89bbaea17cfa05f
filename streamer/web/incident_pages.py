"""The page that an alert links to, and that of one violation."""

from contextlib import suppress
from typing import Any

from aiohttp import web

from streamer.log.silences import StoredSilence
from streamer.model.incidents import Case, Incident
from streamer.model.violations import Violation
from streamer.query.story.explain import Story, story_without_events
from streamer.web.answers import UNREADABLE, Answers
from streamer.web.cards import ROWS, Context, card_of, outcome_of
from streamer.web.replies import html
from streamer.web.shown import Few, skip_of
from streamer.web.silencing import Silencing

_ROWS_BESIDE = 30  # a violation's own
_CAUSES = 200
_FROM_THE_INDEX = ("Fix", "Still wrong")  # a story's own can be some seconds old


def _muting(silences: list[StoredSilence], still_open: list[Violation]) -> set[str]:
    """The ids of the silences that keep one of these violations quiet now."""
    return {each.id for each in silences if each.state == "active" and any(map(each.silence.covers, still_open))}


class IncidentPages:
    """Renders these pages from the index, and adds the story from the events if they can be read."""

    def __init__(self, answers: Answers, silencing: Silencing) -> None:
        self._answers = answers
        self._fleet = answers.fleet
        self._silencing = silencing

    async def _story(self, case: Case, incident: Incident) -> tuple[Story, Context | None]:
        """Returns the story, with no context if the events cannot be read. Whoever was paged still gets the fix."""
        if not self._fleet.members[case.opened.cluster].trouble:
            with suppress(*UNREADABLE):
                return await self._answers.story(case, incident)
        return story_without_events(case), None

    def _shared(self, incident: Incident, context: Context | None) -> dict[str, Any]:
        cluster = incident.lead.cluster
        member = self._fleet.members[cluster]
        stored, configured = self._silencing.of_cluster(cluster)
        violations = [case.opened for case in incident.cases]
        covering = [each for each in stored if any(map(each.silence.covers, violations))]
        return {
            "name": cluster,
            "muting": _muting(covering, incident.still_open),
            "card": card_of(incident, member.now(), context or Context()),
            "whole": context is not None,
            "stages": member.stages(),
            "estimated": member.estimated,
            "live": member.recorded.log is not None,
            "stored": covering,
            "configured": [each for each in configured if any(map(each.covers, violations))],
            "silencing": self._silencing,
        }

    async def incident(self, request: web.Request) -> web.Response:
        skip = skip_of(request)
        incident = self._answers.incident(request.match_info["id"], ROWS, skip)
        _, context = await self._story(incident.cases[0], incident)
        causes, total = self._fleet.index.causes(incident.id, _CAUSES)
        return html(
            "incident.html",
            causes=Few(causes, total - len(causes)),
            skip=skip,
            step=ROWS,
            **self._shared(incident, context),
        )

    async def violation(self, request: web.Request) -> web.Response:
        case, incident = self._answers.case(request.match_info["id"], _ROWS_BESIDE)
        story, context = await self._story(case, incident)
        return html(
            "violation.html",
            case=case,
            muted=_muting(self._silencing.of_cluster(case.opened.cluster)[0], [case.opened]),
            fix="\n".join(incident.fix([case])),
            outcome=outcome_of(case, context.blind if context else ()),
            sections={title: lines for title, lines in story.sections.items() if title not in _FROM_THE_INDEX},
            **self._shared(incident, context),
        )
