"""What a source covers in time. "Nothing found" is said only of what was seen."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamer.model.checkpoint import Checkpoint
from streamer.model.errors import NotCovered
from streamer.model.events import Change, Event, Gap, KeyframeEnd, KeyframeStart, Listed, Started, Tick
from streamer.model.kinds import KINDS, REQUIRED_KINDS, Kind, required_only
from streamer.model.times import MINUTE, SECOND, duration, iso

_RESTARTED = "the watcher was stopped, or was starting"
_LOST_ITS_LOG = "the watcher could not write to its log"


class Period(NamedTuple):
    since: int | None = None
    until: int | None = None

    def holds(self, moment: str) -> bool:
        return (self.since is None or moment >= iso(self.since)) and (self.until is None or moment <= iso(self.until))


@dataclass
class BlindPeriod:
    """A period in which some kinds were not watched, from the last sign that they were to the next."""

    start: int
    end: int
    kinds: set[Kind]
    why: str
    lost: bool  # False: the watch resumed, so the changes are all there but their times are late
    ongoing: bool = False  # `end` is only how far it has come

    @property
    def length(self) -> str:
        span = duration(self.end - self.start)
        return f"{span} so far" if self.ongoing else f"at most {span}"

    @property
    def what(self) -> str:
        kinds = (
            ", ".join(kind for kind in KINDS if kind in self.kinds)
            if not self.kinds >= set(REQUIRED_KINDS)
            else "any kind"
        )
        if self.lost:
            return f"changes to {kinds} may be missing: {self.why}"
        return f"changes to {kinds} were seen late, and none was lost: {self.why}"


class Covered:
    """Works out from the events when a source begins and ends, and when the cluster was not watched in between."""

    def __init__(self, checkpoint: Checkpoint | None, limits: Period) -> None:
        """`limits` are those of an export, which holds a little more than it is about."""
        self._limits = limits
        self._floor = checkpoint.time if checkpoint else 0
        self.more_before = False  # the source begins earlier than the reading did
        self._listed: set[Kind] = set()
        self._run = ""  # of the watcher that wrote last
        self._first: int | None = None
        self._last = self._silent_until = 0
        self._periods: list[BlindPeriod] = []
        self._ongoing: BlindPeriod | None = None

    @property
    def start(self) -> int:
        return max(self._first or 0, self._floor, self._limits.since or 0)

    @property
    def end(self) -> int:
        return min(self._last, self._limits.until or self._last)

    @property
    def blind_now(self) -> bool:
        return self._ongoing is not None

    def ongoing_gap(self) -> Gap | None:
        """Returns a gap for blindness that lasts to the end, which has no record of its own yet."""
        if (blind := self._ongoing) is None:
            return None
        return Gap(
            time=self._last, since=blind.start, kinds=tuple(k for k in KINDS if k in blind.kinds), reason=blind.why
        )

    def still_silent_at(self, now: int) -> None:
        """Says that a live log has had no record from its last one until now, although a watcher would have ticked."""
        self._blind(self._last, set(KINDS), "no watcher has written since")
        self._silent_until = now

    def add_later(self, gaps: Iterable[Gap]) -> None:
        for gap in gaps:
            self._see(gap)

    def see(self, batch: list[Event]) -> None:
        for event in batch:
            if type(event) is not Change and type(event) is not Listed:
                self._see(event)
            self._last = event.time

    def _see(self, event: Event) -> None:
        match event:
            case KeyframeEnd():
                self._listed.update(event.kinds)
                self._first = self._first or event.time
            case KeyframeStart(full=True):
                self._run = event.run
            case Started():
                if self._listed:  # the same process starts again only when its log has failed
                    self._blind(self._last, set(KINDS), _LOST_ITS_LOG if event.run == self._run else _RESTARTED)
                self._run = event.run
            case Tick() if (
                self._ongoing and self._ongoing.why in (_RESTARTED, _LOST_ITS_LOG) and required_only(event.blind)
            ):
                pass  # the last watcher was not hung. Where its place cannot be resumed, a gap says so
            case Tick() if kinds := required_only(event.blind).keys() & self._listed:
                hung = min(event.complete.get(kind, event.time) for kind in kinds)  # before that was noticed
                seen_again = self._periods[-1].end + 1 if self._periods else 0
                self._blind(min(max(hung, seen_again), event.time), kinds, event.blind[min(kinds)])
            case Tick() if self._ongoing:
                self._ongoing.end = event.time
                if event.time - self._ongoing.start >= SECOND:
                    self._periods.append(self._ongoing)
                self._ongoing = None
            case Gap():
                self._periods.append(
                    BlindPeriod(event.since, event.time, set(event.kinds or KINDS), event.reason, True)
                )

    def _blind(self, time: int, kinds: set[Kind], why: str) -> None:
        self._ongoing = self._ongoing or BlindPeriod(time, time, set(), why, lost=False)
        self._ongoing.kinds |= kinds
        self._ongoing.start = min(self._ongoing.start, time)

    def blind(self, start: int = 0, end: int = 2**62) -> list[BlindPeriod]:
        """Returns the blind periods in a span. Overlapping ones are joined, and one that has not ended may have lost
        changes.
        """
        ongoing = (
            [replace(self._ongoing, end=max(self._last, self._silent_until), lost=True, ongoing=True)]
            if self._ongoing
            else []
        )
        merged: list[BlindPeriod] = []
        for period in sorted(self._periods + ongoing, key=lambda period: period.start):
            if merged and period.start <= (last := merged[-1]).end:
                kinds = last.kinds | period.kinds if last.lost == period.lost else None
                worse = period if period.lost and not last.lost else last
                merged[-1] = replace(worse, start=last.start, end=max(last.end, period.end), kinds=kinds or worse.kinds)
                merged[-1].ongoing = last.ongoing or period.ongoing
            else:
                merged.append(period)
        return [period for period in merged if period.start <= end and period.end >= start]

    def within(self, period: Period) -> tuple[int, int]:
        return max(self.start, period.since or 0), min(self.end, period.until or self.end)

    def __str__(self) -> str:
        return f"up to {iso(self.end)}" if self.more_before else f"{iso(self.start)} to {iso(self.end)}"

    def require(self, period: Period) -> None:
        """Refuses a period of which nothing was seen."""
        if self._first is None:
            raise NotCovered("The source holds no list of the cluster yet, so there is nothing to judge.")
        start, end = self.within(period)
        if start > end:
            raise NotCovered(f"The source does not cover that period. It covers {self}.")
        for blind in self.blind(start, end) if any(period) and start < end else ():
            if "Node" in blind.kinds and blind.start <= start and end <= blind.end:
                raise NotCovered(
                    f"The cluster was not watched in that period: from {iso(blind.start)} to {iso(blind.end)}, "
                    f"{blind.what}. The source covers {self}."
                )

    def caveats(self, period: Period) -> list[str]:
        early = (period.since or self.start) < self.start
        late = (period.until or 0) > self.end + MINUTE
        lines = [f"the source covers only {self}"] if early or late else []
        lost = [blind for blind in self.blind(*self.within(period)) if blind.lost]
        lines += [f"from {iso(blind.start)} to {iso(blind.end)}, {blind.what}" for blind in lost[-3:]]
        if len(lost) > 3:
            lines.append(f"there are {len(lost) - 3:,} earlier gaps")
        return lines
