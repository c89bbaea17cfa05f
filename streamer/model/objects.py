"""Cluster objects, trimmed to what bears on placement. Nothing else leaves the cluster."""

from functools import lru_cache
from typing import ClassVar, get_args
from weakref import WeakValueDictionary

from msgspec import Struct

from streamer.model.kinds import Kind

Name = tuple[str, str]  # namespace ("" outside any), name
OS, ARCH, ZONE = "kubernetes.io/os", "kubernetes.io/arch", "topology.kubernetes.io/zone"


class Value(Struct, frozen=True, gc=False, omit_defaults=True):
    """These never form cycles; keeping 150,000 pods out of the garbage collector's sight saves most of its work."""


class Taint(Value, frozen=True, order=True):
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"

    @property
    def aspect(self) -> str:
        """The name under which the history keeps changes to this taint."""
        return f"taint {self.key}:{self.effect}"


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    seconds: int | None = None

    def __str__(self) -> str:
        value = {"Exists": "", "Gt": f">{self.value}", "Lt": f"<{self.value}"}.get(self.operator, f'="{self.value}"')
        return f"{self.key or 'every key'}{value}{self.effect and ':'}{self.effect}"


class Requirement(Value, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        values = f" ({', '.join(value or repr('') for value in self.values)})" if self.values else ""
        return f"{self.key} {self.operator}{values}"


class Term(Value, frozen=True):
    """One alternative of a required node affinity: all of its requirements must hold."""

    expressions: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        return " and ".join(map(str, self.expressions + self.fields)) or "an empty term"


Selector = tuple[tuple[str, str], ...]


class Placement(Value, frozen=True, cache_hash=True):
    """What a pod, or a pod template, asks of a node. No affinity (null) accepts every node; an empty one, none."""

    selector: Selector = ()
    affinity: tuple[Term, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    priority_class: str = ""
    node_name: str = ""  # of a template; a pod's own is Pod.node


class Owner(Value, frozen=True, gc=True, weakref=True):
    kind: str
    name: str
    uid: str = ""

    @property
    def workload(self) -> tuple[str, str]:
        """The kind and name of the workload behind this owner. A ReplicaSet stands for its Deployment."""
        return ("Deployment", self.name.rpartition("-")[0]) if self.kind == "ReplicaSet" else (self.kind, self.name)


class _Object(Value, frozen=True, kw_only=True, tag_field="kind", tag=True):
    kind: ClassVar[Kind]
    name: str
    namespace: str = ""
    uid: str = ""
    created: int = 0


class Node(_Object, frozen=True, kw_only=True):
    kind = "Node"
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool = False
    ready_since: int = 0
    kubelet: str = ""
    unready_since: int = 0
    tainted_since: dict[str, int] = {}  # timeAdded, by the taint's aspect

    @property
    def platform(self) -> str:
        """The node's operating system and processor, such as `linux/amd64`."""
        return f"{self.labels.get(OS, '')}/{self.labels.get(ARCH, '')}"


class Pod(_Object, frozen=True, kw_only=True):
    kind = "Pod"
    node: str = ""
    placement: Placement = Placement()
    owner: Owner | None = None
    pinned: str = ""  # the node that a DaemonSet's controller made this pod for
    finished: bool = False  # Succeeded or Failed
    mirror: bool = False
    apiserver: bool = False  # a mirror pod with a kube-apiserver container
    debug: bool = False  # made by `oc debug`
    unschedulable: str = ""  # the scheduler's reason
    pull_fails: bool = False  # of any of its images

    @property
    def of_daemonset(self) -> bool:
        return self.owner is not None and self.owner.kind == "DaemonSet"

    @property
    def ordinary(self) -> bool:
        return not (self.finished or self.mirror or (self.owner is not None and self.owner.kind == "DaemonSet"))


class Namespace(_Object, frozen=True, kw_only=True):
    """An annotation that is present but empty differs from one that is absent (null)."""

    kind = "Namespace"
    upstream_selector: str | None = None  # scheduler.alpha.kubernetes.io/node-selector
    openshift_selector: str | None = None  # openshift.io/node-selector
    labels: dict[str, str] | None = None  # None in a log that did not keep them


class Workload(_Object, frozen=True, kw_only=True):
    placement: Placement = Placement()
    terminating: bool = False
    managed_by: str = ""  # whatever will undo a manual edit


class DaemonSet(Workload, frozen=True, kw_only=True):
    kind = "DaemonSet"


class Deployment(Workload, frozen=True, kw_only=True):
    kind = "Deployment"


class StatefulSet(Workload, frozen=True, kw_only=True):
    kind = "StatefulSet"


class Scheduler(_Object, frozen=True, kw_only=True):
    kind = "Scheduler"
    masters_schedulable: bool = False
    default_selector: str = ""
    policy_set: int = 0  # when mastersSchedulable was last written, as far as managedFields tells


Object = Node | Pod | Namespace | DaemonSet | Deployment | StatefulSet | Scheduler
FIELDS: dict[Kind, tuple[str, ...]] = {kind.kind: kind.__struct_fields__ for kind in get_args(Object)}
_owners: WeakValueDictionary[str, Owner] = WeakValueDictionary()  # weak, because every rollout brings new ones


def workload_name(obj: Object | None) -> str:
    """`Kind/name` of a workload, or of a pod's; empty for anything else."""
    if isinstance(obj, Pod):
        return "/".join(obj.owner.workload) if obj.owner else ""
    return f"{obj.kind}/{obj.name}" if isinstance(obj, Workload) else ""


def path(kind: str, namespace: str | None, name: str) -> str:
    return f"{kind}/{namespace}/{name}" if namespace else f"{kind}/{name}"


@lru_cache(maxsize=4096)
def shared_placement(placement: Placement) -> Placement:
    """Returns an equal placement that is already in memory, if there is one."""
    return placement


def shared_owner(owner: Owner) -> Owner:
    known = _owners.get(owner.uid)
    if known is None or known != owner:
        known = _owners[owner.uid] = owner
    return known
