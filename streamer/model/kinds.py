"""The one table of the kinds that Streamer reads. The watcher, dumps, audit events and the chart all follow it."""

import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal[
    "Scheduler", "Node", "Namespace", "DaemonSet", "Deployment", "StatefulSet", "Pod",
    "PersistentVolume", "PersistentVolumeClaim", "PodDisruptionBudget", "RuntimeClass", "CronJob", "NodePool", "Event",
    "ResourceQuota", "LimitRange", "PriorityClass", "StorageClass", "MachineConfigPool", "MachineSet", "Machine",
]  # fmt: skip


class Resource(NamedTuple):
    """Where a kind lives in the API, and what Streamer does without it."""

    group: str
    plural: str
    short: str = ""  # kubectl's short name
    namespaced: bool = False
    custom: bool = False  # only some clusters serve it, so discovery is asked first
    audited: bool = True  # its changes get an author. Of a pod, only the creation does.
    subresource: str = ""  # through which a write can change what we keep of it
    adds: str = ""  # set for an optional kind: what reading it would add. Being without one raises no alarm.
    best_effort: bool = False  # the cluster itself may drop these, so a missed one is no gap, and none is a change
    version: str = "v1"
    field_selector: str = ""  # spares us the objects that we would not keep

    @property
    def root(self) -> str:
        return f"/apis/{self.group}/{self.version}" if self.group else "/api/v1"

    @property
    def path(self) -> str:
        return f"{self.root}/{self.plural}"

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


_MACHINES = "machine.openshift.io"
_NEXT_NODES = "the taints that OpenShift gives a node"
_ADMISSION = "what admission adds to a new pod, or refuses"
# A field selector can only leave reasons out. These are the commonest of those that we do not keep.
_ROUTINE_REASONS = (
    "Scheduled", "Pulling", "Pulled", "Created", "Started", "Killing", "Unhealthy", "BackOff", "Failed",
    "FailedScheduling", "SuccessfulCreate", "SuccessfulDelete", "ScalingReplicaSet", "Completed", "SawCompletedJob",
    "AddedInterface",
    "SuccessfulAttachVolume", "SuccessfulRescale", "FailedGetResourceMetric", "DNSConfigForming", "LeaderElection",
)  # fmt: skip
RESOURCES: dict[Kind, Resource] = {
    "Scheduler": Resource("config.openshift.io", "schedulers", custom=True),
    "Node": Resource("", "nodes", "no", subresource="status"),
    "Namespace": Resource("", "namespaces", "ns"),
    "DaemonSet": Resource("apps", "daemonsets", "ds", namespaced=True),
    "Deployment": Resource("apps", "deployments", "deploy", namespaced=True, subresource="scale"),
    "StatefulSet": Resource("apps", "statefulsets", "sts", namespaced=True, subresource="scale"),
    "Pod": Resource("", "pods", "po", namespaced=True, audited=False),
    "PersistentVolume": Resource("", "persistentvolumes", "pv", audited=False, adds="where volumes tie pods down"),
    "PersistentVolumeClaim": Resource(
        "", "persistentvolumeclaims", "pvc", namespaced=True, audited=False, adds="where volumes tie pods down"
    ),
    "PodDisruptionBudget": Resource("policy", "poddisruptionbudgets", "pdb", namespaced=True, adds="blocked drains"),
    "RuntimeClass": Resource("node.k8s.io", "runtimeclasses", adds="the nodes that a sandboxed pod needs"),
    "CronJob": Resource("batch", "cronjobs", "cj", namespaced=True, adds="jobs that are not running just now"),
    "NodePool": Resource("karpenter.sh", "nodepools", custom=True, adds="the nodes that Karpenter may make"),
    "ResourceQuota": Resource("", "resourcequotas", "quota", namespaced=True, adds=_ADMISSION),
    "LimitRange": Resource("", "limitranges", "limits", namespaced=True, adds=_ADMISSION),
    "PriorityClass": Resource("scheduling.k8s.io", "priorityclasses", "pc", adds=_ADMISSION),
    "StorageClass": Resource("storage.k8s.io", "storageclasses", "sc", audited=False, adds="where new volumes can be"),
    "MachineConfigPool": Resource(
        "machineconfiguration.openshift.io", "machineconfigpools", "mcp", custom=True, adds="the batches of an upgrade"
    ),
    "MachineSet": Resource(_MACHINES, "machinesets", namespaced=True, custom=True, version="v1beta1", adds=_NEXT_NODES),
    "Machine": Resource(_MACHINES, "machines", namespaced=True, custom=True, version="v1beta1", adds=_NEXT_NODES),
    "Event": Resource(
        "",
        "events",
        "ev",
        namespaced=True,
        audited=False,
        adds="the cluster's own reasons for a pod that stalls or goes",
        best_effort=True,
        field_selector=",".join(f"reason!={reason}" for reason in _ROUTINE_REASONS),
    ),
}
KINDS: tuple[Kind, ...] = tuple(RESOURCES)
OPTIONAL_KINDS: tuple[Kind, ...] = tuple(kind for kind in KINDS if RESOURCES[kind].adds)
REQUIRED_KINDS: tuple[Kind, ...] = tuple(kind for kind in KINDS if kind not in OPTIONAL_KINDS)
AUDITED_KINDS: tuple[Kind, ...] = tuple(kind for kind in KINDS if RESOURCES[kind].audited)
CHANGING_KINDS: tuple[Kind, ...] = tuple(kind for kind in KINDS if not RESOURCES[kind].best_effort)
BY_PLURAL: dict[str, Kind] = {resource.plural: kind for kind, resource in RESOURCES.items()}
WORKLOAD_KINDS: dict[str, Kind] = {
    kind: kind for kind in ("DaemonSet", "Deployment", "StatefulSet")
}  # by an owner's kind


