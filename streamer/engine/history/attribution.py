"""Names the user behind a change, from the API server's audit events. A wrong name is worse than none."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from streamer.engine.history.causes import History
from streamer.model.checkpoint import AuditMemory, Authors
from streamer.model.differences import written_to
from streamer.model.events import Write
from streamer.model.objects import path
from streamer.model.times import MINUTE, PATIENCE, SETTLE, iso, millis
from streamer.model.violations import Cause, Violation

_HEARTBEAT_WITHIN = 500  # a kubelet writes its node's status all the time, so such a write must fit closely


def unskewed(write: Write, skew: int) -> Write:
    """The write by the watcher's clock."""
    return replace(write, received=write.received - skew, completed=write.completed - skew) if skew else write


def _is_heartbeat(write: Write) -> bool:
    return write.to_status and write.user == f"system:node:{write.name}"


def fits(cause: Cause, write: Write) -> bool:
    """Of a write to the cause's object."""
    seen, earliest = millis(cause.time), millis(cause.earliest or cause.time)
    early = _HEARTBEAT_WITHIN if _is_heartbeat(write) else SETTLE
    if write.verb != cause.verb or write.received > seen or write.completed < earliest - early:
        return False
    return ("status" if write.to_status else "object") in written_to(cause.summary)


def _only(values: set[str | None]) -> str | None:
    return values.pop() if len(values) == 1 else None


def authors(cause: Cause, writes: Iterable[Write]) -> Authors | None:
    """Who made this change, among the writes to its object."""
    fitting = [write for write in writes if fits(cause, write)]
    if "object" in written_to(cause.summary):
        fitting = [write for write in fitting if not _is_heartbeat(write)] or fitting
    users = sorted({write.user for write in fitting})
    if len(users) == 1 and not cause.earliest:
        assumed, address = _only({w.impersonated for w in fitting}), _only({w.source_ip for w in fitting})
        return Authors(users[0], assumed, (), address, _only({write.user_agent for write in fitting}))
    # Where the moment is unknown, audit events may be missing too, so even a lone candidate stays a candidate.
    return Authors(None, None, tuple(users[:10])) if users else None


def whole_changes(causes: Iterable[Cause]) -> Iterable[Cause]:
    """One for each write, with all that is known of what it changed."""
    whole: dict[str, Cause] = {}
    for cause in causes:
        known = whole.setdefault(cause.key, cause)
        if cause.summary not in known.summary:
            whole[cause.key] = replace(known, summary=f"{known.summary}; {cause.summary}")
    return whole.values()


def _due(write: Write) -> int:
    # By then the change is in the log, and so is any other write that could be mistaken for this one.
    return min(max(write.completed + SETTLE, write.time), write.time + MINUTE) + write.lateness


class Attributor:
    """Matches live audit events to causes, after the alert has gone out."""

    def __init__(self, history: History, memory: AuditMemory, now: int) -> None:
        self._history, self._named, self._waiting = history, memory.named, memory.waiting
        self._recent: deque[Write] = deque()
        self._by_object: dict[str, deque[Write]] = {}
        self.schedule: list[tuple[int, str]] = []
        for write in memory.writes:
            self.add(write)
        self.schedule = sorted(entry for entry in self.schedule if entry[0] > now)

    def add(self, write: Write) -> None:
        obj = path(write.kind, write.namespace, write.name)
        self._recent.append(write)
        self._by_object.setdefault(obj, deque()).append(write)
        heapq.heappush(self.schedule, (max(_due(write), write.time + 1), obj))

    def sign(self, violation: Violation) -> Violation:
        """Add the actor to a violation that is opening, or keep it for when the actor is known."""
        cause = violation.cause
        if cause and cause.key in self._named:
            return replace(violation, cause=self._named[cause.key].sign(cause))
        if cause and millis(violation.time) - millis(cause.time) < PATIENCE:
            self._waiting.setdefault(str(cause.object), []).append(violation)
        return violation

    def decide(self) -> Iterator[Violation]:
        """Take the next decision off the schedule, and give the `attributed` records that it leads to."""
        now, obj = heapq.heappop(self.schedule)
        writes, waiting = self._by_object.get(obj, ()), self._waiting.pop(obj, [])
        ripe = [write for write in writes if _due(write) <= now]
        for cause in whole_changes([*self._history.causes(obj), *(each.cause for each in waiting if each.cause)]):
            if cause.key not in self._named and authors(cause, ripe) and (found := authors(cause, writes)):
                self._named[cause.key] = found
        for violation in waiting:
            assert violation.cause
            if found := self._named.get(violation.cause.key):
                yield replace(violation, state="attributed", time=iso(now), cause=found.sign(violation.cause))
            else:
                self._waiting.setdefault(obj, []).append(violation)

    def forget(self, ids: set[str]) -> None:
        """Of violations that were never announced."""
        kept = {obj: [one for one in waiting if one.id not in ids] for obj, waiting in self._waiting.items()}
        self._waiting = {obj: waiting for obj, waiting in kept.items() if waiting}

    def expire(self, now: int) -> None:
        while self._recent and self._recent[0].time < now - PATIENCE:
            write = self._recent.popleft()
            obj = path(write.kind, write.namespace, write.name)
            self._by_object[obj].popleft()
            if not self._by_object[obj]:
                del self._by_object[obj]
        oldest = iso(max(now - PATIENCE, 0))
        for obj in [obj for obj, waiting in self._waiting.items() if waiting[-1].time < oldest]:
            del self._waiting[obj]
        for waiting in self._waiting.values():
            if waiting[0].time < oldest:
                waiting[:] = [violation for violation in waiting if violation.time >= oldest]

    def memory(self, in_use: Iterable[Cause]) -> AuditMemory:
        """Also forgets the authors of changes that no violation can name any more."""
        keys = {cause.key for cause in in_use if cause.key in self._named} if self._named else set()
        self._named = {key: found for key, found in self._named.items() if key in keys}
        return AuditMemory(list(self._recent), self._named, self._waiting)
