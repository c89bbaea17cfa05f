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
from streamer.formats.changes import Departure as StoredDeparture
from streamer.formats.codec import convert
from streamer.formats.violations import Subject as StoredSubject
from streamer.model.checkpoint import Authors
from streamer.model.differences import title
from streamer.model.events import Change, Event, Gap, Listed, RefusedWrite, Sighting, Tick, Write
from streamer.model.kinds import AUDITED_KINDS, CHANGING_KINDS, KINDS, WORKLOAD_KINDS, Kind
from streamer.model.objects import Object, Pod, path
from streamer.model.settings import Settings
from streamer.model.snapshot import Key
from streamer.model.times import MINUTE, iso, millis
from streamer.model.violations import Cause
from streamer.query.changes.audit_files import AuditLogs, Landmarks
from streamer.query.changes.edits import Edit, RecentEdits, edit_of_departure
from streamer.query.recording.replay import Recording

Happening = Edit | RefusedWrite | Gap
_ATTEMPTS_KEPT = 10_000


class Tracker:
    """Follows some objects through the events, from any full keyframe on. The first list is no change."""

    def __init__(self, kinds: tuple[Kind, ...], only: Key | None = None) -> None:
        self._kinds = kinds
        self._only = only
        self.engine = Engine("", {}, Settings())
        self.engine.observer = self._changed
        self.recent = RecentEdits(self.engine)
        self._edits = list[Edit]()
        self.landmarks = Landmarks()
        self._attempts: dict[RefusedWrite, None] = {}  # the latest

    def is_new(self, attempt: RefusedWrite) -> bool:
        """Notes a refused write, and returns whether it is new. An audit event comes twice if its sender retries."""
        known = (key := replace(attempt, time=0)) in self._attempts
        self._attempts[key] = None
        if len(self._attempts) > _ATTEMPTS_KEPT:
            del self._attempts[next(iter(self._attempts))]
        return not known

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
        if edit := edit_of_departure(self.engine, old, new):
            self._edits.append(edit)
            self.recent.add(edit, departs=True)
        # The history keeps no causes for an ordinary pod.
        elif cause := whole_change((causes or causes_of(old, new, when)).values()):
            self._edits.append(edit := Edit(cause, old, new))
            self.recent.add(edit)


def _record_of_refusal(cluster: str, attempt: RefusedWrite) -> ChangeRecord:
    what = path(attempt.kind, attempt.namespace, attempt.name or "(unnamed)")
    return ChangeRecord(
        time=iso(attempt.time),
        earliest=iso(attempt.received) if attempt.time - attempt.received > MINUTE else None,
        cluster=cluster,
        verb="refused",
        object=StoredSubject(kind=attempt.kind, namespace=attempt.namespace or None, name=attempt.name),
        summary=f"an attempt to {attempt.attempt} {what} was refused by {attempt.policy}: {attempt.message}",
        actor=attempt.user,
        impersonated=attempt.impersonated,
        source_ip=attempt.source_ip,
        user_agent=attempt.user_agent,
    )


def record_of(cluster: str, what: Happening, correction: bool = False) -> ChangeRecord:
    if isinstance(what, RefusedWrite):
        return _record_of_refusal(cluster, what)
    if isinstance(what, Gap):
        summary = f"changes to {', '.join(what.kinds) or 'any kind'} may be missing: {what.reason}"
        return ChangeRecord(
            time=iso(what.time), earliest=iso(what.since), cluster=cluster, verb="gap", object=None, summary=summary
        )
    cause = what.cause
    departure = what.departure
    if departure:  # its author is the departure's, and never the controller that carried it out
        blamed = departure.cause if departure.cause and departure.actor else None
        authors = Authors(departure.actor, None, departure.candidates)
        if blamed:
            authors = Authors(blamed.actor, blamed.impersonated, (), blamed.source_ip, blamed.user_agent)
        summary = f"{title('Pod', cause.object.namespace, cause.object.name)} on {departure.node} {departure.summary}"
        cause = replace(authors.sign(cause), summary=summary)
    told = {key: value for key, value in asdict(cause).items() if key not in ("object", "sequence", "differences")}
    return ChangeRecord(
        departure=convert(departure, StoredDeparture) if departure else None,
        cluster=cluster,
        object=StoredSubject(**asdict(what.cause.object)),
        old=tuple(setting.text for setting in what.removed),
        new=tuple(setting.text for setting in what.added),
        correction=correction,
        **told,
    )


def _authors(what: Edit | RefusedWrite) -> list[str]:
    """Returns each user who made the change, or may have."""
    if isinstance(what, RefusedWrite):
        names = [what.user, what.impersonated]
    elif departure := what.departure:
        names = [departure.actor, *departure.candidates]
    else:
        names = [what.cause.actor, what.cause.impersonated, *what.cause.candidates]
    return [name for name in names if name]


