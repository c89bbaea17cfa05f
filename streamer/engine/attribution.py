"""Names the user behind a change, from the API server's audit events. A wrong name is worse than none."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from streamer.engine.history import History
from streamer.model.checkpoint import AuditMemory, Authors
from streamer.model.events import Write
from streamer.model.objects import path
from streamer.model.times import MINUTE, SETTLE, iso, millis
from streamer.model.violations import Cause, Violation

# Audit events come up to 30 s late, and are retried; beyond this they are not waited for.
PATIENCE = 5 * MINUTE


def unskewed(write: Write, skew: int) -> Write:
    """The write by the watcher's clock."""
    return replace(write, received=write.received - skew, completed=write.completed - skew) if skew else write


def fits(cause: Cause, write: Write) -> bool:
    """Of a write to the cause's object."""
    seen, earliest = millis(cause.time), millis(cause.earliest or cause.time)
    return write.verb == cause.verb and write.received <= seen and write.completed >= earliest - SETTLE


def authors(cause: Cause, writes: Iterable[Write]) -> Authors | None:
    """Who made this change, among the writes to its object."""
    fitting = {(write.user, write.impersonated) for write in writes if fits(cause, write)}
    users = sorted({user for user, _ in fitting})
    if len(users) == 1 and not cause.earliest:
        return Authors(users[0], fitting.pop()[1] if len(fitting) == 1 else None, ())
    # Where the moment is unknown, audit events may be missing too, so even a lone candidate stays a candidate.
    return Authors(None, None, tuple(users[:10])) if users else None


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
        for cause in [*self._history.causes(obj), *(violation.cause for violation in waiting if violation.cause)]:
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
        keys = {cause.key for cause in in_use}
        self._named = {key: found for key, found in self._named.items() if key in keys}
        return AuditMemory(list(self._recent), self._named, self._waiting)
