"""What a change does to pods, and what becomes of them when it is played out."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from streamer.analysis.whatif.edits import Edit
from streamer.analysis.whatif.placing import Place
from streamer.analysis.whatif.upgrades import Upgrade
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import Pod, Requirement, Workload
from streamer.model.snapshot import Key
from streamer.scheduling.budgets import Refusing

Reason = Literal["drained", "lost", "tainted", "preempted", "rolled out"]


class Disruption(NamedTuple):
    """What a change does to pods."""

    nodes: frozenset[str] = frozenset()  # those that are drained or lost
    lost: bool = False  # the nodes die, and are not drained
    lost_selector: tuple[Requirement, ...] = ()  # where that chose the lost nodes, no new node may match it
    tainted: tuple[tuple[Pod, int], ...] = ()  # the pods that a new taint evicts, each with the seconds it has left
    edits: tuple[Edit, ...] = ()
    daemon_pods: tuple[tuple[Pod, list[str]], ...] = ()  # the next pod of each DaemonSet that gains nodes, and those
    bystanders: tuple[Workload, ...] = ()  # their pods stay, but the change may keep the next one from starting
    earlier: ClusterState | None = None  # the cluster before the change, if any object differs
    upgrade: Upgrade | None = None  # its nodes are drained in turn, and come back


@dataclass
class Move:
    """A pod that leaves, or one that a rollout makes, and what becomes of it."""

    workload: Key
    reason: Reason
    left: Pod | None
    made: Pod | None = None  # None if nothing makes it again
    place: Place = field(default_factory=Place)
    node_to_copy: str = ""  # for one that is stuck: a new node like this one would take it
    refusal: str = ""  # why admission would not let the new pod be made

    @property
    def stuck(self) -> bool:
        return self.place.why is not None or bool(self.refusal)


@dataclass
class Outcome:
    """What became of the pods in one play."""

    moves: list[Move] = field(default_factory=list)
    held: dict[str, dict[Refusing, list[Pod]]] = field(default_factory=dict)  # by node: what a budget never lets go
    never_evicted: list[Pod] = field(default_factory=list)  # they tolerate a dead node for ever
    doubts: set[str] = field(default_factory=set)  # what it rests on that is not known, beside those of each place
    refused_meanwhile: dict[Key, str] = field(default_factory=dict)  # by a quota that had room again later
    steps: int = 0  # of an upgrade, as far as it got
    down_meanwhile: dict[Key, str] = field(default_factory=dict)  # each with the node that it waited for
    deadlocked: set[Key] = field(default_factory=set)
    contested: bool = False  # some pod had few places to choose from, so another order may end otherwise
