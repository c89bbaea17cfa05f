"""A taint keeps a DaemonSet off a node where it appears to belong.

Most taints are meant to keep pods off, so this is reported only with a sign to the contrary: the DaemonSet is
`system-node-critical`, or tolerates that key with another value or effect, or still has a pod there, which nothing
will replace. It then stays open when that pod goes, which is when the harm begins. Masters are covered by other rules,
and a node of another `kubernetes.io/os` than all that the DaemonSet is eligible for is left alone.

Severity: info; warning when a toleration nearly matches; critical if the DaemonSet uses the host network and the
node is not Ready, since it may be the network plugin that the node is waiting for.

Remedy: tolerate the taint. If it is a pool's guard, first decide whether the DaemonSet belongs in that pool.
"""

from streamer.model.objects import OS
from streamer.model.violations import Cause, Severity, Violation
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import ByEligibility, Check, Cluster, Daemon, Finding, Pair, Scope
from streamer.rules.blame import shut_out_by
from streamer.rules.daemons import NODE_CRITICAL, eligible, may_be_awaited, near_misses
from streamer.rules.questions import group_of
from streamer.scheduling.taints import untolerated

_POD_STILL_THERE = "pod-still-there"  # the case that stays open when that pod goes


def _os(node: NodeFacts) -> str | None:
    return node.node.labels.get(OS) or node.node.labels.get(f"beta.{OS}")


def _eligible_with_os(about: tuple[Daemon, str | None], node: NodeFacts) -> bool:
    return _os(node) == about[1] and eligible(about[0], node)


def _other_os(cluster: Cluster, pair: Pair) -> bool:
    """Windows nodes are tainted for the very purpose of keeping Linux agents off."""
    same = (pair.daemon, _os(cluster.node_of(pair)))
    return cluster.any_node(eligible, pair.daemon) and not cluster.any_node(_eligible_with_os, same)


def _blocked(pair: Pair) -> bool:
    return pair.refusal is not None and pair.refusal.by == "taint" and not pair.required


def _got_past_a_missing_guard(cluster: Cluster, pair: Pair) -> bool:
    """Whether its pod is there only because a guard was gone. That is no sign that it belongs there."""
    blocking = {taint.aspect for taint in untolerated(pair.daemon.placement, pair.node.lasting)}
    pods = cluster.daemon_pods(pair.daemon.obj, pair.node.name)
    return any(guard.aspect in blocking for pod in pods for guard in cluster.lacked_at_landing(pod))


def _by_a_declared_guard(cluster: Cluster, pair: Pair) -> bool:
    guards = {guard for each in pair.node.pools if each.pool in cluster.policy.pools for guard in each.guards}
    return not guards.isdisjoint(untolerated(pair.daemon.placement, pair.node.lasting))


class Blocked(ByEligibility, Check[Pair]):
    scope = Scope.DAEMONSET_ON_NODE
    needs = ("Node", "Scheduler", "DaemonSet")
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return bool(node.lasting) and not node.master

    def holds(self, cluster: Cluster, pair: Pair) -> bool:
        if not _blocked(pair):
            return False
        has_own_pod = pair.has_pod and not _got_past_a_missing_guard(cluster, pair)
        sign = pair.daemon.placement.priority_class == NODE_CRITICAL or has_own_pod
        return bool(sign or near_misses(pair.daemon, pair.node)) and not _other_os(cluster, pair)

    def lingers(self, cluster: Cluster, pair: Pair, opened: Violation) -> bool:
        if opened.case != _POD_STILL_THERE or not _blocked(pair):
            return False
        return not _by_a_declared_guard(cluster, pair) and not _other_os(cluster, pair)

    def cause(self, cluster: Cluster, pair: Pair) -> Cause | None:
        return shut_out_by(cluster, pair)

    def describe(self, cluster: Cluster, pair: Pair) -> Finding:
        daemon = pair.daemon
        near = near_misses(pair.daemon, pair.node)
        blocking = untolerated(daemon.placement, pair.node.lasting)
        severity: Severity = "warning" if near else "info"
        signs = [f"Its toleration {toleration} has that key, but its value or effect misses." for toleration in near]
        if daemon.placement.priority_class == NODE_CRITICAL:
            signs.append(f"It is {NODE_CRITICAL}.")
        if pair.has_pod:
            signs.append("It still has a pod there, which will not be replaced.")
        if may_be_awaited(daemon, pair.node):
            severity = "critical"
            signs.append("It uses the host network and the node is not Ready: the node may be waiting for it.")
        return Finding(
            severity,
            f"The taint {', '.join(map(str, blocking))} keeps {daemon.title} off nodes",
            f"{daemon.title} is kept off {pair.node.name} only because {pair.refusal}. {' '.join(signs)}",
            remedies.let_in(daemon.obj, pair.node, blocking),
            group=(*group_of(daemon.obj), *map(str, blocking)),
            case=_POD_STILL_THERE if pair.has_pod else "",
        )
