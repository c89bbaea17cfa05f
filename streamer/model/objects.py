"""Cluster objects, trimmed to what bears on placement. Nothing else leaves the cluster."""

from functools import cached_property, lru_cache
from sys import intern
from typing import ClassVar, get_args
from weakref import WeakValueDictionary

from msgspec import Struct

from streamer.model.kinds import Kind
from streamer.model.quantities import Amounts, share_of

Name = tuple[str, str]  # namespace ("" outside any), name
OS = "kubernetes.io/os"
ARCH = "kubernetes.io/arch"
ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
NODE_POOL = "karpenter.sh/nodepool"
MOST_PODS = 150_000  # the most pods that a cluster can hold
EVICTIONS = ("ScaleDown", "Evicted", "EvictedByVPA", "Descheduled")  # the reasons of the Events that evictors write
_STOPPED_WHILE_RUNNING = (
    "Evicted",
    "Terminated",
    "Preempting",
    "DeadlineExceeded",
    "NodeLost",
    "Shutdown",
    "NodeShutdown",
)


class Value(Struct, frozen=True, gc=False, omit_defaults=True):
    """A frozen value that forms no cycles. The garbage collector skips it, which saves most of the collector's work."""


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


LabelSelector = tuple[Requirement, ...] | None  # an empty one matches everything, and None nothing


class Port(Value, frozen=True, order=True):
    """A port of the node that a pod takes."""

    number: int
    protocol: str = "TCP"
    address: str = ""  # empty: every address

    @property
    def number_and_protocol(self) -> tuple[int, str]:
        return self.number, self.protocol

    def __str__(self) -> str:
        return f"{self.address}{self.address and ':'}{self.number}/{self.protocol}"


def describe_selector(selector: LabelSelector) -> str:
    if selector is None:
        return "no pod"
    clauses = [f"{r.key}={r.values[0]}" if r.operator == "In" and len(r.values) == 1 else str(r) for r in selector]
    return ", ".join(clauses) or "any label"


class PodTerm(Value, frozen=True, cache_hash=True):
    """One term of a required affinity or anti-affinity between pods."""

    key: str  # topologyKey
    selector: LabelSelector = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector = None
    same: tuple[str, ...] = ()  # matchLabelKeys
    different: tuple[str, ...] = ()  # mismatchLabelKeys

    def __str__(self) -> str:
        return f"{describe_selector(self.selector)} by {self.key}"


class Spread(Value, frozen=True):
    """A topology spread constraint with `DoNotSchedule`."""

    key: str  # topologyKey
    max_skew: int = 1
    selector: LabelSelector = None
    min_domains: int = 1
    ignores_affinity: bool = False  # nodeAffinityPolicy: Ignore
    honours_taints: bool = False  # nodeTaintsPolicy: Honor
    same: tuple[str, ...] = ()  # matchLabelKeys

    def __str__(self) -> str:
        least = f" and minDomains {self.min_domains}" if self.min_domains > 1 else ""
        return f"{describe_selector(self.selector)} by {self.key} with maxSkew {self.max_skew}{least}"


class Demands(Value, frozen=True, cache_hash=True):
    """What a pod, or a pod template, asks for beyond a node's labels and taints. The pods of a workload share one."""

    requests: Amounts = ()  # of the whole pod, as the scheduler adds them up
    ports: tuple[Port, ...] = ()
    near: tuple[PodTerm, ...] = ()  # podAffinity
    apart: tuple[PodTerm, ...] = ()  # podAntiAffinity
    spread: tuple[Spread, ...] = ()
    priority: int = 0
    never_preempts: bool = False
    gates: tuple[str, ...] = ()
    runtime_class: str = ""
    scheduler: str = ""  # empty for the default one
    devices: bool = False  # it has a resource claim
    limits: Amounts = ()  # of its containers together, which only a quota counts
    scratch: bool = False  # it has an emptyDir
    unmodelled: tuple[str, ...] = ()  # its fields that are a reason for doubt


NO_DEMANDS = Demands()
Traits = tuple[Selector, Demands | None]  # the labels and demands by which a policy may choose pods


class Container(Value, frozen=True):
    """What one container of a template states. A LimitRange fills in the rest."""

    requests: Amounts = ()
    limits: Amounts = ()
    init: bool = False  # it has ended before the others start


