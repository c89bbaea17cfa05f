"""An incident: the violations that one action led to. Chat, the terminal, `explain` and the pages group by it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from streamer.model.text import shorten
from streamer.model.times import MINUTE, millis
from streamer.model.violations import RANK, Cause, Violation

FRESH_AFTER = 30 * MINUTE  # the same action after this much quiet is a new incident, not a flap


def one_of_many(cause: Cause) -> bool:
    """Pods and nodes come by the hundred, and the coming of each is no action of its own."""
    return cause.object.kind == "Pod" or (cause.object.kind, cause.verb) == ("Node", "create")


def incident_key(violation: Violation) -> str:
    """By what was done, and not when or to which node: a flap is one incident, and so is one command on a pool."""
    cause = violation.cause
    if cause is None or one_of_many(cause):
        return shorten(violation.problem, 200)
    if cause.object.kind != "Node":
        return shorten(cause.summary, 200)
    words = cause.summary.replace(";", " ;").split(" ")
    return shorten(" ".join("*" if word == cause.object.name else word for word in words), 200)


def incident_id(violation: Violation) -> str:
    return sha256(f"{violation.cluster} {incident_key(violation)}".encode()).hexdigest()[:16]


def weight(violation: Violation) -> tuple[int, bool]:
    """The heaviest speaks for its incident."""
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
        """Each change once, oldest first. Their authors may differ."""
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
    """Open ones first, and then the worst."""
    found: list[Incident] = []
    current: dict[tuple[str, str], tuple[Incident, int]] = {}  # each with the time of its last record
    for case in sorted(cases, key=lambda case: case.opened.opened):
        key, opened = (case.opened.cluster, incident_key(case.opened)), millis(case.opened.opened)
        incident, last = current.get(key, (None, 0))
        if incident is None or opened - last > FRESH_AFTER:
            found.append(incident := Incident([]))
        incident.cases.append(case)
        current[key] = incident, max(last, millis(case.resolved.time) if case.resolved else 2**62)
    return sorted(
        found,
        key=lambda each: (
            not each.still_open,
            *(-part for part in weight(each.lead)),
            -len(each.cases),
            each.lead.problem,
        ),
    )
