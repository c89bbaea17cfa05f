"""Says in words why a replica stays at its stage. The rules, `why`, `explain` and the console share these."""

from collections.abc import Collection
from typing import Protocol

from streamer.model.differences import title
from streamer.model.kinds import Kind
from streamer.model.objects import ClusterEvent, Object, Pod, StatefulSet, Workload
from streamer.model.stages import At, Stage, may_wait_for_old_pods, not_created, old_pod_in_the_way, stage_of
from streamer.model.text import count
from streamer.model.times import iso
from streamer.policy.nodes import NodeFacts

_START_FAILURES = ("FailedCreatePodSandBox", "FailedAttachVolume", "FailedMount", "NetworkNotReady")


class Events(Protocol):
    def last_event(self, about: Pod | Workload, *reasons: str) -> ClusterEvent | None: ...
    def knows(self, kind: Kind, namespace: str) -> bool: ...
    def node(self, name: str) -> NodeFacts | None: ...


def no_reason(cluster: Events, namespace: str) -> str:
    if cluster.knows("Event", namespace):
        return "No Event gives a reason."
    return "The reason was not read: it would be in the Events."


def refusal_of(cluster: Events, workload: Workload) -> str:
    """Returns the API server's words for refusing the workload's pods, if they are known."""
    if workload.kind == "Deployment":  # its status says when the refusal is over, which an Event does not
        return workload.progress.refusal if workload.progress else ""
    event = cluster.last_event(workload, "FailedCreate")
    return event.message if event else ""


def _has_a_hole(workload: Workload, pods: Collection[Pod]) -> bool:
    """Whether a StatefulSet lacks a pod between others. Its status hides that while a later one is not Ready."""
    if not (isinstance(workload, StatefulSet) and may_wait_for_old_pods(workload)):
        return False
    by_name = {pod.name: pod for pod in pods if not pod.finished}
    for number, name in enumerate(workload.pod_names()):
        if name not in by_name:
            return len(by_name) > number
        if by_name[name].unready:
            return False
    return False


def pods_not_made(cluster: Events, workload: Workload, pods: Collection[Pod]) -> At | None:
    """Says since when, at the earliest, a workload's controller has failed to make a pod that waits for no other."""
    found = not_created(workload, pods)
    if found is None and _has_a_hole(workload, pods) and refusal_of(cluster, workload):
        return At(Stage.NOT_CREATED, max(pod.created for pod in pods))
    return found


def why_it_waits(old: Pod) -> str:
    """Finishes a sentence that begins with the title of the pod's workload."""
    return f"makes no new pod until {old.name} has gone, which has been terminating since {iso(old.terminating_since)}."


def why_not_created(cluster: Events, workload: Workload) -> str:
    """Finishes a sentence that begins with the workload's title."""
    progress = workload.progress
    assert progress
    wanted = 1 if workload.replicas is None else workload.replicas
    if progress.unseen:
        return "has been changed or created, and its controller has not acted on that."
    lacks = "cannot make its next pod"
    if progress.missing:
        lacks = f"has {wanted - progress.missing:,} of {count(wanted, 'pod')}"
    if refusal := refusal_of(cluster, workload):
        return f'{lacks}. The API server refuses them: "{refusal}"'
    return f"{lacks}, and its controller is making no more. {no_reason(cluster, workload.namespace)}"


def scheduler_of(pod: Pod) -> str:
    return (pod.demands.scheduler if pod.demands else "") or "default-scheduler"


def why_not_scheduled(pod: Pod) -> str:
    """Finishes a sentence that begins with the pod's title."""
    if pod.unschedulable:
        return f'waits for {scheduler_of(pod)}, which last said: "{pod.unschedulable}"'
    return f"waits for {scheduler_of(pod)}, which has neither bound it nor refused it."


def start_failure(cluster: Events, pod: Pod) -> ClusterEvent | None:
    return cluster.last_event(pod, *_START_FAILURES)


def why_not_started(cluster: Events, pod: Pod) -> str:
    """Finishes a sentence that begins with the pod's title."""
    event = start_failure(cluster, pod)
    said = f'The cluster says: "{event.message}"' if event else no_reason(cluster, pod.namespace)
    return f"is bound to {pod.node}, and has not started. {said}"


def _stall_of_pod(cluster: Events, pod: Pod) -> tuple[Stage, str]:
    stage = stage_of(pod).stage
    who = title("Pod", pod.namespace, pod.name)
    if stage is Stage.NOT_SCHEDULED and pod.demands:
        return stage, f"{who} {why_not_scheduled(pod)}"
    node = cluster.node(pod.node)
    if stage in (Stage.NOT_STARTED, Stage.NOT_READY) and node and not node.node.ready:
        return stage, f"{who} is on {pod.node}, which is not Ready."
    if stage is Stage.NOT_STARTED:
        return stage, f"{who} {why_not_started(cluster, pod)}"
    if stage is Stage.NOT_READY:
        return stage, f"{who} is not Ready. Streamer does not judge an application's own health."
    if pod.failure:
        return stage, f'{who} has failed. Its kubelet says {pod.failure}: "{pod.failure_says}"'
    if pod.terminating_since:
        return stage, f"{who} has been terminating since {iso(pod.terminating_since)}."
    return stage, ""


def stall_of(cluster: Events, subject: Object, pods: Collection[Pod]) -> tuple[Stage | None, str]:
    """Returns the stage of a pod, or the earliest one at which a workload has a replica, and what keeps it there."""
    if isinstance(subject, Pod):
        return _stall_of_pod(cluster, subject)
    if not isinstance(subject, Workload):
        return None, ""
    who = title(subject.kind, subject.namespace, subject.name)
    if pods_not_made(cluster, subject, pods):
        return Stage.NOT_CREATED, f"{who} {why_not_created(cluster, subject)}"
    if old := old_pod_in_the_way(subject, pods):
        return Stage.NOT_CREATED, f"{who} {why_it_waits(old)}"
    short = subject.kind == "DaemonSet" and subject.progress and subject.progress.short
    if short and (refusal := refusal_of(cluster, subject)):
        return Stage.NOT_CREATED, f'The API server has refused pods of {who}: "{refusal}"'
    order = list(Stage)
    live = [pod for pod in pods if pod.live]
    behind = min(live, key=lambda pod: (order.index(stage_of(pod).stage), pod.name), default=None)
    if behind is None:
        return None, ""
    if stage_of(behind).stage is Stage.REFUSED:  # where a new pod would fit says nothing of this one
        waiting = title("Pod", behind.namespace, behind.name)
        return Stage.REFUSED, f'{waiting} has found no node. The scheduler says: "{behind.unschedulable}"'
    return _stall_of_pod(cluster, behind)
