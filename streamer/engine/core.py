"""The engine: records in, violation records out.

It is a pure function of the log. Nothing it emits depends on how the records were batched, on the order of a set, or
on whether it ran through or started from a checkpoint. Live detection, recovery and replay all rest on that.
"""

from collections.abc import Callable, Mapping
from itertools import chain

from msgspec.structs import replace

from streamer.engine.history.attribution import Attributor, unskewed
from streamer.engine.history.causes import History, When
from streamer.engine.lifecycle.ledger import Ledger
from streamer.engine.state.cluster import ClusterState
from streamer.model.checkpoint import AuditMemory, Checkpoint, Memory, PolicyChange, Visibility
from streamer.model.differences import TEMPLATE_IN_USE
from streamer.model.events import (
    NOT_LISTED,
    Change,
    Event,
    Gap,
    KeyframeEnd,
    KeyframeStart,
    Listed,
    Started,
    Tick,
    Write,
)
from streamer.model.objects import FIELDS, KINDS, DaemonSet, Kind, Name, Object, Pod
from streamer.model.settings import Settings
from streamer.model.times import SETTLE
from streamer.model.violations import Cause, Violation
from streamer.rules.api import Rules
from streamer.scheduling.daemonsets import as_daemon
from streamer.scheduling.fit import accepts

_RECENT_GAPS = 20
Observer = Callable[[Object | None, Object | None, dict[str, Cause], When], None]  # before, after, what changed


