"""What a replay saw, kept for telling afterwards: violations, the changes behind them, and the blind periods."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import astuple, replace

from streamer.clock import wall_clock
from streamer.engine.core import Engine
from streamer.engine.history.causes import BINDINGS, When, whole_change
from streamer.model.checkpoint import UnguardedPeriod
from streamer.model.events import Event, KeyframeEnd, Write
from streamer.model.incidents import Case, Incident, incidents
from streamer.model.objects import Node, Object, Pod, Workload, path
from streamer.model.settings import Settings
from streamer.model.snapshot import Key
from streamer.model.times import millis
from streamer.model.violations import Cause, Violation
from streamer.policy.nodes import NodeFacts
from streamer.query.changes.audit_files import AuditLogs, Landmarks
from streamer.query.changes.edits import Edit, RecentEdits, edit_of_departure
from streamer.query.recording.replay import Recording, replay
from streamer.query.story.readiness import Life, Readiness
from streamer.scheduling.taints import is_transient

_GONE_KEPT = 2000  # beside those that some violation has to do with


@dataclass
class Landing:
    """A pod's coming to its node."""

    when: When
    pod: Pod
    node: NodeFacts | None  # as it was then
    preset: bool  # seen to be created with nodeName


class Past:
    """Replays a recording, and keeps what `explain`, `report` and the pages need to tell of it. Call `read` first."""

    def __init__(self, recording: Recording, engine: Engine, follow: str = "") -> None:
        """`follow` is the name of a pod or a workload whose story is wanted even if it breaks no rule."""
        self.recording = recording
        self.engine = engine
        self._follow = follow
        self.records: list[Violation] = []  # of the period
        self.cases = {each.id: Case(each) for each in (recording.checkpoint.open if recording.checkpoint else ())}
        self.edits: list[Edit] = []
        self.unguarded_periods: dict[str, list[UnguardedPeriod]] = {}
        self.landings: dict[tuple[str, str], Landing] = {}  # by path and uid: a name can come back as another pod
        self.gone: dict[str, Object] = {}  # the last version of deleted objects that matter here
        self._gone_kept = 0  # for their violations' sake, by the last clean-up
        self._landmarks = Landmarks()
        self.audited = False
        self._recent_landings: dict[tuple[str, str], Landing] = {}
        self._at_fault: set[str] = {str(case.opened.subject) for case in self.cases.values()}
        self._recent_edits = RecentEdits(engine)
        self.readiness: dict[Key, Readiness] = {}  # of the workloads that are followed, or whose pod is
        self.short_for: Counter[str] = Counter()  # by workload: how long its status has said that it lacks ready pods
        self._short_since: dict[str, int] = {}

    async def read(self, audit_logs: AuditLogs | None = None) -> "Past":
        """Replays the recording. With `audit_logs`, it keeps all the evidence about authors, for `name_actors`."""
        self.engine.authors.keeps_everything = audit_logs is not None
        self.engine.observer = self._changed
        async for records in replay(self.recording, self.engine, self._after):
            self.records += records
        for event in self.recording.afterwards:
            self.audited |= type(event) is Write
            self.engine.take_evidence(event)
        self._note_unguarded_periods()
        self.start, self.end = self.recording.covered.within(self.recording.period)
        self.cases = {
            key: case
            for key, case in self.cases.items()
            if not case.resolved or millis(case.resolved.time) >= self.start
        }
        self.known_until = self.end  # the detector's records can tell of later
        self.engine.conclude(max(self.end, wall_clock()))
        for key in list(self._short_since):
            self._end_shortage(key, self.end)
        for case in self.cases.values():
            if case.opened.cause:
                case.opened = replace(case.opened, cause=self.engine.authors.sign(case.opened.cause))
        return self

    def name_actors(self, logs: AuditLogs) -> None:
        """Gives every cause the author that the files and the log show together."""
        named = logs.authors(self.engine, self.causes(), self._landmarks, (self.start, self.end))

        def signed(violation: Violation) -> Violation:
            cause = violation.cause
            return replace(violation, cause=named[cause.key].sign(cause)) if cause and cause.key in named else violation

        self.records = list(map(signed, self.records))
        for case in self.cases.values():
            case.opened = signed(case.opened)
        for edit in (*self.edits, *self.departures()):
            edit.sign(named)
        self.audited = True

    @cached_property
    def incidents(self) -> list[Incident]:
        return incidents(self.cases.values())

    @cached_property
    def edits_of(self) -> dict[str, list[Edit]]:
        by_object: dict[str, list[Edit]] = {}
        for edit in self.edits:
            by_object.setdefault(str(edit.cause.object), []).append(edit)
        return by_object

    def edit(self, cause: Cause) -> Edit | None:
        return next((edit for edit in self.edits_of.get(str(cause.object), ()) if edit.cause.key == cause.key), None)

    def repair(self, edit: Edit) -> Edit | None:
        later = (other for other in self.edits_of[str(edit.cause.object)] if other.cause.order > edit.cause.order)
        return next((other for other in later if other.undoes(edit)), None)

    def causes(self) -> Iterator[Cause]:
        yield from (case.opened.cause for case in self.cases.values() if case.opened.cause)
        yield from (cause for edit in (*self.edits, *self.departures()) for cause in edit.causes)

    def departures(self) -> Iterator[Edit]:
        """Yields the departures of pods from the workloads that are followed."""
        return (step.departure for each in self.readiness.values() for step in each.steps if step.departure)

    def life_of(self, namespace: str, name: str) -> tuple[Readiness, Life] | None:
        """Returns the last pod of that name that was seen to go, if it is followed."""
        for readiness in self.readiness.values():
            for life in reversed(readiness.lives.values()):
                if (life.pod.namespace, life.pod.name) == (namespace, name) and life.departure:
                    return readiness, life
        return None

    def _follow_readiness(self, old: Object | None, new: Object | None, obj: Pod | Workload, time: int) -> None:
        key = obj.workload_key if isinstance(obj, Pod) else (obj.kind, obj.namespace, obj.name)
        state = self.engine.state
        readiness = self.readiness.get(key)
        if readiness is None and self._follow in (obj.name, key[2]):
            readiness = self.readiness[key] = Readiness(key)
            readiness.begin(state, old, new, self.engine.history.memory.began)
        if readiness:
            if departure := edit_of_departure(self.engine, old, new):
                self._recent_edits.add(departure, departs=True)
            readiness.note(state, old, new, time, departure)

    def _follow_shortage(self, key: str, new: Object | None, time: int) -> None:
        if isinstance(new, Workload) and new.progress and new.progress.short:
            self._short_since.setdefault(key, time)
        elif key in self._short_since:
            self._end_shortage(key, time)

    def _end_shortage(self, key: str, time: int) -> None:
        self.short_for[key] += max(time - max(self._short_since.pop(key), self.recording.period.since or 0), 0)

    def find(self, kind: str, namespace: str, name: str) -> Object | None:
        found: Object | None = self.engine.state.objects.get(kind, {}).get((namespace, name))  # type: ignore[call-overload]
        return found or self.gone.get(path(kind, namespace, name))

    def _changed(self, old: Object | None, new: Object | None, causes: dict[str, Cause], when: When) -> None:
        obj = new or old
        assert obj
        key = path(obj.kind, obj.namespace, obj.name)
        lands = type(new) is Pod and bool(new.node) and not (isinstance(old, Pod) and old.node)
        self._landmarks.note(old, new, when)
        if self._follow and isinstance(obj, Pod | Workload):
            self._follow_readiness(old, new, obj, when.time)
        if isinstance(obj, Workload):
            self._follow_shortage(key, new, when.time)
        elif obj.kind == "Event":
            return
        if new is None and (type(obj) is not Pod or obj.name == self._follow or key in self._at_fault):
            self.gone[key] = obj
            if len(self.gone) > 2 * self._gone_kept + _GONE_KEPT:
                self._forget_bystanders()
        if type(obj) is Pod:
            if lands:
                landing = Landing(when, obj, self.engine.state.nodes.get(obj.node), old is None and not when.listed)
                self._note_landing(key, landing)
        elif cause := whole_change(each for each in causes.values() if not _routine(each, self.engine.state.settings)):
            self.edits.append(edit := Edit(cause, old, new))
            self._recent_edits.add(edit)
        if isinstance(obj, Node) or obj.kind == "Scheduler":
            self._note_unguarded_periods(obj.name if isinstance(obj, Node) else None)

    def _forget_bystanders(self) -> None:
        """Forgets the objects that went longest ago, with their edits, unless some violation has to do with them."""
        involved = set(self._at_fault)
        for case in self.cases.values():
            involved.add(path("Node", "", case.opened.node or ""))
            involved.add(str(case.opened.cause.object) if case.opened.cause else "")
        for key in [key for key in list(self.gone)[: -_GONE_KEPT // 2] if key not in involved]:
            if self.gone[key].name != self._follow:
                del self.gone[key]
        self._gone_kept = len(self.gone) - _GONE_KEPT // 2

        def is_known(kind: str, namespace: str | None, name: str) -> bool:
            return self.find(kind, namespace or "", name) is not None

        self.edits = [edit for edit in self.edits if is_known(*astuple(edit.cause.object)[:3])]
        self.unguarded_periods = {
            node: each for node, each in self.unguarded_periods.items() if is_known("Node", "", node)
        }

    def _note_landing(self, key: str, landing: Landing) -> None:
        recent = self._recent_landings
        (self.landings if landing.pod.name == self._follow else recent)[key, landing.pod.uid] = landing
        if len(recent) > 20 * BINDINGS:
            self._recent_landings = dict(list(recent.items())[len(recent) // 2 :])

    def _note_unguarded_periods(self, only: str | None = None) -> None:
        # The engine keeps only the last few, and updates them in place.
        every = self.engine.history.memory.unguarded_periods
        for node in every if only is None else every.keys() & {only}:
            known = self.unguarded_periods.setdefault(node, [])
            known += [period for period in every[node] if not any(period is other for other in known[-40:])]

    def note_records(self, records: list[Violation]) -> None:
        for record in records:
            if record.state == "open":
                self.cases[record.id] = Case(record)
                self._at_fault.add(subject := str(record.subject))
                if landing := self._recent_landings.get((subject, record.subject.uid)):
                    self.landings[subject, record.subject.uid] = landing
            elif (case := self.cases.get(record.id)) and record.state == "resolved":
                case.resolved = record
            elif case:
                case.opened = replace(case.opened, cause=record.cause)

    def _after(self, event: Event | None, records: list[Violation]) -> None:
        self.note_records(records)
        if type(event) is KeyframeEnd:
            self._note_unguarded_periods()
        self.audited |= type(event) is Write


def _routine(cause: Cause, settings: Settings) -> bool:
    """Whether it is only the coming or going of a transient taint, which would bury the story."""
    return all(
        each.what == "taint" and is_transient(each.taint_with("").key, settings.transient_taints)
        for each in cause.differences
    )
