"""The life of a finding: held, then open, then resolved.

Two things are called "hold". A rule *holds* when its fault is there (`Check.holds`). A *hold* is the wait before that
is reported (`Hold`).

A *target* is what a rule is asked about: a subject and, for most rules, a node. For one rule and one target:

1. When the rule first holds, the finding is *held*. Nothing is written yet. The hold lasts 2 s, because an effect can
   arrive before its cause; or 60 s, where the cluster may mend the fault itself. A node that has just joined gets 60 s.
2. If the rule stops holding meanwhile, the hold is dropped and leaves no record. The exception is a *witnessed*
   finding, such as a master that was seen to lose its guard, which opens however brief it was.
3. When the hold ends, the violation *opens*. Its words, its severity and its incident are fixed then.
4. It *resolves* as soon as the rule stops holding, unless the rule says that it lingers.

While a kind that a verdict has read cannot be watched, its finding neither opens nor resolves, and its hold begins
again when that kind is back. A rule that raises is *set aside*: its holds are dropped, and its open violations stay as
they are.
"""

import heapq
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from streamer.engine.history.causes import History
from streamer.engine.judging.subjects import Checks, Subjects, target_of
from streamer.engine.judging.view import View
from streamer.engine.lifecycle.alarms import Alarms
from streamer.engine.lifecycle.incidents import IncidentTracker
from streamer.engine.lifecycle.records import dropped_protection_notices, make_violation, set_aside_notice
from streamer.engine.state.cluster import ClusterState
from streamer.model.checkpoint import Checkpoint, Hold, RecentIncident, Target
from streamer.model.departures import Going
from streamer.model.kinds import KINDS, OPTIONAL_KINDS, Kind
from streamer.model.objects import path
from streamer.model.settings import Settings
from streamer.model.times import GRACE, SETTLE, STUCK, iso, millis
from streamer.model.violations import SET_ASIDE, Cause, Reason, Violation
from streamer.rules.api import Check, Rules

_FROM_THE_START = "It was already so when the log begins, so no cause is known."
_UNEXPLAINED = "Its cause is older than the log, or is no change to placement."
# A rule that is tried again must last this long before its notice resolves, since it may fail only when a hold ends.
# No checkpoint stores that: each start of the detector begins it again.
_PROBATION = 2 * GRACE


class _Answer(NamedTuple):
    """What asking one rule about one target gave."""

    asked: Checks  # all that apply to the target now
    subject: Any
    holding: bool


