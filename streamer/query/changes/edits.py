"""A write that changed an object, and its author from the audit events around it."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from streamer.engine.history.attribution import authors, fits, whole_changes
from streamer.model.checkpoint import Authors
from streamer.model.differences import state_lines
from streamer.model.events import Write
from streamer.model.objects import Object, path
from streamer.model.times import PATIENCE, millis
from streamer.model.violations import Cause


@dataclass
class Edit:
    cause: Cause  # its summary tells every aspect
    old: Object | None
    new: Object | None
    writes: list[Write] = field(default_factory=list)  # the audit events that fit it

    def offer(self, write: Write) -> None:
        if fits(self.cause, write) and write not in self.writes:
            self.writes.append(write)
            if found := authors(self.cause, self.writes):
                self.cause = found.sign(self.cause)

    def doubt_until_waited_for(self, now: int) -> None:
        """While the audit source's wait lasts, a write that fits as well may be on its way."""
        if (actor := self.cause.actor) and any(now < write.time + write.lateness for write in self.writes):
            self.cause = Authors(None, None, (actor,)).sign(self.cause)

    @property
    def diff(self) -> list[str]:
        before, after = state_lines(self.old), state_lines(self.new)
        gone, come = (
            [line for line in these if line not in those] for these, those in ((before, after), (after, before))
        )
        return [f"- {line}" for line in gone] + [f"+ {line}" for line in come]

    def undoes(self, other: "Edit") -> bool:
        undone = {("+" if line[0] == "-" else "-") + line[1:] for line in other.diff}
        return self.cause.object == other.cause.object and not undone.isdisjoint(self.diff)


def edit_of(causes: Iterable[Cause], old: Object | None, new: Object | None) -> Edit | None:
    """From the causes of one write's aspects."""
    return next((Edit(whole, old, new) for whole in whole_changes(causes)), None)


class Authorship:
    """Joins edits and audit events as they pass. Either may come first."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, str]] = deque()
        self._by_object: dict[str, deque[Edit | Write]] = {}

    def add(self, item: Edit | Write) -> None:
        if isinstance(item, Edit):
            time, obj = millis(item.cause.time), str(item.cause.object)
        else:
            time, obj = item.time, path(item.kind, item.namespace, item.name)
        while self._recent and self._recent[0][0] < time - PATIENCE:
            old = self._recent.popleft()[1]
            self._by_object[old].popleft()
            if not self._by_object[old]:
                del self._by_object[old]
        known = self._by_object.setdefault(obj, deque())
        for other in known:
            if isinstance(item, Edit) and isinstance(other, Write):
                item.offer(other)
            elif isinstance(item, Write) and isinstance(other, Edit):
                other.offer(item)
        known.append(item)
        self._recent.append((time, obj))
