"""Makes a change to a node's taints last, where OpenShift's machines would undo or forget it."""

import json
from collections.abc import Iterable

from streamer.model.objects import Machine, MachineSet, NodePool, Taint
from streamer.model.steps import Remedy
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Cluster

_RESOURCES = {
    "NodePool": "nodepools.karpenter.sh",
    "MachineSet": "machinesets.machine.openshift.io",
    "Machine": "machines.machine.openshift.io",
}


def set_taints(
    maker: NodePool | MachineSet | Machine, added: Iterable[Taint] = (), removed: Iterable[Taint] = ()
) -> Remedy:
    """Returns the command that changes the taints which something gives its nodes, or nothing if they are right."""
    added = [taint for taint in added if taint not in maker.taints]
    gone = {taint.aspect for taint in (*added, *removed)}
    wanted = [*(taint for taint in maker.taints if taint.aspect not in gone), *added]
    if wanted == list(maker.taints):
        return ()
    body: object = {
        "spec": {"taints": [{"key": each.key, "value": each.value, "effect": each.effect} for each in wanted]}
    }
    if not isinstance(maker, Machine):
        body = {"spec": {"template": body}}
    where = ("-n", maker.namespace) if maker.namespace else ()
    patch = ("patch", _RESOURCES[maker.kind], maker.name, "--type=merge", "-p", json.dumps(body, separators=(",", ":")))
    return remedies.steps(remedies.in_git_first(maker), remedies.kubectl(*where, *patch))


def on_its_machine(
    cluster: Cluster, node: NodeFacts, added: Iterable[Taint] = (), removed: Iterable[Taint] = ()
) -> Remedy:
    """Changes a node's Machine, which would put a taint back, and its MachineSet, which makes its replacement."""
    namespace, _, name = node.node.machine.partition("/")
    machine: Machine | None = cluster.get("Machine", namespace, name) if name else None
    if machine is None:
        return ()
    added = list(added)
    removed = list(removed)
    makers = filter(None, (machine, cluster.get("MachineSet", namespace, machine.machine_set)))
    return remedies.steps(*(set_taints(maker, added, removed) for maker in makers))


def untaint(cluster: Cluster, node: NodeFacts, taints: Iterable[Taint]) -> Remedy:
    """Takes taints off a node, and first off its Machine, which would put them back."""
    taints = list(taints)
    return remedies.steps(on_its_machine(cluster, node, removed=taints), remedies.untaint(node, taints))