class Engine:
    def __init__(self, cluster: str, rules: Rules, settings: Settings, checkpoint: Checkpoint | None = None) -> None:
        """It uses a checkpoint up. The first record must then be the start of the keyframe that it was taken at."""
        self.state, self.history = ClusterState(settings), History()
        self.visibility = Visibility()
        self.now = 0
        self._ledger = Ledger(cluster, rules, self.state, self.history)
        self._attributor = Attributor(self.history, AuditMemory(), 0)
        self._awaited = checkpoint
        self._unseen: dict[Kind, set[Name]] = {}
        self._listing: dict[Kind, tuple[str, ...]] = {}  # the fields of the keyframes that are being read
        self._new_fields: dict[Kind, set[str]] = {}  # those that no earlier one held
        self._out: list[Violation] = []
        self.policies: list[PolicyChange] = []  # still to come into force, in order
        self.observer: Observer | None = None

    @classmethod
    def as_recorded(
        cls, cluster: str, rules: Rules, fallback: Settings, checkpoint: Checkpoint | None, policies: list[PolicyChange]
    ) -> "Engine":
        """Judges by the settings that the log has recorded. `fallback` is for a log that has none."""
        first = (checkpoint.settings if checkpoint else None) or (policies[0].settings if policies else fallback)
        engine = cls(cluster, rules, first, checkpoint)
        engine.policies = list(policies)
        return engine

    @property
    def loading(self) -> bool:
        return self._awaited is not None

    def open_violations(self) -> list[Violation]:
        return self._ledger.open()

    def feed(self, record: Event) -> list[Violation]:
        out = self._out = []
        if self._awaited is not None:
            self._load(record, self._awaited)
            return out
        if not self.now:
            self.history.memory.began = record.time
        if self.policies:
            self._change_policy(record.time)
        if type(record) is Started:
            # Before the clock moves: no hold may end on what was true when the last watcher died.
            self._see(dict.fromkeys(KINDS, NOT_LISTED))
            self.visibility.context = self.state.context = record.context
        self._advance(record.time)
        match record:
            case Change():
                self._apply(record.object, record.verb == "delete", record.inferred)
            case Listed():
                for obj in record.objects:
                    self._apply(obj, gone=False, listed=True)
            case Tick():
                self.visibility.skew = record.skew
                self._ledger.view.set_skew(record.skew)
                self._see(record.blind)
                self._doubt({kind: time for kind, time in record.complete.items() if kind in record.blind})
                self._attributor.expire(self.now)
            case KeyframeStart():
                self._begin_keyframe(record)
            case KeyframeEnd():
                self._end_keyframe(record)
            case Gap():
                self._doubt(dict.fromkeys(record.kinds, record.since))
                self.visibility.gap_count += 1
                self.visibility.gaps = [*self.visibility.gaps[1 - _RECENT_GAPS :], record]
            case Write():
                self._attributor.add(unskewed(record, self.visibility.skew))
        if self.state.inference.unsettled:
            self._settle()
        out += self._ledger.review(self.now)
        if self.history.crowded:
            self.history.sweep(self.now, self._ledger.in_question)
        return out

    def advance(self, time: int) -> list[Violation]:
        """Let time pass with no record."""
        out = self._out = []
        self._change_policy(time)
        self._advance(time)
        return out

    def memory(self) -> Memory:
        carried = self.state.inference.carried_by_all
        return replace(self.history.memory, master_taints=self.state.master_taints, carried_by_all=carried)

    def checkpoint(self) -> Checkpoint:
        """Good only right after the end of a full keyframe, and to be stored before the next record."""
        holds = self._ledger.holds()
        in_use = chain(self.history.causes(), (hold.cause for hold in holds if hold.cause))
        return Checkpoint(
            time=self.now,
            visibility=self.visibility,
            history=self.memory(),
            audit=self._attributor.memory(in_use),
            holds=holds,
            open=self._ledger.open(),
            settings=self.state.settings,
            reconfigured=sorted(self._ledger.inherited),
        )

    def adopt(self, truth: Mapping[str, Violation]) -> list[Violation]:
        """Reconcile with what the violations log says is open. Returns those that these rules no longer uphold."""
        self._attributor.forget(self._ledger.adopt(truth))
        return self._ledger.review(self.now)

    def _change_policy(self, time: int) -> None:
        while self.policies and self.policies[0].time <= time:
            change = self.policies.pop(0)
            self._advance(change.time)
            if change.settings != self.state.settings:
                self.state.reconfigure(change.settings)
                self._settle()
                self._ledger.reconfigure()
                self._out += self._ledger.review(self.now)

    def _settle(self) -> None:
        self.state.settle(whole="Node" in self.visibility.listed)
        self._follow_pools({})

    def _follow_pools(self, causes: dict[str, Cause]) -> None:
        for before, after in self.state.transitions:
            self.history.node_moved(before, after, causes, self.now)
        self.state.transitions.clear()

    def _advance(self, time: int) -> None:
        """End every hold, and take every attribution decision, that is due by then, each at its own moment."""
        holds, decisions = self._ledger.schedule, self._attributor.schedule
        while (holds and holds[0][0] <= time) or (decisions and decisions[0][0] <= time):
            if holds and (not decisions or holds[0][0] <= decisions[0][0]):
                due = holds[0][0]
                if opened := self._ledger.end_hold():
                    signed = self._attributor.sign(opened)
                    if signed is not opened:
                        self._ledger.amend(signed)
                    self._out.append(signed)
                self._out += self._ledger.review(due)
            else:
                for attributed in self._attributor.decide():
                    self._ledger.amend(attributed)
                    self._out.append(attributed)
        if time > self.now:
            self.now = time

    def _see(self, blind: dict[Kind, str]) -> None:
        visibility = self.visibility
        for kind in blind.keys() - visibility.blind.keys():
            if kind in visibility.listed:
                visibility.last_seen[kind] = self.now
        for kind in visibility.blind.keys() - blind.keys():
            if kind in visibility.last_seen:
                visibility.regained[kind] = self.now
        visibility.blind = blind
        self._ledger.see(visibility.listed, self._unknown(), self.now)

    def _doubt(self, since: dict[Kind, int]) -> None:
        """A watch can hang for a while before it is known to be blind."""
        for kind in since.keys() & self.visibility.last_seen.keys() & self.visibility.blind.keys():
            self.visibility.last_seen[kind] = min(self.visibility.last_seen[kind], since[kind])

    def _unknown(self) -> set[Kind]:
        unlisted = set(KINDS) - self.visibility.listed
        if any(self.visibility.blind.get(kind) == NOT_LISTED for kind in unlisted):
            return set(KINDS)
        return unlisted | self.visibility.blind.keys()

    def _apply(self, obj: Object, gone: bool, listed: bool) -> None:
        kind, name = obj.kind, (obj.namespace, obj.name)
        if self._unseen and kind in self._unseen:
            self._unseen[kind].discard(name)
        old = self.state.objects[kind].get(name)
        if old is not None and (gone or old.uid != obj.uid):
            self._change(kind, name, old, None, listed)
            old = None
        if not gone and old != obj:
            self._change(kind, name, old, obj, listed)

    def _change(self, kind: Kind, name: Name, old: Object | None, new: Object | None, listed: bool) -> None:
        state, visibility = self.state, self.visibility
        state.put(kind, name, new)
        if listed and old and new and (added := self._new_fields.get(kind)):
            old = replace(old, **{field: getattr(new, field) for field in added})  # only the watcher has changed
        causes, when = {}, None
        if kind in visibility.listed:
            # What a resumed watch delivers first was done while it was away.
            late = listed or kind in visibility.blind or self.now < visibility.regained.get(kind, -SETTLE) + SETTLE
            when = When(self.now, visibility.last_seen.get(kind, self.now) if late else None, listed)
            causes = self.history.record(old, new, when, state.nodes.get(new.node) if type(new) is Pod else None)
            if (
                type(old) is DaemonSet
                and "template" in causes
                and state.search.ask((accepts, as_daemon(old.placement)))
            ):
                self.history.note_aspect(old, TEMPLATE_IN_USE, causes["template"])
        if state.transitions:
            self._follow_pools(causes)
        if self.observer and when:
            self.observer(old, new, causes, when)

    def _begin_keyframe(self, record: KeyframeStart) -> None:
        for kind in record.kinds:
            self._unseen[kind] = set(self.state.objects[kind])
            kept = record.fields.get(kind, FIELDS[kind])
            self._new_fields[kind] = set(kept).intersection(FIELDS[kind]) - set(self.visibility.fields.get(kind, kept))
            self._listing[kind] = kept

    def _end_keyframe(self, record: KeyframeEnd) -> None:
        # Without its start, as when reading began in the middle, a keyframe proves nothing.
        whole = [kind for kind in record.kinds if kind in self._unseen]
        for kind in whole:
            self.visibility.fields[kind], self._new_fields[kind] = self._listing.pop(kind), set()
            for name in sorted(self._unseen.pop(kind)):
                self._change(kind, name, self.state.objects[kind][name], None, listed=True)
        if record.full:
            self._unseen.clear()
        self.visibility.listed.update(whole)
        self.state.inference.unsettle_all()
        self._see(self.visibility.blind)

    def _load(self, record: Event, checkpoint: Checkpoint) -> None:
        """Take the objects from the keyframe, and then everything else from the checkpoint."""
        if isinstance(record, Change):
            self._apply(record.object, gone=record.verb == "delete", listed=True)
        elif isinstance(record, Listed):
            for obj in record.objects:
                self._apply(obj, gone=False, listed=True)
        elif isinstance(record, KeyframeEnd) and record.full:
            saved, self._awaited = checkpoint, None
            self.now, self.visibility, self.state.master_taints = (
                saved.time,
                saved.visibility,
                saved.history.master_taints,
            )
            self.state.context = saved.visibility.context
            self.state.refresh_policy()
            self.state.inference.carried_by_all = saved.history.carried_by_all
            self.state.inference.unsettle_all()
            self.state.settle(whole=True)
            self.history.memory, self._ledger.inherited = saved.history, set(saved.reconfigured)
            saved.history.began = saved.history.began or saved.time
            self.state.transitions.clear()
            for name, node in sorted(self.state.nodes.items()):
                if name not in saved.history.exposures:  # as when it was taken under other settings
                    self.history.node_moved(None, node, {}, self.now)
            self._attributor = Attributor(self.history, saved.audit, self.now)
            self._ledger.view.set_skew(self.visibility.skew)
            self._ledger.see(self.visibility.listed, self._unknown(), None)
            self._ledger.restore(saved.holds, saved.open)
            self._out += self._ledger.review(self.now)
