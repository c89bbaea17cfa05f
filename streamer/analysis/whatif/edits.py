"""The workloads that a pull request adds or changes, and the pods that they would make."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from streamer.engine.state.cluster import ClusterState
from streamer.model.kinds import kind_of
from streamer.model.objects import Owner, Pod, Workload
from streamer.model.snapshot import Images, Key, Manifests
from streamer.scheduling.admission import as_admitted, is_current, made_again, pod_from

_MAKES = {
    "Deployment": "ReplicaSet",
    "Rollout": "ReplicaSet",
    "CronJob": "Job",
    "DeploymentConfig": "ReplicationController",
}
_NUMBERED = ("CronJob", "DeploymentConfig")  # they add a number to their name, and the others a hash
_SERIAL = 29000000  # a CronJob's is its minute since 1970


class Edit(NamedTuple):
    key: Key
    workload: Workload  # as it would be
    pods: list[Pod]  # those that it has today
    old: Pod | None  # the pod that it makes today; None for a workload that is new
    new: Pod  # the pod that it would make
    replaces: bool  # its pods would be replaced, and not only scaled


def _owner_of_pods(key: Key, workload: Workload) -> Owner | None:
    """The owner that a real pod would have, since the policy goes by that."""
    kind, _, name = key
    if kind in _MAKES:
        return Owner(_MAKES[kind], f"{name}-{_SERIAL}")
    return None if kind == "Pod" else Owner(kind, name, workload.uid)


def _makers(pod: Pod) -> Iterator[Key]:
    """What may have made its owner, by that owner's name."""
    for maker, made in _MAKES.items():
        if pod.owner and pod.owner.kind == made:
            name, _, suffix = pod.owner.name.rpartition("-")
            if suffix.isdigit() or maker not in _NUMBERED:
                yield maker, pod.namespace, name


def _as_workload(pod: Pod) -> Workload:
    placement = replace(pod.placement, node_name=pod.node)
    return Workload(
        name=pod.name,
        namespace=pod.namespace,
        placement=placement,
        labels=pod.labels,
        demands=pod.demands,
        claims=pod.claims,
    )


def _template(workload: Workload) -> object:
    return workload.placement, workload.demands, workload.labels, workload.claims


def _pod_of(key: Key, workload: Workload, state: ClusterState, priorities: Mapping[str, int]) -> Pod:
    pod = replace(pod_from(workload, state), owner=_owner_of_pods(key, workload))
    if pod.demands:  # whatever set a gate is taken to lift it
        priority = priorities.get(pod.placement.priority_class, pod.priority)
        pod = replace(pod, demands=replace(pod.demands, gates=(), priority=priority))
    return pod


def edits(before: ClusterState, after: ClusterState, manifests: Manifests, images: Images) -> list[Edit]:
    """`images` are those of today's workloads. Where they are unknown, as in a log, they are taken to change."""
    wanted: dict[Key, Workload] = {**manifests.templates}
    for key, obj in manifests.objects.items():
        if isinstance(obj, Pod | Workload):
            wanted[key] = _as_workload(obj) if isinstance(obj, Pod) else after.get(obj.kind, *key[1:])
    owned: dict[Key, list[Pod]] = {key: [] for key in wanted}
    namespaces = {namespace for _, namespace, _ in wanted}
    priorities = {}  # PriorityClasses are not read, but any pod of one shows its value
    for pod in before.objects["Pod"].values() if wanted else ():
        if pod.placement.priority_class:
            priorities[pod.placement.priority_class] = pod.priority
        if pod.namespace in namespaces and not pod.finished:
            for each in {pod.workload_key, *_makers(pod), ("Pod", pod.namespace, pod.name)} & owned.keys():
                owned[each].append(pod)
    found = []
    for key, workload in wanted.items():
        kind, pods = kind_of(key[0], ""), owned[key]
        known: Workload | None = before.get(kind, *key[1:]) if kind and kind != "Pod" else None
        new, old, replaces = _pod_of(key, workload, after, priorities), None, True
        if known:
            old = _pod_of(key, known, before, priorities)
            replaces = _template(known) != _template(workload) or images.get(key) != manifests.images.get(key)
            if example := next((pod for pod in pods if is_current(pod, known)), None):
                new, old = as_admitted(new, old, example), as_admitted(old, old, example)
                new = new if replaces else replace(new, labels=example.labels)
        elif pods:
            old = made_again(pods[-1])
        if replaces or (known and known.replicas != workload.replicas):
            found.append(Edit(key, workload, pods, old, new, replaces))
    return found
