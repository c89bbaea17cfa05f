"""A Deployment's pod stays on a dead node, though another would take it.

Its node has not been Ready for 15 minutes. Kubernetes moves a pod off such a node after five, unless the pod tolerates
the `unreachable` or `not-ready` taint without limit, as one that tolerates everything does.

Severity: warning.

Remedy: once the node is known to be off, delete the pod by force. Then limit or drop the toleration.
"""

from streamer.model.objects import ZONE, Placement, Pod, Taint
from streamer.model.times import STUCK
from streamer.model.violations import Cause
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.wording import pod_title
from streamer.scheduling.fit import accepts
from streamer.scheduling.taints import dead_taints, eviction_delay


def _dead_taints(node: NodeFacts) -> tuple[Taint, ...]:
    return dead_taints(node.node.taints)


def _would_take(placement: Placement, node: NodeFacts) -> bool:
    return node.steady and accepts(placement, node)


class Stuck(Check[Pod]):
    scope = Scope.BOUND_POD
    needs = ("Node", "Pod")

    def applies_to(self, node: NodeFacts) -> bool:
        return not node.node.ready and bool(_dead_taints(node))

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        node = cluster.node_of(pod)
        if (
            not pod.owner
            or pod.owner.kind != "ReplicaSet"
            or eviction_delay(pod.placement, _dead_taints(node)) is not None
        ):
            return False
        stamp = node.node.unready_since or node.node.tainted_since.get(_dead_taints(node)[0].aspect, 0)
        workload = cluster.workload_of(pod)
        return (
            cluster.passed(cluster.since(node.node, "ready", stamp) + STUCK)
            and not (workload and workload.placement.node_name)
            and cluster.any_node(_would_take, pod.placement)
        )

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        return cluster.change(cluster.node_of(pod).node, "ready")

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        taint = _dead_taints(cluster.node_of(pod))[0]
        zone = cluster.node_of(pod).node.labels.get(ZONE, "")
        return Finding(
            "warning",
            f"Pods stay on dead nodes in zone {zone}" if zone else "Pods stay on dead nodes",
            f"{pod_title(pod)} is on {pod.node}, which has not been Ready for more than 15 minutes. It "
            f"tolerates {taint} without limit, so it is never moved, though another node would take it.",
            remedies.steps(
                remedies.note(
                    f"First make sure that {pod.node} is off: a node that is only cut off still runs the pod."
                ),
                f"{remedies.delete(pod)} --force --grace-period=0",
                remedies.note("Then narrow the toleration in its manifest, or its successor may land there again."),
            ),
            group=(zone,),
        )
