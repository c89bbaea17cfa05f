"""A node's drain or removal has lasted an hour, and pods remain.

A node that was deleted, or that an autoscaler has marked for removal, counts whatever holds its pods. A cordon alone is
no drain, so a node that is only cordoned counts if none of its ordinary pods can go: a budget refuses each, or it has
been terminating for an hour. A budget that allows nothing is no fault while no drain waits for it.

Severity: warning.

Remedy: the message names each thing that holds the node. Add a replica, mend the pods that are not Ready, change the
budget, or take `karpenter.sh/do-not-disrupt` off once the pod's work is done.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from streamer.model.objects import Deployment, Pod
from streamer.model.steps import Remedy
from streamer.model.text import some
from streamer.model.times import HOUR
from streamer.model.violations import Cause, Finding, Subject, latest
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.blame import taint_aspects
from streamer.rules.leaving import has_overstayed, is_being_removed, removal_marks
from streamer.rules.prospects import Harm, Prospect
from streamer.rules.stuck_nodes import cordoned_since
from streamer.rules.wording import budget_names, what_budgets_hold
from streamer.scheduling.budgets import Refusing, eviction_refused

_BUDGETS_TOLD = 5
_ONE_BUDGET_EACH = "Narrow the selectors, so that each pod has one budget."


class _Remaining(NamedTuple):
    """A node's ordinary pods, by what keeps them there."""

    by_budgets: dict[Refusing, list[Pod]]
    protected: list[Pod]  # by do-not-disrupt
    terminating: list[Pod]  # for more than an hour
    free: list[Pod]  # nothing that Streamer knows of holds them


def _remaining(cluster: Cluster, node: NodeFacts) -> _Remaining:
    found = _Remaining({}, [], [], [])
    for pod in sorted(cluster.pods_on(node.name), key=lambda pod: (pod.namespace, pod.name)):
        if not pod.ordinary:
            continue
        if pod.terminating_since:
            # On a node that is not Ready, `pod-stuck-on-dead-node` tells of it.
            if node.node.ready and cluster.passed(cluster.stamped(pod.terminating_since) + HOUR):
                found.terminating.append(pod)
        elif pod.do_not_disrupt and is_being_removed(node.node):
            found.protected.append(pod)
        elif refusing := eviction_refused(pod, cluster.allowances(pod)):
            found.by_budgets.setdefault(refusing, []).append(pod)
        else:
            found.free.append(pod)
    return found


def _names(pods: list[Pod]) -> str:
    return some((f"{pod.namespace}/{pod.name}" for pod in pods), 3)


def _way_out(cluster: Cluster, refusing: Refusing, pod: Pod) -> Remedy:
    allowance = refusing.allowances[0]
    workload = cluster.workload_of(pod)
    budget = allowance.budget
    look = remedies.kubectl("-n", budget.namespace, "describe", "poddisruptionbudget", budget.name)
    if len(refusing.allowances) > 1:
        return remedies.steps(look, remedies.note(_ONE_BUDGET_EACH))
    if refusing.operator:
        advice = (
            f"{refusing.operator} owns it, and should move {pod.name} itself, as by a switchover. See why it has not."
        )
        return remedies.steps(look, remedies.note(advice))
    if budget.uncountable or allowance.unscalable:
        return remedies.steps(look, remedies.note("Narrow its selector to the pods of one scalable workload."))
    if allowance.healthy < allowance.expected:
        return remedies.steps(
            look, remedies.note("Mend its pods that are not Ready. streamer why explains a Pending one.")
        )
    # Another copy of a stateful pod may need more than a number, and one of a percentage raises the budget with it.
    if isinstance(workload, Deployment) and workload.replicas and budget.min_available.isdecimal():
        replicas = workload.replicas + allowance.desired - allowance.healthy + 1
        return remedies.steps(
            remedies.in_git_first(workload),
            remedies.note(f"If {workload.name} can run {replicas} replicas, this lets the drain go on with no outage."),
            remedies.kubectl("-n", pod.namespace, "scale", f"deployment/{workload.name}", f"--replicas={replicas}"),
        )
    return remedies.steps(
        look, remedies.note(f"Ask its owner to move {pod.name}, or to let the budget allow one pod to go.")
    )


def _ways_out(cluster: Cluster, held: dict[Refusing, list[Pod]]) -> list[Remedy]:
    return [_way_out(cluster, refusing, pods[0]) for refusing, pods in islice(held.items(), _BUDGETS_TOLD)]


class DrainBlocked(Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node", "Pod")
    self_mending = True
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return node.node.cordoned or is_being_removed(node.node)

    def holds(self, cluster: Cluster, node: NodeFacts) -> bool:
        if has_overstayed(cluster, node.node):
            return any(_remaining(cluster, node))
        if not node.node.cordoned or not cluster.passed(cordoned_since(cluster, node.node) + HOUR):
            return False
        remaining = _remaining(cluster, node)
        return any(remaining) and not remaining.free

    def cause(self, cluster: Cluster, node: NodeFacts) -> Cause | None:
        causes = [cluster.change(node.node, "cordon", *taint_aspects(removal_marks(node.node)))]
        for refusing, pods in _remaining(cluster, node).by_budgets.items():
            causes += [cluster.change(budget, "spec") for budget in refusing.budgets]
            causes.append(cluster.change(cluster.workload_of(pods[0]), "replicas"))
        return latest(*causes)

    def describe(self, cluster: Cluster, node: NodeFacts) -> Finding:
        held, protected, terminating, free = _remaining(cluster, node)
        reasons = [what_budgets_hold(held)] if held else []
        steps = _ways_out(cluster, held)
        for pods, reason, advice in (
            (protected, "karpenter.sh/do-not-disrupt protects", "Once its work is done, take that annotation off."),
            (terminating, "a finalizer or the kubelet has not ended", "See its finalizers and its kubelet."),
            (free, "nothing that was read holds", "See the log of whatever drains the node. A webhook may refuse."),
        ):
            if pods:
                reasons.append(f"{reason} {_names(pods)}")
                steps.append(remedies.kubectl("-n", pods[0].namespace, "describe", f"pod/{pods[0].name}"))
                steps.append(remedies.note(advice))
        how = "marked for removal" if is_being_removed(node.node) else "cordoned"
        budgets = budget_names(held)
        return Finding(
            "warning",
            f"A drain waits for the budget {some(budgets, 3)}" if budgets else "A node does not leave",
            f"{node.name} has been {how} for more than an hour, and pods remain: {'; '.join(reasons)}.",
            remedies.steps(*steps),
            group=budgets,
        )


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    for refusing in prospect.budgets:
        advice = _ONE_BUDGET_EACH if len(refusing.budgets) > 1 else "Let it allow one pod to go, or add a replica."
        message = f"The next drain of a node with one of its pods would wait for good: {refusing}."
        finding = Finding("info", "A budget would allow nothing", message, remedies.note(advice))
        yield Harm(Subject.of(refusing.budgets[0]), "", finding)
    stuck = {each.workload for each in prospect.stuck} | prospect.not_admitted.keys()
    for name, held in sorted(prospect.held.items()):
        node = cluster.node(name)
        assert node
        remedy = remedies.steps(*_ways_out(cluster, held))
        if any(pod.workload_key in stuck for pods in held.values() for pod in pods):
            remedy = remedies.note("Give the pods that would be stuck a place first.")
        finding = Finding(
            "warning",
            f"A drain would wait for the budget {some(budget_names(held), 3)}",
            f"The drain of {name} would never end: {what_budgets_hold(held)}.",
            remedy,
            budget_names(held),
        )
        yield Harm(Subject.of(node.node), name, finding)
