"""OpenShift's update of a node has failed, or its drain has been pending for an hour.

The machine-config operator goes no further in that pool meanwhile. `whatif --upgrade` also reports a pool whose
allowance is used up by nodes that are cordoned or not Ready.

Severity: warning.

Remedy: the message quotes the operator. Mend what it names, and it tries again by itself.
"""

from collections.abc import Iterator

from streamer.model.text import some
from streamer.model.times import HOUR
from streamer.model.violations import Cause, Finding, Subject
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.prospects import Harm, Prospect
from streamer.scheduling.taints import CORDON

_FAILED = ("Degraded", "Unreconcilable")
_OPERATOR = "openshift-machine-config-operator"


class Stalled(Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node",)
    self_mending = True

    def applies_to(self, node: NodeFacts) -> bool:
        return node.node.update in (*_FAILED, "Draining")

    def holds(self, cluster: Cluster, facts: NodeFacts) -> bool:
        node = facts.node
        if node.update in _FAILED:
            return True
        return cluster.passed(cluster.since(node, "update", node.tainted_since.get(CORDON.aspect, 0)) + HOUR)

    def cause(self, cluster: Cluster, facts: NodeFacts) -> Cause | None:
        return cluster.change(facts.node, "update")

    def describe(self, cluster: Cluster, facts: NodeFacts) -> Finding:
        node = facts.node
        state = f"is {node.update}" if node.update in _FAILED else "has waited for its drain for more than an hour"
        said = f' The operator says: "{node.update_says}"' if node.update_says else ""
        return Finding(
            "warning",
            "An upgrade has stalled",
            f"The machine config of {node.name} {state}, so its pool's upgrade has stopped.{said}",
            remedies.steps(
                remedies.kubectl("get", "machineconfigpools"),
                remedies.kubectl("-n", _OPERATOR, "get", "pods", "--field-selector", f"spec.nodeName={node.name}"),
                remedies.note("The log of that pod says what failed, and streamer whatif --drain what holds a drain."),
            ),
        )


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    for pool, nodes in sorted(prospect.pools_without_allowance.items()):
        finding = Finding(
            "warning",
            f"The upgrade of pool {pool} would not begin",
            f"MachineConfigPool {pool} has no allowance left. These are cordoned or not Ready: {some(nodes)}.",
            remedies.note(f"Bring {some(nodes)} back into service first, or raise maxUnavailable of the pool."),
        )
        yield Harm(Subject("MachineConfigPool", None, pool), "", finding)
