"""A pod has a node, and its kubelet does not start it.

Either it has had no sandbox for 15 minutes on a Ready node, as when the node has no addresses left or a volume will not
mount; or the kubelet has rejected three pods of one workload within an hour, and has started none since. The pods of
one node are one incident. A crash, a failing probe, a wrong image name and a container that cannot be created open
nothing.

Severity: warning.

Remedy: the message quotes the kubelet. Mend the node or the volume, and the kubelet tries again by itself.
"""

from streamer.model.checkpoint import Rejection
from streamer.model.objects import Pod
from streamer.model.stages import PATIENCE, Stage, stage_of
from streamer.model.steps import Remedy
from streamer.model.text import count
from streamer.model.times import HOUR
from streamer.model.violations import SHARED_FAULT, Finding
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.stalls import start_failure, why_not_started
from streamer.rules.wording import pod_title

_REJECTIONS = 3
_ADVICE = {
    "FailedCreatePodSandBox": "Check the network plugin and the container runtime of that node.",
    "NetworkNotReady": "Check the network plugin of that node.",
    "FailedAttachVolume": "Check the storage driver, and whether another node still holds the volume.",
    "FailedMount": "Check that each volume, Secret and ConfigMap that the pod mounts exists.",
}


def _on_one_node(node: str, message: str, remedy: Remedy) -> Finding:
    return Finding("warning", f"Pods cannot start on {node}", message, remedy, ("kubelet", node), SHARED_FAULT)


class HasNoSandbox(Check[Pod]):
    scope = Scope.STARTING_POD
    needs = ("Node", "Pod")

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        stage, since = stage_of(pod)
        node = cluster.node_of(pod).node
        if stage is not Stage.NOT_STARTED or not node.ready:
            return False
        return cluster.passed(cluster.stamped(max(since, node.ready_since)) + PATIENCE[stage])

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        event = start_failure(cluster, pod)
        advice = _ADVICE[event.reason] if event else f"If it shows no event, check the kubelet of {pod.node}."
        look = remedies.kubectl("-n", pod.namespace, "describe", f"pod/{pod.name}")
        message = f"{pod_title(pod)} {why_not_started(cluster, pod)} It has waited for more than 15 minutes."
        return _on_one_node(pod.node, message, remedies.steps(look, remedies.note(advice)))


def _started_since(cluster: Cluster, node: NodeFacts, last: Rejection) -> bool:
    return any(
        pod.workload_key == last.workload
        and stage_of(pod).stage is Stage.READY
        and cluster.stamped(pod.created) >= last.time - 1000  # a pod's time is in whole seconds
        for pod in cluster.pods_on(node.name)
    )


def _rejected_again_and_again(cluster: Cluster, node: NodeFacts) -> list[Rejection]:
    """Returns the last hour's rejections of the first workload that has too many."""
    by_workload: dict[tuple[str, str, str], list[Rejection]] = {}
    for each in cluster.rejections(node.name):
        if not cluster.passed(each.time + HOUR):
            by_workload.setdefault(each.workload, []).append(each)
    for _, rejections in sorted(by_workload.items()):
        if len(rejections) >= _REJECTIONS and not _started_since(cluster, node, rejections[-1]):
            return rejections
    return []


class RejectsPods(Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, node: NodeFacts) -> bool:
        return bool(_rejected_again_and_again(cluster, node))

    def describe(self, cluster: Cluster, node: NodeFacts) -> Finding:
        rejections = _rejected_again_and_again(cluster, node)
        last = rejections[-1]
        kind, namespace, name = last.workload
        return _on_one_node(
            node.name,
            f"The kubelet of {node.name} has rejected {count(len(rejections), 'pod')} of {kind} {namespace}/{name} "
            f'within an hour. It says {last.reason}: "{last.says}"',
            remedies.steps(
                remedies.kubectl("describe", f"node/{node.name}"),
                remedies.note("The kubelet and the scheduler disagree about this node, or the template sets nodeName."),
            ),
        )