def kind_of(kind: str, api_version: str) -> Kind | None:
    """Returns None for a kind that is not ours. Other API groups have a Node or a Scheduler of their own."""
    group = api_version.rpartition("/")[0]
    for ours, resource in RESOURCES.items():
        if kind == ours and (
            not api_version or group == resource.group or (group, resource.group) == ("extensions", "apps")
        ):
            return ours
    return None


def _letters(kind: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", kind))).lower()


@lru_cache(maxsize=256)
def refuse_misspelling(kind: str, api_version: str, known: tuple[str, ...] = KINDS) -> None:
    """Raises ValueError for a kind that is a known one but for its case or punctuation.

    To pass over such an object, as over one of a foreign kind, could give an all-clear that is not true. Another
    project's API group may spell its own kinds as it likes.
    """
    group = api_version.rpartition("/")[0]
    if "." in group and all(group != resource.group for resource in RESOURCES.values()):
        return
    for meant in known:
        if kind != meant and _letters(kind) == meant.lower():
            raise ValueError(f"its kind is {kind[:50]!r}, and must be spelled {meant}")


def kind_named(word: str) -> Kind | None:
    """The kind that a user means by `Deployment`, `deployments` or `deploy`."""
    for kind, resource in RESOURCES.items():
        if word and word.lower() in (kind.lower(), resource.plural, resource.short):
            return kind
    return None


def required_only(by_kind: Mapping[Kind, str]) -> dict[Kind, str]:
    """Leaves the optional kinds out, since not seeing one of those is no blindness."""
    return {kind: text for kind, text in by_kind.items() if kind in REQUIRED_KINDS}


def what_reading_adds(kinds: Collection[Kind]) -> str:
    """Says what Streamer would also know with these optional kinds, as in "CronJobs (jobs that are not running)"."""
    by_gain: dict[str, list[str]] = {}
    for kind in OPTIONAL_KINDS:
        if kind in kinds:
            by_gain.setdefault(RESOURCES[kind].adds, []).append(RESOURCES[kind].plural)
    return "; ".join(f"{' and '.join(plurals)} ({gain})" for gain, plurals in by_gain.items())
