"""The taints that were meant to be brief, and have stayed on a Ready node."""

from functools import reduce

from streamer.model.objects import NO_DEMANDS, Node, Pod, Taint
from streamer.model.quantities import added
from streamer.model.times import HOUR, MINUTE, STUCK, millis
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import Cluster
from streamer.scheduling.fit import accepts
from streamer.scheduling.pod_request import Needs, needs_of
from streamer.scheduling.taints import CORDON, PRESSURE, start_up_taints

_AGENT_STARTS = 5 * MINUTE  # it cannot do its work on a node that is not Ready


def pressure_taints(node: Node) -> list[Taint]:
    return [taint for taint in node.taints if taint.key in PRESSURE]


def stuck_start_up_taints(cluster: Cluster, facts: NodeFacts) -> list[Taint]:
    node = facts.node
    stuck = []
    ready = cluster.change(node, "ready")
    for taint in start_up_taints(node.taints):
        stamp = node.tainted_since.get(taint.aspect) or max(node.created, node.ready_since)
        due = cluster.since(node, taint.aspect, stamp) + STUCK
        if cluster.passed(max(due, millis(ready.time) + _AGENT_STARTS if ready else 0)):
            stuck.append(taint)
    return stuck


def stuck_pressure_taints(cluster: Cluster, facts: NodeFacts) -> list[Taint]:
    node = facts.node
    return [
        taint
        for taint in pressure_taints(node)
        if cluster.passed(cluster.since(node, taint.aspect, node.tainted_since.get(taint.aspect, 0)) + HOUR)
    ]


def cordoned_since(cluster: Cluster, node: Node) -> int:
    return cluster.since(node, "cordon", node.tainted_since.get(CORDON.aspect, 0))


def _hindered(node: NodeFacts) -> bool:
    return bool(start_up_taints(node.node.taints) or pressure_taints(node.node))


def _accepts_unhindered(needs: Needs, node: NodeFacts) -> bool:
    return not _hindered(node) and accepts(needs, node)


def _accepts_hindered(needs: Needs, node: NodeFacts) -> bool:
    return _hindered(node) and node.node.ready and accepts(needs, node)


def _hindered_nodes(cluster: Cluster, needs: Needs) -> list[NodeFacts]:
    return [node for node in cluster.nodes() if _accepts_hindered(needs, node)]


def _would_take(cluster: Cluster, node: NodeFacts, pod: Pod) -> bool:
    """Whether the pod is sure to go there once the node is free of its taint."""
    demands = pod.demands or NO_DEMANDS
    if demands.ports or demands.near or demands.apart or demands.spread or node.node.cordoned:
        return False
    others = (other.demands.requests for other in cluster.pods_on(node.name) if other.demands and not other.finished)
    total = dict(reduce(added, others, demands.requests))
    size = dict(node.node.allocatable)
    return all(total[resource] <= size.get(resource, total[resource]) for resource, _ in demands.requests)


def waits_for_a_stuck_node(cluster: Cluster, pod: Pod) -> bool:
    """Whether `node-stuck-tainted` explains the pod: a stuck node would take it, or all that accept it are stuck."""
    needs = needs_of(pod, cluster).nameless()
    if not cluster.settings.enabled("node-stuck-tainted") or not cluster.any_node(_accepts_hindered, needs):
        return False
    nodes = cluster.survey(_hindered_nodes, needs)
    stuck = [node for node in nodes if stuck_start_up_taints(cluster, node) or stuck_pressure_taints(cluster, node)]
    if len(stuck) == len(nodes) and not cluster.any_node(_accepts_unhindered, needs):
        return True
    return any(_would_take(cluster, node, pod) for node in stuck)
