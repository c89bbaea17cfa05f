"""Asks every rule about one moment, for `check` and `whatif`.

No time passes here, so there are no holds. On a live cluster, a finding that is younger than its grace is left out
instead. A snapshot that was made from a log brings that log's history and its open violations with it.
"""

from collections import Counter
from typing import Any, NamedTuple

from msgspec.structs import replace

from streamer.engine.history.causes import History
from streamer.engine.judging.subjects import Subjects
from streamer.engine.judging.view import View
from streamer.engine.lifecycle.records import make_violation, set_aside_notice
from streamer.engine.state.cluster import ClusterState
from streamer.model.checkpoint import Target
from streamer.model.objects import Pod, Workload
from streamer.model.settings import Accepted, Settings
from streamer.model.snapshot import Snapshot
from streamer.model.times import GRACE
from streamer.model.violations import Violation
from streamer.rules.api import Daemon, Pair, Rules


class Scan(NamedTuple):
    violations: list[Violation]
    too_young: int  # findings left out of a live check, because the cluster may yet mend them
    excepted: Counter[Accepted]  # how many findings each exception has taken away
    deliberate: set[str]  # ids of the violations that may be meant, for which `check` offers an exception
    failures: dict[str, Exception]  # by the rule that raised each; a violation says so too


def state_of(snapshot: Snapshot, settings: Settings) -> ClusterState:
    state = ClusterState(settings)
    state.listed = snapshot.kinds
    state.all_nodes_known = "Node" not in snapshot.incomplete
    state.known_in = snapshot.namespaces | ({} if "Pod" in snapshot.kinds else {"Pod": set()})
    for (kind, namespace, name), obj in snapshot.objects.items():
        state.put(kind, (namespace, name), obj)
    state.context = snapshot.context or ""
    if snapshot.memory:
        state.recall(snapshot.memory)
    state.infer_guards(state.all_nodes_known)
    return state


def _began(state: ClusterState, target: Target, wait: int, subject: Any) -> int:
    """The latest moment, by the objects' own timestamps, at which a grace on this finding can have begun."""
    moments = [0]
    if node := state.nodes.get(target.node):
        moments += [node.node.created, state.scheduler.policy_set if state.scheduler and node.master else 0]
    if wait >= GRACE and isinstance(subject, Pod | Workload | Daemon):
        moments.append((subject.obj if isinstance(subject, Daemon) else subject).created)
    if wait >= GRACE and isinstance(subject, Pair):
        moments += [subject.daemon.obj.created, subject.node.node.ready_since]
        moments += [pod.created for pod in state.pods.of_daemonset(subject.daemon.obj, target.node)]
    return max(moments)


def _with_those_open(found: list[Violation], still_open: list[Violation]) -> list[Violation]:
    """Adds what a log had open, which has its id and its cause, and may have outlasted what a single moment shows.

    Its words date from when it opened, so those of this moment take their place.
    """
    merged = {(violation.rule, violation.victim): violation for violation in found}
    for violation in still_open:
        now = merged.get((violation.rule, violation.victim), violation)
        merged[violation.rule, violation.victim] = replace(violation, message=now.message, remedy=now.remedy)
    return list(merged.values())


def scan(cluster: str, rules: Rules, state: ClusterState, snapshot: Snapshot, time: int) -> Scan:
    """Judges the state of a snapshot. `time` is when the violations open, and by which exceptions end."""
    failures: dict[str, Exception] = {}
    subjects = Subjects(state, rules, failures.__setitem__)
    view = View(state, History(snapshot.memory))
    subjects.use(snapshot.kinds)
    view.now = snapshot.present()
    violations = list[Violation]()
    too_young = 0
    excepted = Counter[Accepted]()
    deliberate = set[str]()
    judged = set[tuple[Target, str]]()
    for target in subjects.take_stale():
        checks, subject = subjects.find(target)
        for check in checks:
            try:
                if not check.holds(view, subject) or not check.may_open(view, subject):
                    continue
                if (target, check.rule) in judged:
                    continue
                judged.add((target, check.rule))
                accepting = [each for each, _ in state.exceptions(time, check.rule, target)]
                began = _began(state, target, check.wait(view, subject), subject)
                if accepting:  # the finding is counted once, but none of these exceptions is idle
                    excepted.update(dict.fromkeys(accepting, 0))
                    excepted[accepting[0]] += 1
                elif snapshot.taken and snapshot.taken < began + GRACE and not check.witnessed(view, subject):
                    too_young += 1
                elif named := subjects.identity(target):
                    finding = check.describe(view, subject)
                    found = make_violation(
                        cluster, state, check.rule, named, target.node, finding, since=time, time=time
                    )
                    violations.append(found)
                    if check.may_be_deliberate:
                        deliberate.add(found.id)
            except Exception as error:
                failures.setdefault(check.rule, error)
    violations += [set_aside_notice(cluster, state, rule, error, time) for rule, error in failures.items()]
    violations = _with_those_open(violations, snapshot.open)
    violations.sort(key=lambda violation: (violation.rule, violation.victim))
    return Scan(violations, too_young, excepted, deliberate, failures)
