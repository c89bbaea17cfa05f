"""The taints that were meant to be brief, and have stayed on a Ready node."""

from streamer.model.objects import Node, Taint
from streamer.model.times import HOUR, MINUTE, STUCK, millis
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import Cluster
from streamer.scheduling.applicant import Needs
from streamer.scheduling.fit import accepts
from streamer.scheduling.taints import CORDON, PRESSURE, start_up_taints

_AGENT_STARTS = 5 * MINUTE  # it cannot do its work on a node that is not Ready


def pressure_taints(node: Node) -> list[Taint]:
    return [taint for taint in node.taints if taint.key in PRESSURE]


def stuck_start_up_taints(cluster: Cluster, facts: NodeFacts) -> list[Taint]:
    node, stuck = facts.node, []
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


def _accepts_unhindered(needs: Needs, node: NodeFacts) -> bool:
    return not (start_up_taints(node.node.taints) or pressure_taints(node.node)) and accepts(needs, node)


def every_node_is_stuck(cluster: Cluster, needs: Needs) -> bool:
    """Whether some nodes would accept such a pod, and `node-stuck-tainted` holds for each of them."""
    if not cluster.settings.enabled("node-stuck-tainted") or cluster.any_node(_accepts_unhindered, needs):
        return False
    nodes = [node for node in cluster.nodes() if accepts(needs, node)] if cluster.any_node(accepts, needs) else []
    return bool(nodes) and all(
        node.node.ready and (stuck_start_up_taints(cluster, node) or stuck_pressure_taints(cluster, node))
        for node in nodes
    )
