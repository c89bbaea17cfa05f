"""Where a pod fits now, every objection of the other nodes, and the node that comes nearest."""

from functools import cached_property
from itertools import islice
from typing import NamedTuple

from streamer.model.objects import ZONE
from streamer.model.quantities import format_amount
from streamer.model.text import count, some
from streamer.scheduling.applicant import Applicant, Doubt
from streamer.scheduling.filters.resources import NoRoom, TooSmall
from streamer.scheduling.fit import refused_now
from streamer.scheduling.judge import Host, Refusal, Refused
from streamer.scheduling.layout import Layout, sizes
from streamer.scheduling.node_sets import NodeSet, NodeSets, positions, union

_REASONS_TOLD = 4


class Nearest(NamedTuple):
    node: str
    refusals: tuple[Refusal, ...]
    mend: str  # a sentence that gives an order


def where(members: NodeSet, nodes: NodeSets) -> str:
    """Names a set of nodes, as in "worker-1" or "4 nodes in west1-b, west1-c"."""
    if members.bit_count() == 1:
        return nodes.first(members).name
    zones = nodes.domains(ZONE)
    touched = [zone for zone, in_zone in zones.items() if in_zone & members]
    named = [zone for zone in touched if zone]
    if len(named) == len(touched) < len(zones):
        return f"{count(members.bit_count(), 'node')} in {some(named, 3)}"
    return count(members.bit_count(), "node")


class Explanation:
    """It holds no reference to the pods, so it stays true of the moment at which it was made."""

    def __init__(self, applicant: Applicant, layout: Layout, refused: Refused | None = None) -> None:
        """`refused` is for a caller that has asked the filters already."""
        self.nodes, self.doubts = layout.nodes, applicant.doubts
        refused = refused_now(applicant, layout) if refused is None else refused
        self.fits: NodeSet = self.nodes.all & ~union(refused.values())
        self.nearest = None if self.fits or not refused else _nearest(refused, layout)
        near = self.nearest.refusals if self.nearest else ()
        # What stands in the way on the nearest node comes first, and then what refuses the most.
        self.refused = dict(
            sorted(refused.items(), key=lambda item: (item[0] not in near, -item[1].bit_count(), str(item[0])))
        )
        if self.fits & self.nodes.grouped(_room_unknown).get(True, 0) and Doubt.ROOM not in self.doubts:
            self.doubts += (Doubt.ROOM,)

    @property
    def lacks_only_room(self) -> bool:
        """Whether some node would take the pod as soon as enough of that node is free."""
        otherwise = union(nodes for refusal, nodes in self.refused.items() if not isinstance(refusal, NoRoom))
        return not self.fits and otherwise != self.nodes.all

    def only_refused_by(self, refusal: Refusal) -> NodeSet:
        others = union(nodes for other, nodes in self.refused.items() if other != refusal)
        return self.refused.get(refusal, 0) & ~others

    @cached_property
    def reasons(self) -> str:
        told = [f"on {where(nodes, self.nodes)}, {why}" for why, nodes in islice(self.refused.items(), _REASONS_TOLD)]
        return "; ".join(told) or "the cluster shows no node"

    @property
    def advice(self) -> str:
        return f"Nearest: {self.nearest.node}. {self.nearest.mend}" if self.nearest else ""

    @property
    def conclusion(self) -> str:
        """Finishes a sentence that begins with the pod."""
        total = count(len(self.nodes.hosts), "node")
        if self.fits:
            return ", ".join([f"fits {self.fits.bit_count():,} of {total}", *self.doubts]) + "."
        return f"fits none of {total}: {self.reasons}. {self.advice}".rstrip()


def _room_unknown(host: Host) -> bool:
    return not host.node.allocatable


def _nearest(refused: Refused, layout: Layout) -> Nearest:
    """Finds the node whose refusals take the least to mend. Of several, it takes the one with the most room."""
    nodes = layout.nodes
    by_effort = {0: nodes.all}
    for refusal, members in refused.items():
        sorted_again: dict[int, NodeSet] = {}
        for effort, sort in by_effort.items():
            for total, part in ((effort + refusal.effort, sort & members), (effort, sort & ~members)):
                if part:
                    sorted_again[total] = sorted_again.get(total, 0) | part
        by_effort = sorted_again
    best = by_effort[min(by_effort)]
    position, facts = nodes.position[nodes.first(best).name], ""
    short = [
        each for each, members in refused.items() if isinstance(each, NoRoom | TooSmall) and members >> position & 1
    ]
    if short:
        resource = short[0].resource
        room = layout.room(resource) if isinstance(short[0], NoRoom) else sizes(nodes, resource)
        position = max(positions(best & refused[short[0]]), key=room.free.__getitem__)
        if isinstance(short[0], NoRoom) and resource != "pods":
            facts = f"It has {format_amount(resource, max(room.free[position], 0))} of {resource} free. "
    host = nodes.hosts[position]
    refusals = sorted(
        (each for each, members in refused.items() if members >> position & 1), key=lambda r: (-r.effort, str(r))
    )
    mend = "; and ".join(dict.fromkeys(refusal.mend(host) for refusal in refusals))
    return Nearest(host.name, tuple(refusals), f"{facts}{mend[0].upper()}{mend[1:]}.")
