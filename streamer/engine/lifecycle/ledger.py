"""The life of a finding: held, then open, then resolved."""

import heapq
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from streamer.engine.history.causes import History
from streamer.engine.judging.subjects import Checks, Subjects, target_of
from streamer.engine.judging.view import View
from streamer.engine.lifecycle.records import make_violation
from streamer.engine.state.cluster import ClusterState
from streamer.model.checkpoint import Hold, Target
from streamer.model.objects import KINDS, Kind
from streamer.model.times import GRACE, SETTLE, iso
from streamer.model.violations import Reason, Violation
from streamer.rules.api import Check, Rules

_FROM_THE_START = "It was already so when the log begins, so no cause is known."
_UNEXPLAINED = "Its cause is older than the log, or is no change to placement."


class Ledger:
    def __init__(self, cluster: str, rules: Rules, state: ClusterState, history: History) -> None:
        self._cluster, self._rules, self._state, self._history = cluster, rules, state, history
        self.view, self._subjects = View(state, history, self._ask_again), Subjects(state, rules)
        self._listed: set[Kind] = set()
        self._unknown = set(KINDS)
        self._cases: dict[
            Target, tuple[Hold | Violation, ...]
        ] = {}  # one for each rule; a dict would be 4 times the size
        self.inherited: set[str] = set()  # ids that other settings opened, and that these are yet to judge
        self._alarms: set[tuple[int, Target]] = set()
        self._first_look = False
        self.schedule: list[tuple[int, Target, str]] = []  # ends of holds and, with no rule, times to ask again

    def holds(self) -> list[Hold]:
        return [entry for case in self._cases.values() for entry in case if isinstance(entry, Hold)]

    def open(self) -> list[Violation]:
        return [entry for case in self._cases.values() for entry in case if isinstance(entry, Violation)]

    def in_question(self, target: Target) -> bool:
        return target in self._cases

    def restore(self, holds: Iterable[Hold], violations: Iterable[Violation]) -> None:
        for hold in holds:
            self._hold(hold)
            self._state.reads.stale.add(hold.target)
        for violation in violations:
            self._put(target := target_of(violation), violation)
            self._state.reads.stale.add(target)

    def adopt(self, truth: Mapping[str, Violation]) -> set[str]:
        """Make `truth` the open violations. Those that these rules would not have open are due to be reconfigured.

        Returns the ids that were open here, and were never announced.
        """
        mine, agreed = {violation.id: violation for violation in self.open()}, set()
        unannounced = {id_ for id_ in mine if id_ not in truth}
        for violation in map(mine.pop, unannounced):
            self._drop(target := target_of(violation), violation.rule)
            self._state.reads.stale.add(target)
            agreed.add((target, violation.rule))
        for violation in truth.values():
            if violation != mine.get(violation.id):
                self.restore((), [violation])
                check = self._subjects.check(violation.rule, target := target_of(violation))
                foreign = violation.id not in mine and (target, violation.rule) not in agreed
                if foreign and check and self._listed.issuperset(check.needs):
                    self.inherited.add(violation.id)
        return unannounced

    def reconfigure(self) -> None:
        """After the state has taken other settings."""
        self._subjects = Subjects(self._state, self._rules)
        self._subjects.use(self._listed)
        self.inherited.update(violation.id for violation in self.open())
        self._state.reads.stale.update(self._cases)

    def _ask_again(self, time: int, target: Target) -> None:
        if (time, target) not in self._alarms:
            self._alarms.add((time, target))
            heapq.heappush(self.schedule, (time, target, ""))

    def _excepted(self, rule: str, target: Target, now: int) -> bool:
        ends = [end for _, end in self._subjects.exceptions(rule, target) if end is None or now < end]
        if ends and None not in ends:
            self._ask_again(max(filter(None, ends)), target)
        return bool(ends)

    def amend(self, attributed: Violation) -> None:
        current = self._entry(target := target_of(attributed), attributed.rule)
        if isinstance(current, Violation) and current.id == attributed.id:
            self._put(target, replace(current, cause=attributed.cause))

    def see(self, listed: set[Kind], unknown: set[Kind], now: int | None) -> None:
        """Which kinds were ever listed, and which cannot be trusted now. Holds that read a regained one restart."""
        if listed != self._listed:
            self._listed, self._first_look = set(listed), now is not None
            self._subjects.use(listed)
        regained, self._unknown = self._unknown - unknown, unknown
        if regained and now is not None:
            self.view.now = now
            self._state.reads.stale.update(self._cases)
            for hold in self.holds():
                check = self._subjects.check(hold.rule, hold.target)
                checks, subject = self._subjects.find(hold.target)
                if check and (hold.due <= now or regained & self._kinds_read(check, hold.target)):
                    hold.due = now + (check.wait(self.view, subject) if check in checks else SETTLE)
                    self._hold(hold)

    def review(self, now: int) -> list[Violation]:
        """Ask the rules about whatever has changed. Returns the violations that this resolves."""
        resolved: list[Violation] = []
        if not self._listed:
            return resolved
        view, cases, reads, find = self.view, self._cases, self._state.reads, self._subjects.find
        view.now = now
        for target in self._subjects.take_stale():
            if reads.by_target and target in reads.by_target:
                reads.forget(target)
            view.reader, holding = target, []
            checks, subject = find(target)
            for check in checks:
                if check.holds(view, subject) and not self._excepted(check.rule, target, now):
                    holding.append(check.rule)
            if holding or (cases and target in cases):
                for rule in {*holding, *(entry.rule for entry in cases.get(target, ()))}:
                    view.reader = target
                    resolved += self._step(target, rule, checks, subject, rule in holding, now)
        view.reader, self._first_look = None, False
        if len(resolved) > 1:
            resolved.sort(key=lambda violation: (target_of(violation), violation.rule))
        return resolved

    def _step(self, target: Target, rule: str, asked: Checks, subject: Any, holding: bool, now: int) -> list[Violation]:
        view, check = self.view, self._subjects.check(rule, target)
        entry, current = self._entry(target, rule), self._subjects.identity(target)
        resolved = []
        if isinstance(entry, Violation):
            if check and (self._blind(check, target) or self._subjects.undecided(target)):
                return []
            reconfigured = check is None or entry.id in self.inherited
            self.inherited.discard(entry.id)
            if check and entry.subject == current and self._stays(check, asked, subject, entry, holding, now):
                return []
            gone = self._subjects.gone(entry.subject, target)
            reason: Reason = "deleted" if gone else "reconfigured" if reconfigured else "fixed"
            resolved.append(replace(entry, state="resolved", time=iso(now), reason=reason))
            self._drop(target, rule)
        elif entry is not None:
            same = entry.subject == current
            if (
                check
                and entry.witnessed
                and not (
                    same and (check not in asked or check.excused(view, subject) or self._excepted(rule, target, now))
                )
            ):
                return []
            if check and same and holding and check.may_open(view, subject):
                return []
            self._drop(target, rule)
        if check and current and holding and check.may_open(view, subject):
            view.reader = None
            witnessed = check.describe(view, subject) if check.witnessed(view, subject) else None
            due, cause = now + check.wait(view, subject), check.cause(view, subject)
            self._hold(Hold(rule, target, current, now, due, cause, witnessed, self._first_look))
        return resolved

    def _stays(
        self, check: Check[Any], asked: Checks, subject: Any, violation: Violation, holding: bool, now: int
    ) -> bool:
        if holding:
            return not check.outdated(self.view, subject, violation.message)
        lingers = check in asked and check.lingers(self.view, subject, violation.message)
        return lingers and not self._excepted(check.rule, target_of(violation), now)

    def _kinds_read(self, check: Check[Any], target: Target) -> set[Kind]:
        """More than it needs: the others may be absent from a source, but must not be out of date."""
        view, (checks, subject) = self.view, self._subjects.find(target)
        view.kinds = {*check.needs, target[0], "Namespace" if target[0] == "DaemonSet" else target[0]}
        if check in checks:
            check.holds(view, subject)
        return set(view.kinds)

    def _blind(self, check: Check[Any], target: Target) -> bool:
        if not self._unknown:
            return False
        doubtful = {kind for kind in self._unknown if kind in self._listed or kind in check.needs}
        return bool(doubtful and doubtful & self._kinds_read(check, target))

    def end_hold(self) -> Violation | None:
        """Take the next hold off the schedule, and open its violation if nothing else holds it."""
        now, target, rule = heapq.heappop(self.schedule)
        self.view.now = now
        if not rule:
            self._alarms.remove((now, target))
            self._state.reads.stale.add(target)
        hold, check = self._entry(target, rule), self._subjects.check(rule, target)
        if not isinstance(hold, Hold) or hold.due != now or check is None or self._blind(check, target):
            return None
        if not hold.witnessed and (later := self._node_grace(target[3])) > now:
            hold.due = later
            self._hold(hold)
            return None
        (checks, subject), finding, cause = self._subjects.find(target), hold.witnessed, hold.cause
        if check in checks and hold.subject == self._subjects.identity(target):
            finding = check.describe(self.view, subject)
            cause = check.cause(self.view, subject) if check.cause_may_follow else cause
        assert finding
        if cause is None:
            why = _FROM_THE_START if hold.from_the_start else _UNEXPLAINED
            finding = replace(finding, message=f"{finding.message} {why}")
        violation = make_violation(
            self._cluster,
            self._state,
            rule,
            hold.subject,
            target[3],
            finding,
            since=hold.since,
            time=now,
            cause=cause,
            id_time=hold.since,
        )
        self._put(target, violation)
        self._state.reads.stale.add(target)  # a witnessed finding may be over already
        return violation

    def _node_grace(self, name: str) -> int:
        """A node that has just joined, and a master whose policy has just changed, get time to be set up."""
        node, policy_changed = self._state.nodes.get(name), self._history.memory.policy_changed
        if node is None:
            return 0
        return GRACE + max(node.node.created - self.view.skew, policy_changed or 0 if node.master else 0)

    def _hold(self, hold: Hold) -> None:
        self._put(hold.target, hold)
        heapq.heappush(self.schedule, (hold.due, hold.target, hold.rule))

    def _entry(self, target: Target, rule: str) -> Hold | Violation | None:
        return next((entry for entry in self._cases.get(target, ()) if entry.rule == rule), None)

    def _put(self, target: Target, entry: Hold | Violation) -> None:
        self._cases[target] = (*(other for other in self._cases.get(target, ()) if other.rule != entry.rule), entry)

    def _drop(self, target: Target, rule: str) -> None:
        self._cases[target] = tuple(entry for entry in self._cases[target] if entry.rule != rule)
        if not self._cases[target]:
            del self._cases[target]
