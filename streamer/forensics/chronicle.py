"""What a replay saw, kept for telling afterwards: violations, the changes behind them, and the blind periods."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from streamer.engine.core import Engine
from streamer.forensics.replay import Recording, replay
from streamer.model.events import Event, Gap, KeyframeEnd, Started, Tick
from streamer.model.objects import Node, Object, Pod, path
from streamer.model.settings import Settings
from streamer.model.times import iso, millis
from streamer.model.violations import Cause, Violation
from streamer.placement.nodes import NodeFacts
from streamer.placement.taints import is_transient
from streamer.rules.api import Exposure

_LANDMARKS = 200
_WORTH_TELLING = 1000  # milliseconds of blindness


@dataclass
class Case:
    """One violation, from its opening to its end."""

    opened: Violation
    resolved: Violation | None = None


@dataclass
class Edit:
    """One write that changed something other than a pod."""

    causes: list[Cause]  # one per aspect
    old: Object | None
    new: Object | None

    @property
    def summary(self) -> str:
        return "; ".join(cause.summary for cause in self.causes)


@dataclass
class Landing:
    time: int
    pod: Pod
    node: NodeFacts | None  # as it was then
    preset: bool


@dataclass
class BlindPeriod:
    start: int
    end: int
    what: str
    lost: bool  # False: the watch resumed, so the changes are all there but their times are late


@dataclass
class Chronicle:
    cluster: str
    engine: Engine
    follow: str = ""  # the name of a pod whose landing is wanted wherever it lands
    start: int = 0
    records: list[Violation] = field(default_factory=list)  # of the period
    cases: dict[str, Case] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    landings: dict[str, Landing] = field(default_factory=dict)
    exposures: dict[str, list[Exposure]] = field(default_factory=dict)
    blind: list[BlindPeriod] = field(default_factory=list)
    gone: dict[str, Object] = field(default_factory=dict)  # the last version of deleted objects that matter here
    landmarks: dict[tuple[str, str], int] = field(
        default_factory=dict
    )  # (object, verb) → when seen; to measure skew by
    _blind_since: int | None = None
    _blind_why: str = ""
    _last: int = 0

    @classmethod
    async def of(cls, recording: Recording, settings: Settings, follow: str = "") -> "Chronicle":
        chronicle = cls(recording.cluster, Engine(recording.cluster, settings, recording.checkpoint), follow)
        chronicle.engine.observer = chronicle._changed
        if recording.checkpoint:
            chronicle.cases = {violation.id: Case(violation) for violation in recording.checkpoint.open}
        async for records in replay(recording, chronicle.engine, chronicle._after):
            chronicle.records += records
        chronicle._see(None, chronicle.engine.now)
        since, until = recording.period
        chronicle.start = max(chronicle.start, since or 0)
        for key, case in list(chronicle.cases.items()):
            if until and case.resolved and millis(case.resolved.time) > until:
                case.resolved = None
            if (until and millis(case.opened.opened) > until) or (
                case.resolved and millis(case.resolved.time) < chronicle.start
            ):
                del chronicle.cases[key]
        return chronicle

    def causes(self) -> Iterator[Cause]:
        yield from (case.opened.cause for case in self.cases.values() if case.opened.cause)
        yield from (edit.causes[0] for edit in self.edits)

    def find(self, kind: str, namespace: str, name: str) -> Object | None:
        found: Object | None = self.engine.state.objects.get(kind, {}).get((namespace, name))  # type: ignore[call-overload]
        return found or self.gone.get(path(kind, namespace, name))

    def _changed(self, old: Object | None, new: Object | None, causes: dict[str, Cause]) -> None:
        engine, obj = self.engine, new or old
        assert obj
        if engine.loading or obj.kind not in engine.sight.listed:
            return
        key = path(obj.kind, obj.namespace, obj.name)
        if len(self.landmarks) < _LANDMARKS and new and not engine.sight.blind:
            if old is None:
                self.landmarks.setdefault((key, "create"), engine.now)
            elif isinstance(old, Pod) and isinstance(new, Pod) and new.node and not old.node:
                self.landmarks.setdefault((key, "bind"), engine.now)
        if isinstance(obj, Pod):
            node = engine.state.nodes.get(obj.node)
            if obj.name == self.follow or (node and node.master):
                if new is None:
                    self.gone[key] = obj
                elif obj.node and not (isinstance(old, Pod) and old.node):
                    self.landings[key] = Landing(engine.now, obj, node, preset=old is None)
            return
        if new is None:
            self.gone[key] = obj
        telling = [cause for aspect, cause in causes.items() if not _routine(aspect, engine.state.settings)]
        if telling:
            self.edits.append(Edit(telling, old, new))
        if isinstance(obj, Node) or obj.kind == "Scheduler":
            self._note_exposures()

    def _note_exposures(self) -> None:
        # The engine keeps only the last few, and updates them in place.
        for master, exposures in self.engine.state.history.memory.exposures.items():
            known = self.exposures.setdefault(master, [])
            known += [exposure for exposure in exposures if not any(exposure is other for other in known[-10:])]

    def _after(self, event: Event, records: list[Violation]) -> None:
        if self.engine.loading:
            return
        self.start = self.start or event.time
        for record in records:
            if record.state == "open":
                self.cases[record.id] = Case(record)
            elif (case := self.cases.get(record.id)) and record.state == "resolved":
                case.resolved = record
            elif case:
                case.opened = replace(case.opened, cause=record.cause)
        match event:
            case Started() if self.engine.sight.listed:
                self._see("no watcher was running", self._last)
            case Tick():
                watched = {kind: why for kind, why in event.blind.items() if kind in self.engine.sight.listed}
                self._see(
                    f"{', '.join(watched)} could not be watched: {min(watched.values())}" if watched else None,
                    event.time,
                )
            case Gap():
                self.blind.append(
                    BlindPeriod(
                        event.since,
                        event.time,
                        f"changes to {', '.join(event.kinds) or 'any kind'} may be missing: {event.reason}",
                        lost=True,
                    )
                )
            case KeyframeEnd():
                self._note_exposures()
        self._last = event.time

    def _see(self, why: str | None, time: int) -> None:
        if why and self._blind_since is None:
            self._blind_since, self._blind_why = time, why
        elif not why and self._blind_since is not None:
            if time - self._blind_since >= _WORTH_TELLING:
                self.blind.append(BlindPeriod(self._blind_since, time, self._blind_why, lost=False))
            self._blind_since = None

    def blind_between(self, start: str, end: str) -> list[BlindPeriod]:
        return [period for period in self.blind if iso(period.start) <= end and iso(period.end) >= start]


def _routine(aspect: str, settings: Settings) -> bool:
    what, _, key = aspect.partition(" ")
    return what == "taint" and is_transient(key.rpartition(":")[0], settings.transient_taints)
