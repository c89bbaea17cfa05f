"""A taint keeps a DaemonSet off a node where it appears to belong.

Most taints are meant to keep pods off, so this is reported only with a sign to the contrary: the DaemonSet is
`system-node-critical`, or tolerates that key with another value or effect, or still has a pod there, which nothing
will replace. Masters are covered by other rules.

Severity: info; warning when a toleration nearly matches; critical if the DaemonSet uses the host network and the
node is not Ready, since it may be the network plugin that the node is waiting for.

Remedy: tolerate the taint. If it is a pool's guard, first decide whether the DaemonSet belongs in that pool.
"""

from streamer.model.objects import Toleration
from streamer.model.violations import Cause, Severity
from streamer.placement.nodes import NodeFacts
from streamer.placement.taints import untolerated
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Pair, Scope
from streamer.rules.common import shut_out_by

NODE_CRITICAL = "system-node-critical"


def _near_misses(pair: Pair) -> list[Toleration]:
    keys = {taint.key for taint in untolerated(pair.daemon.placement, pair.node.lasting)}
    return [toleration for toleration in pair.daemon.obj.placement.tolerations if toleration.key in keys]


class Blocked(Check[Pair]):
    scope = Scope.DAEMONSET_ON_NODE
    needs = ("Node", "Scheduler", "DaemonSet")
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return bool(node.lasting) and not node.master

    def holds(self, cluster: Cluster, pair: Pair) -> bool:
        if pair.refusal is None or pair.refusal.by != "taint" or pair.required:
            return False
        return bool(pair.daemon.placement.priority_class == NODE_CRITICAL or pair.has_pod or _near_misses(pair))

    def cause(self, cluster: Cluster, pair: Pair) -> Cause | None:
        return shut_out_by(cluster, pair)

    def describe(self, cluster: Cluster, pair: Pair) -> Finding:
        daemon, near = pair.daemon, _near_misses(pair)
        blocking = untolerated(daemon.placement, pair.node.lasting)
        severity: Severity = "warning" if near else "info"
        signs = [f"Its toleration {toleration} has that key, but its value or effect misses." for toleration in near]
        if daemon.placement.priority_class == NODE_CRITICAL:
            signs.append(f"It is {NODE_CRITICAL}.")
        if pair.has_pod:
            signs.append("It still has a pod there, which will not be replaced.")
        if daemon.placement.host_network and not pair.node.node.ready:
            severity = "critical"
            signs.append("It uses the host network and the node is not Ready: the node may be waiting for it.")
        return Finding(
            severity,
            f"The taint {', '.join(map(str, blocking))} keeps {daemon.title} off nodes",
            f"{daemon.title} is kept off {pair.node.name} only because {pair.refusal}. {' '.join(signs)}",
            remedies.let_in(daemon.obj, pair.node, blocking),
        )
