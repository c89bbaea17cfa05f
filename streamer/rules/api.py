"""What a rule is, and what it may ask. A rule looks at one subject now; holds, ids and storage are the engine's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from streamer.model.checkpoint import FormerNode, Rejection, UnguardedPeriod
from streamer.model.departures import Going
from streamer.model.kinds import Kind
from streamer.model.objects import (
    ClusterEvent,
    DaemonSet,
    Deployment,
    MachineSet,
    NodePool,
    Object,
    Placement,
    Pod,
    Scheduler,
    StatefulSet,
    Taint,
    Traits,
    Workload,
)
from streamer.model.settings import RequiredDaemonSet, Settings
from streamer.model.times import GRACE, SETTLE
from streamer.model.violations import Cause, Finding, Violation
from streamer.policy.nodes import NodeFacts
from streamer.policy.verdicts import Surroundings
from streamer.rules.prospects import Harm, Prospect
from streamer.scheduling.budgets import Allowance
from streamer.scheduling.daemonsets import Daemon
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.imposed import Imposed
from streamer.scheduling.judge import Refusal
from streamer.scheduling.node_sets import NodeSets
from streamer.scheduling.pod_request import Needs

__all__ = [
    "Arrival",
    "ByEligibility",
    "Check",
    "Cluster",
    "Daemon",
    "Finding",
    "OnMasters",
    "Pair",
    "Replica",
    "Rule",
    "Rules",
    "Scope",
]


class Pair(Struct, frozen=True, gc=False):
    """A DaemonSet and a node."""

    daemon: Daemon
    node: NodeFacts
    refusal: Refusal | None  # None: eligible, transient taints aside
    has_pod: bool | None  # a live one, bound there; None when the namespace's pods are unknown
    required: RequiredDaemonSet | None = None  # the entry of the policy that wants it there


class TrialPod(Pod, frozen=True, kw_only=True):
    """A pod that does not exist. `whatif` makes it, to learn what the rules would say of a workload's new pods."""

    workload: tuple[str, str, str]  # kind, namespace and name
    made_with: Traits = ((), None)  # not in its own fields, since it must take no room and count for no budget

    @property
    def traits(self) -> Traits:
        return self.made_with


class Arrival(NamedTuple):
    """How a pod came to be in a pool."""

    cause: Cause | None
    preset: bool = False  # created with nodeName, so no scheduler was asked
    while_schedulable: bool = False  # before the pool was reserved
    while_cordoned: bool = False
    lacked: tuple[Taint, ...] = ()  # the guards that its node was missing then
    joined: bool = False  # the pod was there first, and its node came into the pool
    seen: bool = False  # the log shows it landing in the pool


class Replica(NamedTuple):
    """What some of a workload's live pods have in common."""

    owner: str  # a Deployment has a ReplicaSet for each version
    placement: Placement
    platform: str | None  # of their nodes; None for those that are not bound
    pull_fails: bool


Q = TypeVar("Q", bound=Hashable)
A = TypeVar("A")


