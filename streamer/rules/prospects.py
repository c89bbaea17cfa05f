"""What `whatif` has found that a change would do, as facts. A rule's `forecast` turns them into its findings."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from streamer.model.objects import Pod, Selector, Workload
from streamer.model.snapshot import Key
from streamer.model.violations import Finding, Subject
from streamer.scheduling.budgets import Refusing
from streamer.scheduling.daemonsets import Daemon
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.judge import Host

TIGHT = "tight"  # the `case` of a finding that only some orders of events lead to


class StuckPods(NamedTuple):
    """The new pods of one workload that would find no node."""

    workload: Key
    pods: list[Pod]
    why: Explanation  # of the first
    preempted: bool
    like: Host | None  # a node whose empty copy would take them
    deadlocked: Workload | None  # set if its rollout waits for its own old pods


class DaemonChange(NamedTuple):
    """A DaemonSet after the change."""

    daemon: Daemon
    lost: dict[str, str]  # the nodes on which it has a pod and would no longer be eligible, each with the reason
    is_new: bool
    is_edited: bool  # its own placement changes, or it is new
    was_eligible: bool  # for some node


class ControlPlaneLoss(NamedTuple):
    """The lost nodes leave no API server, or no majority of etcd."""

    part: Literal["API server", "etcd"]
    members: list[str]  # the nodes that run it
    left: list[str]  # those of them that would be up
    certain: bool  # False for a lone master, and where etcd may run on other machines


@dataclass
class Prospect:
    stuck: list[StuckPods] = field(default_factory=list)
    held: dict[str, dict[Refusing, list[Pod]]] = field(default_factory=dict)  # by node: what a budget never lets go
    never_evicted: list[Pod] = field(default_factory=list)  # they tolerate a dead node for ever
    lost: list[Pod] = field(default_factory=list)  # evicted, and with no controller
    daemons: list[DaemonChange] = field(default_factory=list)
    refused: list[Key] = field(default_factory=list)  # the workloads whose selector clashes with an imposed one
    new_default_selector: Selector = ()
    not_admitted: dict[Key, str] = field(default_factory=dict)  # why the API server would refuse each one's new pods
    refused_meanwhile: dict[Key, str] = field(default_factory=dict)  # the same, until its old pods have gone
    budgets: list[Refusing] = field(default_factory=list)  # those that would never again let a pod go
    pools_without_allowance: dict[str, list[str]] = field(default_factory=dict)  # each with the nodes that use it up
    control_plane: ControlPlaneLoss | None = None
    doubts: list[str] = field(default_factory=list)  # what the change depends on that is not known


class Harm(NamedTuple):
    """A finding about something that has not happened."""

    subject: Subject
    node: str
    finding: Finding
