"""An incident: the violations that one action led to. The detector has written its id on each of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from streamer.model.times import MINUTE
from streamer.model.violations import RANK, Cause, Violation

FRESH_AFTER = 30 * MINUTE  # the same action after this much quiet is a new incident, not a flap


def weight(violation: Violation) -> tuple[int, bool]:
    """Orders the violations of an incident. The heaviest speaks for it: the worst, and a node before its pods."""
    return RANK[violation.severity], violation.subject.kind == "Node"


@dataclass
class Case:
    """One violation, from its opening to its end."""

    opened: Violation
    resolved: Violation | None = None


@dataclass
class Incident:
    cases: list[Case]  # oldest first
    left_out: Counter[tuple[str, bool]] = field(default_factory=Counter)  # of a large one: by rule, and whether open
    matching: int | None = None  # how many of its violations a filter matches, if there is one

    @property
    def id(self) -> str:
        return self.cases[0].opened.incident

    @property
    def size(self) -> int:
        return len(self.cases) + self.left_out.total()

    @property
    def open_count(self) -> int:
        return len(self.still_open) + sum(number for (_, is_open), number in self.left_out.items() if is_open)

    @property
    def hit(self) -> Counter[str]:
        rules = Counter(case.opened.rule for case in self.cases)
        for (rule, _), number in self.left_out.items():
            rules[rule] += number
        return rules

    @cached_property
    def still_open(self) -> list[Violation]:
        return [case.opened for case in self.cases if not case.resolved]

    @cached_property
    def lead(self) -> Violation:
        return max(self.still_open or [case.opened for case in self.cases], key=weight)

    @cached_property
    def causes(self) -> list[Cause]:
        """The changes behind the incident, oldest first. Their authors may differ."""
        found = {case.opened.cause.key: case.opened.cause for case in self.cases if case.opened.cause}
        return sorted(found.values(), key=lambda cause: cause.order)


def fix_lines(cases: list[Case]) -> list[str]:
    """The remedies of what is still open, each line once, without the repairs of a node that have since been made."""
    of_nodes = [case for case in cases if case.opened.subject.kind == "Node"]
    done = {line for case in of_nodes if case.resolved for line in case.opened.remedy.splitlines()}
    done -= {line for case in of_nodes if not case.resolved for line in case.opened.remedy.splitlines()}
    left = sorted((case.opened for case in cases if not case.resolved), key=lambda v: v.subject.kind != "Node")
    return [line for line in dict.fromkeys(line for v in left for line in v.remedy.splitlines()) if line not in done]


def incidents(cases: Iterable[Case]) -> list[Incident]:
    """Gathers cases by their incident. Open incidents come first, and then the worst."""
    found: dict[str, Incident] = {}
    for case in sorted(cases, key=lambda case: case.opened.opened):
        found.setdefault(case.opened.incident, Incident([])).cases.append(case)
    return sorted(
        found.values(),
        key=lambda each: (
            not each.still_open,
            *(-part for part in weight(each.lead)),
            -len(each.cases),
            each.lead.problem,
        ),
    )
