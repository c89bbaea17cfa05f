"""Which workload a pod belongs to. ReplicaSets and Jobs are not read, so that goes by the name of the pod's owner."""

from streamer.model.objects import Object, Owner, Pod, Workload

KindAndName = tuple[str, str]

# These make their pods through an owner of another kind, which has their own name and a suffix.
_MAKES = {
    "Deployment": "ReplicaSet",
    "Rollout": "ReplicaSet",
    "CronJob": "Job",
    "DeploymentConfig": "ReplicationController",
}
_SUFFIX = 29000000  # stands for a ReplicaSet's hash, and for the minute after which a CronJob names its Job


def next_owner(kind: str, name: str, uid: str = "") -> Owner:
    """Returns the owner that a workload's next pod would have."""
    if kind in _MAKES:
        return Owner(_MAKES[kind], f"{name}-{_SUFFIX}")
    return Owner(kind, name, uid)


def _workloads_behind(owner: Owner) -> list[KindAndName]:
    """Returns the workload that an owner stands for and, if that is one run or release of another, the other too."""
    kind, name = owner.workload
    stem, _, suffix = name.rpartition("-")
    if stem and kind == "Job" and suffix.isdecimal() and len(suffix) == 8:
        return [(kind, name), ("CronJob", stem)]
    if stem and kind == "ReplicationController" and suffix.isdecimal():
        return [(kind, name), ("DeploymentConfig", stem)]
    return [(kind, name)]


def workload_name(obj: Object | None) -> str:
    """Returns `Kind/name` of a workload, or of a pod's. It is empty for anything else."""
    if isinstance(obj, Pod):
        return "/".join(obj.owner.workload) if obj.owner else ""
    return f"{obj.kind}/{obj.name}" if isinstance(obj, Workload) else ""


def lasting_workload(pod: Pod) -> KindAndName:
    """Returns what a pod belongs to, with the CronJob in place of one of its runs."""
    return _workloads_behind(pod.owner)[-1] if pod.owner else ("Pod", "")


def workload_names(kind: str, name: str) -> list[str]:
    """Lists each `Kind/name` by which a policy may name a workload. They are the same for a manifest and its pods."""
    if kind in ("Pod", "Node", "NodePool"):
        return [""]
    return ["/".join(each) for each in _workloads_behind(next_owner(kind, name))]


def makers_of(pod: Pod) -> set[KindAndName]:
    """Returns each object whose manifest may be the source of this pod."""
    found = {("Pod", pod.name)}
    if pod.owner:
        found |= {(pod.owner.kind, pod.owner.name), *_workloads_behind(pod.owner)}
    if pod.owner and pod.owner.kind == "ReplicaSet":
        found.add(("Rollout", pod.owner.workload[1]))
    return found


def ordinal_of(pod_name: str) -> int:
    """Returns the number at the end of the name of a StatefulSet's pod, or -1 if there is none."""
    number = pod_name.rpartition("-")[2]
    return int(number) if number.isdecimal() else -1
