"""Cluster objects, as the events hold them."""

from collections.abc import Callable
from functools import lru_cache, reduce
from operator import or_
from sys import intern
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from streamer.formats.codec import Stored, Undecodable, convert
from streamer.formats.copiers import copier
from streamer.model import objects as working
from streamer.model import quantities

Kind = Literal[
    "Scheduler", "Node", "Namespace", "DaemonSet", "Deployment", "StatefulSet", "Pod",
    "PersistentVolume", "PersistentVolumeClaim", "PodDisruptionBudget", "RuntimeClass", "CronJob", "NodePool", "Event",
    "ResourceQuota", "LimitRange", "PriorityClass", "StorageClass", "MachineConfigPool", "MachineSet", "Machine",
]  # fmt: skip
# A search index gives each path of a document one type. So no list mixes names and numbers, and the labels of pods,
# which are pairs, have another key than those of nodes, which are a map.
Amounts = str  # as `cpu=500,memory=1024`: cpu in thousandths, and all else in whole units
Labels = tuple[tuple[str, str], ...]


class _Value(Stored, frozen=True, omit_defaults=True):
    pass


class Taint(_Value, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(_Value, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    seconds: int | None = None


class Requirement(_Value, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Term(_Value, frozen=True):
    """One alternative of a required node affinity: all of its requirements must hold."""

    expressions: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()


class Placement(_Value, frozen=True):
    """What a pod, or a pod template, asks of a node. No affinity (null) accepts every node; an empty one, none."""

    selector: tuple[tuple[str, str], ...] = ()
    affinity: tuple[Term, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    priority_class: str = ""
    node_name: str = ""


LabelSelector = tuple[Requirement, ...] | None


class Port(_Value, frozen=True):
    number: int
    protocol: str = "TCP"
    address: str = ""


class PodTerm(_Value, frozen=True):
    """One term of a required affinity or anti-affinity between pods. No selector (null) matches no pod."""

    key: str
    selector: LabelSelector = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector = None
    same: tuple[str, ...] = ()
    different: tuple[str, ...] = ()


class Spread(_Value, frozen=True):
    """A topology spread constraint with `DoNotSchedule`."""

    key: str
    max_skew: int = 1
    selector: LabelSelector = None
    min_domains: int = 1
    ignores_affinity: bool = False
    honours_taints: bool = False
    same: tuple[str, ...] = ()


class Demands(_Value, frozen=True):
    """What a pod asks for beyond a node's labels and taints. Requests of cpu are in thousandths."""

    requests: Amounts = ""
    ports: tuple[Port, ...] = ()
    near: tuple[PodTerm, ...] = ()
    apart: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    priority: int = 0
    never_preempts: bool = False
    gates: tuple[str, ...] = ()
    runtime_class: str = ""
    scheduler: str = ""
    devices: bool = False
    limits: Amounts = ""
    scratch: bool = False
    unmodelled: tuple[str, ...] = ()


class Container(_Value, frozen=True):
    requests: Amounts = ""
    limits: Amounts = ""
    init: bool = False


class Strategy(_Value, frozen=True):
    type: str = "RollingUpdate"
    max_surge: str = "25%"
    max_unavailable: str = "25%"
    partition: int = 0


class Progress(_Value, frozen=True):
    """What a workload's own status says of its pods."""

    missing: int = 0
    outdated: bool = False
    short: bool = False
    unseen: bool = False
    refusal: str = ""
    refused_since: int = 0
    written: int = 0


class Owner(_Value, frozen=True):
    kind: str
    name: str
    uid: str = ""
    loose: bool = False


_ANYWHERE = Placement()


class _Object(_Value, frozen=True, kw_only=True, tag_field="kind", tag=True):
    kind: ClassVar[str]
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
    tainted_since: dict[str, int] = {}
    allocatable: Amounts = ""
    unready_says: str = ""
    deleting_since: int = 0
    machine: str = ""
    update: str = ""
    update_says: str = ""


class Pod(_Object, frozen=True, kw_only=True):
    kind = "Pod"
    node: str = ""
    placement: Placement = _ANYWHERE
    owner: Owner | None = None
    pinned: str = ""
    finished: bool = False
    mirror: bool = False
    apiserver: bool = False
    debug: bool = False
    unschedulable: str = ""
    pull_fails: bool = False
    no_such_platform: bool = False
    labels: Labels = field(default=(), name="pod_labels")
    demands: Demands | None = None
    claims: tuple[str, ...] = ()
    unready: bool = False
    unready_since: int = 0
    refused_since: int = 0
    terminating_since: int = 0
    unstarted_since: int = 0
    starting: bool = False
    failure: str = ""
    failure_says: str = ""
    disruption: str = ""
    do_not_disrupt: bool = False


class Namespace(_Object, frozen=True, kw_only=True):
    """What a namespace imposes on its pods. An empty annotation differs from one that is absent (null)."""

    kind = "Namespace"
    upstream_selector: str | None = None
    openshift_selector: str | None = None
    labels: dict[str, str] | None = None
    default_tolerations: tuple[Toleration, ...] = ()
    permitted_tolerations: tuple[Toleration, ...] = ()
    terminating: bool = False


class _Workload(_Object, frozen=True, kw_only=True):
    placement: Placement = _ANYWHERE
    terminating: bool = False
    managed_by: str = ""
    gitops: str = ""
    labels: Labels = field(default=(), name="pod_labels")
    demands: Demands | None = None
    claims: tuple[str, ...] = ()
    replicas: int | None = None
    strategy: Strategy | None = None
    containers: tuple[Container, ...] = ()
    generation: int = 0
    fingerprint: str = ""
    paused: bool = False
    progress: Progress | None = None


class DaemonSet(_Workload, frozen=True, kw_only=True):
    kind = "DaemonSet"


class Deployment(_Workload, frozen=True, kw_only=True):
    kind = "Deployment"


class StatefulSet(_Workload, frozen=True, kw_only=True):
    kind = "StatefulSet"
    claim_templates: tuple[str, ...] = ()
    claim_classes: tuple[str | None, ...] = ()
    first_ordinal: int = 0
    revision: str = ""
    in_order: bool = False


class CronJob(_Workload, frozen=True, kw_only=True):
    kind = "CronJob"
    parallelism: int = 1


class PersistentVolume(_Object, frozen=True, kw_only=True):
    kind = "PersistentVolume"
    affinity: tuple[Term, ...] | None = None
    zones: tuple[Requirement, ...] = ()


class PersistentVolumeClaim(_Object, frozen=True, kw_only=True):
    kind = "PersistentVolumeClaim"
    volume: str = ""
    many_nodes: bool = False
    one_pod: bool = False
    storage_class: str | None = None
    terminating: bool = False


class PodDisruptionBudget(_Object, frozen=True, kw_only=True):
    kind = "PodDisruptionBudget"
    selector: LabelSelector = None
    min_available: str = ""
    max_unavailable: str = ""
    lets_unready_go: bool = False
    uncountable: str = ""
    operator: str = ""


class RuntimeClass(_Object, frozen=True, kw_only=True):
    kind = "RuntimeClass"
    placement: Placement = _ANYWHERE
    overhead: Amounts = ""


class NodePool(_Object, frozen=True, kw_only=True):
    kind = "NodePool"
    labels: dict[str, str] = {}
    requirements: tuple[Requirement, ...] = ()
    taints: tuple[Taint, ...] = ()
    gitops: str = ""
    idle: bool = False


class ResourceQuota(_Object, frozen=True, kw_only=True):
    kind = "ResourceQuota"
    hard: Amounts = ""
    used: Amounts = ""
    scoped: bool = False
    limits_claims: bool = False


class LimitRange(_Object, frozen=True, kw_only=True):
    kind = "LimitRange"
    default_requests: Amounts = ""
    default_limits: Amounts = ""
    least: Amounts = ""
    most: Amounts = ""
    says_more: bool = False
    limits_claims: bool = False


class PriorityClass(_Object, frozen=True, kw_only=True):
    kind = "PriorityClass"
    priority: int = 0
    never_preempts: bool = False
    default: bool = False


class StorageClass(_Object, frozen=True, kw_only=True):
    kind = "StorageClass"
    affinity: tuple[Term, ...] | None = None
    follows_the_pod: bool = False
    default: bool = False


class MachineConfigPool(_Object, frozen=True, kw_only=True):
    kind = "MachineConfigPool"
    selector: LabelSelector = None
    paused: bool = False
    max_unavailable: str = ""


class _MachineSpec(_Object, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    gitops: str = ""


class MachineSet(_MachineSpec, frozen=True, kw_only=True):
    kind = "MachineSet"


class Machine(_MachineSpec, frozen=True, kw_only=True):
    kind = "Machine"
    machine_set: str = ""


class Scheduler(_Object, frozen=True, kw_only=True):
    kind = "Scheduler"
    masters_schedulable: bool = False
    default_selector: str = ""
    policy_set: int = 0


class ClusterEvent(_Object, frozen=True, kw_only=True, tag="Event"):
    """What a controller or a kubelet has said of an object in its namespace."""

    kind = "Event"
    about_kind: str = ""
    about: str = ""
    about_uid: str = ""
    reason: str = ""
    message: str = ""
    reporter: str = ""
    related: str = ""


Object = (
    Node | Pod | Namespace | DaemonSet | Deployment | StatefulSet | Scheduler
    | PersistentVolume | PersistentVolumeClaim | PodDisruptionBudget | RuntimeClass | CronJob | NodePool | ClusterEvent
    | ResourceQuota | LimitRange | PriorityClass | StorageClass | MachineConfigPool | MachineSet | Machine
)  # fmt: skip


class PodAsRead(Pod, frozen=True, kw_only=True, tag="Pod"):
    """A stored pod whose shared parts are still bytes. Each is decoded once for all the siblings that have it."""

    placement: Raw = Raw(b"{}")  # type: ignore[assignment]
    owner: Raw = Raw(b"null")  # type: ignore[assignment]
    labels: Raw = field(default=Raw(b"[]"), name="pod_labels")  # type: ignore[assignment]
    demands: Raw = Raw(b"null")  # type: ignore[assignment]


if TYPE_CHECKING:
    ObjectAsRead = Object
else:
    ObjectAsRead = reduce(or_, (PodAsRead if each is Pod else each for each in get_args(Object)))
# The fields that hold amounts.
_OF_DEMANDS = ("requests", "limits")
_AMOUNTS = {
    "Node": ("allocatable",),
    "RuntimeClass": ("overhead",),
    "ResourceQuota": ("hard", "used"),
    "LimitRange": ("default_requests", "default_limits", "least", "most"),
}
_STORED: dict[str, type[Object]] = {kind.kind: kind for kind in get_args(Object)}
_WORKING: dict[str, type[working.Object]] = {kind.kind: kind for kind in get_args(working.Object)}


def _part(data: bytes, stored: Any) -> Any:
    try:
        return msgspec.json.decode(data, type=stored)
    except ValueError as error:
        raise Undecodable(f"in a pod: {error}") from None


@lru_cache(maxsize=4096)
def _stored_placement(placement: working.Placement) -> Placement:
    stored = convert(placement, Placement)
    return _ANYWHERE if stored == _ANYWHERE else stored  # only the default itself is left out


@lru_cache(maxsize=4096)
def _working_placement(placement: bytes) -> working.Placement:
    return working.shared_placement(convert(_part(placement, Placement), working.Placement))


@lru_cache(maxsize=4096)
def _stored_amounts(amounts: quantities.Amounts) -> Amounts:
    return ",".join(f"{resource}={amount}" for resource, amount in amounts)


@lru_cache(maxsize=4096)
def _working_amounts(amounts: Amounts) -> quantities.Amounts:
    pairs = (pair.rpartition("=") for pair in amounts.split(",") if pair)
    try:
        return tuple((intern(resource), int(amount)) for resource, _, amount in pairs)
    except ValueError:
        raise Undecodable(f"{amounts[:50]!r} is no list of amounts") from None


@lru_cache(maxsize=4096)
def _stored_demands(demands: working.Demands) -> Demands:
    return convert(_with_each(demands, _OF_DEMANDS, _stored_amounts), Demands)


@lru_cache(maxsize=4096)
def _working_demands(demands: Demands) -> working.Demands:
    return working.shared_demands(convert(_with_each(demands, _OF_DEMANDS, _working_amounts), working.Demands))


def _with_each(obj: Any, fields: tuple[str, ...], translate: Callable[[Any], Any]) -> Any:
    return replace(obj, **{name: translate(getattr(obj, name)) for name in fields})


def _with_amounts(obj: Any, amounts: Callable[[Any], Any], demands: Callable[[Any], Any]) -> Any:
    """Puts the fields that `convert` cannot translate into the form that it is about to expect."""
    if obj.kind in _AMOUNTS:
        return _with_each(obj, _AMOUNTS[obj.kind], amounts)
    if getattr(obj, "demands", None) is not None:
        containers = tuple(_with_each(each, _OF_DEMANDS, amounts) for each in obj.containers)
        return replace(obj, demands=demands(obj.demands), containers=containers)
    return obj


@lru_cache(maxsize=1024)
def _working_terms(terms: tuple[Term, ...]) -> tuple[working.Term, ...]:
    return convert(terms, tuple[working.Term, ...])


@lru_cache(maxsize=512)
def _working_owner(owner: bytes) -> working.Owner | None:
    stored = _part(owner, Owner | None)
    return stored and working.shared_owner(convert(stored, working.Owner))


@lru_cache(maxsize=512)
def _working_labels(labels: bytes) -> working.Selector:
    return working.shared_labels(_part(labels, Labels))


@lru_cache(maxsize=4096)
def _working_demands_of_pod(demands: bytes) -> working.Demands | None:
    stored = _part(demands, Demands | None)
    return stored and _working_demands(stored)


def _stored_owner(owner: working.Owner) -> Owner:
    return Owner(owner.kind, owner.name, owner.uid, owner.loose)


_stored_pod = copier(Pod, {"placement": [_stored_placement], "owner": [_stored_owner], "demands": [_stored_demands]})
_working_pod = copier(
    working.Pod,
    {
        **{name: [intern] for name in ("namespace", "node", "pinned")},
        "placement": [bytes, _working_placement],
        "owner": [bytes, _working_owner],
        "labels": [bytes, _working_labels],
        "demands": [bytes, _working_demands_of_pod],
    },
)


def to_stored(obj: working.Object) -> Object:
    stored: Object
    if type(obj) is working.Pod:
        stored = _stored_pod(obj)
    else:
        stored = convert(_with_amounts(obj, _stored_amounts, _stored_demands), _STORED[obj.kind])
    return stored


def to_working(obj: ObjectAsRead) -> working.Object:
    """Returns the working form, in which pods and nodes share what their siblings have too: two thirds of a pod."""
    if type(obj) is PodAsRead:
        pod: working.Pod = _working_pod(obj)
        return pod
    if type(obj) is Node:
        obj = replace(obj, labels={intern(key): intern(value) for key, value in obj.labels.items()})
    if type(obj) is PersistentVolume and obj.affinity:
        return replace(convert(obj, working.PersistentVolume), affinity=_working_terms(obj.affinity))
    return convert(_with_amounts(obj, _working_amounts, _working_demands), _WORKING[obj.kind])
