"""Says in words why a replica stays at its stage. The rules, `why`, `explain` and the console share these."""

from typing import Protocol

from streamer.model.kinds import Kind
from streamer.model.objects import ClusterEvent, Pod, Workload
from streamer.model.text import count

_START_FAILURES = ("FailedCreatePodSandBox", "FailedAttachVolume", "FailedMount", "NetworkNotReady")


class Events(Protocol):
    def last_event(self, about: Pod | Workload, *reasons: str) -> ClusterEvent | None: ...
    def knows(self, kind: Kind, namespace: str) -> bool: ...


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


def why_not_created(cluster: Events, workload: Workload) -> str:
    """Finishes a sentence that begins with the workload's title."""
    progress = workload.progress
    assert progress
    wanted = 1 if workload.replicas is None else workload.replicas
    if progress.unseen:
        return "has been changed or created, and its controller has not acted on that."
    lacks = "cannot make the next pod of its rollout"
    if progress.missing:
        lacks = f"has {wanted - progress.missing:,} of {count(wanted, 'pod')}"
    if refusal := refusal_of(cluster, workload):
        return f'{lacks}. The API server refuses them: "{refusal}"'
    return f"{lacks}, and its controller is making no more. {no_reason(cluster, workload.namespace)}"


def scheduler_of(pod: Pod) -> str:
    return (pod.demands.scheduler if pod.demands else "") or "default-scheduler"


def why_not_scheduled(pod: Pod) -> str:
    """Finishes a sentence that begins with the pod's title."""
    said = f' It last said: "{pod.unschedulable}"' if pod.unschedulable else ""
    return f"waits for {scheduler_of(pod)}, which has neither bound it nor refused it.{said}"


def start_failure(cluster: Events, pod: Pod) -> ClusterEvent | None:
    return cluster.last_event(pod, *_START_FAILURES)


def why_not_started(cluster: Events, pod: Pod) -> str:
    """Finishes a sentence that begins with the pod's title."""
    event = start_failure(cluster, pod)
    said = f'The cluster says: "{event.message}"' if event else no_reason(cluster, pod.namespace)
    return f"is bound to {pod.node}, and has not started. {said}"
