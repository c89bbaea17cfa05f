"""Names actors from audit log files, allowing for the skew between their clock and the recording's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median_low

from msgspec.structs import replace

from streamer.engine.core import Engine
from streamer.engine.history.causes import When
from streamer.model.checkpoint import NOBODY, Authors
from streamer.model.events import RefusedWrite, Write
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
    """Returns how much later the audit log dates a write than the watch did.

    A slow request, as behind an admission webhook, takes effect near its end, and is no sign of skew.
    """
    if write.received <= seen <= write.completed + SECOND:
        return 0
    return max(write.received, write.completed - _RESPONSE) - seen


def _skew(leads: list[int]) -> int:
    """Estimates how far the audit log's clock is ahead of the watch's.

    Each lead is a request's arrival less its watch event's: the skew, less a latency that is never negative.
    """
    middle = median_low(leads)
    top = max(lead for lead in leads if lead - middle < SECOND // 4)
    return 0 if -SECOND <= top <= 0 else top + _MARGIN


def _relevant(
    causes: list[Cause], landmarks: Landmarks, writes: Iterable[Write]
) -> tuple[dict[str, set[Write]], list[int]]:
    """The writes that could matter, by object, and the lead of each landmark. Memory follows the causes, not the
    log.
    """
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
    return relevant, list(leads.values())


def _named(
    engine: Engine, causes: list[Cause], landmarks: Landmarks, writes: Iterable[Write]
) -> tuple[dict[str, Authors], int]:
    """The authors by cause, and the skew that was allowed for."""
    relevant, leads = _relevant(causes, landmarks, writes)

    def given(skew: int) -> dict[str, Authors]:
        more = {obj: [replace(write, skew=skew) for write in found] for obj, found in relevant.items()}
        return engine.authors.reconsider(causes, more)

    def found_in(named: dict[str, Authors]) -> int:
        return sum(authors != NOBODY for authors in named.values())

    recorded = engine.visibility.skew
    measured = _skew(leads) if leads else recorded
    named = given(measured)
    # A name can come back, as a StatefulSet's pod does, so one or two landmarks may be of other objects.
    if len(leads) < 3 and abs(measured - recorded) > MINUTE and found_in(plain := given(recorded)) >= found_in(named):
        return plain, recorded
    return named, measured


class AuditLogs:
    def __init__(self, paths: Sequence[Path], warn: Callable[[str], None]) -> None:
        self._paths = paths
        self._warn = warn
        self.refused: list[RefusedWrite] = []  # the attempts that `authors` came across, by the recording's clock

    def authors(
        self, engine: Engine, causes: Iterable[Cause], landmarks: Landmarks, span: tuple[int, int]
    ) -> dict[str, Authors]:
        """The authors of these changes by their keys, from the files and the log together.

        The engine has read the recording, with `authors.keeps_everything` set. `span` is what the recording covers.
        """
        wanted = list(causes)
        warn = self._warn
        reader = AuditReader({cause.object.name for cause in wanted} | {obj.rpartition("/")[2] for obj, _ in landmarks})
        refused = list[RefusedWrite]()

        def writes() -> Iterator[Write]:
            for found in read_writes(reader, self._paths):
                if isinstance(found, RefusedWrite):
                    refused.append(found)
                else:
                    yield found

        named, skew = _named(engine, wanted, landmarks, writes())
        self.refused = [replace(attempt, time=attempt.received - skew) for attempt in refused]
        if damaged := reader.tally[DAMAGED]:
            warn(f"skipped {count(damaged, 'damaged line')} of the audit log")
        if skew:
            warn(f"the audit log's clock is {duration(abs(skew))} {'ahead' if skew > 0 else 'behind'}; allowed for")
        first = (reader.first or 0) - skew
        last = (reader.last or 0) - skew
        if last < span[0] or first > span[1]:
            warn(
                f"the audit log ({iso(first)} to {iso(last)}) does not overlap the source "
                f"({iso(span[0])} to {iso(span[1])}), so it can name no actor"
            )
        return named