class Strategy(Value, frozen=True):
    """How a workload replaces its pods. The two limits are a number or a percentage."""

    type: str = "RollingUpdate"  # or Recreate, or OnDelete
    max_surge: str = "25%"
    max_unavailable: str = "25%"
    partition: int = 0

    def __str__(self) -> str:
        if self.type != "RollingUpdate":
            return self.type
        partition = f", partition {self.partition}" if self.partition else ""
        return f"maxSurge {self.max_surge}, maxUnavailable {self.max_unavailable}{partition}"

    def limits(self, replicas: int) -> tuple[int, int]:
        """How many pods there may be too many, and how many too few, during a rollout."""
        if self.type == "Recreate":
            return 0, replicas
        surge = share_of(self.max_surge, replicas, round_up=True)
        unavailable = share_of(self.max_unavailable, replicas, round_up=False)
        return surge, unavailable if surge or unavailable else 1


class Progress(Value, frozen=True):
    """What a workload's own status says of its pods. Counts that change all through a healthy rollout are left out."""

    missing: int = 0  # pods that it wants, that do not exist, and that wait for no other pod
    outdated: bool = False  # some of its pods are yet to be made from the latest template
    short: bool = False  # fewer pods are ready than it wants
    unseen: bool = False  # its controller has not seen its latest generation
    refusal: str = ""  # the message of its ReplicaFailure condition
    refused_since: int = 0
    written: int = 0  # the last sign that anybody wrote to it, kept only while it lacks pods or is unseen


class Owner(Value, frozen=True, gc=True, weakref=True, dict=True):
    kind: str
    name: str
    uid: str = ""
    loose: bool = False  # it is no controller, and so may not make the object again

    @cached_property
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
    allocatable: Amounts = ()  # empty if it is unknown
    unready_says: str = ""  # the message of its Ready condition
    deleting_since: int = 0
    machine: str = ""  # OpenShift's Machine, as namespace/name
    update: str = ""  # the state of its machine config unless that is Done, or Draining while a drain is pending
    update_says: str = ""  # the operator's reason for a failure

    @property
    def platform(self) -> str:
        """The node's operating system and processor, such as `linux/amd64`."""
        return f"{self.labels.get(OS, '')}/{self.labels.get(ARCH, '')}"


class Pod(_Object, frozen=True, kw_only=True):
    """A pod: what it asks of a node, where it is bound, and how far it has got in starting or ending."""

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
    no_such_platform: bool = False  # the pull error says that the image was not built for this node
    labels: Selector = ()
    demands: Demands | None = None  # None in a log that did not keep them
    claims: tuple[str, ...] = ()  # the names of its PersistentVolumeClaims
    unready: bool = False
    unready_since: int = 0  # kept only for a DaemonSet's pod
    refused_since: int = 0  # when the scheduler first called it Unschedulable
    terminating_since: int = 0
    unstarted_since: int = 0  # when it was bound or lost its sandbox, for as long as it has none
    starting: bool = False  # it has a node, and its phase is still Pending
    failure: str = ""  # the kubelet's reason for failing it, such as Evicted or OutOfcpu
    failure_says: str = ""
    disruption: str = ""  # the reason of its DisruptionTarget condition
    do_not_disrupt: bool = False  # Karpenter's annotation

    @property
    def priority(self) -> int:
        return self.demands.priority if self.demands else 0

    @property
    def traits(self) -> Traits:
        return self.labels, self.demands

    @property
    def live(self) -> bool:
        """Whether it has neither ended nor been told to."""
        return not (self.finished or self.terminating_since)

    @property
    def workload_key(self) -> tuple[str, str, str]:
        """The kind, namespace and name of its workload. A pod that has no owner is its own."""
        kind, name = self.owner.workload if self.owner else ("Pod", self.name)
        return kind, self.namespace, name

    @property
    def rejected(self) -> bool:
        """Whether its kubelet refused to run it. One that stops a running pod gives a few other reasons."""
        return bool(self.failure) and self.failure not in _STOPPED_WHILE_RUNNING

    @property
    def of_daemonset(self) -> bool:
        return self.owner is not None and self.owner.kind == "DaemonSet"

    @property
    def ordinary(self) -> bool:
        return not (self.finished or self.mirror or (self.owner is not None and self.owner.kind == "DaemonSet"))


