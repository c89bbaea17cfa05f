"""An incident as a page shows it: what happened, row by row, on a time axis of its own."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256

from streamer.model.checkpoint import ANY_GUARD
from streamer.model.incidents import Case, Incident, fix_lines
from streamer.model.times import duration, millis
from streamer.model.violations import Cause, Violation
from streamer.query.story.what_happened import Past

# What one page holds, so that its size does not follow the storm's.
CARDS = 100
BLIND_PERIODS = 50
_ROWS = 400
_ROWS_BESIDE = 30  # a violation's own
_ROWS_UNFOLDED = 12
FIX_CHARACTERS = 150_000
_THINNEST = 0.5  # percent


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
    kind: str  # change, unguarded, blind or violation
    start: int
    end: int | None  # None: it has not ended
    text: str
    late: bool = False  # it happened at some point before `start`
    cause: Cause | None = None
    violation: Violation | None = None
    outcome: str = ""

    @property
    def tone(self) -> str:
        """The CSS classes of its bar."""
        return _tone(self.violation, self.end) if self.violation else self.kind

    @property
    def facts(self) -> str:
        """What the report's script filters a violation's row by, in the order that `report.js` expects."""
        violation = self.violation
        assert violation
        where = (violation.subject.namespace or "", violation.node or "")
        when = (str(self.start), str(self.end or ""))
        author = self.cause.author if self.cause else ""
        return "|".join([violation.cluster, violation.severity, violation.rule, *where, author, *when])


def _tone(violation: Violation, end: int | None) -> str:
    return f"{violation.severity} over" if end else violation.severity


@dataclass
class Card:
    incident: Incident
    axis: Axis
    rows: list[Row] = field(default_factory=list)
    unlisted: int = 0
    fix: str = ""
    fix_left_out: int = 0

    @property
    def anchor(self) -> str:
        return "incident-" + sha256(self.incident.cases[0].opened.id.encode()).hexdigest()[:8]

    @property
    def tone(self) -> str:
        return self.incident.lead.severity if self.incident.still_open else "good"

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
        return millis(min(case.opened.since for case in cases)), millis(max(ends)) if len(ends) == len(cases) else None


def _change(cause: Cause) -> Row:
    return Row("change", millis(cause.time), millis(cause.time), cause.summary, bool(cause.earliest), cause)


def _violation(case: Case) -> Row:
    opened, resolved = case.opened, case.resolved
    since, end = millis(opened.since), millis(resolved.time) if resolved else None
    outcome = (
        f"{resolved.reason or 'ended'} after {duration(millis(resolved.time) - since)}" if resolved else "still open"
    )
    late = bool(opened.cause and opened.cause.earliest)
    return Row("violation", since, end, f"{opened.rule}: {opened.victim}", late, opened.cause, opened, outcome)


def _context(past: Past, causes: list[Cause], cases: list[Case]) -> list[Row]:
    """The repairs of these changes, and the periods without a guard that they began."""
    repairs = (past.repair(edit) for cause in causes if (edit := past.edit(cause)))
    rows, keys = [_change(repair.cause) for repair in repairs if repair], {cause.key for cause in causes}
    for node in dict.fromkeys(case.opened.node or "" for case in cases):
        for exposure in past.exposures.get(node, ()):
            if exposure.cause and exposure.cause.key in keys:
                what = "no guard" if exposure.guard == ANY_GUARD else f"no {exposure.guard}"
                lasted = "to the end" if exposure.end is None else f"for {duration(exposure.end - exposure.start)}"
                late = bool(exposure.cause.earliest)
                rows.append(Row("unguarded", exposure.start, exposure.end, f"{node} had {what}", late, outcome=lasted))
    return rows


def _card(incident: Incident, now: int, past: Past | None, rows: int, characters: int) -> Card:
    cases = sorted(incident.cases, key=lambda case: (case.opened is not incident.lead, bool(case.resolved)))[:rows]
    causes = list({case.opened.cause.key: case.opened.cause for case in cases if case.opened.cause}.values())
    listed = [*map(_change, causes), *(_context(past, causes, cases) if past else ()), *map(_violation, cases)]
    axis = Axis(min(row.start for row in listed), max(row.end or now for row in listed))
    for blind in past.recording.covered.blind(axis.start, axis.end)[-5:] if past else ():
        listed.append(Row("blind", blind.start, blind.end, blind.what[0].upper() + blind.what[1:]))
    card = Card(incident, axis, sorted(listed, key=lambda row: row.start), incident.size - len(cases))
    # Only whole commands, and never less than the lead's own remedy.
    lines, kept, room = fix_lines(incident.cases), [], characters + len(incident.lead.remedy)
    for line in lines:
        if (room := room - len(line)) < 0:
            break
        kept.append(line)
    card.fix, card.fix_left_out = "\n".join(kept), len(lines) - len(kept)
    return card


def cards(incidents: list[Incident], now: int, pasts: Mapping[str, Past]) -> list[Card]:
    """`pasts`, by cluster, add the repairs and the blind periods."""
    shown = incidents[:CARDS]
    share = max(len(shown), 1)
    return [_card(each, now, pasts.get(each.lead.cluster), _ROWS // share, FIX_CHARACTERS // share) for each in shown]


def card_for(case: Case, past: Past | None) -> Card:
    """Makes the card of one violation, with the others that its cause led to."""
    own = past.cases.get(case.opened.id, case) if past else case
    incident = next((each for each in past.incidents if any(one is own for one in each.cases)), None) if past else None
    key = own.opened.cause and own.opened.cause.key
    others = (each for each in (incident.cases if incident and key else ()) if each is not own)
    same = [each for each in others if each.opened.cause and each.opened.cause.key == key]
    cases = sorted([own, *same[:_ROWS_BESIDE]], key=lambda each: each.opened.opened)
    left_out = Counter((each.opened.rule, not each.resolved) for each in same[_ROWS_BESIDE:])
    now = max([past.end if past else 0, *(millis((each.resolved or each.opened).time) for each in cases)])
    return _card(Incident(cases, left_out), now, past, len(cases), FIX_CHARACTERS)