class Ledger:
    """Holds every finding that is held or open: at most one for each rule and target.

    After each `review`, those are exactly the findings that asking every rule afresh would give, apart from the
    exceptions in this module's docstring. Only the `Engine` calls it, and passes in the time.
    """

    def __init__(self, cluster: str, rules: Rules, state: ClusterState, history: History) -> None:
        self._cluster = cluster
        self._state = state
        self._history = history
        self._alarms = Alarms()
        self._incidents = IncidentTracker()
        self.view = View(state, history, self._alarms.set)
        self._subjects = Subjects(state, rules, self._fail)
        self._listed: set[Kind] = set()  # the kinds of which a whole list has been seen
        self._unknown = set(KINDS)  # the kinds that are not listed, or cannot be watched now
        # A tuple with one entry for each rule. A dictionary would be four times the size.
        self._findings: dict[Target, tuple[Hold | Violation, ...]] = {}
        self._hold_ends: list[tuple[int, Target, str]] = []  # a heap, in which dropped holds wait to be skipped
        # Violations that opened under other rules, other settings or with more kinds read. If one of them stops holding
        # at its next review, nobody has mended it, so it resolves as `reconfigured`, its name in checkpoints.
        self._opened_otherwise: set[str] = set()
        # Violations that no longer hold, and stay open only until their kinds can be watched again. No later change of
        # settings ended them, so they never join `_opened_otherwise`. The first review after a restart finds them anew.
        self._seem_mended: set[str] = set()
        self._ended: list[tuple[Violation, Reason]] = []  # during a review: the violations that no longer hold
        self._first_look = False  # the next review is the first since a kind was listed
        self._notices: dict[str, Violation] = {}  # by the rule that each says is set aside
        self._on_probation: dict[str, int] = {}  # rules that are being tried again, and until when
        self._failed: dict[str, Exception] = {}  # the rules that have raised since the last review ended
        self.failures: list[tuple[str, Exception]] = []  # for the caller to log, and to clear

    def held(self) -> list[Hold]:
        return [entry for entries in self._findings.values() for entry in entries if isinstance(entry, Hold)]

    def open(self) -> list[Violation]:
        found = [entry for entries in self._findings.values() for entry in entries if isinstance(entry, Violation)]
        return found + list(self._notices.values())

    def opened_otherwise(self) -> list[str]:
        return sorted(self._opened_otherwise)

    def recent_incidents(self) -> dict[str, RecentIncident]:
        return self._incidents.recent

    def in_question(self, target: Target) -> bool:
        """Whether some rule has a finding about the target, or may have one when an alarm rings."""
        return target in self._findings or target in self._alarms.due

    # Starting again

    def restore(self, saved: Checkpoint) -> None:
        """Takes up the findings of a checkpoint. The next review judges each of them again."""
        for hold in saved.holds:
            self._hold(hold)
            self._state.reads.stale.add(hold.target)
        for violation in saved.open:
            self._reopen(violation)
        self._opened_otherwise = set(saved.reconfigured)
        self._incidents = IncidentTracker(saved.incidents)
        self._incidents.recount(self.open())

    def _reopen(self, violation: Violation) -> None:
        if violation.rule == SET_ASIDE:
            self._notices[violation.subject.name] = violation
            self._subjects.set_aside(violation.subject.name)
        else:
            self._put(target := target_of(violation), violation)
            self._state.reads.stale.add(target)

    def adopt(self, announced: Mapping[str, Violation], now: int) -> set[str]:
        """Makes the open violations those that the violations log has announced, by id.

        The two differ after an upgrade, or after events were lost. A violation that was announced, and that these rules
        would not have opened, resolves as `reconfigured` unless they uphold it. One that was opened here and never
        announced is dropped, and so is held afresh. Returns the ids of those.
        """
        mine = {violation.id: violation for violation in self.open()}
        open_under_another_id = set()
        unannounced = {id_ for id_ in mine if id_ not in announced}
        for violation in map(mine.pop, unannounced):
            if violation.rule == SET_ASIDE:
                del self._notices[violation.subject.name]
            else:
                self._drop(target := target_of(violation), violation.rule)
                self._state.reads.stale.add(target)
                open_under_another_id.add((target, violation.rule))
        for violation in announced.values():
            own = mine.get(violation.id)
            if violation == own:
                continue
            self._reopen(violation)
            self._incidents.join_announced(own or violation, violation.incident)
            check = self._subjects.check(violation.rule, target := target_of(violation))
            opened_here_too = own is not None or (target, violation.rule) in open_under_another_id
            if not opened_here_too and check and self._listed.issuperset(check.needs):
                self._opened_otherwise.add(violation.id)
        self._incidents.recount(self.open())
        self._try_every_rule_again(now)
        return unannounced

    def _try_every_rule_again(self, now: int) -> None:
        if self._subjects.aside:
            self._on_probation = dict.fromkeys(self._notices, now + _PROBATION)
            self._subjects.take_back()
            self._state.reads.stale.update(self._findings)

    def reconfigure(self, before: Settings, now: int) -> list[Violation]:
        """Judges everything again, after the state has taken other settings in place of `before`.

        Returns what that resolves and, if the new settings protect less, a notice that says so.
        """
        self._subjects.reconfigure()
        self._doubt_what_is_open()
        records = self.review(now)
        return records + dropped_protection_notices(self._cluster, self._state, before, records, now)

    def _doubt_what_is_open(self) -> None:
        ids = {violation.id for violation in self.open() if violation.rule != SET_ASIDE}
        self._opened_otherwise |= ids - self._seem_mended
        self._state.reads.stale.update(self._findings)

    # What the engine tells it

    def amend(self, attributed: Violation) -> None:
        """Gives an open violation the author that has since been found for its cause."""
        current = self._entry(target := target_of(attributed), attributed.rule)
        if isinstance(current, Violation) and current.id == attributed.id:
            self._put(target, replace(current, cause=attributed.cause, revision=attributed.revision))

    def see(self, listed: set[Kind], unknown: set[Kind], now: int | None) -> None:
        """Notes which kinds are listed, and which cannot be trusted now. `now` is None while a checkpoint loads."""
        if listed != self._listed:
            if not listed >= self._listed:  # an optional kind may no longer be read, which mends nothing
                self._doubt_what_is_open()
            self._listed = set(listed)
            self._first_look = now is not None
            self._subjects.use(listed)
        regained = self._unknown - unknown
        self._unknown = unknown
        if regained and now is not None:
            self.view.now = now
            self._state.reads.stale.update(self._findings)
            for hold in self.held():
                try:
                    self._restart_if_it_read(regained, hold, now)
                except Exception as error:
                    self._fail(hold.rule, error)

    def _restart_if_it_read(self, regained: set[Kind], hold: Hold, now: int) -> None:
        check = self._subjects.check(hold.rule, hold.target)
        checks, subject = self._subjects.find(hold.target)
        if check and (hold.due <= now or regained & self._kinds_read(check, hold.target)):
            hold.due = now + (check.wait(self.view, subject) if check in checks else SETTLE)
            self._hold(hold)

    def expire(self, now: int) -> None:
        self._incidents.expire(now)

    # Asking the rules

    def review(self, now: int) -> list[Violation]:
        """Asks the rules about whatever has changed. Returns what that resolves, and any notice of a failed rule."""
        if not self._listed:
            return []
        self.view.now = now
        for target in self._subjects.take_stale():
            self._ask(target, "")
        in_doubt = self._state.reads.in_doubt
        while in_doubt:
            self._ask(*in_doubt.pop())
        self.view.reader = None
        self._first_look = False
        records = self._resolve_what_has_ended(now) if self._ended else []
        if self._failed or self._on_probation:
            records += self._update_notices(now)
        return records

    def _resolve_what_has_ended(self, now: int) -> list[Violation]:
        """Makes the records in a fixed order. The targets are asked in any, so a rule that raised resolves nothing."""
        records = []
        for violation, reason in sorted(self._ended, key=lambda each: (target_of(each[0]), each[0].rule)):
            if violation.rule in self._failed:
                self._put(target_of(violation), violation)
            else:
                records.append(self._resolve(violation, reason, now))
        self._ended.clear()
        return records

    def _ask(self, target: Target, only: str) -> None:
        """Asks every rule about a target or, if `only` names one, that rule."""
        view = self.view
        # The verdict notes afresh what it reads, and when it must be asked again.
        if target in self._state.reads.by_target:
            self._state.reads.forget(target, only)
        if target in self._alarms.due:
            self._alarms.cancel(target, only)
        checks, subject = self._subjects.find(target)
        view.reader = target
        holding = []
        for check in checks:
            rule = view.rule = check.rule
            if only and rule != only:
                continue
            try:
                if check.holds(view, subject) and not self._excepted(rule, target, view.now):
                    holding.append(rule)
            except Exception as error:
                self._fail(rule, error)
        if not holding and target not in self._findings:
            return
        for rule in {*holding, *(entry.rule for entry in self._findings.get(target, ()) if only in ("", entry.rule))}:
            view.reader = target
            view.rule = rule
            try:
                self._step(target, rule, checks, subject, rule in holding)
            except Exception as error:
                self._fail(rule, error)

    def _step(self, target: Target, rule: str, asked: Checks, subject: Any, holding: bool) -> None:
        """Moves one rule's finding about one target on. `asked` are the checks that apply to the target now."""
        if rule in self._subjects.aside:
            return
        view = self.view
        now = self.view.now
        check = self._subjects.check(rule, target)  # None if the rule is switched off
        entry = self._entry(target, rule)
        current = self._subjects.identity(target)
        if entry is not None:
            # A name can come back as another object, of which the rule's answer says nothing about this finding.
            answer = _Answer(asked, subject, holding) if entry.subject == current else None
            if isinstance(entry, Hold):
                if check and self._hold_goes_on(check, entry, answer):
                    return
            elif reason := self._reason_to_resolve(check, target, entry, answer):
                self._ended.append((entry, reason))
            else:
                return
            self._drop(target, rule)
        if check and current and holding and check.may_open(view, subject):
            view.reader = None  # what is read only for the words and the cause cannot change the verdict
            witnessed = check.describe(view, subject) if check.witnessed(view, subject) else None
            due = now + check.wait(view, subject)
            cause = check.cause(view, subject)
            self._hold(Hold(rule, target, current, now, due, cause, witnessed, self._first_look))

    def _resolve(self, violation: Violation, reason: Reason, now: int) -> Violation:
        record = replace(violation, state="resolved", time=iso(now), reason=reason)
        self._incidents.resolved(record)
        return record

    def _reason_to_resolve(
        self, check: Check[Any] | None, target: Target, violation: Violation, answer: _Answer | None
    ) -> Reason | None:
        """Returns why an open violation ends now, or None if it stays open."""
        if check and self._subjects.undecided(target):
            return None
        self._seem_mended.discard(violation.id)
        if check and answer and self._stays_open(check, violation, answer):
            self._opened_otherwise.discard(violation.id)
            return None
        reconfigured = check is None or violation.id in self._opened_otherwise
        if check and self._blind(check, target):
            # A rule whose kinds are not listed yet was not asked, so its silence shows nothing.
            if not reconfigured and self._listed.issuperset((*check.needs, target.kind)):
                self._seem_mended.add(violation.id)
            return None
        self._opened_otherwise.discard(violation.id)
        if self._subjects.gone(violation.subject, target):
            return "deleted"
        return "reconfigured" if reconfigured else "fixed"

    def _stays_open(self, check: Check[Any], violation: Violation, answer: _Answer) -> bool:
        if answer.holding:
            # One whose words are outdated ends as `fixed`, and a new violation is held in its place.
            return not check.outdated(self.view, answer.subject, violation)
        lingers = check in answer.asked and check.lingers(self.view, answer.subject, violation)
        return lingers and not self._excepted(check.rule, target_of(violation), self.view.now)

    def _hold_goes_on(self, check: Check[Any], hold: Hold, answer: _Answer | None) -> bool:
        if answer is None:
            return hold.witnessed is not None
        if hold.witnessed and not self._excused(check, hold.target, answer):
            return True
        return answer.holding and check.may_open(self.view, answer.subject)

    def _excused(self, check: Check[Any], target: Target, answer: _Answer) -> bool:
        """Whether a witnessed finding has turned out to be no fault after all."""
        still_there = answer.subject is not None  # a pod that has finished, or lost its node, was there all the same
        if still_there and (check not in answer.asked or check.excused(self.view, answer.subject)):
            return True
        return self._excepted(check.rule, target, self.view.now)

    def _excepted(self, rule: str, target: Target, now: int) -> bool:
        """Whether an exception of the policy covers the finding. If each that does will end, an alarm is set."""
        ends = [end for _, end in self._state.exceptions(now, rule, target)]
        if ends and None not in ends:
            self._alarms.set(max(filter(None, ends)), target, rule)
        return bool(ends)

    def _kinds_read(self, check: Check[Any], target: Target) -> set[Kind]:
        """The kinds that the verdict depends on: those that its check needs, and any other that it has looked at."""
        view = self.view
        checks, subject = self._subjects.find(target)
        view.kinds = {*check.needs, target.kind}
        if target.kind == "DaemonSet":
            view.kinds.add("Namespace")  # whose selector is part of a `Daemon`
        if check in checks:
            check.holds(view, subject)
        return set(view.kinds)

    def _blind(self, check: Check[Any], target: Target) -> bool:
        """Whether the verdict rests on a kind that is out of date, or on a required one that was never listed."""
        required = {*check.needs, target.kind}.difference(OPTIONAL_KINDS)
        doubtful = {kind for kind in self._unknown if kind in self._listed or kind in required}
        return bool(doubtful and doubtful & self._kinds_read(check, target))

    # A rule that raises

    def _fail(self, rule: str, error: Exception) -> None:
        if rule not in self._subjects.aside:
            self._subjects.set_aside(rule)
            self._failed[rule] = error

    def _update_notices(self, now: int) -> list[Violation]:
        """Opens a notice for each rule that has just failed, and resolves that of one that has passed its probation."""
        records = []
        for rule, error in sorted(self._failed.items()):
            self.failures.append((rule, error))
            self._on_probation.pop(rule, None)
            for hold in self.held():
                if hold.rule == rule:
                    self._drop(hold.target, rule)
            if rule not in self._notices:
                notice = set_aside_notice(self._cluster, self._state, rule, error, now)
                self._notices[rule] = self._incidents.opened(notice)
                records.append(self._notices[rule])
        self._failed.clear()
        for rule in sorted(rule for rule, until in self._on_probation.items() if until <= now):
            del self._on_probation[rule]
            records.append(self._resolve(self._notices.pop(rule), "fixed", now))
        return records

    # The passing of time

    def next_due(self) -> int | None:
        """When the next hold ends or the next alarm rings."""
        holds = self._hold_ends
        alarms = self._alarms.queue
        if holds and alarms:
            return min(holds[0][0], alarms[0][0])
        if holds or alarms:
            return (holds or alarms)[0][0]
        return None

    def take_due(self) -> Violation | None:
        """Does the one thing that is due next. Returns the violation that opens by it, if any. Review afterwards."""
        holds = self._hold_ends
        alarms = self._alarms.queue
        if alarms and (not holds or alarms[0] <= holds[0][:2]):
            if rung := self._alarms.ring():
                self._state.reads.stale.add(rung)
            return None
        now, target, rule = heapq.heappop(holds)
        hold = self._entry(target, rule)
        if not isinstance(hold, Hold) or hold.due != now:
            return None
        try:
            return self._end_hold(hold)
        except Exception as error:
            self._fail(rule, error)
            return None

    def _end_hold(self, hold: Hold) -> Violation | None:
        now = hold.due
        target = hold.target
        self.view.now = now
        check = self._subjects.check(hold.rule, target)
        if check is None or self._blind(check, target):
            return None  # the hold stays; `see` queues it again when the kind is back
        if not hold.witnessed and (later := self._node_grace(target.node)) > now:
            hold.due = later
            self._hold(hold)
            return None
        checks, subject = self._subjects.find(target)
        finding = hold.witnessed
        cause = hold.cause
        if check in checks and hold.subject == self._subjects.identity(target):
            finding = check.describe(self.view, subject)
            if check.cause_may_follow:
                cause = check.cause(self.view, subject)
        assert finding  # a review drops any hold whose subject has gone, unless it was witnessed
        if replaced := self._replaced_by(cause):
            # Its controller only made the pod because the last one went, so whoever did that is where it began.
            told = f"It replaces {replaced.pod.name}, which {replaced.words} at {iso(replaced.time)}."
            finding = replace(finding, message=f"{finding.message} {told}")
            cause = replaced.cause or cause
        if cause is None:
            why = _FROM_THE_START if hold.from_the_start else _UNEXPLAINED
            finding = replace(finding, message=f"{finding.message} {why}")
        violation = make_violation(
            self._cluster,
            self._state,
            hold.rule,
            hold.subject,
            target.node,
            finding,
            since=hold.since,
            time=now,
            cause=cause,
            id_time=hold.since,
        )
        violation = self._incidents.opened(violation)
        self._put(target, violation)
        self._state.reads.in_doubt.add((target, hold.rule))  # a witnessed finding may be over already
        return violation

    def _replaced_by(self, cause: Cause | None) -> Going | None:
        """If a cause is the creation of a pod, returns the departure that its controller was answering."""
        if cause is None or (cause.object.kind, cause.verb) != ("Pod", "create"):
            return None
        workload = self._state.workload_key("Pod", cause.object.namespace or "", cause.object.name)
        created = millis(cause.time)
        for going in reversed(self._history.memory.departures.get(path(*workload), ())):
            # A StatefulSet's pod comes back under its own name, once the old one has had its grace.
            if going.pod.name == cause.object.name or abs(created - going.time) <= SETTLE:
                return going if going.time <= created + SETTLE and created - going.time < STUCK else None
        return None

    def _node_grace(self, name: str) -> int:
        """Returns when the grace of a new node ends, or that of a master whose policy has just changed."""
        node = self._state.nodes.get(name)
        if node is None:
            return 0
        changed = node.node.created - self.view.skew
        if node.master:
            changed = max(changed, self._history.memory.policy_changed or 0)
        return changed + GRACE

    def _hold(self, hold: Hold) -> None:
        self._put(hold.target, hold)
        heapq.heappush(self._hold_ends, (hold.due, hold.target, hold.rule))

    def _entry(self, target: Target, rule: str) -> Hold | Violation | None:
        return next((entry for entry in self._findings.get(target, ()) if entry.rule == rule), None)

    def _put(self, target: Target, entry: Hold | Violation) -> None:
        others = (other for other in self._findings.get(target, ()) if other.rule != entry.rule)
        self._findings[target] = (*others, entry)

    def _drop(self, target: Target, rule: str) -> None:
        self._findings[target] = tuple(entry for entry in self._findings[target] if entry.rule != rule)
        if not self._findings[target]:
            del self._findings[target]
