"""The words for what a change would do, beyond what the rules say of a cluster that exists."""

import math
from collections.abc import Collection, Iterator
from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace

from streamer.analysis.whatif.controllers import CoverageChange
from streamer.analysis.whatif.edits import Edit
from streamer.analysis.whatif.play import Disruption, Move, Outcome
from streamer.analysis.whatif.trials import Trial
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import HOSTNAME, ZONE, DaemonSet, Node, Pod, Workload
from streamer.model.quantities import Amounts, added
from streamer.model.snapshot import Key
from streamer.model.text import count, some
from streamer.model.violations import Finding, Severity, Subject, Violation, stable_id
from streamer.rules.daemons import eligible
from streamer.rules.questions import group_of
from streamer.rules.remedies import note
from streamer.rules.wording import budget_names, deadlock, what_budgets_hold
from streamer.scheduling.applicant import needs_of
from streamer.scheduling.budgets import Refusing
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.imposed import admitted, clashes
from streamer.scheduling.judge import Host


class Harm(NamedTuple):
    rule: str
    subject: Subject
    node: str
    finding: Finding


def about_workload(violation: Violation, workload: Key) -> Violation:
    """A trial pod's violation, told of the workload that would make such a pod."""
    kind, namespace, name = workload
    title = f"{kind} {namespace}/{name}"
    return replace(
        violation,
        id=stable_id(violation.cluster, violation.rule, title, violation.node),
        subject=Subject(kind, namespace, name),
        remedy=note(f"Change the placement of {title}, or the nodes, before this is applied."),
    )


def pod_lost(pod: Pod) -> Harm:
    finding = Finding(
        "warning",
        "Pods that have no controller would be lost",
        f"Pod {pod.namespace}/{pod.name} would be evicted from {pod.node}, and has no controller to make it again.",
        note("Keep its manifest, and create it again afterwards."),
    )
    return Harm("pod-lost", Subject("Pod", pod.namespace, pod.name, pod.uid), pod.node, finding)


def nodes_lost(before: ClusterState, daemonset: DaemonSet, change: CoverageChange) -> Iterator[Harm]:
    title = f"DaemonSet {daemonset.namespace}/{daemonset.name}"
    for node, why in change.lost.items():
        if before.pods.runs(daemonset, node):
            finding = Finding(
                "warning",
                f"{title} would lose nodes",
                f"{title} has a pod on {node}, and would no longer be eligible for it, because {why}.",
                note("Keep it eligible or, if this is meant, add an exception for daemonset-loses-nodes."),
                group=group_of(daemonset),
            )
            subject = Subject("DaemonSet", daemonset.namespace, daemonset.name, daemonset.uid)
            yield Harm("daemonset-loses-nodes", subject, node, finding)


def refused_by_admission(state: ClusterState, trial: Trial) -> Iterator[Harm]:
    kind, namespace, name = trial.workload
    title, subject, imposed = f"{kind} {namespace}/{name}", Subject(kind, namespace, name), state.imposed(namespace)
    # The rule itself speaks of Deployments and StatefulSets.
    if imposed and clashes(trial.placement, imposed.selector) and kind not in ("Deployment", "StatefulSet"):
        message = f"The nodeSelector of {title} conflicts with {imposed}, so admission would refuse it."
        advice = note("Take that key out of its nodeSelector, or move it to another namespace.")
        finding = Finding("warning", f"Admission refuses the pods of {title}", message, advice, trial.workload)
        yield Harm("default-selector-conflict", subject, "", finding)


def _nodes_to_add(moves: list[Move], like: Host) -> int:
    pods = [move.made for move in moves if move.made and move.made.demands]
    if any(
        pod.demands and (pod.demands.ports or any(term.key == HOSTNAME for term in pod.demands.apart)) for pod in pods
    ):
        return len(pods)
    asked, size = (
        reduce(added, (pod.demands.requests for pod in pods if pod.demands), Amounts()),
        dict(like.node.allocatable),
    )
    return max([1, *(math.ceil(amount / size[resource]) for resource, amount in asked if size.get(resource))])


def _mend(moves: list[Move], why: Explanation) -> str:
    like = why.nodes.host(moves[0].mend)
    if like is None:
        nearest = why.nearest
        if nearest and any(refusal.by == "volume" for refusal in nearest.refusals):
            return "Its volume cannot move. Keep a replica with a volume elsewhere, or keep a node where the volume is."
        return why.advice or "Add a node that accepts it first."
    number, zone = _nodes_to_add(moves, like), like.node.labels.get(ZONE)
    nodes = "one node" if number == 1 else f"{number:,} nodes"
    return f"Add {nodes}{f' in {zone}' if zone else ''} first, like {like.name}."


