"""An incident as a page shows it: what happened, row by row, on a time axis of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from streamer.model.checkpoint import ANY_GUARD
from streamer.model.incidents import FRESH_AFTER, Case, Incident, weight
from streamer.model.snapshot import Key
from streamer.model.text import count
from streamer.model.times import SETTLE, duration, millis
from streamer.model.violations import Cause, Subject, Violation
from streamer.query.recording.watched_periods import BlindPeriod
from streamer.query.story.what_happened import Past
from streamer.web.shown import Few, few

# What one page holds, so that its size does not follow the storm's.
CARDS = 100
BLIND_PERIODS = 50
ROWS = 400
_ROWS_UNFOLDED = 12
FIX_CHARACTERS = 150_000
_THINNEST = 0.5  # percent
_LAYERS = ("blind", "violation", "unguarded", "change")  # a later one is drawn over an earlier
_VICTIMS = 8


@dataclass
class Axis:
    start: int
    end: int

    def place(self, start: int, end: int | None) -> tuple[float, float]:
        """Returns a bar's left edge and its width, in percent."""
        length = max(self.end - self.start, 1)
        left, right = (100 * min(max(time - self.start, 0), length) / length for time in (start, end or self.end))
        width = max(right - left, _THINNEST)
        return round(min(left, 100 - width), 2), round(width, 2)


@dataclass
class Row:
    kind: str  # one of _LAYERS
    about: Key | None  # the object in whose lane it is
    start: int
    end: int | None  # None: it has not ended
    text: str
    late: bool = False  # it happened at some point before `start`
    cause: Cause | None = None
    violation: Violation | None = None
    outcome: str = ""

    @property
    def layer(self) -> int:
        return _LAYERS.index(self.kind)

    @property
    def tone(self) -> str:
        """The CSS classes of its bar."""
        return _tone(self.violation, self.end) if self.violation else self.kind


def _key(subject: Subject) -> Key:
    return subject.kind, subject.namespace or "", subject.name


def _victim(violation: Violation) -> Key:
    """Its subject or, for a pod, the workload of that."""
    kind, _, name = violation.workload.partition("/")
    return (kind, violation.subject.namespace or "", name) if name else _key(violation.subject)


def _tone(violation: Violation, end: int | None) -> str:
    return f"{violation.severity} over" if end else violation.severity


def headline_of(incident: Incident) -> str:
    lead = incident.lead
    if lead.rule != "master-taint-missing" or lead.cause is None or lead.cause.verb != "update":
        return lead.problem
    cases = (*incident.cases, *incident.of_nodes)
    masters = len({case.opened.node for case in cases if case.opened.rule == lead.rule})
    if not incident.of_nodes:  # those that are left out are only counted, and a master has one open at most
        masters += incident.left_out[lead.rule, True]
    return f"{count(masters, 'master')} lost {'its' if masters == 1 else 'their'} guard"


@dataclass
class Context:
    """What the events tell of an incident, beyond its violations' own records."""

    rows: list[Row] = field(default_factory=list)  # the repairs, and the periods without a guard
    blind: list[BlindPeriod] = field(default_factory=list)


@dataclass
class Card:
    """What a template needs to draw one incident: its headline, colour, timeline and fix."""

    incident: Incident
    axis: Axis
    rows: list[Row] = field(default_factory=list)
    unlisted: int = 0
    fix: str = ""
    fix_left_out: int = 0

    @property
    def headline(self) -> str:
        return headline_of(self.incident)

    @property
    def hit(self) -> Few[tuple[Key, int]]:
        """Each node and workload, with the number of its pods that are at fault."""
        pods: dict[Key, set[Subject]] = {}
        for violation in sorted((case.opened for case in self.incident.cases), key=weight, reverse=True):
            own = pods.setdefault(victim := _victim(violation), set())
            if victim != _key(violation.subject):
                own.add(violation.subject)
        return few([(victim, len(own)) for victim, own in pods.items()], _VICTIMS)

    @property
    def lanes(self) -> dict[Key | None, list[Row]]:
        lanes: dict[Key | None, list[Row]] = {}
        for row in self.rows:
            lanes.setdefault(row.about, []).append(row)
        return lanes

    @property
    def anchor(self) -> str:
        return f"incident-{self.incident.id}"

    @property
    def tone(self) -> str:
        return self.incident.lead.severity if self.incident.open_count else "good"

    @property
    def bar_tone(self) -> str:
        return _tone(self.incident.lead, self.span[1])

    @property
    def unfolded(self) -> bool:
        """Whether its timeline is short enough to be shown without a click."""
        return len(self.rows) <= _ROWS_UNFOLDED

    @property
    def fix_is_partial(self) -> bool:
        """Whether some open violations are not on this card, and so not in its fix."""
        return self.incident.open_count > len(self.incident.still_open)

    @property
    def authors(self) -> list[str]:
        return sorted({cause.author for cause in self.incident.causes if cause.author})

    @property
    def span(self) -> tuple[int, int | None]:
        cases = self.incident.cases
        ends = [case.resolved.time for case in cases if case.resolved]
        start = millis(min(case.opened.since for case in cases))
        return start, None if self.incident.open_count else millis(max(ends))


