"""A node must be large enough for the pod's requests, and have that much free."""

from functools import lru_cache

from streamer.model.quantities import Amounts, format_amount, format_amounts
from streamer.scheduling.judge import Effort, Host, Judge, Refusal, Refused
from streamer.scheduling.layout import Layout, sizes
from streamer.scheduling.node_sets import NodeSet, NodeSets, set_from
from streamer.scheduling.pod_request import PodRequest


class TooSmall(Refusal, frozen=True):
    by = "size"
    effort = Effort.ANOTHER_SORT_OF_NODE
    resource: str
    asked: int

    def __str__(self) -> str:
        return f"it asks for {format_amounts(((self.resource, self.asked),))}, which is more than the whole node has"

    def mend(self, host: Host) -> str:
        size = dict(host.node.allocatable).get(self.resource, 0)
        if not size:
            return f"add a node that has {self.resource} instead"
        return f"ask for less than its {format_amount(self.resource, size)} of {self.resource}, or add a larger node"


class NoRoom(Refusal, frozen=True):
    by = "room"
    effort = Effort.ADD_ROOM
    by_pods = True
    resource: str
    asked: int  # for `pods`, how many the node may have

    def __str__(self) -> str:
        if self.resource == "pods":
            return f"the node has as many pods as it may, which is {self.asked:,}"
        return f"it asks for {format_amounts(((self.resource, self.asked),))}, and less is free"

    def mend(self, host: Host) -> str:
        if self.resource == "pods":
            return "move a pod off it, or add a node"
        return f"free some {self.resource} there, ask for less, or add a node"

    def follows_to_new_node(self) -> bool:
        return False


def _awaits_its_device(resource: str, allocatable: Amounts) -> bool:
    """Whether a node lists none of a device, as after a reboot until its plugin is back."""
    return "/" in resource and (resource, 0) in allocatable


@lru_cache(maxsize=16384)
def _too_small(requests: Amounts, allocatable: Amounts) -> TooSmall | None:
    size = dict(allocatable)
    for resource, amount in requests if allocatable else ():
        if amount > size.get(resource, 0) and not _awaits_its_device(resource, allocatable):
            return TooSmall(resource, amount)
    return None


def prepare_size(requests: Amounts) -> Judge | None:
    if not requests:
        return None
    return lambda host: _too_small(requests, host.node.allocatable)


def _awaiting(nodes: NodeSets, resource: str) -> NodeSet:
    found: NodeSet = nodes.remembered(
        ("awaiting", resource),
        lambda: set_from(_awaits_its_device(resource, host.node.allocatable) for host in nodes.hosts),
    )
    return found


def _smaller(nodes: NodeSets, resource: str, amount: int) -> NodeSet:
    return sizes(nodes, resource).short_of(amount) & ~_awaiting(nodes, resource)


def refuse_size(requests: Amounts, nodes: NodeSets) -> Refused:
    return {TooSmall(resource, amount): _smaller(nodes, resource, amount) for resource, amount in requests}


def _slots(host: Host) -> int:
    return dict(host.node.allocatable).get("pods", 0)


def refuse_room(request: PodRequest, layout: Layout) -> Refused:
    """Leaves out the nodes that are too small anyway."""
    refused: Refused = {}
    if full := layout.room("pods").short_of(1):
        refused = {NoRoom("pods", slots): full & nodes for slots, nodes in layout.nodes.grouped(_slots).items()}
    for resource, amount in request.needs.requests:
        if short := layout.room(resource).short_of(amount):
            refused[NoRoom(resource, amount)] = short & ~_smaller(layout.nodes, resource, amount)
    return refused
