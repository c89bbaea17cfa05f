"""Adding and ending silences from the console: by the API, and by the forms of its pages."""

import asyncio
import time
from collections.abc import Mapping
from fnmatch import fnmatchcase

import msgspec
from aiohttp import web
from msgspec import Struct, field

from streamer.config import Config
from streamer.config.silence_request import requested_silence
from streamer.log.protocol import ClusterLog
from streamer.log.silences import BadSilence, StoredSilence
from streamer.model.silences import MATCHERS, Author, Silence
from streamer.model.text import clean
from streamer.model.times import millis
from streamer.query.live.filters import BadParameter
from streamer.query.live.fleet import Fleet
from streamer.web.access import form_of, own_page, see_other
from streamer.web.answers import NotYet

_ANONYMOUS = "anonymous"
_ENDED_SHOWN = 20
_DOUBLE_TAP = 10  # seconds


class NewSilence(Struct, kw_only=True, forbid_unknown_fields=True):
    """A silence to add.

    It needs `for` or `until`. `cluster` may be left out if there is only one, or if `incident` is given.
    """

    reason: str
    lasts: str | None = field(default=None, name="for")
    until: str | None = None
    start: str | None = field(default=None, name="from")
    by: str | None = None
    cluster: str | None = None
    rule: str | None = None
    namespace: str | None = None
    node: str | None = None
    name: str | None = None
    namespace_labels: str | None = None
    node_labels: str | None = None
    pool: str | None = None
    incident: str | None = None


class Silencing:
    """Lists a cluster's silences and, if web.allow_silences is set, writes changes to its log with their author."""

    def __init__(self, fleet: Fleet, config: Config) -> None:
        self._fleet = fleet
        self._configured = config.silences
        self.allowed = config.web.allow_silences
        self.asks_for_name = config.web.user_header is None
        self._header = config.web.user_header
        self._one_form_at_a_time = asyncio.Lock()
        self._last_form: tuple[object, float] = None, 0

    def of_cluster(self, name: str) -> tuple[list[StoredSilence], list[Silence]]:
        """The cluster's silences: those of its log, with a few that have ended, and those of the configuration."""
        now = self._fleet.members[name].silences.clock.now()
        configured = [each for each in self._configured if fnmatchcase(name, each.cluster) and now < millis(each.until)]
        stored = self._fleet.members[name].silences.listed(ended_too=True)
        ended = [each for each in reversed(stored) if each.state == "ended"]
        return [each for each in stored if each.state != "ended"] + ended[:_ENDED_SHOWN], configured

    def _author(self, request: web.Request, declared: str | None) -> Author:
        """Refuses the request unless this console may write."""
        if not self.allowed:
            raise web.HTTPForbidden(text="This console only reads. Set web.allow_silences, or use `streamer silence`.")
        if self._header is None:
            return Author((declared or "").strip() or _ANONYMOUS, self_declared=True)
        names = request.headers.getall(self._header, [])
        if len(names) != 1 or not names[0].strip():
            raise web.HTTPForbidden(text=f"The request must have one {self._header} header, from the proxy.")
        return Author(clean(names[0].strip()), self_declared=False)

    def _log_of(self, name: str | None) -> ClusterLog:
        members = self._fleet.members
        name = name or (next(iter(members)) if len(members) == 1 else "")
        if name not in members:
            raise BadParameter("cluster", "it takes the name of one that /api/v1/clusters lists")
        if (log := members[name].recorded.log) is None:
            raise BadSilence("This console shows a recording, which sends no alerts and can hold no silence.")
        return log

    async def _add(self, given: Mapping[str, str | None], by: Author) -> StoredSilence:
        keys = {key: value for key, value in given.items() if key not in ("by", "cluster", "next")}
        if empty := [key for key in MATCHERS if (value := keys.get(key)) is not None and not value.strip()]:
            raise BadParameter(empty[0], "it is empty, and without it the silence would mute far more")
        cluster = given.get("cluster")
        if wanted := keys.get("incident"):
            if (incident := self._fleet.index.incident(wanted, 1)) is None or cluster not in (
                None,
                incident.lead.cluster,
            ):
                raise BadParameter("incident", "no incident has that id")
            keys["incident"] = incident.id
            cluster = incident.lead.cluster
        log = self._log_of(cluster)
        book = self._fleet.members[log.name].silences
        return await book.add(log, requested_silence(keys, book.clock.now()), by)

    async def _end(self, id_: str, by: Author) -> StoredSilence:
        for name, member in self._fleet.members.items():
            if (id_, "added") in member.silences.changes:
                return await member.silences.end(self._log_of(name), id_, by)
        if doubt := self._fleet.doubt():
            raise NotYet(doubt)
        raise web.HTTPNotFound(text="No silence has that id.")

    async def add(self, request: web.Request) -> StoredSilence:
        """Stores a silence. It takes web.allow_silences."""
        self._author(request, None)
        if request.content_type != "application/json":
            raise BadParameter("body", "send it as application/json")
        try:
            wanted = msgspec.json.decode(await request.read(), type=NewSilence)
        except (ValueError, RecursionError) as error:
            raise BadParameter("body", str(error)) from None
        return await self._add(msgspec.to_builtins(wanted), self._author(request, wanted.by))

    async def end(self, request: web.Request) -> StoredSilence:
        """Ends a silence now. It takes web.allow_silences."""
        return await self._end(request.match_info["id"], self._author(request, request.query.get("by")))

    async def add_by_form(self, request: web.Request) -> web.Response:
        form = await form_of(request)
        by = self._author(request, form.get("by"))
        async with self._one_form_at_a_time:
            last, when = self._last_form
            if last != (form, by) or time.monotonic() - when > _DOUBLE_TAP:
                await self._add(form, by)
                self._last_form = (form, by), time.monotonic()
        return see_other(own_page(form.get("next")))

    async def end_by_form(self, request: web.Request) -> web.Response:
        form = await form_of(request)
        await self._end(request.match_info["id"], self._author(request, form.get("by")))
        self._last_form = None, 0
        return see_other(own_page(form.get("next")))