class Namespace(_Object, frozen=True, kw_only=True):
    """What a namespace imposes on its pods. An empty annotation differs from one that is absent (null)."""

    kind = "Namespace"
    upstream_selector: str | None = None  # scheduler.alpha.kubernetes.io/node-selector
    openshift_selector: str | None = None  # openshift.io/node-selector
    labels: dict[str, str] | None = None  # None in a log that did not keep them
    default_tolerations: tuple[Toleration, ...] = ()
    permitted_tolerations: tuple[Toleration, ...] = ()  # none means any
    terminating: bool = False


class Workload(_Object, frozen=True, kw_only=True):
    placement: Placement = Placement()
    terminating: bool = False
    managed_by: str = ""  # whatever will undo a manual edit
    gitops: str = ""  # the tool that applies it from Git
    labels: Selector = ()  # these three are of its template
    demands: Demands | None = None
    claims: tuple[str, ...] = ()
    replicas: int | None = None  # None if it states none
    strategy: Strategy | None = None
    containers: tuple[Container, ...] = ()
    generation: int = 0
    fingerprint: str = ""  # a checksum of its whole template, which shows that an image or an annotation has changed
    paused: bool = False
    progress: Progress | None = None  # None if it has no status

    @property
    def traits(self) -> Traits:
        return self.labels, self.demands

    @property
    def pods_at_once(self) -> int | None:
        """How many pods it runs side by side, or None if it states no number."""
        return self.replicas


class DaemonSet(Workload, frozen=True, kw_only=True):
    kind = "DaemonSet"


class Deployment(Workload, frozen=True, kw_only=True):
    kind = "Deployment"


class StatefulSet(Workload, frozen=True, kw_only=True):
    kind = "StatefulSet"
    claim_templates: tuple[str, ...] = ()
    claim_classes: tuple[str | None, ...] = ()  # the StorageClass of each; None for the default one
    first_ordinal: int = 0
    revision: str = ""  # the controller-revision-hash of a pod that is made from its template
    in_order: bool = False  # OrderedReady: it makes a pod only while those before it are Ready

    def pod_names(self) -> list[str]:
        replicas = min(1 if self.replicas is None else self.replicas, MOST_PODS)
        return [f"{self.name}-{self.first_ordinal + number}" for number in range(replicas)]

    def claims_of(self, pod_name: str) -> tuple[str, ...]:
        return (*self.claims, *(f"{template}-{pod_name}" for template in self.claim_templates))


class CronJob(Workload, frozen=True, kw_only=True):
    kind = "CronJob"
    parallelism: int = 1  # of each of its Jobs

    @property
    def pods_at_once(self) -> int:
        return self.parallelism


class PersistentVolume(_Object, frozen=True, kw_only=True):
    kind = "PersistentVolume"
    affinity: tuple[Term, ...] | None = None
    zones: tuple[Requirement, ...] = ()  # from its zone and region labels


class PersistentVolumeClaim(_Object, frozen=True, kw_only=True):
    kind = "PersistentVolumeClaim"
    volume: str = ""  # empty until it is bound
    many_nodes: bool = False  # ReadWriteMany or ReadOnlyMany
    one_pod: bool = False  # ReadWriteOncePod
    storage_class: str | None = None
    terminating: bool = False


class PodDisruptionBudget(_Object, frozen=True, kw_only=True):
    kind = "PodDisruptionBudget"
    selector: LabelSelector = None
    min_available: str = ""  # a number or a percentage; empty if it is not set
    max_unavailable: str = ""
    lets_unready_go: bool = False  # unhealthyPodEvictionPolicy: AlwaysAllow
    uncountable: str = ""  # why its controller cannot count its pods
    operator: str = ""  # the object that owns it, as "Kind name"


class RuntimeClass(_Object, frozen=True, kw_only=True):
    kind = "RuntimeClass"
    placement: Placement = Placement()  # the selector and the tolerations that it adds to a pod
    overhead: Amounts = ()


class NodePool(_Object, frozen=True, kw_only=True):
    """What Karpenter's new nodes will be like."""

    kind = "NodePool"
    labels: dict[str, str] = {}
    requirements: tuple[Requirement, ...] = ()
    taints: tuple[Taint, ...] = ()
    gitops: str = ""
    idle: bool = False  # it is static, not Ready or being deleted, and so makes no node for a pod


class ResourceQuota(_Object, frozen=True, kw_only=True):
    """A namespace's limits and usage, by the quota's own names, such as `requests.cpu` and `pods`."""

    kind = "ResourceQuota"
    hard: Amounts = ()
    used: Amounts = ()
    scoped: bool = False  # it counts only some pods
    limits_claims: bool = False  # it also limits storage, or the number of claims


