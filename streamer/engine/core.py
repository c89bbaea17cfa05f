"""The engine: records in, violation records out.

It is a pure function of the log. Nothing it emits depends on how the records were batched, on the order of a set, or
on whether it ran through or started from a checkpoint. Live detection, recovery and replay all rest on that.
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from streamer.engine.departures.noticing import Departures, has_left
from streamer.engine.history import blind_spots
from streamer.engine.history.authorship import Authorship
from streamer.engine.history.causes import History, When, whole_change
from streamer.engine.lifecycle.attributions import Attributions
from streamer.engine.lifecycle.ledger import Ledger
from streamer.engine.state.cluster import ClusterState
from streamer.model.checkpoint import Checkpoint, Memory, PolicyChange, Visibility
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
from streamer.model.kinds import KINDS, Kind
from streamer.model.objects import FIELDS, DaemonSet, Name, Object, Pod, Workload
from streamer.model.settings import Settings
from streamer.model.times import LONGEST_LAG, MINUTE, SETTLE
from streamer.model.violations import Cause, Violation
from streamer.rules.api import Rules
from streamer.scheduling.daemonsets import as_daemon
from streamer.scheduling.fit import accepts

# It is given the object before and after, the change's causes by aspect, and when the change was made.
Observer = Callable[[Object | None, Object | None, dict[str, Cause], When], None]


class Engine:
    """Judges one cluster. Its only clock is `now`, the time of the latest record.

    For each record, `feed` does three things in order. It lets time pass up to that record, which ends holds and names
    authors, each at its own moment. It applies the record: to the `state`, which is the cluster as it is; to the
    `history`, which is how it came to be so; and to the `authors`, which know who made each change. Last, it has the
    ledger ask the rules about whatever changed.

    A *list* is the watcher's reading of every object of a kind. Its objects come in `Listed` records, and the kind is
    *listed* once a whole list has been seen. A change that only a later list reveals is `from_list`.

    The objects are in the log's keyframes, so a checkpoint holds only the rest. A restart goes in three steps. The
    engine is made with the checkpoint, and is fed its keyframe. It is fed the records after that, whose violations have
    been announced already. Then `adopt` is given what the violations log says is open, and judging goes on from there.
    """

    def __init__(self, cluster: str, rules: Rules, settings: Settings, checkpoint: Checkpoint | None = None) -> None:
        """Starts empty, or from a checkpoint.

        With a checkpoint, the first record must be the start of the keyframe that it was taken at. The engine takes
        over the checkpoint's tables and changes them, so it cannot be used a second time.
        """
        self.state = ClusterState(settings)
        self.history = History()
        self.authors = Authorship(self.history)
        self.departures = Departures(self.state, self.history, self.authors)
        self.visibility = Visibility()
        self.now = 0
        self.policies: list[PolicyChange] = []  # still to come into force, in order
        self.observer: Observer | None = None  # is told of each change after the first list
        self._ledger = Ledger(cluster, rules, self.state, self.history)
        self._attributions = Attributions(self.authors)
        self._loading_from = checkpoint
        self._next_expiry = 0
        # For each kind whose keyframe is being read: the objects that it has yet to show, and the fields that it holds.
        self._unseen: dict[Kind, set[Name]] = {}
        self._keyframe_fields: dict[Kind, tuple[str, ...]] = {}
        self._new_fields: dict[Kind, set[str]] = {}  # those that no earlier keyframe held, as after an upgrade
        self._out: list[Violation] = []  # the records that the current call will return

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
        """Whether it is still reading the keyframe of its checkpoint, and so judges nothing yet."""
        return self._loading_from is not None

    def open_violations(self) -> list[Violation]:
        return self._ledger.open()

    def take_failures(self) -> list[tuple[str, Exception]]:
        """The rules that have raised since the last call, with their errors."""
        failures = self._ledger.failures
        self._ledger.failures = []
        return failures

    def feed(self, record: Event) -> list[Violation]:
        """Takes the next record of the events log. Returns the violation records that it leads to."""
        out = self._out = []
        if self._loading_from is not None:
            self._load(record, self._loading_from)
            return out
        if not self.now:
            self.history.memory.began = record.time
        if self.policies:
            self._change_policy(record.time)
        if type(record) is Started:
            # Before the clock moves: no hold may end on what was true when the last watcher died.
            self._set_blind(dict.fromkeys(KINDS, NOT_LISTED))
            self.visibility.context = self.state.context = record.context
        self._advance(record.time)
        match record:
            case Change():
                self._apply(record.object, record.verb == "delete", record.inferred, record)
            case Listed():
                for obj in record.objects:
                    self._apply(obj, gone=False, from_list=True)
            case Tick():
                self._tick(record)
            case KeyframeStart():
                self._begin_keyframe(record)
            case KeyframeEnd():
                self._end_keyframe(record)
            case Gap():
                blind_spots.add_gap(self.visibility, record)
            case Write():
                self.take_evidence(record)
        if self.state.inference.unsettled:
            self._infer_guards()
        out += self._ledger.review(self.now)
        if self.history.crowded:
            self.history.sweep(self.now, self._ledger.in_question)
        return out

    def take_evidence(self, record: Event) -> None:
        """Takes only what a record says about authors. A reader does this with the records just after its period."""
        if type(record) is Write:
            self.authors.add_write(replace(record, skew=self.visibility.skew))
        elif type(record) is Tick:
            for sighting in record.sightings:
                # The watcher may have held it back, while the log's completeness moved on.
                after = min(self._made_after(sighting.kind), sighting.time - LONGEST_LAG)
                self.authors.add_sighting(sighting, max(after, self.history.memory.began), self.now)

    def forget_pod(self, pod: Pod) -> None:
        """Drops a pod as if it had never been seen, for a reader that has no use for it. That is no deletion."""
        name = (pod.namespace, pod.name)
        self.state.put("Pod", name, None)
        self.history.forget_pod(pod)
        if "Pod" in self._unseen:
            self._unseen["Pod"].discard(name)

    def advance(self, time: int) -> list[Violation]:
        """Lets time pass with no record. Returns the violation records that this leads to."""
        out = self._out = []
        self._change_policy(time)
        self._advance(time)
        return out

    def conclude(self, now: int) -> None:
        """At the end of a reading, settles each departure and decides each author with the evidence that there is."""
        self.departures.settle(self.now + SETTLE, self.visibility.skew)
        self.authors.conclude(now)

    def memory(self) -> Memory:
        """All that the log has shown and that the objects cannot tell."""
        return self.state.remembered(self.history.memory)

    def checkpoint(self) -> Checkpoint:
        """Returns what the engine knows, apart from the objects.

        Call this only right after the end of a full keyframe, and store it before the next record is fed.
        """
        return Checkpoint(
            time=self.now,
            visibility=self.visibility,
            history=self.memory(),
            audit=replace(self.authors.memory(self._held_causes()), waiting=self._attributions.waiting),
            holds=self._ledger.held(),
            open=self._ledger.open(),
            settings=self.state.settings,
            reconfigured=self._ledger.opened_otherwise(),
            incidents=self._ledger.recent_incidents(),
        )

    def _held_causes(self) -> list[Cause]:
        return [hold.cause for hold in self._ledger.held() if hold.cause]

    def adopt(self, announced: Mapping[str, Violation]) -> list[Violation]:
        """After a restart, goes on from what the violations log says is open, by id.

        Returns the resolutions of those that these rules no longer uphold.
        """
        self._attributions.adopt(announced, self._ledger.adopt(announced, self.now))
        return self._ledger.review(self.now)

    def _change_policy(self, time: int) -> None:
        while self.policies and self.policies[0].time <= time:
            change = self.policies.pop(0)
            self._advance(change.time)
            if change.settings != self.state.settings:
                before = self.state.settings
                self.state.reconfigure(change.settings)
                self._infer_guards()
                self._out += self._ledger.reconfigure(before, self.now)

    def _infer_guards(self) -> None:
        self.state.infer_guards(whole="Node" in self.visibility.listed)
        self._follow_pools({})

    def _follow_pools(self, causes: dict[str, Cause]) -> None:
        """Tells the history of each node whose pools or guards have changed, through the change with these causes."""
        for before, after in self.state.transitions:
            self.history.node_moved(before, after, causes, self.now)
        self.state.transitions.clear()

    def _advance(self, time: int) -> None:
        """Settles every departure, ends every hold and looks for every author that is due by then.

        Each happens at its own moment. Within one millisecond they go in that order, since each feeds the next.
        """
        matchings = self.authors.schedule
        while True:
            due = self._ledger.next_due()
            settles = self.departures.next_due()
            if settles is not None and settles <= min(time, due or time, matchings[0][0] if matchings else time):
                self.departures.settle(settles, self.visibility.skew)
                self._out += self._ledger.review(settles)
            elif matchings and matchings[0][0] <= time and (due is None or matchings[0][0] < due):
                self._name_authors(matchings[0][0])
            elif due is not None and due <= time:
                self._end_hold(due)
            else:
                break
        if time > self.now:
            self.now = time
            if time >= self._next_expiry:
                self._expire()

    def _end_hold(self, due: int) -> None:
        if opened := self._ledger.take_due():
            signed = self._attributions.opened(opened, due)
            if signed is not opened:
                self._ledger.amend(signed)
            self._out.append(signed)
        self._out += self._ledger.review(due)

    def _name_authors(self, due: int) -> None:
        obj, news = self.authors.match_next()
        if news:
            for attributed in self._attributions.revise(obj, news, due):
                self._ledger.amend(attributed)
                self._out.append(attributed)

    def _expire(self) -> None:
        """Forgets what is too old to matter. It goes by whole minutes, so that a restart forgets just the same."""
        minute = self.now - self.now % MINUTE
        self._next_expiry = minute + MINUTE
        self.authors.expire(minute, self._held_causes, self._attributions.waiting)
        self._attributions.expire(minute)
        self._ledger.expire(minute)
        self.departures.expire(minute)

    def _tick(self, tick: Tick) -> None:
        visibility = self.visibility
        self.take_evidence(tick)
        visibility.skew = tick.skew
        visibility.unread = tick.unread
        visibility.complete |= tick.complete
        self._ledger.view.set_skew(tick.skew)
        for kind in tick.unread:
            self._forget_kind(kind)
        self._set_blind(tick.blind)
        blind_spots.backdate_blindness(
            visibility, {kind: time for kind, time in tick.complete.items() if kind in tick.blind}
        )

    def _forget_kind(self, kind: Kind) -> None:
        """Drops the objects of an optional kind that is not read any more. They become unknown, and not deleted."""
        self.visibility.listed.discard(kind)
        self._unseen.pop(kind, None)
        for name in list(self.state.objects[kind]):
            self.state.put(kind, name, None)

    def _set_blind(self, blind: dict[Kind, str]) -> None:
        blind_spots.set_blind(self.visibility, blind, self.now)
        self._ledger.see(self.visibility.listed, blind_spots.unknown_kinds(self.visibility), self.now)

    def _made_after(self, kind: Kind) -> int:
        return blind_spots.made_after(self.visibility, kind, self.now, self.history.memory.began)

    def _apply(self, obj: Object, gone: bool, from_list: bool, version: Change | None = None) -> None:
        """Takes one object of a record. A name that comes back with another uid is a deletion and a creation.

        `from_list` says that a list found it so, and that nobody saw it happen.
        """
        kind = obj.kind
        name = (obj.namespace, obj.name)
        if self._unseen and kind in self._unseen:
            self._unseen[kind].discard(name)
        old = self.state.objects[kind].get(name)
        if old is not None and (gone or old.uid != obj.uid):
            self._change(kind, name, old, None, from_list, None, obj if old.uid == obj.uid else old)
            old = None
        if not gone and old != obj:
            self._change(kind, name, old, obj, from_list, version)

    def _change(
        self,
        kind: Kind,
        name: Name,
        old: Object | None,
        new: Object | None,
        from_list: bool,
        version: Change | None,
        last: Object | None = None,
    ) -> None:
        """Tells each part of the engine of one object's change: the state, departures, history, authors and pools.

        `version` is the record that brought the change, unless a list did. `last` is the object as its deletion had it.
        """
        state = self.state
        state.put(kind, name, new)
        if kind not in self.visibility.listed:  # the first list shows how things are, and is no change
            if state.transitions:
                self._follow_pools({})
            return
        if from_list and old and new and (added := self._new_fields.get(kind)):
            # These differ only because the watcher has begun to keep them.
            old = replace(old, **{field: getattr(new, field) for field in added})
        when = blind_spots.when_made(self.visibility, kind, self.now, from_list)
        latest = new or last or old
        if type(old) is Pod and type(latest) is Pod and has_left(old, latest, new is None):
            self.departures.note(old, latest, when, self._made_after(kind), self.visibility.skew)
        elif isinstance(old, Workload):
            self.departures.workload_changed(old, new if isinstance(new, Workload) else None)
        causes = self.history.record(old, new, when, state.nodes.get(new.node) if type(new) is Pod else None)
        if causes and (whole := whole_change(causes.values())):
            self.authors.add_change(whole, self._made_after(kind), version, from_list)
            if (
                type(old) is DaemonSet
                and "template" in causes
                and state.search.ask((accepts, as_daemon(old.placement)))
            ):
                self.history.note_aspect(old, TEMPLATE_IN_USE, causes["template"])
        if state.transitions:
            self._follow_pools(causes)
        if self.observer:
            self.observer(old, new, causes, when)

    def _begin_keyframe(self, record: KeyframeStart) -> None:
        for kind in record.kinds:
            self._unseen[kind] = set(self.state.objects[kind])
            kept = record.fields.get(kind, FIELDS[kind])
            self._new_fields[kind] = set(kept).intersection(FIELDS[kind]) - set(self.visibility.fields.get(kind, kept))
            self._keyframe_fields[kind] = kept

    def _end_keyframe(self, record: KeyframeEnd) -> None:
        # Without its start, as when reading began in the middle, a keyframe proves nothing.
        whole = [kind for kind in record.kinds if kind in self._unseen]
        for kind in whole:
            self.visibility.fields[kind] = self._keyframe_fields.pop(kind)
            self._new_fields[kind] = set()
            for name in sorted(self._unseen.pop(kind)):
                self._change(kind, name, self.state.objects[kind][name], None, from_list=True, version=None)
        if record.full:
            self._unseen.clear()
        self.visibility.listed.update(whole)
        self.state.inference.unsettle_all()
        self._set_blind(self.visibility.blind)

    def _load(self, record: Event, checkpoint: Checkpoint) -> None:
        """Take the objects from the keyframe, and then everything else from the checkpoint."""
        if isinstance(record, Change):
            self._apply(record.object, gone=record.verb == "delete", from_list=True)
        elif isinstance(record, Listed):
            for obj in record.objects:
                self._apply(obj, gone=False, from_list=True)
        elif isinstance(record, KeyframeEnd) and record.full:
            self._loading_from = None
            self._restore(checkpoint)

    def _restore(self, saved: Checkpoint) -> None:
        self.now = saved.time
        self.visibility = saved.visibility
        self._next_expiry = saved.time - saved.time % MINUTE + MINUTE
        self.state.context = saved.visibility.context
        self.state.recall(saved.history)
        self.state.infer_guards(whole=True)
        self.state.transitions.clear()
        self.history.memory = saved.history
        saved.history.began = saved.history.began or saved.time  # the first release did not store it
        for name, node in sorted(self.state.nodes.items()):
            if name not in saved.history.unguarded_periods:  # as when the checkpoint was taken under other settings
                self.history.node_moved(None, node, {}, self.now)
        self.authors.restore(saved.audit, self.now)
        self._attributions.restore(saved.audit.waiting, self.now)
        self._ledger.view.set_skew(self.visibility.skew)
        self._ledger.see(self.visibility.listed, blind_spots.unknown_kinds(self.visibility), None)
        self._ledger.restore(saved)
        self._out += self._ledger.review(self.now)
