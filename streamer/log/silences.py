"""The silences that are stored in one cluster's log."""

import asyncio
from collections.abc import Iterable
from typing import Literal

import structlog
from msgspec import Struct
from msgspec.structs import replace

from streamer.formats import silences
from streamer.log import stored
from streamer.log.clock import LogClock
from streamer.log.protocol import ALERT_TOPICS, SILENCES, ClusterLog, Entry, LogUnavailable, Outgoing, Overrun, scan
from streamer.log.verdicts import everything_open
from streamer.model.errors import StreamerError
from streamer.model.silences import Author, Silence, SilenceChange
from streamer.model.times import HOUR, iso, millis
from streamer.model.violations import OWN_ALARMS, Violation, stable_id

log = structlog.get_logger()
_ASK_EVERY = 2  # seconds
_LONGEST = 366 * 24 * HOUR
_MOST = 200
_MAX_TEXT = 500
_MOST_ORIGINS = 50  # an incident on more nodes than this is silenced whole, so that every cursor can hold 200 silences


class BadSilence(StreamerError):
    """What was asked for cannot be a silence, however well the log is."""


class NotStored(StreamerError):
    """The log would not take a silence."""


class StoredSilence(Struct, kw_only=True):
    """A silence of the log, as `silence list` prints it and the API serves it."""

    id: str
    cluster: str
    state: Literal["scheduled", "active", "ended"]
    added: str
    by: Author
    ended: str | None = None  # if somebody ended it early
    ended_by: Author | None = None
    silence: Silence

    def __str__(self) -> str:
        silence = self.silence
        early = f", ended at {self.ended} by {self.ended_by}" if self.ended else ""
        return f"{silence.scope}, from {silence.start} until {silence.until}, by {self.by}{early}: {silence.reason}"


def _check_texts(*texts: str) -> None:
    if max(map(len, texts)) > _MAX_TEXT:
        raise BadSilence(f"The reason, the name and the matchers may each have {_MAX_TEXT} characters at most.")
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise BadSilence("The reason, the name and the matchers must be text in UTF-8.") from None


async def _for_what_is_known(cluster: ClusterLog, silence: Silence, incident: str) -> Silence:
    """Narrows the silence of an incident to what its author can have seen of that."""
    origins = set[str]()
    rules = set[str]()

    def note(violations: Iterable[Violation]) -> None:
        for violation in violations:
            if violation.incident == incident:
                origins.add(violation.origin)
                rules.add(violation.rule)

    note((await everything_open(cluster)).values())
    for topic in ALERT_TOPICS:
        async for batch in stored.violations(cluster, topic):
            note(batch)
    if silence.rule == "*" and len(rules) == 1 and rules <= set(OWN_ALARMS):
        silence = replace(silence, rule=rules.pop())
    if len(origins) > _MOST_ORIGINS:
        return silence
    return replace(silence, began_at=tuple(sorted(origins - {""})))