class LimitRange(_Object, frozen=True, kw_only=True):
    """What it says of containers."""

    kind = "LimitRange"
    default_requests: Amounts = ()
    default_limits: Amounts = ()
    least: Amounts = ()
    most: Amounts = ()
    says_more: bool = False  # it also limits whole pods, or ratios
    limits_claims: bool = False  # it also limits the size of a claim


class PriorityClass(_Object, frozen=True, kw_only=True):
    kind = "PriorityClass"
    priority: int = 0
    never_preempts: bool = False
    default: bool = False


class StorageClass(_Object, frozen=True, kw_only=True):
    kind = "StorageClass"
    affinity: tuple[Term, ...] | None = None  # allowedTopologies
    follows_the_pod: bool = False  # it makes a volume once a pod has been given a node, and there
    default: bool = False


class MachineConfigPool(_Object, frozen=True, kw_only=True):
    """The nodes that OpenShift updates together."""

    kind = "MachineConfigPool"
    selector: LabelSelector = None
    paused: bool = False
    max_unavailable: str = ""  # a number or a percentage; empty means 1


class _MachineSpec(_Object, frozen=True, kw_only=True):
    labels: dict[str, str] = {}  # these two are copied to the node
    taints: tuple[Taint, ...] = ()
    gitops: str = ""


class MachineSet(_MachineSpec, frozen=True, kw_only=True):
    """What OpenShift's new nodes will be like."""

    kind = "MachineSet"


class Machine(_MachineSpec, frozen=True, kw_only=True):
    """The OpenShift Machine behind a node. OpenShift puts back each of its taints that its node loses."""

    kind = "Machine"
    machine_set: str = ""


class Scheduler(_Object, frozen=True, kw_only=True):
    kind = "Scheduler"
    masters_schedulable: bool = False
    default_selector: str = ""
    policy_set: int = 0  # when mastersSchedulable was last written, as far as managedFields tells


class ClusterEvent(_Object, frozen=True, kw_only=True, tag="Event"):
    """What a controller or a kubelet has said of an object in its namespace. Its repeats are all equal."""

    kind = "Event"
    about_kind: str = ""
    about: str = ""  # the object's name
    about_uid: str = ""
    reason: str = ""  # empty for an Event that is not kept
    message: str = ""
    reporter: str = ""
    related: str = ""  # as Kind/namespace/name

    @property
    def subject(self) -> tuple[str, str, str]:
        """The kind, namespace and name of what it is about. A ReplicaSet stands for its Deployment."""
        kind, name = Owner(self.about_kind, self.about).workload
        return kind, self.namespace, name


Object = (
    Node | Pod | Namespace | DaemonSet | Deployment | StatefulSet | Scheduler
    | PersistentVolume | PersistentVolumeClaim | PodDisruptionBudget | RuntimeClass | CronJob | NodePool | ClusterEvent
    | ResourceQuota | LimitRange | PriorityClass | StorageClass | MachineConfigPool | MachineSet | Machine
)  # fmt: skip
FIELDS: dict[Kind, tuple[str, ...]] = {kind.kind: kind.__struct_fields__ for kind in get_args(Object)}
_owners: WeakValueDictionary[str, Owner] = WeakValueDictionary()  # weak, because every rollout brings new ones


def is_kept(obj: Object) -> bool:
    """Tells the objects that Streamer keeps from the Events that it has no use for."""
    return type(obj) is not ClusterEvent or bool(obj.reason)


def path(kind: str, namespace: str | None, name: str) -> str:
    return f"{kind}/{namespace}/{name}" if namespace else f"{kind}/{name}"


@lru_cache(maxsize=4096)
def shared_placement(placement: Placement) -> Placement:
    """Returns an equal placement that is already in memory, if there is one."""
    return placement


@lru_cache(maxsize=8192)
def shared_demands(demands: Demands) -> Demands:
    return demands


@lru_cache(maxsize=16384)
def _shared_pair(pair: tuple[str, str]) -> tuple[str, str]:
    return intern(pair[0]), pair[1]


@lru_cache(maxsize=8192)
def shared_labels(labels: Selector) -> Selector:
    """Returns the labels with each pair shared in memory. A StatefulSet's pods differ in only a label or two."""
    return tuple(map(_shared_pair, labels))


def shared_owner(owner: Owner) -> Owner:
    known = _owners.get(owner.uid)
    if known is None or known != owner:
        known = _owners[owner.uid] = owner
    return known
