"""Where a pod fits now, every objection of the other nodes, and the node that comes nearest."""

from collections.abc import Callable
from functools import cached_property
from itertools import islice

from streamer.model.objects import ZONE
from streamer.model.text import count, some
from streamer.scheduling.advice import Advisor, Fix, Limits
from streamer.scheduling.filters.resources import NoRoom
from streamer.scheduling.fit import refused_now
from streamer.scheduling.judge import Host, Refusal, Refused
from streamer.scheduling.layout import Layout
from streamer.scheduling.node_sets import NodeSet, NodeSets, union
from streamer.scheduling.pod_request import Doubt, PodRequest

_REASONS_TOLD = 4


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
    """Says which nodes would take a pod, what each of the others holds against it, and the smallest fix.

    It holds no reference to the pods, so it stays true of the moment at which it was made.
    """

    def __init__(
        self, request: PodRequest, layout: Layout, limits: Callable[[], Limits], refused: Refused | None = None
    ) -> None:
        """`limits` is called only if advice is needed. `refused` is for a caller that has asked the filters already."""
        self.nodes = layout.nodes
        self.doubts = request.doubts
        refused = refused_now(request, layout) if refused is None else refused
        self.fits: NodeSet = self.nodes.all & ~union(refused.values())
        self.nearest: Fix | None = None
        if refused and not self.fits:
            self.nearest = Advisor(request.needs.placement, refused, layout, limits()).nearest()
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
    def verdict(self) -> str:
        """Finishes a sentence that begins with the pod."""
        total = count(len(self.nodes.hosts), "node")
        if self.fits:
            return ", ".join([f"fits {self.fits.bit_count():,} of {total}", *self.doubts]) + "."
        return f"fits none of {total}: {self.reasons}."

    @property
    def conclusion(self) -> str:
        """The verdict, followed by the advice."""
        return f"{self.verdict} {self.advice}".rstrip()


def _room_unknown(host: Host) -> bool:
    return not host.node.allocatable
