"""The changes that a SIEM is sent, each held back until its author has had time to arrive."""

from collections import deque
from contextlib import aclosing
from typing import NamedTuple

from msgspec.structs import replace

from streamer.clock import wall_clock
from streamer.formats.changes import ChangeRecord
from streamer.log import stored
from streamer.log.checkpoints import find_keyframe
from streamer.log.protocol import ClusterLog, Entry, scan
from streamer.log.record_filter import RecordFilter
from streamer.model.differences import title
from streamer.model.events import Change, Event, Gap, Listed, RefusedWrite, Tick, Trailed, Write
from streamer.model.kinds import AUDITED_KINDS, CHANGING_KINDS, Kind
from streamer.model.objects import Object, Pod, ResourceQuota, Workload
from streamer.model.times import MINUTE, SETTLE, iso, millis
from streamer.model.violations import Cause, Subject
from streamer.query.changes.edits import Edit
from streamer.query.changes.listing import Happening, Tracker, record_of

_MAX_HELD = 50_000
_FOLLOWED: tuple[Kind, ...] = (*AUDITED_KINDS, "Pod", "Event")


def _untracked(change: Change) -> Edit:
    """Describes the change of a pod, whose earlier version is not kept, or one that has no differences."""
    obj = change.object
    where = f" on {obj.node}" if isinstance(obj, Pod) and obj.node else ""
    subject = Subject(obj.kind, obj.namespace or None, obj.name, obj.uid)
    summary = f"{title(obj.kind, obj.namespace, obj.name)} {change.verb}d{where}"
    return Edit(Cause(time=iso(change.time), summary=summary, object=subject, verb=change.verb), None, None)


def _is_told_anyway(change: Change) -> bool:
    """Whether a SIEM gets a change that has no differences. A change of status alone is none."""
    obj = change.object
    return not (isinstance(obj, Workload | ResourceQuota) and change.verb == "update")


class _LeanTracker(Tracker):
    """Explains departures without holding the pods that simply run, which would double a deliverer's memory."""

    def __init__(self) -> None:
        super().__init__(_FOLLOWED)

    def feed(self, event: Event) -> list[Edit]:
        state = self.engine.state
        if type(event) is Listed:
            return super().feed(replace(event, objects=[obj for obj in event.objects if not _simply_runs(obj)]))
        if type(event) is not Change or type(pod := event.object) is not Pod:
            return super().feed(event)
        name = (pod.namespace, pod.name)
        known = state.get("Pod", pod.namespace, pod.name)
        if event.verb != "delete" and _simply_runs(pod):
            self.engine.forget_pod(pod)
            state.changed.pods.clear()
            return []
        if (known is None or not known.node) and event.verb != "create" and pod.node:
            state.put("Pod", name, replace(pod, terminating_since=0, finished=False, failure="", disruption=""))
        edits = super().feed(event)
        state.changed.pods.clear()
        return [edit for edit in edits if self.recent.awaits_departure(edit)]


def _simply_runs(obj: Object) -> bool:
    """Whether it is a live, bound pod of no priority. One of some priority may have preempted another."""
    return type(obj) is Pod and bool(obj.node) and obj.live and obj.priority <= 0


class _Held(NamedTuple):
    entry: Entry
    event: Trailed | None  # None for a record that no SIEM is sent, which only moves the cursor
    what: Happening | None
    correction: bool = False


class Trail:
    """Implements `delivery.follower.Trail`. A change whose author is found or corrected later is sent again."""

    def __init__(self, cluster: ClusterLog) -> None:
        self._cluster = cluster
        self._tracker = _LeanTracker()
        self._record_filter = RecordFilter()
        self._record_filter.narrow((*AUDITED_KINDS, "Event"))
        self._record_filter.going_pods = True
        self._held: deque[_Held] = deque()
        self._unsent: set[str] = set()  # the keys of the edits that are held
        self._revised: list[Edit] = []  # edits whose author has changed since the last record
        self._tracker.recent.revised = self._revised.append
        self._now = self._wait = 0

    async def resume(self, offset: int) -> None:
        """Learn what the objects were just before that record."""
        cluster = self._cluster
        time = None
        async with aclosing(scan(cluster, "events", offset)) as batches:
            if entries := await anext(batches, None):
                time = stored.event_of(entries[0], cluster.name, 0).time
        async for batch in stored.events(cluster, await find_keyframe(cluster, by=time), offset, self._record_filter):
            for event in batch:
                self._feed(event)
                if isinstance(event, RefusedWrite):
                    self._tracker.is_new(event)  # it has been sent
            self._revised.clear()

    def _feed(self, event: Event) -> list[Edit]:
        self._now = event.time
        if type(event) is Tick:
            self._wait = event.audit_wait or self._wait
        elif type(event) is Write:  # the ticks of the first release do not tell
            self._wait = max(self._wait, event.lateness)
        return self._tracker.feed(event)

    def ripe(self, entries: list[Entry]) -> list[tuple[Entry, Trailed | None, ChangeRecord | None]]:
        """Takes what has been read, and gives back, in order, what need wait no longer."""
        for entry in entries:
            skipped = entry.key == b"listed" and not self._record_filter.wants(entry)
            event = None if skipped else stored.event_of(entry, self._cluster.name, self._now)
            edits = self._feed(event) if event else []
            self._hold_corrections(entry)
            if isinstance(event, Change) and event.object.kind in CHANGING_KINDS and (edits or _is_told_anyway(event)):
                edit = edits[-1] if edits else _untracked(event)
                self._held.append(_Held(entry, event, edit))
                if edits:
                    self._unsent.add(edit.cause.key)
            elif isinstance(event, Gap) or (isinstance(event, RefusedWrite) and self._tracker.is_new(event)):
                self._held.append(_Held(entry._replace(value=b""), event, event))
            else:
                self._held.append(_Held(entry._replace(value=b""), None, None))
        now = self._now
        if not entries and self._held:  # a dead watcher's last changes go out all the same
            now = max(now, wall_clock() - MINUTE)
            engine = self._tracker.engine
            engine.departures.settle(now, engine.visibility.skew)
            engine.authors.decide_until(now)
        found = []
        while self._held:
            entry, event, what, correction = self._held[0]
            waits = isinstance(event, Change) and self._wait and now < event.time + self._wait + 2 * SETTLE
            unsettled = isinstance(what, Edit) and self._tracker.recent.awaits_departure(what)
            if (waits or unsettled) and len(self._held) < _MAX_HELD:
                break
            self._held.popleft()
            if isinstance(what, Edit) and self._unsent:
                self._unsent.discard(what.cause.key)
            found.append((entry, event, record_of(self._cluster.name, what, correction) if what else None))
        return found

    def _hold_corrections(self, entry: Entry) -> None:
        """Queues the revised edits to be sent again.

        They take the offset just before this entry, so that the cursor cannot pass it before it has been sent.
        """
        for edit in self._revised:
            cause = edit.cause
            obj = edit.new or edit.old
            if obj and cause.key not in self._unsent:
                change = Change(time=millis(cause.time), verb=cause.verb, object=obj)
                self._held.append(_Held(entry._replace(offset=entry.offset - 1, value=b""), change, edit, True))
                self._unsent.add(cause.key)
        self._revised.clear()
