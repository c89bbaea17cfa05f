"""Adds actors to a replay from audit log files, allowing for the skew between their clock and the recording's."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median_low

from streamer.engine.attribution import authors, unskewed
from streamer.model.events import Write
from streamer.model.objects import path
from streamer.model.text import count
from streamer.model.times import MINUTE, SECOND, duration, iso, millis
from streamer.query.past import Past
from streamer.sources.audit.events import AuditReader

MAX_SKEW = 60 * MINUTE
_MARGIN = 25  # the fastest landmark still took a few milliseconds, and a cause may have been faster


def names_of_interest(past: Past) -> set[str]:
    return {cause.object.name for cause in past.causes()} | {obj.rpartition("/")[2] for obj, _ in past.landmarks}


def _skew(leads: list[int]) -> int:
    """Each lead is a request's arrival less its watch event's: the skew, less a latency that is never negative."""
    if not leads:
        return 0
    middle = median_low(leads)
    top = max(lead for lead in leads if lead - middle < SECOND // 4)
    return 0 if -SECOND <= top <= 0 else top + _MARGIN


def add_actors(past: Past, writes: Iterable[Write]) -> int:
    """Keeps only the writes that could matter, so memory follows the causes and not the log. Returns the skew."""
    spans: dict[str, tuple[int, int]] = {}
    for cause in past.causes():
        first, last = spans.get(str(cause.object), (2**62, 0))
        spans[str(cause.object)] = min(first, millis(cause.earliest or cause.time)), max(last, millis(cause.time))
    relevant: dict[str, set[Write]] = {}
    leads: dict[tuple[str, str], int] = {}
    for write in writes:
        obj = path(write.kind, write.namespace, write.name)
        if (seen := past.landmarks.get(key := (obj, write.verb))) and abs(lead := write.received - seen) < MAX_SKEW:
            leads[key] = min(leads.get(key, lead), lead, key=abs)
        if obj in spans and spans[obj][0] - MAX_SKEW <= write.received <= spans[obj][1] + MAX_SKEW:
            relevant.setdefault(obj, set()).add(write)
    skew = _skew(list(leads.values())) if leads else past.engine.visibility.skew
    corrected = {obj: [unskewed(write, skew) for write in found] for obj, found in relevant.items()}
    named = {}
    for cause in past.causes():
        if cause.key not in named and (found := authors(cause, corrected.get(str(cause.object), ()))):
            named[cause.key] = found.sign(cause)
    past.sign(named, records=True)
    past.audited = True
    return skew


def read_audit_logs(past: Past, paths: Sequence[Path], warn: Callable[[str], None]) -> None:
    reader = AuditReader(names_of_interest(past))
    skew = add_actors(past, reader.files(paths))
    if reader.damaged:
        warn(f"skipped {count(reader.damaged, 'damaged line')} of the audit log")
    if skew:
        warn(f"the audit log's clock is {duration(abs(skew))} {'ahead' if skew > 0 else 'behind'}; allowed for")
    first, last = (reader.first or 0) - skew, (reader.last or 0) - skew
    if last < past.start or first > past.end:
        warn(
            f"the audit log ({iso(first)} to {iso(last)}) does not overlap the source "
            f"({iso(past.start)} to {iso(past.end)}), so it can name no actor"
        )