def _no_place(moves: list[Move], deadlocked: Workload | None) -> Harm:
    (kind, namespace, name), why, pod = moves[0].workload, moves[0].place.why, moves[0].made
    assert why and pod
    title, rolled_out = f"{kind} {namespace}/{name}", all(move.reason == "rolled out" for move in moves)
    which = f"{count(len(moves), 'new pod')} of {title}" if len(moves) > 1 else f"A new pod of {title}"
    if kind == "StatefulSet" and len(moves) == 1:
        which = f"Pod {pod.name} of {title}"
    preempted = " It would have been preempted." if moves[0].reason == "preempted" else ""
    message = f"{which} would fit none of {count(len(why.nodes.hosts), 'node')}: {why.reasons}.{preempted}"
    mend = _mend(moves, why)
    if deadlocked:
        message += f" {deadlock(deadlocked)}"
        mend += " Or set maxUnavailable to 1, if the service can spare a replica."
    # An autoscaler that Streamer knows nothing of may provide the room for a rollout. A drain must not count on that.
    severity: Severity = "info" if rolled_out and why.lacks_only_room else "warning"
    problem = f"Pods of {title} would {'wait for room' if severity == 'info' else 'have nowhere to go'}"
    finding = Finding(severity, problem, message, note(mend), moves[0].workload)
    return Harm("pod-fits-no-node", Subject(kind, namespace, name), "", finding)


def _drain_blocked(node: Node, held: dict[Refusing, list[Pod]], stuck: Collection[Key]) -> Harm:
    waits = any(pod.workload_key in stuck for pods in held.values() for pod in pods)
    mend = "Give the pods that would be stuck a place first." if waits else "Add a replica first, or change the budget."
    finding = Finding(
        "warning",
        f"A drain would wait for the budget {some(budget_names(held), 3)}",
        f"The drain of {node.name} would never end: {what_budgets_hold(held)}.",
        note(mend),
        budget_names(held),
    )
    return Harm("drain-blocked", Subject("Node", None, node.name, node.uid), node.name, finding)


def _never_evicted(pod: Pod) -> Harm:
    kind, namespace, name = pod.workload_key
    finding = Finding(
        "warning",
        f"Pods of {kind} {namespace}/{name} would stay on dead nodes",
        f"Pod {namespace}/{pod.name} tolerates a dead node without limit, so nothing would replace it on {pod.node}.",
        note("Give that toleration a tolerationSeconds, or narrow it."),
        pod.workload_key,
    )
    return Harm("pod-stuck-on-dead-node", Subject(kind, namespace, name), "", finding)


def _was_stuck_already(edit: Edit, state: ClusterState) -> bool:
    if edit.old is None or isinstance(edit.workload, DaemonSet):
        return False
    old = replace(needs_of(edit.old, state), placement=admitted(edit.old.placement, state.imposed(edit.key[1])))
    return not any(pod.node for pod in edit.pods) and not state.search.ask((accepts, old))


def harms_of(outcome: Outcome, state: ClusterState, disruption: Disruption) -> Iterator[Harm]:
    stuck: dict[Key, list[Move]] = {}
    for move in outcome.moves:
        if move.stuck and move.made and move.made.priority >= 0:  # a placeholder is meant to wait
            stuck.setdefault(move.workload, []).append(move)
        elif move.left and move.left.owner is None and move.left.live and move.left.priority >= 0:
            yield pod_lost(move.left)
    edited = {edit.key: edit for edit in disruption.edits}
    for key, moves in sorted(stuck.items()):
        if key not in edited or not _was_stuck_already(edited[key], state):
            yield _no_place(moves, edited[key].workload if key in outcome.deadlocked else None)
    for node, held in sorted(outcome.held.items()):
        yield _drain_blocked(state.nodes[node].node, held, stuck)
    yield from {pod.workload_key: _never_evicted(pod) for pod in outcome.never_evicted}.values()


def as_risk(harm: Harm) -> Harm:
    """The same harm, told as one that only some orders lead to."""
    finding = harm.finding
    message = f"This depends on the order in which pods move. In a bad one: {finding.message}"
    return harm._replace(
        finding=replace(finding, severity="info", problem=f"Tight: {finding.problem}", message=message)
    )


def runs_nowhere(before: ClusterState, after: ClusterState, daemonset: DaemonSet) -> Iterator[Harm]:
    """Reports a new or edited DaemonSet that no node accepts. The rule itself lets one wait for a pool at zero."""
    old, new = (state.daemons.get((daemonset.namespace, daemonset.name)) for state in (before, after))
    if new is None or (old and old.placement == new.placement) or not after.all_nodes_known:
        return
    if not after.search.ask((eligible, new)) and (old is None or before.search.ask((eligible, old))):
        reasons = some({str(new.refusal(node)) for node in after.nodes.values()}, 3)
        advice = note("Correct its selector, affinity or tolerations. If its pool is at zero, add an exception.")
        # Charts ship a DaemonSet for each operating system, and `check` is quiet about one that selects no node.
        idle = old is None and not after.search.ask((labels_match, new.placement))
        finding = Finding(
            "info" if idle else "warning",
            f"{new.title} runs nowhere",
            f"{new.title} would be eligible for no node: {reasons}.",
            advice,
            group_of(daemonset),
        )
        yield Harm(
            "daemonset-runs-nowhere",
            Subject("DaemonSet", daemonset.namespace, daemonset.name, daemonset.uid),
            "",
            finding,
        )
