"""What a rule is, and what it may ask. A rule looks at one subject now; holds, ids and storage are the engine's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from streamer.model.objects import (
    DaemonSet,
    Deployment,
    Kind,
    Object,
    Placement,
    Pod,
    Requirement,
    Scheduler,
    StatefulSet,
    Taint,
    Workload,
)
from streamer.model.settings import Settings
from streamer.model.violations import Cause, Severity
from streamer.placement.fit import Refusal, as_daemon, refusal
from streamer.placement.imposed import Imposed
from streamer.placement.nodes import NodeFacts


class Finding(Struct, frozen=True):
    severity: Severity
    problem: str  # shared by alike findings, so it does not name the victim
    message: str
    remedy: str


class Daemon(Struct, frozen=True, gc=False):
    """A DaemonSet as its controller and admission see it."""

    obj: DaemonSet
    placement: Placement  # with the tolerations that the controller adds
    namespace_filter: tuple[Requirement, ...]
    imposed: Imposed | None

    @classmethod
    def of(cls, obj: DaemonSet, namespace_filter: tuple[Requirement, ...], imposed: Imposed | None) -> "Daemon":
        return cls(obj, as_daemon(obj.placement), namespace_filter, imposed)

    @property
    def title(self) -> str:
        return f"DaemonSet {self.obj.namespace}/{self.obj.name}"

    def refusal(self, node: NodeFacts) -> Refusal | None:
        return refusal(self.placement, node.node, node.lasting, self.namespace_filter)


class Pair(Struct, frozen=True, gc=False):
    """A DaemonSet and a node."""

    daemon: Daemon
    node: NodeFacts
    refusal: Refusal | None  # None: eligible, transient taints aside
    has_pod: bool | None  # a live one, bound there; None when the namespace's pods are unknown


class Arrival(NamedTuple):
    """How a pod came to be on its master."""

    cause: Cause | None
    preset: bool = False  # created with nodeName, so no scheduler was asked
    while_schedulable: bool = False
    while_cordoned: bool = False


class Exposure(Struct, gc=False):
    """A period in which a dedicated master had no guard."""

    start: int
    cause: Cause | None
    lost: tuple[Taint, ...] = ()  # empty if it was not seen to lose one
    end: int | None = None


class History(Protocol):
    """What the log has shown. In a snapshot it has shown nothing."""

    def change(self, obj: Object | None, *aspects: str) -> Cause | None:
        """The latest change to any of these aspects of the object (see `engine/changes.py`), or its creation."""

    def arrival(self, pod: Pod) -> Arrival: ...

    def exposure(self, master: str) -> Exposure | None:
        """The latest one."""


NodeTest = Callable[[Placement, NodeFacts], bool]


class Cluster(Protocol):
    """The engine asks a rule again when its subject, the subject's node or any answer from here may have changed."""

    settings: Settings
    scheduler: Scheduler | None
    guard_keys: frozenset[str]
    all_nodes_known: bool

    @property
    def history(self) -> History: ...
    @property
    def nodes(self) -> Mapping[str, NodeFacts]: ...
    @property
    def masters_only(self) -> bool: ...
    def masters(self) -> list[NodeFacts]: ...
    def daemons(self) -> Iterable[Daemon]: ...
    def daemon_pods(self, daemonset: DaemonSet, node: str) -> Sequence[Pod]: ...
    def namespace(self, name: str) -> Object | None: ...
    def workload_of(self, pod: Pod) -> Workload | None:
        """For `describe` only: a change to the workload does not have its pods judged again."""

    def imposed(self, namespace: str) -> Imposed | None: ...
    def guards_seen(self) -> list[Taint]: ...
    def any_node(self, test: NodeTest, placement: Placement) -> bool:
        """The way for `holds` to ask about all nodes: the answer is remembered and kept up to date."""


class Scope(Enum):
    """Which subjects a check is asked about."""

    MASTER = "master"
    POD_ON_MASTER = "live pod on a master"  # mirror pods aside
    PENDING_POD = "unbound pod"  # a DaemonSet's aside
    WORKLOAD = "Deployment or StatefulSet"
    DAEMONSET_ON_MASTER = "DaemonSet and master"
    DAEMONSET_ON_WORKER = "DaemonSet and other node"


S = TypeVar("S", NodeFacts, Pod, Deployment | StatefulSet, Pair)


class Check(ABC, Generic[S]):
    """One clause of a rule. `holds` runs on every relevant change, so it is cheap; `describe` runs once."""

    scopes: ClassVar[tuple[Scope, ...]]
    needs: ClassVar[tuple[Kind, ...]]  # while one of these is unknown, the check neither opens nor resolves anything
    self_mending: ClassVar[bool] = False  # the cluster is given a grace to mend this, not just time to settle
    cause_may_follow: ClassVar[bool] = False  # the cause is another kind's event, so ask again after the hold

    @abstractmethod
    def holds(self, cluster: Cluster, subject: S, /) -> bool: ...

    @abstractmethod
    def describe(self, cluster: Cluster, subject: S, /) -> Finding: ...

    @abstractmethod
    def cause(self, cluster: Cluster, subject: S, /) -> Cause | None:
        """Asked at the moment when `holds` turns true."""

    def may_open(self, cluster: Cluster, subject: S, /) -> bool:
        """False keeps a finding from opening, but does not resolve an open one."""
        return True

    def witnessed(self, cluster: Cluster, subject: S, /) -> bool:
        """True reports the finding even if it clears during its hold, unless it is `excused`."""
        return False

    def excused(self, cluster: Cluster, subject: S, /) -> bool:
        return False


class Rule(NamedTuple):
    name: str
    manual: str
    checks: tuple[Check[Any], ...]

    @property
    def summary(self) -> str:
        return self.manual.partition("\n")[0]


def latest(*causes: Cause | None) -> Cause | None:
    return max(filter(None, causes), key=lambda cause: cause.time, default=None)
