"""Adds actors to a chronicle from audit log files, allowing for the skew between their clock and the recording's."""

from collections.abc import Iterable
from statistics import median_low

from msgspec.structs import replace

from streamer.engine.attribution import Authors, authors, unskewed
from streamer.forensics.chronicle import Chronicle
from streamer.model.events import Write
from streamer.model.objects import path
from streamer.model.times import MINUTE, SECOND, millis
from streamer.model.violations import Violation

MAX_SKEW = 60 * MINUTE
_MARGIN = 25  # the fastest landmark still took a few milliseconds, and a cause may have been faster


def names_of_interest(chronicle: Chronicle) -> set[str]:
    return {cause.object.name for cause in chronicle.causes()} | {
        obj.rpartition("/")[2] for obj, _ in chronicle.landmarks
    }


def _skew(leads: list[int]) -> int:
    """Each lead is a request's arrival less its watch event's: the skew, less a latency that is never negative."""
    if not leads:
        return 0
    middle = median_low(leads)
    top = max(lead for lead in leads if lead - middle < SECOND // 4)
    return 0 if -SECOND <= top <= 0 else top + _MARGIN


def add_actors(chronicle: Chronicle, writes: Iterable[Write]) -> int:
    """Keeps only the writes that could matter, so memory follows the causes and not the log. Returns the skew."""
    spans: dict[str, tuple[int, int]] = {}
    for cause in chronicle.causes():
        first, last = spans.get(str(cause.object), (2**62, 0))
        spans[str(cause.object)] = min(first, millis(cause.earliest or cause.time)), max(last, millis(cause.time))
    relevant: dict[str, set[Write]] = {}
    leads: dict[tuple[str, str], int] = {}
    for write in writes:
        obj = path(write.kind, write.namespace, write.name)
        if (seen := chronicle.landmarks.get(key := (obj, write.verb))) and abs(
            lead := write.received - seen
        ) < MAX_SKEW:
            leads[key] = min(leads.get(key, lead), lead, key=abs)
        if obj in spans and spans[obj][0] - MAX_SKEW <= write.received <= spans[obj][1] + MAX_SKEW:
            relevant.setdefault(obj, set()).add(write)
    skew = _skew(list(leads.values())) if leads else chronicle.engine.sight.skew
    corrected = {obj: [unskewed(write, skew) for write in found] for obj, found in relevant.items()}
    named: dict[str, Authors | None] = {}
    for cause in chronicle.causes():
        if cause.key not in named:
            named[cause.key] = authors(cause, corrected.get(str(cause.object), ()))

    def signed(record: Violation) -> Violation:
        found = record.cause and named.get(record.cause.key)
        return replace(record, cause=found.sign(record.cause)) if found and record.cause else record

    chronicle.records = list(map(signed, chronicle.records))
    for case in chronicle.cases.values():
        case.opened, case.resolved = signed(case.opened), case.resolved and signed(case.resolved)
    for edit in chronicle.edits:
        if found := named[edit.causes[0].key]:
            edit.causes = list(map(found.sign, edit.causes))
    return skew
