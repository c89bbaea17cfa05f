"""For the rules about pools and required DaemonSets, in the form of `master_cases.py`."""

from tests import builders as b
from tests.builders import PCI, gpu, pci, pod

W, TOLERANT = b.worker(), [b.tolerate("compliance")]
TRAINER = b.workload("Deployment", "trainer", tolerations=[b.tolerate("gpu")])
GPUS = [gpu("gpu-1"), gpu("gpu-2"), TRAINER, W]
INFRA = "node-role.kubernetes.io/infra"
LEDGER = b.workload("Deployment", "ledger", "payments")
SENSOR, LOGS = b.daemonset("sensor"), b.daemonset("logs", namespace="payments")
FARGATE = b.node("fargate-0", taints=["eks.amazonaws.com/compute-type=fargate:NoSchedule"])


def pool(**changes):
    return {"pools": [PCI | changes]}


def required(**changes):
    return {"required_daemonsets": [{"namespace": "shop", "name": "sensor"} | changes]}


CONFINED = pool(confine=[{"namespace": "payments"}])
BY_LABEL = pool(allow=[{"namespace_labels": "team=pay"}])
CASES = {
    "pool-taint-missing": {
        "declared": ("critical", [pci(taints=[]), W], pool()),
        "another value": ("critical", [pci(taints=["compliance=none:NoSchedule"]), W], pool()),
        "the pool sets the severity": ("warning", [pci(taints=[]), W], pool(severity="warning")),
        "in two pools": (
            "critical",
            [pci(taints=[]), W],
            {"pools": [PCI, {"name": "audited", "nodes": "zone", "taints": ["audited:NoExecute"]}]},
        ),
        "no other node takes pods": ("critical", [pci(taints=[])], pool()),
        "the only other node is cordoned": ("critical", [pci(taints=[]), b.worker(cordoned=True)], pool()),
        "the only other node is in a pool that allows few": (
            "critical",
            [pci(taints=[]), b.node("ml-0", {"team": "ml"})],
            {"pools": [PCI, {"name": "ml", "nodes": "team=ml", "allow": [{"namespace": "ml"}]}]},
        ),
        "most of an inferred pool carry it": ("warning", [gpu(taints=[]), *GPUS]),
        "a workload selects the pool": (
            "warning",
            [gpu(taints=[]), gpu("gpu-1"), W, pod("p", selector={b.NODEGROUP: "gpu"}, tolerations=[b.tolerate("gpu")])],
        ),
        "its own role": ("warning", [b.node("a", {INFRA: ""}), b.node("b", {INFRA: ""}, [f"{INFRA}:NoSchedule"]), W]),
        "any value will do": (None, [pci(taints=["compliance=x:NoSchedule"])], pool(taints=["compliance:NoSchedule"])),
        "a quarantined node": (None, [gpu(), gpu("gpu-1", []), gpu("gpu-2", []), TRAINER]),
        "retired nodes, which nothing tolerates": (None, [gpu(taints=[]), gpu("gpu-1"), gpu("gpu-2")]),
        "only a DaemonSet tolerates it": (
            None,
            [gpu(taints=[]), gpu("gpu-1"), gpu("gpu-2"), b.daemonset(tolerations=[b.tolerate("gpu")])],
        ),
        "excepted": (None, [pci(taints=[])], pool() | {"exceptions": [{"node": "pci-*", "reason": "r"}]}),
    },
    "pod-in-reserved-pool": {
        "not allowed": ("critical", [pci(), W, pod("p", "pci-0")], pool()),
        "not allowed, though it tolerates": ("critical", [pci(), W, pod("p", "pci-0", tolerations=TOLERANT)], pool()),
        "no allow, and no toleration": ("critical", [pci(), W, pod("p", "pci-0")], pool(allow=None)),
        "its namespace lacks the label": ("critical", [pci(), W, pod("p", "pci-0")], BY_LABEL),
        "on an unguarded node of an inferred pool": ("warning", [gpu(taints=[]), *GPUS, pod("p", "gpu-0")]),
        "allowed": (None, [pci(), pod("p", "pci-0", "payments")], pool()),
        "no allow, and a blanket toleration": (
            None,
            [pci(), pod("p", "pci-0", tolerations=b.EVERYTHING)],
            pool(allow=None),
        ),
        "by its namespace's label": (None, [pci(), b.namespace(labels={"team": "pay"}), pod("p", "pci-0")], BY_LABEL),
        "its namespace is unknown": (None, [pci(), pod("p", "pci-0", "unread")], BY_LABEL),
        "by its Deployment": (
            None,
            [pci(), b.replica(LEDGER, "p", "pci-0")],
            pool(allow=[{"workload": "Deployment/led*"}]),
        ),
        "a DaemonSet's": (None, [pci(), SENSOR, b.daemon_pod(SENSOR, "pci-0")], pool()),
        "of a DaemonSet that does not exist": ("critical", [pci(), b.daemon_pod(SENSOR, "pci-0")], pool()),
        "may be older than the inferred guard": (None, [*GPUS, pod("p", "gpu-1")]),
    },
    "pod-outside-pool": {
        "a DaemonSet's": ("critical", [W, pci(), LOGS, b.daemon_pod(LOGS, "worker-0")], CONFINED),
        "a Deployment's": ("critical", [pci(), W, LEDGER, b.replica(LEDGER, "p", "worker-0")], CONFINED),
        "a bare pod": ("critical", [pci(), W, pod("p", "worker-0", "payments")], CONFINED),
        "the pool has no node": ("critical", [W, pod("p", "worker-0", "payments")], CONFINED),
        "inside": (None, [pci(), pod("p", "pci-0", "payments")], CONFINED),
        "Pending": (None, [pci(), W, pod("p", None, "payments")], CONFINED),
        "finished": (None, [pci(), W, pod("p", "worker-0", "payments", "Succeeded")], CONFINED),
    },
    "required-daemonset-missing": {
        "kept off by a guard": ("critical", [pci(), SENSOR], pool() | required()),
        "kept off by its selector": ("critical", [W, b.daemonset("sensor", selector={"a": "b"})], required()),
        "eligible": ("warning", [W, SENSOR], required(severity="warning")),
        "on Fargate": ("critical", [FARGATE, SENSOR], required()),
        "does not exist": ("critical", [W], required()),
        "running": (None, [W, SENSOR, b.daemon_pod(SENSOR, "worker-0")], required()),
        "not selected": (None, [W, SENSOR], required(nodes="zone=pci")),
        "the node is not Ready": (None, [b.worker(ready=False), SENSOR], required()),
    },
}
