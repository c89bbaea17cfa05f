"""A Ready node takes no pods, because a taint or a cordon that was meant to be brief has stayed.

It has had a start-up taint for 15 minutes, or a disk, memory or PID pressure taint for an hour, or has been cordoned
for 24 hours. A start-up taint is one that a node is born with, and that an agent lifts once it has set the node up: a
cloud controller, a network plugin or a storage driver.

Severity: warning; critical if every node has a start-up taint; info for a cordon.

Remedy: find out why the agent did not lift the taint, or free what the node is short of. For a cordon, uncordon the
node or remove it.
"""

from streamer.model.objects import Taint
from streamer.model.times import HOUR
from streamer.model.violations import Cause, Finding, Violation
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.blame import taint_aspects
from streamer.rules.stuck_nodes import cordoned_since, pressure_taints, stuck_pressure_taints, stuck_start_up_taints
from streamer.scheduling.taints import PRESSURE, start_up_taints

_FORGOTTEN = 24 * HOUR
# The cases, worst first.
_START_UP = "start-up"
_PRESSURE = "pressure"
_CORDON = "cordon"
_SHORT_OF = dict(zip(PRESSURE, ("disk space", "memory", "process ids"), strict=True))


def _case(cluster: Cluster, facts: NodeFacts) -> tuple[str, list[Taint]]:
    """Returns the worst case that holds, or an empty text, with the taints that are stuck."""
    node = facts.node
    if not node.ready:
        return "", []
    if stuck := stuck_start_up_taints(cluster, facts):
        return _START_UP, stuck
    if stuck := stuck_pressure_taints(cluster, facts):
        return _PRESSURE, stuck
    forgotten = node.cordoned and cluster.passed(cordoned_since(cluster, node) + _FORGOTTEN)
    return _CORDON if forgotten else "", []


def _started(_: None, node: NodeFacts) -> bool:
    return not start_up_taints(node.node.taints)


def _forgotten_cordon(name: str) -> Finding:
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


def _lasting_pressure(name: str, stuck: list[Taint]) -> Finding:
    short_of = " and ".join(_SHORT_OF[taint.key] for taint in stuck)
    return Finding(
        "warning",
        f"Nodes have been short of {short_of} for more than an hour",
        f"{name} is Ready, but has been short of {short_of} for more than an hour. It has the taint "
        f"{', '.join(map(str, stuck))}, so it takes no new pods, and its kubelet may evict those that it has.",
        remedies.steps(
            remedies.kubectl("describe", "node", name),
            remedies.note(f"Free {short_of} on the node, or replace it. The taint then goes by itself."),
        ),
        group=tuple(map(str, stuck)),
        case=_PRESSURE,
    )


def _never_set_up(cluster: Cluster, name: str, stuck: list[Taint]) -> Finding:
    taints = ", ".join(map(str, stuck))
    everywhere = cluster.all_nodes_known and not cluster.any_node(_started, None)
    advice = (
        "Mend the agent that should lift the taint. Taking it off by hand lets pods onto a node that is not set up."
    )
    return Finding(
        "critical" if everywhere else "warning",
        f"The start-up taint {taints} was never lifted from nodes",
        f"{name} is Ready, but has had the start-up taint {taints} for more than 15 minutes, so it takes no pods."
        + (" Every node has such a taint." if everywhere else ""),
        remedies.steps(
            remedies.kubectl("get", "pods", "-A", "--field-selector", f"spec.nodeName={name}"), remedies.note(advice)
        ),
        group=tuple(map(str, stuck)),
        case=_START_UP,
    )


class Stuck(Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node",)
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return node.node.cordoned or not _started(None, node) or bool(pressure_taints(node.node))

    def holds(self, cluster: Cluster, facts: NodeFacts) -> bool:
        return bool(_case(cluster, facts)[0])

    def lingers(self, cluster: Cluster, facts: NodeFacts, opened: Violation) -> bool:
        """A reboot lifts neither a cordon nor a taint, so the violation outlasts a spell of not being Ready."""
        if opened.case == _CORDON:
            return facts.node.cordoned
        return any(str(taint) in opened.group for taint in facts.node.taints)

    def outdated(self, cluster: Cluster, facts: NodeFacts, opened: Violation) -> bool:
        if opened.case == _CORDON:
            return _case(cluster, facts)[0] != _CORDON  # the worse case takes its place
        return not self.lingers(cluster, facts, opened)

    def cause(self, cluster: Cluster, facts: NodeFacts) -> Cause | None:
        return cluster.change(facts.node, *taint_aspects(_case(cluster, facts)[1]) or ["cordon"])

    def describe(self, cluster: Cluster, facts: NodeFacts) -> Finding:
        case, stuck = _case(cluster, facts)
        if case == _START_UP:
            return _never_set_up(cluster, facts.name, stuck)
        return _lasting_pressure(facts.name, stuck) if case == _PRESSURE else _forgotten_cordon(facts.name)
