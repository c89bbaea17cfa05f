"""An incident: the violations that one action led to. The detector has written its id on each of them."""

from collections import Counter
from collections.abc import Collection, Iterable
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
    """Holds an incident's violations, or some of them and a count of the rest, and works out its causes and fix."""

    cases: list[Case]  # oldest first
    left_out: Counter[tuple[str, bool]] = field(default_factory=Counter)  # of a large one: by rule, and whether open
    matching: int | None = None  # how many of its violations a filter matches, if there is one
    of_nodes: list[Case] = field(default_factory=list)  # those left out whose subject is a node; any fix needs them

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
        """The changes behind what is still open, oldest first, and then those whose harm is over."""
        return causes_of_cases(self.cases)

    def fix(self, cases: list[Case] | None = None) -> list[str]:
        """Returns the steps that mend these cases, or all that it holds, in a safe order."""
        wanted = self.cases if cases is None else cases
        if all(case.resolved for case in wanted):
            return []
        every = (*self.cases, *self.of_nodes)
        of_nodes = [case for case in every if case.opened.subject.kind == "Node"]
        return fix_lines([*of_nodes, *wanted])


def causes_of_cases(cases: Iterable[Case]) -> list[Cause]:
    """Lists the changes behind some cases. Those with something still open come first, since they need undoing."""
    causes: dict[str, Cause] = {}
    unmended = set()
    for case in cases:
        if cause := case.opened.cause:
            causes[cause.key] = cause
            if not case.resolved:
                unmended.add(cause.key)
    return sorted(causes.values(), key=lambda cause: (cause.key not in unmended, cause.order))


def safe_order(of_nodes: Iterable[str], of_others: Iterable[str], done: Collection[str]) -> list[str]:
    """Joins remedies into one list of steps, each step once.

    Every node is mended before any pod is moved, or the pod could land on the next. A pod's remedy repeats the repair
    of its node, so the steps of the node repairs that are `done` are left out.
    """
    repairs = [line for remedy in of_nodes for line in remedy.splitlines()]
    rest = [line for remedy in of_others for line in remedy.splitlines() if line not in done]
    return list(dict.fromkeys([*repairs, *rest]))


def fix_lines(cases: list[Case]) -> list[str]:
    """Returns the steps that mend whichever of these cases are still open."""
    of_nodes = [case for case in cases if case.opened.subject.kind == "Node"]
    others = [case for case in cases if case.opened.subject.kind != "Node"]
    return safe_order(
        (case.opened.remedy for case in of_nodes if not case.resolved),
        (case.opened.remedy for case in others if not case.resolved),
        {line for case in of_nodes if case.resolved for line in case.opened.remedy.splitlines()},
    )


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
