"""The life of a finding: held, then open, then resolved."""

import heapq
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from streamer.engine.checks import by_scope, enabled_checks, kinds_read, make_violation, subject_of, target_of
from streamer.engine.state import ClusterState, Target
from streamer.model.objects import KINDS, Kind
from streamer.model.times import GRACE, SETTLE, iso
from streamer.model.violations import Cause, Reason, Subject, Violation
from streamer.rules.api import Check, Finding

_FROM_THE_START = "It was already so when the log begins, so no cause is known."
_UNEXPLAINED = "Its cause is older than the log, or is no change to placement."


class Hold(Struct, gc=False):
    """A finding that is waiting to open."""

    rule: str
    target: Target
    subject: Subject
    since: int
    due: int
    cause: Cause | None
    witnessed: Finding | None = None  # set if it opens even once it has cleared; the words, should its subject go
    from_the_start: bool = False


class Ledger:
    def __init__(self, cluster: str, state: ClusterState) -> None:
        self._cluster, self._state = cluster, state
        self._checks = enabled_checks(state.settings)
        self._listed: set[Kind] = set()
        self._active = by_scope(self._checks, ())
        self._unknown = set(KINDS)
        self._cases: dict[Target, dict[str, Hold | Violation]] = {}
        self._inherited: set[str] = set()
        self._first_look = False
        self.schedule: list[tuple[int, Target, str]] = []
        self.skew = 0

    def holds(self) -> list[Hold]:
        return [entry for case in self._cases.values() for entry in case.values() if isinstance(entry, Hold)]

    def open(self) -> list[Violation]:
        return [entry for case in self._cases.values() for entry in case.values() if isinstance(entry, Violation)]

    def restore(self, holds: Iterable[Hold], violations: Iterable[Violation]) -> None:
        for hold in holds:
            self._hold(hold)
        for violation in violations:
            self._cases.setdefault(target_of(violation), {})[violation.rule] = violation
        self._state.mark(self._cases)

    def adopt(self, truth: Iterable[Violation]) -> None:
        """Make `truth` the open violations. Those that these rules would not have open are due to be reconfigured."""
        mine = self.open()
        for violation in mine:
            self._drop(target_of(violation), violation.rule)
        self._state.mark(map(target_of, mine))
        agreed = {(target_of(violation), violation.rule) for violation in mine}
        truth = list(truth)
        self.restore((), truth)
        for violation in truth:
            check = self._checks.get((violation.rule, target_of(violation)[0]))
            if (target_of(violation), violation.rule) not in agreed and check and self._listed.issuperset(check.needs):
                self._inherited.add(violation.id)

    def amend(self, attributed: Violation) -> None:
        case = self._cases.get(target_of(attributed), {})
        current = case.get(attributed.rule)
        if isinstance(current, Violation) and current.id == attributed.id:
            case[attributed.rule] = replace(current, cause=attributed.cause)

    def see(self, listed: set[Kind], unknown: set[Kind], now: int | None) -> None:
        """Which kinds were ever listed, and which cannot be trusted now. Holds that needed a regained one restart."""
        if listed != self._listed:
            self._listed, self._first_look = set(listed), now is not None
            self._active = by_scope(self._checks, listed)
            self._state.mark_all()
        regained, self._unknown = self._unknown - unknown, unknown
        if regained and now is not None:
            self._state.mark(self._cases)
            for hold in self.holds():
                check = self._checks.get((hold.rule, hold.target[0]))
                if check and regained & kinds_read(check, hold.target[0]):
                    hold.due = now + _span(check)
                    self._hold(hold)

    def review(self, now: int) -> list[Violation]:
        """Ask the rules about whatever has changed. Returns the violations that this resolves."""
        resolved: list[Violation] = []
        if not self._listed:
            return resolved
        state, cases, active = self._state, self._cases, self._active
        for target in state.take_dirty():
            holding, subject = [], None
            if found := state.subject(target):
                scope, subject = found
                for rule, check in active[scope]:
                    if check.holds(state, subject):
                        holding.append(rule)
            if holding or target in cases:
                for rule in {*holding, *cases.get(target, ())}:
                    resolved += self._step(target, rule, subject, rule in holding, now)
        self._first_look = False
        if len(resolved) > 1:
            resolved.sort(key=lambda violation: (target_of(violation), violation.rule))
        return resolved

    def _step(self, target: Target, rule: str, subject: Any, holding: bool, now: int) -> list[Violation]:
        state, check = self._state, self._checks.get((rule, target[0]))
        entry, current = self._cases.get(target, {}).get(rule), subject_of(state, target)
        resolved = []
        if isinstance(entry, Violation):
            if check and (self._blind(check, target) or state.undecided(target)):
                return []
            reconfigured = check is None or entry.id in self._inherited
            self._inherited.discard(entry.id)
            if holding and entry.subject == current:
                return []
            gone = entry.subject != current or (target[3] and target[3] not in state.nodes)
            reason: Reason = "deleted" if gone else "reconfigured" if reconfigured else "fixed"
            resolved.append(replace(entry, state="resolved", time=iso(now), reason=reason))
            self._drop(target, rule)
        elif entry is not None:
            same = entry.subject == current
            if check and entry.witnessed and not (same and (subject is None or check.excused(state, subject))):
                return []
            if check and same and holding and check.may_open(state, subject):
                return []
            self._drop(target, rule)
        if check and current and holding and check.may_open(state, subject):
            witnessed = check.describe(state, subject) if check.witnessed(state, subject) else None
            cause = check.cause(state, subject)
            self._hold(Hold(rule, target, current, now, now + _span(check), cause, witnessed, self._first_look))
        return resolved

    def _blind(self, check: Check[Any], target: Target) -> bool:
        return any(kind in self._listed or kind in check.needs for kind in self._unknown & kinds_read(check, target[0]))

    def end_hold(self) -> Violation | None:
        """Take the next hold off the schedule, and open its violation if nothing else holds it."""
        now, target, rule = heapq.heappop(self.schedule)
        hold, check, state = self._cases.get(target, {}).get(rule), self._checks.get((rule, target[0])), self._state
        if not isinstance(hold, Hold) or hold.due != now or check is None or self._blind(check, target):
            return None
        if not hold.witnessed and (later := self._node_grace(target[3])) > now:
            hold.due = later
            self._hold(hold)
            return None
        found, finding, cause = state.subject(target), hold.witnessed, hold.cause
        if found and hold.subject == subject_of(state, target):
            finding = check.describe(state, found[1])
            cause = check.cause(state, found[1]) if check.cause_may_follow else cause
        assert finding
        if cause is None:
            why = _FROM_THE_START if hold.from_the_start else _UNEXPLAINED
            finding = replace(finding, message=f"{finding.message} {why}")
        violation = make_violation(
            self._cluster,
            state.settings,
            rule,
            hold.subject,
            target[3],
            finding,
            since=hold.since,
            time=now,
            cause=cause,
            id_time=hold.since,
        )
        self._cases[target][rule] = violation
        state.mark([target])  # a witnessed finding may be over already
        return violation

    def _node_grace(self, name: str) -> int:
        """A node that has just joined, and a master whose policy has just changed, get time to be set up."""
        node, policy_changed = self._state.nodes.get(name), self._state.history.memory.policy_changed
        if node is None:
            return 0
        return GRACE + max(node.node.created - self.skew, policy_changed or 0 if node.master else 0)

    def _hold(self, hold: Hold) -> None:
        self._cases.setdefault(hold.target, {})[hold.rule] = hold
        heapq.heappush(self.schedule, (hold.due, hold.target, hold.rule))

    def _drop(self, target: Target, rule: str) -> None:
        del self._cases[target][rule]
        if not self._cases[target]:
            del self._cases[target]


def _span(check: Check[Any]) -> int:
    return GRACE if check.self_mending else SETTLE
