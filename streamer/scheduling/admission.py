"""The pod that a template would become, once its controller has made it and admission has let it through."""

from collections.abc import Collection

from msgspec.structs import replace

from streamer.model.objects import (
    NO_DEMANDS,
    DaemonSet,
    Deployment,
    Owner,
    Placement,
    Pod,
    RuntimeClass,
    StatefulSet,
    Workload,
)
from streamer.model.quantities import added
from streamer.scheduling.applicant import Objects
from streamer.scheduling.daemonsets import as_daemon
from streamer.scheduling.taints import tolerated_keys

REVISION, TEMPLATE_HASH, POD_NAME = (
    "controller-revision-hash",
    "pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
)
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_MOST_REPLICAS = 150_000  # the most pods that a cluster can hold


def _with_runtime_class(pod: Pod, runtime: RuntimeClass) -> Pod:
    placement, demands = pod.placement, pod.demands or NO_DEMANDS
    placement = replace(
        placement,
        selector=tuple(sorted({*placement.selector, *runtime.placement.selector})),
        tolerations=tuple(dict.fromkeys(placement.tolerations + runtime.placement.tolerations)),
    )
    return replace(
        pod, placement=placement, demands=replace(demands, requests=added(demands.requests, runtime.overhead))
    )


def pod_from(workload: Workload, objects: Objects, name: str = "") -> Pod:
    """Makes a pod from the template alone, with what its RuntimeClass adds. It has no uid, since it does not exist."""
    name = name or f"{workload.name}-(new)"
    labels, claims = dict(workload.labels), workload.claims
    owner = Owner(workload.kind, workload.name, workload.uid) if isinstance(workload, DaemonSet | StatefulSet) else None
    if isinstance(workload, StatefulSet):
        labels[POD_NAME], claims = name, workload.claims_of(name)
    elif isinstance(workload, Deployment):
        labels[TEMPLATE_HASH], owner = "new", Owner("ReplicaSet", f"{workload.name}-new")
    demands = workload.demands
    if demands and workload.placement.priority_class in _SYSTEM_PRIORITIES:
        demands = replace(demands, priority=_SYSTEM_PRIORITIES[workload.placement.priority_class])
    pod = Pod(
        name=name,
        namespace=workload.namespace,
        placement=as_daemon(workload.placement) if isinstance(workload, DaemonSet) else workload.placement,
        owner=owner,
        labels=tuple(sorted(labels.items())),
        demands=demands,
        claims=claims,
    )
    runtime = objects.get("RuntimeClass", "", demands.runtime_class) if demands and demands.runtime_class else None
    return _with_runtime_class(pod, runtime) if runtime else pod


def pod_names(workload: StatefulSet) -> list[str]:
    replicas = min(1 if workload.replicas is None else workload.replicas, _MOST_REPLICAS)
    return [f"{workload.name}-{workload.first_ordinal + number}" for number in range(replicas)]


def is_current(pod: Pod, workload: Workload) -> bool:
    """Whether the pod can have been made from the template as it is now. Admission only ever adds to a pod."""
    revision = dict(pod.labels).get(REVISION) if isinstance(workload, StatefulSet) and workload.revision else None
    if isinstance(workload, StatefulSet) and revision not in (None, workload.revision):
        return False
    template, requests = workload.placement, dict((pod.demands or NO_DEMANDS).requests)
    return (
        set(template.selector) <= set(pod.placement.selector)
        and (template.affinity == pod.placement.affinity or bool(pod.pinned))
        and tolerated_keys(template) <= tolerated_keys(pod.placement)
        and all(requests.get(name, 0) >= amount for name, amount in (workload.demands or NO_DEMANDS).requests)
    )


def made_again(pod: Pod, placement: Placement | None = None) -> Pod:
    """The pod that a controller makes in place of this one, from the same template."""
    return Pod(
        name=pod.name,
        namespace=pod.namespace,
        created=pod.created,
        placement=placement or pod.placement,
        owner=pod.owner,
        pinned=pod.pinned,
        labels=pod.labels,
        demands=pod.demands,
        claims=pod.claims,
    )


def as_admitted(new: Pod, template: Pod, example: Pod) -> Pod:
    """Gives a new pod what admission gave to `example`, which was made from `template`.

    That is the tolerations and the priority, and whatever an injected sidecar asks for.
    """
    extra = [each for each in example.placement.tolerations if each not in template.placement.tolerations]
    tolerations = tuple(dict.fromkeys((*new.placement.tolerations, *extra)))
    new = replace(new, placement=replace(new.placement, tolerations=tolerations))
    if not (new.demands and template.demands and example.demands):
        return new
    asked = dict(template.demands.requests)
    injected = tuple(
        (name, more) for name, amount in example.demands.requests if (more := amount - asked.get(name, 0)) > 0
    )
    demands = replace(new.demands, requests=added(new.demands.requests, injected))
    if new.placement.priority_class == template.placement.priority_class:
        demands = replace(demands, priority=example.priority, never_preempts=example.demands.never_preempts)
    return replace(new, demands=demands)


def replica_named(pod: Pod, workload: StatefulSet, name: str) -> Pod:
    """Makes one of a StatefulSet's pods from any other."""
    labels = tuple(sorted((dict(pod.labels) | {POD_NAME: name}).items()))
    return replace(pod, name=name, labels=labels, claims=workload.claims_of(name))


def next_pod(workload: Workload, pods: Collection[Pod], objects: Objects, name: str = "") -> Pod:
    """The next pod that a workload would make. Its youngest pod, if that is current, shows what admission adds."""
    made = pod_from(workload, objects, name)
    youngest = max(pods, key=lambda pod: (pod.created, pod.name), default=None)
    if youngest is None or not is_current(youngest, workload):
        return made
    placement = made.placement if youngest.pinned else replace(youngest.placement, node_name=made.placement.node_name)
    like = replace(made_again(youngest, placement), name=made.name, pinned="")
    return replica_named(like, workload, made.name) if isinstance(workload, StatefulSet) else like