def _change(cause: Cause) -> Row:
    return Row(
        "change", _key(cause.object), millis(cause.time), millis(cause.time), cause.summary, bool(cause.earliest), cause
    )


def _lasted(cause: Cause | None, start: int, end: int, blind: Sequence[BlindPeriod]) -> str:
    """Says how long something lasted. Either end may have been seen only after a time in which nobody watched."""
    began_by = millis(cause.earliest) if cause and cause.earliest else start
    ended_from = min((each.start for each in blind if each.start <= end <= each.end + 2 * SETTLE), default=end)
    shortest = max(ended_from - start, 0)
    longest = end - min(began_by, start)
    if shortest == longest:
        return duration(longest)
    return f"between {duration(shortest)} and {duration(longest)}" if shortest else f"at most {duration(longest)}"


def outcome_of(case: Case, blind: Sequence[BlindPeriod]) -> str:
    """Says how a violation ended."""
    if case.resolved is None:
        return "still open"
    lasted = _lasted(case.opened.cause, millis(case.opened.since), millis(case.resolved.time), blind)
    return f"{case.resolved.reason or 'ended'} after {lasted}"


def _violation(case: Case, blind: Sequence[BlindPeriod]) -> Row:
    opened = case.opened
    end = millis(case.resolved.time) if case.resolved else None
    late = bool(opened.cause and opened.cause.earliest)
    text = f"{opened.rule}: {opened.victim}"
    return Row(
        "violation",
        _key(opened.subject),
        millis(opened.since),
        end,
        text,
        late,
        opened.cause,
        opened,
        outcome_of(case, blind),
    )


def _causes(cases: list[Case]) -> list[Cause]:
    return list({case.opened.cause.key: case.opened.cause for case in cases if case.opened.cause}.values())


def context_of(past: Past, cases: list[Case]) -> Context:
    """Finds the repairs of the changes behind these cases, and the periods without a guard that they began."""
    causes = _causes(cases)
    blind = past.recording.covered.blind()
    repairs = (past.repair(edit) for cause in causes if (edit := past.edit(cause)))
    rows = [_change(repair.cause) for repair in repairs if repair]
    keys = {cause.key for cause in causes}
    bare = {case.opened.node for case in cases if case.opened.subject.kind == "Node" and not case.resolved}
    for node in dict.fromkeys(case.opened.node or "" for case in cases):
        for period in past.unguarded_periods.get(node, ()):
            if period.cause and period.cause.key in keys:
                what = "no guard" if period.guard == ANY_GUARD else f"no {period.guard}"
                if period.end is None and period.start + FRESH_AFTER < past.known_until and node not in bare:
                    continue  # its end lies beyond the events that were read
                lasted = "to the end"
                if period.end is not None:
                    lasted = f"for {_lasted(period.cause, period.start, period.end, blind)}"
                late = bool(period.cause.earliest)
                rows.append(
                    Row(
                        "unguarded",
                        ("Node", "", node),
                        period.start,
                        period.end,
                        f"{node} had {what}",
                        late,
                        outcome=lasted,
                    )
                )
    return Context(rows, blind)


def _listed(incident: Incident, rows: int) -> list[Case]:
    return sorted(incident.cases, key=lambda case: (case.opened is not incident.lead, bool(case.resolved)))[:rows]


def card_of(incident: Incident, now: int, context: Context, rows: int = ROWS, characters: int = FIX_CHARACTERS) -> Card:
    cases = _listed(incident, rows)
    listed = [*map(_change, _causes(cases)), *context.rows, *(_violation(case, context.blind) for case in cases)]
    axis = Axis(min(row.start for row in listed), max(row.end or now for row in listed))
    for blind in [each for each in context.blind if each.start <= axis.end and each.end >= axis.start][-5:]:
        listed.append(
            Row("blind", None, blind.start, blind.end, blind.what[0].upper() + blind.what[1:], outcome=blind.length)
        )
    card = Card(incident, axis, sorted(listed, key=lambda row: row.start), incident.size - len(cases))
    # Only whole commands, and never less than the lead's own remedy.
    lines = incident.fix()
    kept = []
    room = characters + len(incident.lead.remedy)
    for line in lines:
        if (room := room - len(line)) < 0:
            break
        kept.append(line)
    card.fix = "\n".join(kept)
    card.fix_left_out = len(lines) - len(kept)
    return card


def cards(incidents: list[Incident], now: int, context: Callable[[list[Case]], Context]) -> list[Card]:
    """Shares out what one page holds. `context` is asked about the cases that each card lists."""
    shown = incidents[:CARDS]
    rows, characters = (room // max(len(shown), 1) for room in (ROWS, FIX_CHARACTERS))
    return [card_of(each, now, context(_listed(each, rows)), rows, characters) for each in shown]