class SilenceBook:
    """Knows each change to the silences of one cluster, as far as it has read."""

    def __init__(self, cluster: str) -> None:
        self._name = cluster
        self._offset = 0
        self.changes: dict[tuple[str, str], SilenceChange] = {}  # by id and action, in the order of their reading
        self._membership: dict[str, Silence] = {}  # by id: those that nobody has ended, less some that have run out
        self.trouble = ""  # why it may be out of date
        self.clock = LogClock()

    def not_ended(self) -> list[Silence]:
        now = self.clock.now()
        self._membership = {id_: each for id_, each in self._membership.items() if now < millis(each.until)}
        return list(self._membership.values())

    def listed(self, ended_too: bool = False) -> list[StoredSilence]:
        now = self.clock.now()
        found = (self._stored(change, now) for change in self.changes.values() if change.action == "added")
        return [each for each in found if ended_too or each.state != "ended"]

    async def listed_by_the_log(self, cluster: ClusterLog, ended_too: bool = False) -> list[StoredSilence]:
        """As `listed`, for a command that has not been following the log and so does not know its clock."""
        added = [change for change in self.changes.values() if change.action == "added"]

        def matters(then: int) -> bool:
            return any(self._stored(each, then) != self._stored(each, self.clock.now()) for each in added)

        if added:
            await self.clock.set_by(cluster, matters)
        return self.listed(ended_too)

    def _stored(self, added: SilenceChange, now: int) -> StoredSilence:
        end = self.changes.get((added.id, "ended"))
        silence = added.silence
        over = end is not None or now >= millis(silence.until)
        return StoredSilence(
            id=added.id,
            cluster=self._name,
            state="ended" if over else "active" if silence.in_force(now) else "scheduled",
            added=iso(added.time),
            by=added.by,
            ended=iso(end.time) if end else None,
            ended_by=end.by if end else None,
            silence=silence,
        )

    def _note(self, change: SilenceChange) -> None:
        self.changes.setdefault((change.id, change.action), change)
        if (change.id, "ended") in self.changes:
            self._membership.pop(change.id, None)
        else:
            self._membership[change.id] = change.silence

    def _take(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._offset = entry.offset + 1
            if change := stored.decoded(silences.decode, entry, self._name):
                self._note(change)

    async def read(self, cluster: ClusterLog) -> "SilenceBook":
        async for entries in scan(cluster, SILENCES, self._offset):
            self._take(entries)
        return self

    async def read_if_possible(self, cluster: ClusterLog) -> "SilenceBook":
        """Reads the silences, or notes why it cannot. Alerts must go on even if an ACL forbids the reading."""
        try:
            await self.read(cluster)
            self.trouble = ""
        except StreamerError as error:
            self._failed(error)
        return self

    def _failed(self, error: Exception) -> None:
        if self.trouble != str(error):
            log.warning("cannot read the stored silences", cluster=self._name, reason=str(error))
        self.trouble = str(error)

    async def follow(self, cluster: ClusterLog) -> None:
        while True:
            try:
                if await cluster.exists(SILENCES):
                    async with cluster.reader({SILENCES: self._offset}) as reader:
                        while True:
                            self._take(await reader.read(1))
                            self.trouble = ""
            except (LogUnavailable, Overrun, StreamerError) as error:
                self._failed(error)
                self._offset = 0  # a change that is read twice changes nothing
            await asyncio.sleep(_ASK_EVERY)

    async def add(self, cluster: ClusterLog, silence: Silence, by: Author) -> StoredSilence:
        """Stores a silence. One for an incident covers only the nodes that the incident has reached so far."""
        now = self.clock.now()
        start = millis(silence.start or iso(now))
        until = millis(silence.until)
        if until <= max(start, now):
            raise BadSilence(f"That silence would end at {iso(until)}, and so mute nothing.")
        if until - now > _LONGEST:
            raise BadSilence("A silence must end within a year. For what is meant to last, add an exception.")
        if not silence.reason.strip() or not by.name.strip():
            raise BadSilence("A silence needs a reason, and the name of its author.")
        _check_texts(silence.reason, silence.scope, by.name)
        too_many = BadSilence(f"Cluster {self._name} has {_MOST} silences, which is the limit. End some.")
        if len((await self.read(cluster)).not_ended()) >= _MOST:
            raise too_many
        silence = replace(silence, start=iso(start), until=iso(until))
        if silence.incident:
            silence = await _for_what_is_known(cluster, silence, silence.incident)
        id_ = stable_id(self._name, now, silence, by)[:10]
        added = await self._store(cluster, SilenceChange(id=id_, time=now, action="added", by=by, silence=silence))
        # Others may have been adding too. The order of the log decides, and whoever came too late withdraws.
        if id_ in list(self._membership)[_MOST:]:
            await self.end(cluster, id_, by)
            raise too_many
        return added

    async def end(self, cluster: ClusterLog, id_: str, by: Author) -> StoredSilence:
        """Ends a silence early. Ending one that is over changes nothing."""
        _check_texts(by.name)
        added = self.changes[id_, "added"]
        now = self.clock.now()
        if (found := self._stored(added, now)).state == "ended":
            return found
        return await self._store(cluster, replace(added, time=now, action="ended", by=by))

    async def _store(self, cluster: ClusterLog, change: SilenceChange) -> StoredSilence:
        record_id = f"{change.id}-{change.action}"
        value = silences.encode(change)
        try:
            await cluster.add_silence(Outgoing(SILENCES, change.id, value, "silence", record_id, iso(change.time)))
        except (LogUnavailable, StreamerError) as error:
            raise NotStored(f"The silence cannot be stored, and alerts go on as before. {error}") from None
        await self.read_if_possible(cluster)
        self._note(change)
        return self._stored(self.changes[change.id, "added"], change.time)
