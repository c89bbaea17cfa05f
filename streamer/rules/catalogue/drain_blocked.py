"""A drain has waited an hour for a disruption budget.

The node has been cordoned, or marked for removal by an autoscaler, for an hour. It still has ordinary pods, and a
budget refuses the eviction of each. A budget that allows nothing is no fault while no drain waits for it.

Severity: warning.

Remedy: the message says why each budget allows nothing. Add a replica, mend the pods that are not Ready, or change the
budget.
"""

from collections.abc import Iterator
from itertools import islice

from streamer.model.labels import int64
from streamer.model.objects import Deployment, Node, Pod, Taint
from streamer.model.text import some
from streamer.model.times import HOUR, SECOND
from streamer.model.violations import Cause, Finding, Subject, latest
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.blame import taint_aspects
from streamer.rules.prospects import Harm, Prospect
from streamer.rules.stuck_nodes import cordoned_since
from streamer.rules.wording import budget_names, what_budgets_hold
from streamer.scheduling.budgets import Refusing, eviction_refused
from streamer.scheduling.taints import REMOVAL

_BUDGETS_TOLD = 5


def _marks(node: Node) -> list[Taint]:
    return [taint for taint in node.taints if taint.key in REMOVAL]


def _marked_since(cluster: Cluster, node: Node, mark: Taint) -> int:
    """The Cluster Autoscaler writes the time, in seconds, as the taint's value."""
    stamp = node.tainted_since.get(mark.aspect) or (int64(mark.value[:10]) or 0) * SECOND
    return cluster.since(node, mark.aspect, stamp)


def _draining_since(cluster: Cluster, node: Node) -> int:
    moments = [_marked_since(cluster, node, mark) for mark in _marks(node)]
    if node.cordoned:
        moments.append(cordoned_since(cluster, node))
    return min(moments)


def _held(cluster: Cluster, node: NodeFacts) -> dict[Refusing, list[Pod]]:
    """The node's ordinary pods by what holds them. It is empty if any of them could be evicted."""
    held: dict[Refusing, list[Pod]] = {}
    for pod in sorted(cluster.pods_on(node.name), key=lambda pod: (pod.namespace, pod.name)):
        if pod.ordinary and pod.live:
            refusing = eviction_refused(pod, cluster.allowances(pod))
            if refusing is None:
                return {}
            held.setdefault(refusing, []).append(pod)
    return held


def _way_out(cluster: Cluster, refusing: Refusing, pod: Pod) -> str:
    allowance, workload = refusing.allowances[0], cluster.workload_of(pod)
    budget = allowance.budget
    look = remedies.kubectl("-n", budget.namespace, "describe", "poddisruptionbudget", budget.name)
    if len(refusing.allowances) > 1:
        return remedies.steps(look, remedies.note("Narrow the selectors, so that each pod has one budget."))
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


class DrainBlocked(Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node", "Pod", "PodDisruptionBudget")
    self_mending = True
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return node.node.cordoned or bool(_marks(node.node))

    def holds(self, cluster: Cluster, node: NodeFacts) -> bool:
        return cluster.passed(_draining_since(cluster, node.node) + HOUR) and bool(_held(cluster, node))

    def cause(self, cluster: Cluster, node: NodeFacts) -> Cause | None:
        causes = [cluster.change(node.node, "cordon", *taint_aspects(_marks(node.node)))]
        for refusing, pods in _held(cluster, node).items():
            causes += [cluster.change(budget, "spec") for budget in refusing.budgets]
            causes.append(cluster.change(cluster.workload_of(pods[0]), "replicas"))
        return latest(*causes)

    def describe(self, cluster: Cluster, node: NodeFacts) -> Finding:
        held, how = _held(cluster, node), "cordoned" if node.node.cordoned else "marked for removal"
        budgets = budget_names(held)
        return Finding(
            "warning",
            f"A drain waits for the budget {some(budgets, 3)}",
            f"{node.name} has been {how} for more than an hour, and a budget refuses the eviction of each pod that is "
            f"left: {what_budgets_hold(held)}.",
            remedies.steps(
                *(_way_out(cluster, refusing, pods[0]) for refusing, pods in islice(held.items(), _BUDGETS_TOLD))
            ),
            group=budgets,
        )


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    stuck = {each.workload for each in prospect.stuck}
    for name, held in sorted(prospect.held.items()):
        node = cluster.node(name)
        assert node
        advice = "Add a replica first, or change the budget."
        if any(pod.workload_key in stuck for pods in held.values() for pod in pods):
            advice = "Give the pods that would be stuck a place first."
        finding = Finding(
            "warning",
            f"A drain would wait for the budget {some(budget_names(held), 3)}",
            f"The drain of {name} would never end: {what_budgets_hold(held)}.",
            remedies.note(advice),
            budget_names(held),
        )
        yield Harm(Subject.of(node.node), name, finding)
