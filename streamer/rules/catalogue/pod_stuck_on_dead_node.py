"""A pod stays on a dead node, and nothing replaces it.

A Deployment's pod has been on a node that is not Ready for 15 minutes, though another would take it. Kubernetes moves a
pod off such a node after five, unless the pod tolerates the `unreachable` or `not-ready` taint without limit. Or a
StatefulSet's pod has been terminating there for 15 minutes: no kubelet confirms its end, and until it is gone the
StatefulSet makes no other.

Severity: warning.

Remedy: once the machine is known to be off, delete the pod by force. Then limit or drop any such toleration.
"""

from collections.abc import Iterator

from streamer.model.objects import ZONE, Placement, Pod, Taint
from streamer.model.times import STUCK
from streamer.model.violations import Cause, Subject
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.prospects import Harm, Prospect
from streamer.rules.wording import pod_title
from streamer.scheduling.fit import accepts
from streamer.scheduling.taints import dead_taints, eviction_delay


def _dead_taints(node: NodeFacts) -> tuple[Taint, ...]:
    return dead_taints(node.node.taints)


def _would_take(placement: Placement, node: NodeFacts) -> bool:
    return node.steady and accepts(placement, node)


def _never_ends(cluster: Cluster, pod: Pod) -> bool:
    stateful = pod.owner is not None and pod.owner.kind == "StatefulSet"
    return stateful and bool(pod.terminating_since) and cluster.passed(cluster.stamped(pod.terminating_since) + STUCK)


class Stuck(Check[Pod]):
    scope = Scope.BOUND_POD
    needs = ("Node", "Pod")

    def applies_to(self, node: NodeFacts) -> bool:
        return not node.node.ready and bool(_dead_taints(node) or node.node.unready_since)

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        if pod.terminating_since:
            return _never_ends(cluster, pod)
        if pod.owner is None or pod.owner.kind != "ReplicaSet":
            return False
        node = cluster.node_of(pod)
        dead = _dead_taints(node)
        if not dead or eviction_delay(pod.placement, dead) is not None:
            return False
        stamp = node.node.unready_since or node.node.tainted_since.get(dead[0].aspect, 0)
        workload = cluster.workload_of(pod)
        return (
            cluster.passed(cluster.since(node.node, "ready", stamp) + STUCK)
            and not (workload and workload.placement.node_name)
            and cluster.any_node(_would_take, pod.placement)
        )

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        return cluster.change(cluster.node_of(pod).node, "ready")

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        node = cluster.node_of(pod)
        zone = node.node.labels.get(ZONE, "")
        if pod.terminating_since:
            message = (
                f"{pod_title(pod)} has been terminating for more than 15 minutes on {pod.node}, which is not Ready. "
                "Its StatefulSet makes no other until it is gone."
            )
            afterwards = ""
        else:
            message = (
                f"{pod_title(pod)} is on {pod.node}, which has not been Ready for more than 15 minutes. It tolerates "
                f"{_dead_taints(node)[0]} without limit, so it is never moved, though another node would take it."
            )
            afterwards = remedies.note(
                "Then narrow the toleration in its manifest, or its successor may land there again."
            )
        caution = (
            f"Forcing it is safe only once {pod.node} is known to be off: a node that is only cut off still runs the "
            "pod."
        )
        return Finding(
            "warning",
            f"Pods stay on dead nodes in zone {zone}" if zone else "Pods stay on dead nodes",
            message,
            remedies.steps(remedies.note(caution), f"{remedies.delete(pod)} --force --grace-period=0", afterwards),
            group=(zone,),
        )


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    for (kind, namespace, name), pod in {pod.workload_key: pod for pod in prospect.never_evicted}.items():
        finding = Finding(
            "warning",
            f"Pods of {kind} {namespace}/{name} would stay on dead nodes",
            f"{pod_title(pod)} tolerates a dead node without limit, so nothing would replace it on {pod.node}.",
            remedies.note("Give that toleration a tolerationSeconds, or narrow it."),
            pod.workload_key,
        )
        yield Harm(Subject(kind, namespace, name), "", finding)
