"""Names actors from audit log files, allowing for the skew between their clock and the recording's."""

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median_low

from streamer.engine.history.attribution import authors, unskewed, whole_changes
from streamer.engine.history.causes import When
from streamer.model.checkpoint import Authors
from streamer.model.events import Write
from streamer.model.objects import Object, Pod, path
from streamer.model.text import count
from streamer.model.times import MINUTE, SECOND, duration, iso, millis
from streamer.model.violations import Cause
from streamer.sources.audit.events import DAMAGED, AuditReader
from streamer.sources.audit.files import read_writes

MAX_SKEW = 60 * MINUTE
_MARGIN = 25  # the fastest landmark still took a few milliseconds, and a cause may have been faster
_RESPONSE = 100  # a request seldom ends later than this after it has taken effect
_LANDMARKS = 200


class Landmarks(dict[tuple[str, str], int]):
    """When a few creations and bindings were seen, by object and verb. Each happens once, so they show the skew."""

    def note(self, old: Object | None, new: Object | None, when: When) -> None:
        lands = type(new) is Pod and bool(new.node) and not (isinstance(old, Pod) and old.node)
        if len(self) < _LANDMARKS and new and when.earliest is None and (old is None or lands):
            self.setdefault((path(new.kind, new.namespace, new.name), "bind" if old else "create"), when.time)


def _lead(write: Write, seen: int) -> int:
    """A slow request, as behind an admission webhook, takes effect near its end, and is no sign of skew."""
    if write.received <= seen <= write.completed + SECOND:
        return 0
    return max(write.received, write.completed - _RESPONSE) - seen


def _skew(leads: list[int]) -> int:
    """Each lead is a request's arrival less its watch event's: the skew, less a latency that is never negative."""
    middle = median_low(leads)
    top = max(lead for lead in leads if lead - middle < SECOND // 4)
    return 0 if -SECOND <= top <= 0 else top + _MARGIN


def _signed(
    causes: list[Cause], landmarks: Landmarks, writes: Iterable[Write], skew: int
) -> tuple[dict[str, Cause], int]:
    """Keeps only the writes that could matter, so memory follows the causes and not the log."""
    spans: dict[str, tuple[int, int]] = {}
    for cause in causes:
        first, last = spans.get(str(cause.object), (2**62, 0))
        spans[str(cause.object)] = min(first, millis(cause.earliest or cause.time)), max(last, millis(cause.time))
    relevant: dict[str, set[Write]] = {}
    leads: dict[tuple[str, str], int] = {}
    for write in writes:
        obj = path(write.kind, write.namespace, write.name)
        if (seen := landmarks.get(key := (obj, write.verb))) and abs(lead := _lead(write, seen)) < MAX_SKEW:
            leads[key] = min(leads.get(key, lead), lead, key=abs)
        if obj in spans and spans[obj][0] - MAX_SKEW <= write.received <= spans[obj][1] + MAX_SKEW:
            relevant.setdefault(obj, set()).add(write)
    measured = _skew(list(leads.values())) if leads else skew
    named = _named(causes, relevant, measured)
    # A name can come back, as a StatefulSet's pod does, so one or two landmarks may be of other objects.
    if len(leads) < 3 and abs(measured - skew) > MINUTE and len(plain := _named(causes, relevant, skew)) >= len(named):
        return plain, skew
    return named, measured


def _named(causes: list[Cause], writes: dict[str, set[Write]], skew: int) -> dict[str, Cause]:
    in_order = {obj: sorted((unskewed(w, skew) for w in found), key=_received) for obj, found in writes.items()}
    named = {}
    for cause in causes:
        known, earliest = in_order.get(str(cause.object), []), millis(cause.earliest or cause.time)
        first, last = (bisect(known, time, key=_received) for time in (earliest - 2 * MINUTE, millis(cause.time)))
        if found := authors(cause, known[first:last]):
            named[cause.key] = _with_stored(found, cause).sign(cause)
    return named


def _with_stored(found: Authors, cause: Cause) -> Authors:
    """The files may be those of one API server in three, so they rule out nobody whom the log has."""
    new, stored = ({*filter(None, [each.actor]), *each.candidates} for each in (found, cause))
    return found if stored <= new else Authors(None, None, tuple(sorted(stored | new)[:10]))


def _received(write: Write) -> int:
    return write.received


class AuditLogs:
    def __init__(self, paths: Sequence[Path], warn: Callable[[str], None]) -> None:
        self._paths, self._warn = paths, warn

    def sign(self, causes: Iterable[Cause], landmarks: Landmarks, skew: int, span: tuple[int, int]) -> dict[str, Cause]:
        """By key, those whose author is found. `skew` is what the recording says, and `span` what it covers."""
        whole, warn = list(whole_changes(causes)), self._warn
        reader = AuditReader({cause.object.name for cause in whole} | {obj.rpartition("/")[2] for obj, _ in landmarks})
        named, skew = _signed(whole, landmarks, read_writes(reader, self._paths), skew)
        if damaged := reader.tally[DAMAGED]:
            warn(f"skipped {count(damaged, 'damaged line')} of the audit log")
        if skew:
            warn(f"the audit log's clock is {duration(abs(skew))} {'ahead' if skew > 0 else 'behind'}; allowed for")
        first, last = (reader.first or 0) - skew, (reader.last or 0) - skew
        if last < span[0] or first > span[1]:
            warn(
                f"the audit log ({iso(first)} to {iso(last)}) does not overlap the source "
                f"({iso(span[0])} to {iso(span[1])}), so it can name no actor"
            )
        return named
