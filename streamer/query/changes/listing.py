"""Each change of a recording, as a difference in words, with its author. No rule is asked."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from msgspec.structs import asdict, replace

from streamer.clock import wall_clock
from streamer.engine.core import Engine
from streamer.engine.history.authorship import KEPT_FOR
from streamer.engine.history.causes import When, causes_of, whole_change
from streamer.formats.changes import ChangeRecord
from streamer.formats.violations import Subject as StoredSubject
from streamer.model.events import Change, Event, Gap, Listed, Sighting, Tick, Write
from streamer.model.kinds import AUDITED_KINDS, KINDS, Kind
from streamer.model.objects import Object, path
from streamer.model.settings import Settings
from streamer.model.snapshot import Key
from streamer.model.times import iso, millis
from streamer.model.violations import Cause
from streamer.query.changes.audit_files import AuditLogs, Landmarks
from streamer.query.changes.edits import Edit, RecentEdits
from streamer.query.recording.replay import Recording


class Tracker:
    """Follows some objects through the events, from any full keyframe on. The first list is no change."""

    def __init__(self, kinds: tuple[Kind, ...], only: Key | None = None) -> None:
        self._kinds, self._only = kinds, only
        self.engine = Engine("", {}, Settings())
        self.engine.observer = self._changed
        self.recent, self._edits = RecentEdits(self.engine.authors), list[Edit]()
        self.landmarks = Landmarks()

    def knows(self, key: Key) -> bool:
        return any(key[1:] in objects for kind, objects in self.engine.state.objects.items() if kind == key[0])

    def _wanted(self, obj: Object | Write | Sighting) -> bool:
        return obj.kind in self._kinds and self._only in (None, (obj.kind, obj.namespace, obj.name))

    def feed(self, event: Event) -> list[Edit]:
        """Returns the edits that the event shows. Each is given its author later, once the evidence is in."""
        edits = self._edits = []
        if type(event) is Write:
            if self._wanted(event):
                self.engine.feed(event)
        elif type(event) is Tick and event.sightings:
            self.engine.feed(replace(event, sightings=tuple(filter(self._wanted, event.sightings))))
        elif type(event) is Listed:
            self.engine.feed(replace(event, objects=list(filter(self._wanted, event.objects))))
        elif type(event) is not Change or self._wanted(event.object):
            self.engine.feed(event)
        return edits

    def _changed(self, old: Object | None, new: Object | None, causes: dict[str, Cause], when: When) -> None:
        self.landmarks.note(old, new, when)
        # The history keeps no causes for an ordinary pod.
        if cause := whole_change((causes or causes_of(old, new, when)).values()):
            self._edits.append(edit := Edit(cause, old, new))
            self.recent.add(edit)


def record_of(cluster: str, what: Edit | Gap, correction: bool = False) -> ChangeRecord:
    if isinstance(what, Gap):
        summary = f"changes to {', '.join(what.kinds) or 'any kind'} may be missing: {what.reason}"
        return ChangeRecord(
            time=iso(what.time), earliest=iso(what.since), cluster=cluster, verb="gap", object=None, summary=summary
        )
    told = {key: value for key, value in asdict(what.cause).items() if key not in ("object", "sequence", "differences")}
    return ChangeRecord(
        cluster=cluster,
        object=StoredSubject(**asdict(what.cause.object)),
        old=tuple(setting.text for setting in what.removed),
        new=tuple(setting.text for setting in what.added),
        correction=correction,
        **told,
    )


@dataclass(frozen=True)
class Question:
    target: Key | None = None
    pods: bool = False
    actor: str | None = None  # a pattern

    @property
    def kinds(self) -> tuple[Kind, ...]:
        if self.target:
            return tuple(kind for kind in KINDS if kind == self.target[0])
        return KINDS if self.pods else AUDITED_KINDS

    def is_about(self, what: Edit | Gap) -> bool:
        if isinstance(what, Gap):
            return not what.kinds or not set(what.kinds).isdisjoint(self.kinds)
        cause, (kind, namespace, name) = what.cause, self.target or ("", "", "")
        return cause.object.kind in self.kinds and (not kind or str(cause.object) == path(kind, namespace, name))

    def is_by_actor(self, what: Edit | Gap) -> bool:
        if self.actor is None or isinstance(what, Gap):
            return True
        names = (what.cause.actor, what.cause.impersonated, *what.cause.candidates)
        return any(name == self.actor or fnmatchcase(name, self.actor) for name in names if name)


def _time(what: Edit | Gap) -> int:
    return what.time if isinstance(what, Gap) else millis(what.cause.time)


class Changes:
    """Holds each back only while its author can still come, so memory does not follow the length of the log."""

    def __init__(self, recording: Recording, question: Question, audit_logs: AuditLogs | None = None) -> None:
        self._recording, self._question, self._audit_logs = recording, question, audit_logs
        # The clock of an audit log is set by the pods and nodes that came meanwhile.
        self._tracker = Tracker(KINDS) if audit_logs else Tracker(question.kinds, question.target)
        self._tracker.engine.authors.keeps_everything = audit_logs is not None
        self._waiting: deque[Edit | Gap] = deque()
        self.target_seen = question.target is None

    async def batches(self) -> AsyncIterator[list[Edit | Gap]]:
        recording, target = self._recording, self._question.target
        if not self._audit_logs:
            recording.sieve.narrow(self._question.kinds, target[2] if target else "")
        async for batch in recording.events():
            for event in batch:
                self._take(event)
            if batch and not self._audit_logs and (ripe := list(self._ripe(batch[-1].time - KEPT_FOR))):
                yield ripe
        for event in recording.afterwards:
            self._tracker.engine.take_evidence(event)
            if type(event) is Gap and event.since <= (recording.period.until or 0):
                self._take(event)
        self._tracker.engine.authors.conclude(max(recording.covered.end, wall_clock()))
        if (gap := recording.covered.ongoing_gap()) and gap.since <= (recording.period.until or gap.since):
            self._take(gap)
        if self._audit_logs:
            self._name_actors(self._audit_logs)
        self.target_seen |= target is not None and self._tracker.knows(target)
        yield list(self._ripe(2**62))

    def _take(self, event: Event) -> None:
        found: list[Edit | Gap] = list(self._tracker.feed(event))
        if type(event) is Gap:
            found.append(event)
        for what in filter(self._question.is_about, found):
            self.target_seen |= isinstance(what, Edit)
            if _time(what) >= (self._recording.period.since or 0):
                self._waiting.append(what)

    def _ripe(self, before: int) -> Iterator[Edit | Gap]:
        while self._waiting and _time(self._waiting[0]) < before:
            if self._question.is_by_actor(what := self._waiting.popleft()):
                yield what

    def _name_actors(self, logs: AuditLogs) -> None:
        edits, tracker = [what for what in self._waiting if isinstance(what, Edit)], self._tracker
        span = self._recording.covered.within(self._recording.period)
        named = logs.authors(tracker.engine, (edit.cause for edit in edits), tracker.landmarks, span)
        for edit in edits:
            if edit.cause.key in named:
                edit.cause = named[edit.cause.key].sign(edit.cause)

    async def records(self) -> AsyncGenerator[ChangeRecord, None]:
        async for batch in self.batches():
            for what in batch:
                yield record_of(self._recording.cluster, what)
