"""For OpenShift's upgrades, machines and arbiter, in the form of `master_cases.py`. `W` sets the present."""

from tests import builders as b
from tests.builders import machine, pod, updating, worker
from tests.unit.rules.latent_cases import CORDON, LATELY, NOW

W = worker(created=NOW)
ARBITER, INFRA = "node-role.kubernetes.io/arbiter", "node-role.kubernetes.io/infra"
BARE, GUARDED = b.node("arb", {ARBITER: ""}), b.node("arb", {ARBITER: ""}, [f"{ARBITER}:NoSchedule"])
TWO_NODES = [b.scheduler(schedulable=True), b.master(taints=[], labels={b.WORKER: ""}, created=NOW)]
DRAINING = updating(state="Working", desiredDrain="drain-b", lastAppliedDrain="uncordon-a")
PCI = {"pools": [b.PCI]}
OF_A_MACHINE = b.pci(taints=[], annotations={"machine.openshift.io/machine": "openshift-machine-api/m"})

CASES = {
    "upgrade-stalled": {
        "degraded": (
            "warning",
            [W, worker("w", annotations=updating(state="Degraded", reason="failed to drain node"))],
        ),
        "a long drain": ("warning", [W, worker("w", [f"{CORDON} {b.OLD}"], cordoned=True, annotations=DRAINING)]),
        "a drain": (None, [W, worker("w", [f"{CORDON} {LATELY}"], cordoned=True, annotations=DRAINING)]),
        "a reboot": (None, [W, worker("w", annotations=updating(state="Working"))]),
    },
    "master-taint-missing": {
        "the arbiter": ("critical", [*TWO_NODES, BARE]),
        "a guarded arbiter": (None, [*TWO_NODES, GUARDED]),
    },
    "pod-on-master": {
        "on the arbiter": ("critical", [*TWO_NODES, BARE, pod("p", "arb")]),
        "it tolerates the arbiter": (None, [*TWO_NODES, GUARDED, pod("p", "arb", tolerations=[b.tolerate(ARBITER)])]),
    },
    "masters-schedulable-drift": {"the arbiter stays dedicated": (None, [*TWO_NODES, GUARDED])},
    "master-taint-foreign": {"the arbiter's own": (None, [*TWO_NODES, GUARDED])},
    "required-daemonset-missing": {
        "not on the arbiter": (
            None,
            [GUARDED, b.daemonset()],
            {"required_daemonsets": [{"namespace": "shop", "name": "agent"}]},
        )
    },
    "pool-taint-missing": {
        "a MachineSet": ("critical", [W, machine("MachineSet", "pci", labels={"zone": "pci"})], PCI),
        "a guarded MachineSet": (None, [W, machine("MachineSet", "pci", [b.PCI_GUARD], {"zone": "pci"})], PCI),
        "its Machine lacks it too": (
            "critical",
            [W, OF_A_MACHINE, machine("Machine", "m", owner="s"), machine("MachineSet", "s")],
            PCI,
        ),
        "its MachineSet states it": (
            "warning",
            [W, b.node("i", {INFRA: ""}), machine("MachineSet", "infra", ["infra:NoSchedule"], {INFRA: ""})],
        ),
    },
}
