"""What the engine knows that a keyframe cannot tell it. Objects are keyed by `Kind/namespace/name`."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from streamer.model.departures import Going
from streamer.model.events import Gap, Part, Verb, Write
from streamer.model.kinds import Kind
from streamer.model.objects import Node, Pod, Taint
from streamer.model.settings import Settings
from streamer.model.violations import Cause, Finding, Subject, Violation

MASTERS = ""  # their name among the pools: it is empty, so that no other pool can have it
MASTERS_BY_NAME = "masters"  # as people name that pool
ANY_GUARD = Taint("", "")  # what a master lacks: any one of the guard keys will do
Tenants = dict[str, dict[str, set[str]]]  # the uids of pods, by their node and then by the pool that allowed them


class Target(Struct, frozen=True, order=True, gc=False, cache_hash=True):
    """What a rule is asked about: an object and, for most rules, a node."""

    kind: Kind
    namespace: str  # empty for an object outside any
    name: str
    node: str  # a Node's own name, a pod's node, or the node that a DaemonSet is judged against; otherwise empty


class Visibility(Struct):
    """How far each kind can be trusted."""

    listed: set[Kind] = field(default_factory=set)  # those of which a whole list has been seen
    blind: dict[Kind, str] = field(default_factory=dict)  # those that cannot be watched now, and why
    last_seen: dict[Kind, int] = field(default_factory=dict)  # when the latest blind period began
    regained: dict[Kind, int] = field(default_factory=dict)  # when it ended
    complete: dict[Kind, int] = field(default_factory=dict)  # every change made before this is in the log
    unread: dict[Kind, str] = field(default_factory=dict)  # the optional kinds that are not read, and why
    skew: int = 0
    gap_count: int = 0
    gaps: list[Gap] = field(default_factory=list)  # the latest few
    fields: dict[Kind, tuple[str, ...]] = field(default_factory=dict)  # as in the last keyframe of each kind
    context: str = ""  # of the watcher's kubeconfig


class Creation(Struct, gc=False):
    """When and how a pod was created. Pods are too many for each to keep a whole `Cause`."""

    time: int
    earliest: int | None = None
    listed: bool = False
    preset: str = ""  # its nodeName


class Binding(Struct, gc=False):
    """A pod, seen to land on its node."""

    node: str
    time: int
    preset: bool  # created with nodeName
    cordoned: bool
    lacked: tuple[Taint, ...] = ()  # the guards that the node was missing then
    creation: Creation | None = None


class UnguardedPeriod(Struct, gc=False):
    """A period in which a node lacked a guard of one of its pools."""

    start: int
    cause: Cause | None
    lost: tuple[Taint, ...] = ()  # empty if it was not seen to lose one
    end: int | None = None
    pool: str = MASTERS
    guard: Taint = ANY_GUARD


class FormerNode(Struct, gc=False):
    """A node as it was until its labels changed, or it was deleted."""

    node: Node
    until: int
    deleted: bool


class Rejection(Struct, frozen=True, gc=False):
    """A pod that its kubelet refused to run. Some controllers delete such a pod at once."""

    uid: str
    time: int
    workload: tuple[str, str, str]
    reason: str
    says: str

    @classmethod
    def of(cls, pod: Pod, time: int) -> "Rejection":
        return cls(pod.uid, time, pod.workload_key, pod.failure, pod.failure_says)


class Memory(Struct):
    """What the history has kept."""

    changes: dict[str, dict[str, Cause]] = field(default_factory=dict)  # the latest of each aspect
    creations: dict[str, Creation] = field(default_factory=dict)  # of the pods that have no binding
    bindings: dict[str, Binding] = field(default_factory=dict)  # oldest first
    unguarded_periods: dict[str, list[UnguardedPeriod]] = field(default_factory=dict)  # by node
    master_taints: set[Taint] = field(default_factory=set)  # every possible guard ever seen on a master
    policy_changed: int | None = None  # mastersSchedulable
    bindings_kept: int = 0  # by the last sweep
    moment: int = 0  # of the last change
    at_moment: dict[str, int] = field(default_factory=dict)  # how many changes each object has had in it
    carried_by_all: dict[str, set[Taint]] = field(default_factory=dict)  # at some time, by inferred pool
    deleted: dict[str, Cause] = field(default_factory=dict)  # the latest few that are no pods
    former_nodes: list[FormerNode] = field(default_factory=list)  # the latest few, oldest first
    began: int = 0  # the time of the first record
    tenants: Tenants = field(default_factory=dict)  # of the nodes that have lost a declared pool's label
    short_since: dict[str, int] = field(default_factory=dict)  # of each workload whose pods are not being made
    rejections: dict[str, list[Rejection]] = field(default_factory=dict)  # the latest few, by node
    unsettled: list[Going] = field(default_factory=list)  # the departures of the last 2 s, oldest first
    departures: dict[str, list[Going]] = field(default_factory=dict)  # the latest few that each workload did not want


class Hold(Struct, gc=False):
    """A finding that is waiting to open."""

    rule: str
    target: Target
    subject: Subject
    since: int
    due: int
    cause: Cause | None
    witnessed: Finding | None = None  # set if it opens even once it has cleared; the words, should its subject go
    from_the_start: bool = False


class Version(Struct, gc=False, kw_only=True):
    """One version of an object that the watcher saw. Exactly one write made it, between `after` and `seen`."""

    after: int
    seen: int
    due: int  # when its author is first looked for
    verb: Verb | Literal["evict"]
    part: Part
    resource_version: str = ""
    cause: str = ""  # the key of its change; empty if it changed nothing about placement
    late: bool = False  # it was made while the watcher was away
    listed: bool = False  # a list found it, so any number of writes may have led there
    manager: str = ""  # of its write, if managedFields shows it
    stamp: int = 0  # the second in which the API server took its write, by its own clock, where the object says
    possible: tuple[str, ...] = ()  # the writes that were not ruled out, when that was last worked out


class Authors(Struct, frozen=True, gc=False):
    """Who made a change: one `actor`, or the `candidates` that could not be ruled out, or neither."""

    actor: str | None
    impersonated: str | None
    candidates: tuple[str, ...]
    source_ip: str | None = None
    user_agent: str | None = None

    def sign(self, cause: Cause) -> Cause:
        return replace(cause, **asdict(self))


NOBODY = Authors(None, None, ())


class AuditMemory(Struct):
    writes: list[Write] = field(default_factory=list)
    named: dict[str, Authors] = field(default_factory=dict)  # by Cause.key
    waiting: dict[str, list[Violation]] = field(default_factory=dict)  # by the cause's object
    versions: dict[str, list[Version]] = field(default_factory=dict)  # by object, oldest first


class RecentIncident(Struct, gc=False):
    """The incident that a repeat of one action would join."""

    id: str
    last: int  # when one of its violations last opened or resolved
    changed: int = 0  # when the latest change behind it was seen


class Checkpoint(Struct, kw_only=True):
    """What the engine knew at the end of a full keyframe, apart from the objects."""

    time: int
    visibility: Visibility
    history: Memory
    audit: AuditMemory
    holds: list[Hold]
    open: list[Violation]
    settings: Settings | None = None  # the first release did not record them
    reconfigured: list[str] = field(default_factory=list)  # open violations that new settings are yet to judge
    incidents: dict[str, RecentIncident] = field(default_factory=dict)  # by action


class PolicyChange(Struct, frozen=True, kw_only=True):
    time: int
    settings: Settings
