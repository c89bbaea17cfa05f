"""A pod stays on a dead node, and nothing replaces it.

A Deployment's pod has been on a node that is not Ready for 15 minutes, though another would take it. Kubernetes moves a
pod off such a node after five, unless the pod tolerates the `unreachable` or `not-ready` taint without limit. Or it
does not, and its workload is still short 15 minutes later, since evictions stop when most nodes are down. Or a pod has
been terminating there for 15 minutes, which no kubelet confirms, and its StatefulSet or its `Recreate` waits for that.

Severity: warning.

Remedy: once the machine is known to be off, delete the pod by force. Then limit or drop any such toleration.
"""

from collections.abc import Iterator

from streamer.model.objects import ZONE, Placement, Pod, Taint, Workload
from streamer.model.stages import may_wait_for_old_pods
from streamer.model.times import SECOND, STUCK
from streamer.model.violations import Cause, Subject
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.prospects import Harm, Prospect
from streamer.rules.wording import pod_title
from streamer.scheduling.fit import accepts
from streamer.scheduling.pod_request import Needs, needs_of
from streamer.scheduling.taints import DEAD, dead_taints, eviction_delay

_EITHER = tuple(Taint(key, "NoExecute") for key in sorted(DEAD))


def _would_take(wish: Needs | Placement, node: NodeFacts) -> bool:
    return node.steady and accepts(wish, node)


def _never_ends(cluster: Cluster, pod: Pod) -> bool:
    if pod.owner is None or not cluster.passed(cluster.stamped(pod.terminating_since) + STUCK):
        return False
    workload = cluster.workload_of(pod)
    return pod.owner.kind == "StatefulSet" or (workload is not None and may_wait_for_old_pods(workload))


def _delay(pod: Pod, node: NodeFacts) -> int | None:
    """Returns the seconds for which a pod tolerates its dead node, even if the taint has been held back."""
    return eviction_delay(pod.placement, dead_taints(node.node.taints) or _EITHER)


def _is_short(workload: Workload | None) -> bool:
    return workload is not None and workload.progress is not None and workload.progress.short


class Stuck(Check[Pod]):
    scope = Scope.BOUND_POD
    needs = ("Node", "Pod")

    def applies_to(self, node: NodeFacts) -> bool:
        return not node.node.ready and bool(dead_taints(node.node.taints) or node.node.unready_since)

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        if pod.terminating_since:
            return _never_ends(cluster, pod)
        if pod.owner is None or pod.owner.kind not in ("ReplicaSet", "StatefulSet"):
            return False
        node = cluster.node_of(pod)
        dead = dead_taints(node.node.taints)
        delay = _delay(pod, node)
        clings = bool(dead) and delay is None and pod.owner.kind == "ReplicaSet"
        if not (clings or pod.unready):
            return False
        stamp = node.node.unready_since or node.node.tainted_since.get(dead[0].aspect, 0)
        if not cluster.passed(cluster.since(node.node, "ready", stamp) + (delay or 0) * SECOND + STUCK):
            return False
        workload = cluster.workload_of(pod)
        if not (clings or _is_short(workload)):
            return False
        if delay is not None:
            return True
        return not (workload and workload.placement.node_name) and cluster.any_node(_would_take, pod.placement)

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        return cluster.change(cluster.node_of(pod).node, "ready")

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        node = cluster.node_of(pod)
        zone = node.node.labels.get(ZONE, "")
        problem = f"Pods stay on dead nodes in zone {zone}" if zone else "Pods stay on dead nodes"
        if not pod.terminating_since and _delay(pod, node) is not None:
            message = (
                f"{pod_title(pod)} is on {pod.node}, which has not been Ready for more than 15 minutes, and has not "
                "been evicted. Kubernetes holds evictions back when most nodes are down."
            )
            advice = "Bring the nodes back, or see why the API server does not hear from them."
            remedy = remedies.steps(remedies.kubectl("get", "nodes"), remedies.note(advice))
            return Finding("warning", problem, message, remedy, group=(zone,))
        if pod.terminating_since:
            message = (
                f"{pod_title(pod)} has been terminating for more than 15 minutes on {pod.node}, which is not Ready. "
                f"Its {pod.workload_key[0]} makes no other until it is gone."
            )
            afterwards = ""
        else:
            message = (
                f"{pod_title(pod)} is on {pod.node}, which has not been Ready for more than 15 minutes. It tolerates "
                f"{(dead_taints(node.node.taints) or _EITHER)[0]} without limit, so it is never moved."
            )
            afterwards = "Then narrow the toleration in its manifest, or its successor may land there again."
        needs = needs_of(pod, cluster).nameless()
        if needs.mounts and not cluster.any_node(_would_take, needs):
            message += f" No steady node reaches its volumes, so bring {pod.node} back, or add one that does."
        caution = (
            f"Forcing it is safe only once {pod.node} is known to be off: a node that is only cut off still runs the "
            "pod."
        )
        return Finding(
            "warning",
            problem,
            message,
            remedies.steps(
                remedies.note(caution), remedies.delete(pod, "--force", "--grace-period=0"), remedies.note(afterwards)
            ),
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