class Cluster(Surroundings, Protocol):
    """All that a rule may ask. The engine notes what a verdict has read, and asks again when any of that changes."""

    @property
    def scheduler(self) -> Scheduler | None: ...

    @property
    def has_history(self) -> bool:
        """Whether the cluster was watched for a while. If not, all that is known is one dump."""

    @property
    def all_nodes_known(self) -> bool: ...
    @property
    def masters_only(self) -> bool: ...
    def node(self, name: str) -> NodeFacts | None: ...
    def node_of(self, subject: Pod | Pair) -> NodeFacts:
        """The node of the bound pod, or of the DaemonSet, that the rule is asked about."""

    def nodes(self) -> Collection[NodeFacts]:
        """Every node. A verdict that reads these is asked again when any changes: in `holds`, prefer `any_node`."""

    def any_node(self, test: Callable[[Q, NodeFacts], bool], about: Q) -> bool:
        """Whether `test(about, node)` is true of some node. `test` must depend on its arguments alone.

        Each distinct question costs one scan, and is then kept up to date, so let subjects share it, as in
        `any_node(cordoned_in, zone)`.
        """

    def survey(self, look: Callable[["Cluster", Q], A], about: Q) -> A:
        """Calls `look`, and shares its answer until a node changes. It may read only nodes and their history."""

    def pool(self, name: str) -> list[NodeFacts]: ...
    def masters(self) -> list[NodeFacts]: ...

    def pods_on(self, node: str) -> Iterable[Pod]: ...
    def daemons(self) -> Iterable[Daemon]: ...
    def daemon_pods(self, daemonset: DaemonSet, node: str) -> Sequence[Pod]:
        """The DaemonSet's pods that are bound to the node, or were made for it and still wait."""

    def workload_of(self, pod: Pod) -> DaemonSet | Deployment | StatefulSet | None: ...
    def replicas(self, of: Pod | Workload) -> Collection[Replica]:
        """The distinct sorts of live pod that a workload has, in no order. A pod stands for its workload."""

    def hosts(self, of: Pod | Workload) -> list[str]:
        """The nodes that those pods are on."""

    def pods_of(self, workload: Workload) -> Collection[Pod]:
        """The pods of a Deployment or a StatefulSet that have not finished, in no order."""

    def terminating_pods_of(self, workload: Workload) -> Collection[Pod]:
        """Those of its pods that have been told to go and are still there, finished or not."""

    def spread_over(self, workload: Workload, label: str) -> bool:
        """Whether two of its live pods are on nodes that differ in that label or, given none, on different nodes."""

    def get(self, kind: Kind, namespace: str, name: str) -> Any:
        """An object of any kind but Node, Pod and Namespace. None if it does not exist, or was not read."""

    def last_event(self, about: Pod | Workload, *reasons: str) -> ClusterEvent | None:
        """The newest Event about it with one of these reasons. It may be stale, so it explains and never proves."""

    def newest_bound_by(self, scheduler: str) -> int | None:
        """When the newest pod was created that a scheduler has bound. It is for `describe`, as `why` is."""

    def rejections(self, node: str) -> list[Rejection]:
        """The pods that the node's kubelet has refused lately, oldest first."""

    def every(self, kind: Kind, namespace: str) -> Sequence[Any]:
        """The objects of an optional kind in one namespace, by name. It is not for volumes, claims or Events."""

    def allowances(self, pod: Pod) -> list[Allowance]:
        """What each budget that covers the pod allows now."""

    def node_sets(self) -> NodeSets:
        """The same nodes as `nodes`, for a question about all of them at once."""

    def why(self, pod: Pod) -> Explanation:
        """Where the scheduler would put the pod now.

        Any change at all can alter that, so it is for `describe` and `cause`, and not for `holds`.
        """

    def fits_without(self, pod: Pod, others: Collection[Pod]) -> bool:
        """Whether some node would take the pod now, if those others were gone. It is for `describe`, as `why` is."""

    def imposed(self, namespace: str) -> Imposed | None: ...

    # What the log has shown. In a snapshot it has shown nothing.

    def change(self, obj: Object | None, *aspects: str) -> Cause | None:
        """The latest change to any of these aspects of the object, or its creation. For a node, pass `facts.node`.

        Aspects are such as `label zone`, `taint gpu:NoSchedule` and `cordon`; `model/differences.py` has all.
        """

    def former_node(self, wish: Needs | Placement) -> FormerNode | None:
        """The last node that accepted it and has been relabelled or deleted since, as that node was before."""

    def last_node(self, wish: Needs | Placement) -> FormerNode | None:
        """As `former_node`, but None while some node still accepts it."""

    def short_since(self, workload: Deployment | StatefulSet) -> int | None:
        """When it came to lack pods, or its controller last got anywhere with them."""

    def departures(self, workload: Deployment | StatefulSet) -> Sequence[Going]:
        """The latest few of its pods that went although it wanted them and that still matter, oldest first."""

    def stamped(self, stamp: int) -> int:
        """Turns one of an object's own timestamps into the log's time."""

    def since(self, obj: Object, aspect: str, stamp: int) -> int:
        """When an age counts from: the change to that aspect, or else the object's own stamp, or the log's start."""

    def passed(self, moment: int) -> bool:
        """Whether the log's time has reached that moment. If not, the verdict is asked for again then."""

    def arrival(self, pod: Pod, pool: str) -> Arrival: ...
    def unguarded_periods(self, node: str, pool: str) -> list[UnguardedPeriod]:
        """The latest few periods in which the node lacked a guard of that pool, oldest first."""


class Scope(Enum):
    """What a check is asked about, and is given as its subject."""

    NODE = "a node: NodeFacts"
    BOUND_POD = "a live pod on a node, mirror pods aside: Pod"
    STARTING_POD = "such a pod that has no sandbox, or whose image cannot be pulled: Pod"
    PENDING_POD = "an unbound pod, a DaemonSet's aside: Pod"
    WORKLOAD = "a Deployment or StatefulSet"
    NODE_POOL = "what makes nodes: a NodePool or a MachineSet"
    DAEMONSET = "a DaemonSet: Daemon"
    DAEMONSET_ON_NODE = "each DaemonSet with each node: Pair"
    ABSENT_DAEMONSET = "one that the policy requires, and that does not exist: RequiredDaemonSet"


