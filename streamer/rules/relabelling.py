"""Whether advice may put a node's labels back. The node may have been moved on purpose, and have new pods by now."""

from collections.abc import Mapping

from streamer.model.labels import selects, states_a_fact
from streamer.model.objects import Pod
from streamer.model.steps import Remedy
from streamer.policy.declared import Breach
from streamer.policy.nodes import NodeFacts, is_master
from streamer.rules import remedies
from streamer.rules.api import Cluster
from streamer.scheduling.fit import labels_match
from streamer.scheduling.node_sets import NodeSets
from streamer.scheduling.taints import untolerated_guards


def _is_excepted(cluster: Cluster, rule: str, pod: Pod, node: NodeFacts) -> bool:
    ever = cluster.policy.exceptions(0, rule, pod.workload_key, pod.name, node.name, pod.traits)
    return any(end is None or not cluster.passed(end) for _, end in ever)


def _bans(cluster: Cluster, pod: Pod, node: NodeFacts) -> set[str]:
    """Returns the policy's reasons against the pod on that node."""
    bans = cluster.policy.bans(pod, NodeSets([node]), cluster.namespace)
    return {ban.reason for ban in bans if ban.nodes and not _is_excepted(cluster, ban.rule, pod, node)}


def _overwrites_a_fact(cluster: Cluster, node: NodeFacts, edits: Mapping[str, str | None]) -> bool:
    """Whether an edit changes what or where the node is. A pool's label with no prefix is the operator's own."""
    own = {wish.key for pool in cluster.policy.pools.values() for wish in pool.selector if "/" not in wish.key}
    return any(key in node.node.labels and states_a_fact(key) and key not in own for key in edits)


def _harms_its_pods(cluster: Cluster, before: NodeFacts, after: NodeFacts, pods: list[Pod]) -> bool:
    """Whether a pod that is on the node would no longer select it, or would break the policy there."""
    if any(labels_match(pod.placement, before) and not labels_match(pod.placement, after) for pod in pods):
        return True
    edited = (key for key, _ in before.node.labels.items() ^ after.node.labels.items())
    if all(map(cluster.policy.may_label, edited)):  # the policy names none of them
        return False
    return any(_bans(cluster, pod, after) - _bans(cluster, pod, before) for pod in pods)


def _makes_an_open_master(cluster: Cluster, before: NodeFacts, after: NodeFacts, pods: list[Pod]) -> bool:
    """Whether the node would become a master that lacks its guard, or that has pods which its guard keeps out."""
    if before.master or not is_master(after.node, runs_apiserver=False):
        return False
    guards = tuple(taint for taint in after.lasting if taint.key in cluster.guard_keys)
    if not guards:
        return bool(cluster.guards_seen()) or any(master.dedicated for master in cluster.masters())
    return any(untolerated_guards(pod.placement, guards) for pod in pods)


def _requires_a_daemonset_in_vain(cluster: Cluster, before: NodeFacts, after: NodeFacts) -> bool:
    """Whether the policy would come to require a DaemonSet on the node that cannot run there."""
    for daemon in cluster.daemons():
        name = daemon.obj.namespace, daemon.obj.name
        was_missing = cluster.policy.requirement(name, before.node) and daemon.refusal(before)
        if cluster.policy.requirement(name, after.node) and daemon.refusal(after) and not was_missing:
            return True
    return False


def _guards_of_new_pools(cluster: Cluster, before: NodeFacts, after: NodeFacts, pods: list[Pod]) -> Remedy | None:
    """Returns the steps that guard the pools which the node joins. None says that it must not change its pools."""
    steps: Remedy = ()
    for name, pool in cluster.policy.pools.items():
        is_member = selects(pool.selector, before.node.labels)
        would_be_member = selects(pool.selector, after.node.labels)
        if is_member and not would_be_member:
            return None
        if is_member or not would_be_member:
            continue
        missing = pool.membership(after.node).missing
        for pod in pods:
            if untolerated_guards(pod.placement, missing):
                return None  # the guard would keep its successor out
            allowed = cluster.policy.allows(name, pod, after.node, False, cluster.namespace)
            if not allowed and not _is_excepted(cluster, Breach.INTRUDER, pod, after):
                return None
        if missing:
            steps += remedies.guard(cluster, before, missing)
    return steps


def relabel_if_harmless(cluster: Cluster, pod: Pod, name: str, edits: Mapping[str, str | None]) -> Remedy:
    """Returns the steps that edit a node's labels for a pod, or none if that would open a violation or tell a lie."""
    before = cluster.node(name)
    if before is None or _overwrites_a_fact(cluster, before, edits):
        return ()
    labels = {key: value for key, value in {**before.node.labels, **edits}.items() if value is not None}
    after = before.with_labels(labels)
    there = [each for each in cluster.pods_on(name) if each.ordinary]
    if _bans(cluster, pod, after) or _harms_its_pods(cluster, before, after, there):
        return ()
    if _makes_an_open_master(cluster, before, after, there) or _requires_a_daemonset_in_vain(cluster, before, after):
        return ()
    guards = _guards_of_new_pools(cluster, before, after, there)
    if guards is None:
        return ()
    return remedies.steps(guards, remedies.label(before, edits))
