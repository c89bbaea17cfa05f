"""A DaemonSet skips a master that also serves as a worker.

It says "not on masters" where it means "on workers", and a converged node is both. The DaemonSet still looks healthy,
because its controller counts only the nodes that it is eligible for: on a compact cluster it wants zero pods.

Severity: critical if the DaemonSet is eligible nowhere, else warning.

Remedy: add an affinity term that accepts nodes with the worker label.
"""

from streamer.model.differences import label_aspects
from streamer.model.text import count
from streamer.model.violations import Cause, latest
from streamer.policy.roles import WORKER
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, OnMasters, Pair, Scope
from streamer.rules.blame import shut_out_by
from streamer.rules.daemons import repelled_by_role
from streamer.rules.questions import group_of
from streamer.rules.wording import dedication


class Repelled(OnMasters, Check[Pair]):
    scope = Scope.DAEMONSET_ON_NODE
    needs = ("Node", "Scheduler", "DaemonSet")
    may_be_deliberate = True

    def holds(self, cluster: Cluster, pair: Pair) -> bool:
        return repelled_by_role(pair.daemon, pair.node)

    def cause(self, cluster: Cluster, pair: Pair) -> Cause | None:
        return latest(
            shut_out_by(cluster, pair, *label_aspects([WORKER])), cluster.change(pair.node.node, "schedulable")
        )

    def describe(self, cluster: Cluster, pair: Pair) -> Finding:
        daemon = pair.daemon
        nodes = cluster.nodes()
        eligible = sum(daemon.refusal(node) is None for node in nodes)
        looks = "" if eligible else ", so it wants no pods and looks healthy"
        return Finding(
            "warning" if eligible or not cluster.all_nodes_known else "critical",
            f"{daemon.title} skips masters that are also workers",
            f"{daemon.title} skips converged node {pair.node.name} because {pair.refusal}.{dedication(pair.node)} The "
            f"DaemonSet is eligible for {eligible:,} of {count(len(nodes), 'node')}{looks}.",
            remedies.admit_to_converged(daemon, pair.node),
            group=group_of(daemon.obj),
        )