# For each scope: the kinds of its subjects, and whether a node goes with them.
_SHAPES: dict[Scope, tuple[tuple[Kind, ...], bool]] = {
    Scope.NODE: (("Node",), True),
    Scope.BOUND_POD: (("Pod",), True),
    Scope.STARTING_POD: (("Pod",), True),
    Scope.PENDING_POD: (("Pod",), False),
    Scope.WORKLOAD: (("Deployment", "StatefulSet"), False),
    Scope.NODE_POOL: (("NodePool", "MachineSet"), False),
    Scope.DAEMONSET_ON_NODE: (("DaemonSet",), True),
    Scope.DAEMONSET: (("DaemonSet",), False),
    Scope.ABSENT_DAEMONSET: (("DaemonSet",), False),
}
S = TypeVar("S", NodeFacts, Pod, Deployment | StatefulSet, Daemon, Pair, RequiredDaemonSet, NodePool | MachineSet)


class Check(ABC, Generic[S]):
    """One clause of a rule. `holds` runs on every relevant change, so it is cheap; `describe` runs once."""

    scope: ClassVar[Scope]
    needs: ClassVar[tuple[Kind, ...]]  # a source that lacks one of these is not judged by this check
    self_mending: ClassVar[bool] = False  # the cluster is given a grace to mend this, not just time to settle
    cause_may_follow: ClassVar[bool] = False  # the cause is another kind's event, so ask again after the hold
    may_be_deliberate: ClassVar[bool] = False  # `check` then prints the exception that would accept it
    with_daemon_pods: ClassVar[bool] = False  # a check of pending pods is asked about those of DaemonSets too

    def __init__(self, rule: str) -> None:
        self.rule = rule

    @property
    def shapes(self) -> list[tuple[Kind, bool]]:
        """Each kind of subject that it reports, and whether a node goes with it."""
        kinds, on_node = _SHAPES[self.scope]
        return [(kind, on_node) for kind in kinds]

    def wanted(self, settings: Settings, /) -> bool:
        """Whether these settings give the check anything to do. If not, the engine skips it."""
        return True

    def applies_to(self, node: NodeFacts, /) -> bool:
        """Returns False to spare the check a node, and every pod and DaemonSet on it."""
        return True

    def depends_on(self, node: NodeFacts, /) -> object:
        """For a check of the pods or DaemonSets on a node: all that its verdict takes from that node.

        It is asked again only if that changes. The labels that make a DaemonSet eligible or required go without saying.
        """
        return node

    @abstractmethod
    def holds(self, cluster: Cluster, subject: S, /) -> bool: ...

    @abstractmethod
    def describe(self, cluster: Cluster, subject: S, /) -> Finding: ...

    def cause(self, cluster: Cluster, subject: S, /) -> Cause | None:
        """Returns the change to blame, at the moment when `holds` turns true. `latest` chooses among several."""
        return None

    def wait(self, cluster: Cluster, subject: S, /) -> int:
        """How long a finding must last before it opens."""
        return GRACE if self.self_mending else SETTLE

    def may_open(self, cluster: Cluster, subject: S, /) -> bool:
        """Whether a finding may open. False does not resolve an open one."""
        return True

    def lingers(self, cluster: Cluster, subject: S, opened: Violation, /) -> bool:
        """Whether a violation stays open although `holds` has turned false. Go by its `case` and its `group`."""
        return False

    def outdated(self, cluster: Cluster, subject: S, opened: Violation, /) -> bool:
        """Whether a violation ends although `holds` is still true, so that one about another fault can open."""
        return False

    def witnessed(self, cluster: Cluster, subject: S, /) -> bool:
        """Whether to report the finding even if it clears during its hold, unless it is `excused`."""
        return False

    def excused(self, cluster: Cluster, subject: S, /) -> bool:
        """Whether to drop a witnessed finding during its hold, because it has turned out to be no fault."""
        return False


class OnMasters:
    """Limits a check to the masters."""

    with_the_arbiter: ClassVar[bool] = False

    def applies_to(self, node: NodeFacts, /) -> bool:
        return node.master and (self.with_the_arbiter or not node.arbiter)


class ByEligibility:
    """Marks a check of a DaemonSet on a node that goes by the node's labels, lasting taints and pools.

    It gets anything else, such as whether the node is Ready, from `cluster.node_of`.
    """

    def depends_on(self, node: NodeFacts, /) -> object:
        return node if node.master else (node.node.uid, node.lasting, node.pools)


class Reporter(Enum):
    """Who reports a rule."""

    ENGINE = "the engine, which asks its checks"
    WHATIF = "whatif alone"
    STREAMER = "Streamer, about itself; such a rule cannot be switched off"


class Rule(NamedTuple):
    name: str
    manual: str
    checks: tuple[Check[Any], ...] = ()
    reporter: Reporter = Reporter.ENGINE
    # What it would say of things that only `whatif` knows, such as a drain that would never end.
    forecast: Callable[[Cluster, Prospect], Iterable[Harm]] | None = None
    explains: tuple[str, ...] = ()  # the rules whose forecast for the same workload would only repeat this one's

    @property
    def summary(self) -> str:
        return self.manual.partition("\n")[0]


Rules = Mapping[str, Rule]
