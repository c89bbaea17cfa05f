"""For latent faults, in the form of `master_cases.py`. `W` sets the present: a day after `OLD`."""

from tests import builders as b
from tests.builders import OS, STARTING, UNREACHABLE, gpu, pod, replica, worker, workload

NOW, LATELY = "2026-01-02T00:00:00Z", "2026-01-01T23:46:00Z"
W = worker(created=NOW, labels={OS: "linux"})
WINDOWS = b.node("win-0", {OS: "windows"})
METER = b.daemonset("meter", selector={b.NODEGROUP: "gpu"})
INGRESS = workload("Deployment", "ingress", selector={"pool": "edge"})
TRAINER = workload("StatefulSet", "trainer", selector={b.NODEGROUP: "gpu"})
BRIEF = [b.tolerate("spot", "NoExecute", 10)]
BASKET, SPOT = workload("Deployment", "basket", tolerations=BRIEF), b.node("spot-0", taints=["spot:NoExecute"])
UPLINK = workload("Deployment", "uplink", tolerations=b.EVERYTHING)
DEAD = b.node("dead-0", taints=[UNREACHABLE], ready=False, since=b.OLD)
AGENT = b.daemonset()
UNPULLED = b.failing_pull(b.daemon_pod(AGENT, "win-0"))
CORDON = "node.kubernetes.io/unschedulable:NoSchedule"

CASES = {
    "daemonset-runs-nowhere": {
        "its nodes are tainted": ("warning", [W, gpu(), METER]),
        "its nodes carry a guard with a wrong value": (
            "warning",
            [W, b.pci(taints=["compliance=PCI:NoSchedule"]), b.daemonset(selector={"zone": "pci"})],
            {"pools": [b.PCI]},
        ),
        "its pool has scaled to zero": (None, [W, METER]),
        "it selects every node": (None, [gpu(), b.daemonset()]),
        "eligible for one": (None, [W, gpu(), gpu("gpu-1", []), METER]),
        "a near miss is another rule's": (
            None,
            [W, gpu(), b.daemonset(selector={b.NODEGROUP: "gpu"}, tolerations=[b.tolerate("gpu", "NoExecute")])],
        ),
        "required": (None, [W, gpu(), METER], {"required_daemonsets": [{"namespace": "shop", "name": "meter"}]}),
    },
    "workload-fits-no-node": {
        "its node lacks the label": ("warning", [W, INGRESS, replica(INGRESS, "p", "worker-0")]),
        "its node is tainted": ("warning", [W, gpu(), TRAINER, replica(TRAINER, "p", "gpu-0")]),
        "admission adds the toleration": (
            None,
            [gpu(), TRAINER, replica(TRAINER, "p", "gpu-0", tolerations=[b.tolerate("gpu")])],
        ),
        "scaled to zero": (None, [W, INGRESS]),
        "its node has gone": (None, [W, INGRESS, replica(INGRESS, "p", "edge-0")]),
        "its only node reboots": (
            None,
            [b.node("e", {"pool": "edge"}, [UNREACHABLE], ready=False), INGRESS, replica(INGRESS, "p", "e")],
        ),
        "admission refuses it": (
            None,
            [W, b.namespace(upstream="pool=app"), INGRESS, replica(INGRESS, "p", "worker-0")],
        ),
    },
    "eviction-loop": {
        "confined to that pool": (
            "warning",
            [W, b.node("spot-0", {"pool": "spot"}, ["spot:NoExecute"]), BASKET],
            {"pools": [{"name": "spot", "nodes": "pool=spot", "confine": [{"workload": "Deployment/basket"}]}]},
        ),
        "another node accepts it": ("warning", [W, SPOT, BASKET]),
        "no other does": ("warning", [SPOT, BASKET]),
        "without limit": (None, [SPOT, workload("Deployment", "w", tolerations=[b.tolerate("spot"), *BRIEF])]),
        "it selects other nodes": (
            None,
            [W, SPOT, workload("Deployment", "w", selector={OS: "linux"}, tolerations=BRIEF)],
        ),
        "a transient taint": (
            None,
            [DEAD, workload("Deployment", "w", tolerations=[b.tolerate(UNREACHABLE.split(":")[0], "NoExecute", 30)])],
        ),
    },
    "node-stuck-tainted": {
        "a start-up taint": ("warning", [W, b.node("n", taints=[STARTING])]),
        "on every node": ("critical", [b.node("n", taints=[STARTING]), pod("p", "n", created=NOW)]),
        "cordoned for a day": ("info", [W, b.node("n", taints=[f"{CORDON} {b.OLD}"], cordoned=True)]),
        "added 14 minutes ago": (None, [W, b.node("n", taints=[f"{STARTING} {LATELY}"])]),
        "Ready for 14 minutes": (None, [W, b.node("n", taints=[STARTING], since=LATELY)]),
        "not Ready": (None, [W, b.node("n", taints=[STARTING], ready=False)]),
        "cordoned since nobody knows when": (None, [W, b.node("n", taints=[CORDON], cordoned=True)]),
    },
    "pod-stuck-on-dead-node": {
        "tolerates everything": ("warning", [W, DEAD, replica(UPLINK, "p", "dead-0")]),
        "dead for 14 minutes": (
            None,
            [W, b.node("n", taints=[UNREACHABLE], ready=False, since=LATELY), replica(UPLINK, "p", "n")],
        ),
        "no steady node": (None, [worker(cordoned=True, created=NOW), DEAD, replica(UPLINK, "p", "dead-0")]),
        "a StatefulSet's": (None, [W, DEAD, replica(TRAINER, "p", "dead-0", tolerations=b.EVERYTHING)]),
        "it is evicted in time": (
            None,
            [W, DEAD, replica(BASKET, "p", "dead-0", tolerations=[b.tolerate(UNREACHABLE.split(":")[0], None, 300)])],
        ),
    },
    "pod-on-wrong-platform": {
        "required there": (
            "warning",
            [W, WINDOWS, AGENT, b.daemon_pod(AGENT, "worker-0"), UNPULLED],
            {"required_daemonsets": [{"namespace": "shop", "name": "agent"}]},
        ),
        "a Linux agent": ("warning", [W, WINDOWS, AGENT, b.daemon_pod(AGENT, "worker-0"), UNPULLED]),
        "no pod has its image": (None, [W, WINDOWS, AGENT, b.failing_pull(b.daemon_pod(AGENT, "worker-0")), UNPULLED]),
        "it works on another such node": (
            None,
            [
                W,
                WINDOWS,
                b.node("win-1", {OS: "windows"}),
                *(b.daemon_pod(AGENT, n) for n in ("worker-0", "win-1")),
                UNPULLED,
            ],
        ),
        "it is only starting": (
            None,
            [W, WINDOWS, b.daemon_pod(AGENT, "worker-0"), b.failing_pull(UNPULLED, "ContainerCreating")],
        ),
    },
    "pod-fits-no-node": {
        "it has waited, and a label is spelled beta": (
            "warning",
            [b.node("n", {f"beta.{OS}": "linux"}, created=NOW), pod("p", selector={OS: "linux"})],
        ),
        "it has waited 14 minutes": (None, [W, pod("p", selector={"a": "b"}, created=LATELY)]),
    },
    "daemonset-blocked-by-taint": {
        "on a node of another OS": (
            None,
            [W, b.node("w", {OS: "windows"}, ["os:NoSchedule"]), b.daemonset(priorityClassName="system-node-critical")],
        ),
    },
}