@dataclass(frozen=True)
class Question:
    target: Key | None = None
    pods: bool = False
    actor: str | None = None  # a pattern
    namespace: str | None = None

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds whose changes are listed."""
        if self.target:
            with_pods = self.pods and self.target[0] in (*WORKLOAD_KINDS, "Node")
            return tuple(kind for kind in KINDS if kind == self.target[0] or (with_pods and kind == "Pod"))
        return CHANGING_KINDS if self.pods else AUDITED_KINDS

    def is_about(self, what: Happening) -> bool:
        if isinstance(what, Gap):
            return not what.kinds or not set(what.kinds).isdisjoint(self.kinds)
        if isinstance(what, RefusedWrite):  # that of a pod is rare, and is shown without being asked for
            return self._is_wanted((what.kind, what.namespace, what.name))
        obj = what.new or what.old
        if obj is None or obj.kind not in self.kinds:
            return False
        if type(obj) is Pod and self.target in (obj.workload_key, ("Node", "", obj.node)):
            return self.namespace in (None, obj.namespace)
        return self._is_wanted((obj.kind, obj.namespace, obj.name))

    def _is_wanted(self, key: Key) -> bool:
        if self.target:
            return key == self.target
        return self.namespace in (None, key[1]) or key == ("Namespace", "", self.namespace)

    def is_by_actor(self, what: Happening) -> bool:
        if self.actor is None or isinstance(what, Gap):
            return True
        return any(name == self.actor or fnmatchcase(name, self.actor) for name in _authors(what))


def _time(what: Happening) -> int:
    return millis(what.cause.time) if isinstance(what, Edit) else what.time


class Changes:
    """Holds each back only while its author can still come, so memory does not follow the length of the log."""

    def __init__(self, recording: Recording, question: Question, audit_logs: AuditLogs | None = None) -> None:
        self._recording = recording
        self._question = question
        self._audit_logs = audit_logs
        # The clock of an audit log is set by the pods and nodes that came meanwhile, and any kind can explain a pod.
        self._reads_all = audit_logs is not None or "Pod" in question.kinds
        self._tracker = Tracker(KINDS) if self._reads_all else Tracker(question.kinds, question.target)
        self._tracker.engine.authors.keeps_everything = audit_logs is not None
        self._waiting: deque[Happening] = deque()
        self.target_seen = question.target is None
        self.without_author = 0  # the changes that a question about one user had to leave out

    async def batches(self) -> AsyncIterator[list[Happening]]:
        recording = self._recording
        target = self._question.target
        if not self._reads_all:
            recording.record_filter.narrow(self._question.kinds, target[2] if target else "")
        async for batch in recording.events():
            for event in batch:
                self._take(event)
            if batch and not self._audit_logs and (ripe := list(self._ripe(batch[-1].time - KEPT_FOR))):
                yield ripe
        for event in recording.afterwards:
            self._tracker.engine.take_evidence(event)
            if type(event) is Gap and event.since <= (recording.period.until or 0):
                self._take(event)
        self._tracker.engine.conclude(max(recording.covered.end, wall_clock()))
        if (gap := recording.covered.ongoing_gap()) and gap.since <= (recording.period.until or gap.since):
            self._take(gap)
        if self._audit_logs:
            self._name_actors(self._audit_logs)
        self.target_seen |= target is not None and self._tracker.knows(target)
        yield list(self._ripe(2**62))

    def _take(self, event: Event) -> None:
        found: list[Happening] = list(self._tracker.feed(event))
        if type(event) is Gap or (type(event) is RefusedWrite and self._tracker.is_new(event)):
            found.append(event)
        for what in filter(self._question.is_about, found):
            self.target_seen |= not isinstance(what, Gap)
            if _time(what) >= (self._recording.period.since or 0):
                self._waiting.append(what)

    def _ripe(self, before: int) -> Iterator[Happening]:
        while self._waiting and _time(self._waiting[0]) < before:
            what = self._waiting.popleft()
            if self._question.is_by_actor(what):
                yield what
            elif isinstance(what, Edit) and not _authors(what):
                self.without_author += 1

    def _name_actors(self, logs: AuditLogs) -> None:
        edits = [what for what in self._waiting if isinstance(what, Edit)]
        tracker = self._tracker
        span = self._recording.covered.within(self._recording.period)
        named = logs.authors(
            tracker.engine, (cause for edit in edits for cause in edit.causes), tracker.landmarks, span
        )
        for edit in edits:
            edit.sign(named)
        for attempt in logs.refused:
            if span[0] <= attempt.time <= span[1] and self._question.is_about(attempt) and tracker.is_new(attempt):
                self._waiting.append(attempt)
        self._waiting = deque(sorted(self._waiting, key=_time))

    async def records(self) -> AsyncGenerator[ChangeRecord, None]:
        async for batch in self.batches():
            for what in batch:
                yield record_of(self._recording.cluster, what)
