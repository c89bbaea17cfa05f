"""Whether advice may put a node's labels back. The node may have been moved on purpose, and have new pods by now."""

from collections.abc import Mapping

from streamer.model.labels import selects, states_a_fact
from streamer.model.objects import Pod
from streamer.model.steps import Remedy
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Cluster
from streamer.scheduling.node_sets import NodeSets


def _bans(cluster: Cluster, pod: Pod, alone: NodeSets) -> set[str]:
    """Returns the policy's reasons against the pod on the one node of that set."""
    barred = cluster.policy.limits(pod, alone, cluster.namespace).barred
    return {reason for reason, nodes in barred.items() if nodes}


def _overwrites_a_fact(cluster: Cluster, node: NodeFacts, edits: Mapping[str, str | None]) -> bool:
    """Whether an edit changes what or where the node is. A label that marks a declared pool is the operator's own."""
    of_pools = {wish.key for pool in cluster.policy.pools.values() for wish in pool.selector}
    return any(key in node.node.labels and states_a_fact(key) and key not in of_pools for key in edits)


def _bans_a_pod_that_is_there(cluster: Cluster, before: NodeFacts, after: NodeFacts) -> bool:
    was = NodeSets([before])
    now = NodeSets([after])
    one_of_each = {pod.workload_key: pod for pod in cluster.pods_on(before.name) if pod.ordinary}
    return any(_bans(cluster, pod, now) - _bans(cluster, pod, was) for pod in one_of_each.values())


def relabel_if_harmless(cluster: Cluster, pod: Pod, name: str, edits: Mapping[str, str | None]) -> Remedy:
    """Returns the steps that edit a node's labels for a pod, or none if that would open a violation or tell a lie."""
    before = cluster.node(name)
    if before is None or _overwrites_a_fact(cluster, before, edits):
        return ()
    labels = {key: value for key, value in {**before.node.labels, **edits}.items() if value is not None}
    after = before.with_labels(labels)
    if _bans(cluster, pod, NodeSets([after])):
        return ()
    if all(map(cluster.policy.may_label, edits)):
        return remedies.label(before, edits)
    if _bans_a_pod_that_is_there(cluster, before, after):
        return ()
    guards: Remedy = ()
    for pool_name, pool in cluster.policy.pools.items():
        is_member = selects(pool.selector, before.node.labels)
        would_be_member = selects(pool.selector, labels)
        if is_member and not would_be_member:
            return ()
        if would_be_member and not is_member:
            there = (each for each in cluster.pods_on(name) if each.ordinary)
            if not all(cluster.policy.allows(pool_name, each, after.node, False, cluster.namespace) for each in there):
                return ()
            if missing := pool.membership(after.node).missing:
                guards += remedies.guard(cluster, before, missing)
    return remedies.steps(guards, remedies.label(before, edits))
