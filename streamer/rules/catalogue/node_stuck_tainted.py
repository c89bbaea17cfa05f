"""A Ready node takes no pods, because a taint or a cordon that was meant to be brief has stayed.

It has had a start-up taint for 15 minutes, or has been cordoned for 24 hours. A start-up taint is one that a node is
born with, and that an agent lifts once it has set the node up: a cloud controller, a network plugin or a storage
driver.

Severity: warning; critical if every node has a start-up taint; info for a cordon.

Remedy: find out why the agent did not lift the taint. For a cordon, uncordon the node or remove it.
"""

from streamer.model.objects import Taint
from streamer.model.times import HOUR, MINUTE, STUCK, millis
from streamer.model.violations import Cause, Violation
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.blame import taint_aspects
from streamer.scheduling.taints import CORDON, start_up_taints

_FORGOTTEN = 24 * HOUR
_AGENT_STARTS = 5 * MINUTE  # it cannot do its work on a node that is not Ready
_CORDON, _START_UP = "cordon", "start-up"  # the cases; the group of the second is the taints that are stuck


def _stuck(cluster: Cluster, facts: NodeFacts) -> list[Taint]:
    node, stuck = facts.node, []
    ready = cluster.change(node, "ready")
    for taint in start_up_taints(node.taints):
        stamp = node.tainted_since.get(taint.aspect) or max(node.created, node.ready_since)
        due = cluster.since(node, taint.aspect, stamp) + STUCK
        if cluster.passed(max(due, millis(ready.time) + _AGENT_STARTS if ready else 0)):
            stuck.append(taint)
    return stuck


def _started(_: None, node: NodeFacts) -> bool:
    return not start_up_taints(node.node.taints)


class Stuck(Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node",)
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return node.node.cordoned or not _started(None, node)

    def holds(self, cluster: Cluster, facts: NodeFacts) -> bool:
        node = facts.node
        if not node.ready or _stuck(cluster, facts):
            return node.ready
        stamp = node.tainted_since.get(CORDON.aspect, 0)
        return node.cordoned and cluster.passed(cluster.since(node, "cordon", stamp) + _FORGOTTEN)

    def lingers(self, cluster: Cluster, facts: NodeFacts, opened: Violation) -> bool:
        """A reboot lifts neither a cordon nor a start-up taint, so the violation outlasts a spell of not being
        Ready.
        """
        if opened.case == _CORDON:
            return facts.node.cordoned
        return any(str(taint) in opened.group for taint in start_up_taints(facts.node.taints))

    def outdated(self, cluster: Cluster, facts: NodeFacts, opened: Violation) -> bool:
        if opened.case == _CORDON:
            return bool(_stuck(cluster, facts))  # the worse case takes its place
        return not self.lingers(cluster, facts, opened)

    def cause(self, cluster: Cluster, facts: NodeFacts) -> Cause | None:
        return cluster.change(facts.node, *taint_aspects(_stuck(cluster, facts)) or ["cordon"])

    def describe(self, cluster: Cluster, facts: NodeFacts) -> Finding:
        name, stuck = facts.name, _stuck(cluster, facts)
        if not stuck:
            return Finding(
                "info",
                "Nodes have been cordoned for more than a day",
                f"{name} is Ready, but has been cordoned for more than 24 hours, so it takes no pods.",
                remedies.steps(
                    remedies.note("If the work on it is done, uncordon it. If it is retired, remove it."),
                    remedies.kubectl("uncordon", name),
                ),
                group=(_CORDON,),
                case=_CORDON,
            )
        taints, everywhere = (
            ", ".join(map(str, stuck)),
            cluster.all_nodes_known and not cluster.any_node(_started, None),
        )
        advice = (
            "Mend the agent that should lift the taint. Taking it off by hand lets pods onto a node that is not set up."
        )
        return Finding(
            "critical" if everywhere else "warning",
            f"The start-up taint {taints} was never lifted from nodes",
            f"{name} is Ready, but has had the start-up taint {taints} for more than 15 minutes, so it takes no pods."
            + (" Every node has such a taint." if everywhere else ""),
            remedies.steps(
                remedies.kubectl("get", "pods", "-A", "--field-selector", f"spec.nodeName={name}"),
                remedies.note(advice),
            ),
            group=tuple(map(str, stuck)),
            case=_START_UP,
        )
