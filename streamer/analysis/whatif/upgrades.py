"""In which batches an upgrade takes the nodes."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from streamer.engine.state.cluster import ClusterState
from streamer.model.labels import selects
from streamer.model.objects import ZONE, MachineConfigPool
from streamer.model.quantities import share_of
from streamer.model.text import some
from streamer.policy.nodes import NodeFacts

_UNAVAILABLE = ("node.kubernetes.io/disk-pressure", "node.kubernetes.io/network-unavailable")


class Lane(NamedTuple):
    """Some nodes in their order, and how many of them may be out at a time. Lanes go side by side."""

    nodes: tuple[str, ...]
    at_a_time: int


class Upgrade(NamedTuple):
    lanes: tuple[Lane, ...]
    without_allowance: dict[str, list[str]]  # the pools that would not begin, each with the nodes that keep it so
    left_out: list[str]  # in words


def _pool_of(node: NodeFacts, pools: Iterable[MachineConfigPool]) -> str | None:
    """The master pool wins over a custom one, which wins over the worker pool."""
    names = [pool.name for pool in pools if pool.selector and selects(pool.selector, node.node.labels)]
    return min(names, key=lambda name: (name != "master", name == "worker", name), default=None)


def _operators_order(node: NodeFacts) -> tuple[bool, str, int, str]:
    zone = node.node.labels.get(ZONE)
    return zone is None, zone or "", node.node.created, node.name


def _is_unavailable(facts: NodeFacts) -> bool:
    node = facts.node
    return node.cordoned or not node.ready or any(taint.key in _UNAVAILABLE for taint in node.taints)


def upgrade_of(state: ClusterState, chosen: Collection[str], max_unavailable: int | None) -> Upgrade:
    """Lines the chosen nodes up, with one lane for each MachineConfigPool. `max_unavailable` overrides a pool's own."""
    pools: list[MachineConfigPool] = state.every("MachineConfigPool", "")
    if state.scheduler and len(state.nodes) == 1:
        return Upgrade((), {}, ["OpenShift does not drain a cluster of one node"])
    if not pools:
        in_order = sorted(chosen, key=lambda name: (not state.nodes[name].master, name))
        return Upgrade((Lane(tuple(in_order), max_unavailable or 1),), {}, [])
    members: dict[str | None, list[NodeFacts]] = {}
    for node in sorted(state.nodes.values(), key=_operators_order):
        members.setdefault(_pool_of(node, pools), []).append(node)
    lanes = []
    blocked = {}
    left_out = []
    for pool in pools:
        nodes = members.get(pool.name, [])
        down = [node.name for node in nodes if _is_unavailable(node)]
        own = share_of(pool.max_unavailable or "1", len(nodes), round_up=False) or 1
        allowance = (max_unavailable or own) - len(down)
        wanted = [node.name for node in nodes if node.name in chosen]
        if not wanted:
            continue
        if pool.paused:
            left_out.append(f"the paused pool {pool.name} is left out")
        elif allowance <= 0:
            blocked[pool.name] = down
        else:
            lanes.append(Lane(tuple(name for name in wanted if name not in down), allowance))
            if skipped := set(wanted).intersection(down):
                left_out.append(f"what is cordoned or down already ({some(skipped, 3)}) is left out")
    if in_no_pool := [node.name for node in members.get(None, ()) if node.name in chosen]:
        left_out.append(f"what is in no MachineConfigPool ({some(in_no_pool, 3)}) is left out")
    return Upgrade(tuple(lanes), blocked, left_out)
