"""Each node's place in the cluster, and what is amiss with it."""

from typing import NamedTuple

from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import ZONE
from streamer.policy.inferred import short_name
from streamer.policy.nodes import NodeFacts

_FULL = 0.95  # of its cpu, its memory or its pods


class NodeState(NamedTuple):
    zone: str
    pool: str
    name: str
    troubles: tuple[str, ...]  # of: down, unguarded, cordoned, full


def _is_full(state: ClusterState, node: NodeFacts) -> bool:
    used = state.layout.usage.used.get(node.name, {})
    room = dict(node.node.allocatable)
    return any(room.get(each) and used.get(each, 0) >= _FULL * room[each] for each in ("cpu", "memory", "pods"))


def node_states(state: ClusterState) -> list[NodeState]:
    """Returns each node with its troubles, in the order of their zones, pools and names."""
    found = []
    for node in state.nodes.values():
        troubles = {
            "down": not node.node.ready,
            "unguarded": any(membership.missing for membership in node.pools),
            "cordoned": node.node.cordoned,
            "full": _is_full(state, node),
        }
        pool = short_name(node.pools[0].pool) if node.pools else ""
        present = tuple(name for name, is_so in troubles.items() if is_so)
        found.append(NodeState(node.node.labels.get(ZONE, ""), pool, node.name, present))
    return sorted(found)
