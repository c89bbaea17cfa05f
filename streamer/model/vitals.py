"""A cluster's vital signs. They are no violations, and raise no alert."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from streamer.model.kinds import WORKLOAD_KINDS, Kind
from streamer.model.objects import Name
from streamer.model.text import count


class Vitals(Struct, frozen=True, gc=False):
    nodes: int
    nodes_down: int  # not Ready
    pods_waiting: int  # for a node or a sandbox
    workloads_short: int  # of ready pods

    @property
    def many_down(self) -> bool:
        """Whether at least one node in twenty is down. A large cluster always has one down."""
        return self.nodes_down > 0 and 20 * self.nodes_down >= self.nodes

    def troubles(self) -> list[str]:
        """Puts each sign that is not zero into words."""
        signs = [
            (self.nodes_down, f"{self.nodes_down:,} of {count(self.nodes, 'node')} down"),
            (self.pods_waiting, f"{count(self.pods_waiting, 'pod')} waiting"),
            (self.workloads_short, f"{count(self.workloads_short, 'workload')} short"),
        ]
        return [words for number, words in signs if number]


def vitals_of(objects: Mapping[Kind, Mapping[Name, Any]]) -> Vitals:
    unplaced = [pod for pod in objects["Pod"].values() if not pod.node or pod.unstarted_since]
    workloads = (workload for kind in WORKLOAD_KINDS.values() for workload in objects[kind].values())
    return Vitals(
        nodes=len(objects["Node"]),
        nodes_down=sum(not node.ready for node in objects["Node"].values()),
        pods_waiting=sum(pod.live and pod.priority >= 0 for pod in unplaced),
        workloads_short=sum(workload.progress.short for workload in workloads if workload.progress),
    )
