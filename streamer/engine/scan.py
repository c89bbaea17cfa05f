"""Every rule against one moment: no holds, no history, no log."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from streamer.engine.checks import by_scope, enabled_checks, make_violation, subject_of
from streamer.engine.state import ClusterState, Target
from streamer.model.objects import Pod
from streamer.model.settings import Settings
from streamer.model.snapshot import Snapshot
from streamer.model.times import GRACE
from streamer.model.violations import Violation
from streamer.rules.api import Check, Pair


class Scan(NamedTuple):
    violations: list[Violation]
    too_young: int  # findings left out of a live check, because the cluster may yet mend them


def state_of(snapshot: Snapshot, settings: Settings) -> ClusterState:
    state = ClusterState(settings)
    state.all_nodes_known = "Node" not in snapshot.incomplete
    state.pod_namespaces = snapshot.pod_namespaces if "Pod" in snapshot.kinds else set()
    for (kind, namespace, name), obj in snapshot.objects.items():
        state.put(kind, (namespace, name), obj)
    return state


def findings(state: ClusterState, snapshot: Snapshot) -> Iterator[tuple[Target, str, Check[Any], Any]]:
    checks = by_scope(enabled_checks(state.settings), snapshot.kinds)
    state.mark_all()
    seen = set()
    for target in state.take_dirty():
        if found := state.subject(target):
            for rule, check in checks[found[0]]:
                if check.holds(state, found[1]) and (target, rule) not in seen:
                    seen.add((target, rule))
                    yield target, rule, check, found[1]


def _began(state: ClusterState, target: Target, check: Check[Any], subject: Any) -> int:
    """The latest moment, by the objects' own timestamps, at which a grace on this finding can have begun."""
    moments = [0]
    if node := state.nodes.get(target[3]):
        moments += [node.node.created, state.scheduler.policy_set if state.scheduler and node.master else 0]
    if check.self_mending and isinstance(subject, Pod):
        moments.append(subject.created)
    if check.self_mending and isinstance(subject, Pair):
        moments += [subject.daemon.obj.created, subject.node.node.ready_since]
        moments += [pod.created for pod in state.daemon_pods(subject.daemon.obj, target[3])]
    return max(moments)


def scan(cluster: str, state: ClusterState, snapshot: Snapshot, time: int) -> Scan:
    violations, too_young = [], 0
    for target, rule, check, subject in findings(state, snapshot):
        if not check.may_open(state, subject):
            continue
        if snapshot.taken is not None and snapshot.taken < _began(state, target, check, subject) + GRACE:
            too_young += 1
        elif named := subject_of(state, target):
            finding = check.describe(state, subject)
            violations.append(
                make_violation(cluster, state.settings, rule, named, target[3], finding, since=time, time=time)
            )
    violations.sort(key=lambda violation: (violation.rule, violation.victim))
    return Scan(violations, too_young)
