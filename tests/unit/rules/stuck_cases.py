"""For what is stuck beyond taints and labels, in the form of `master_cases.py`. `W` sets the present."""

from tests import builders as b
from tests.builders import pod, replica, worker, workload
from tests.unit.rules.latent_cases import CORDON, DEAD, LATELY, NOW

W = worker(created=NOW, room={"cpu": "4"}, labels={b.ZONE: "a"})
OTHER = worker("worker-1", room={"cpu": "4"}, labels={b.ZONE: "b"})
FULL = pod("hog", "worker-0", cpu="3500m")
NO_ROOM = "0/1 nodes are available: 1 Insufficient cpu."
WEB, PAIR = workload("Deployment", "web", replicas=1, cpu="1"), workload("Deployment", "web", replicas=2)
EDGE = workload("Deployment", "edge", replicas=1, apart="edge")
DB = b.database()
DRAINING = worker("worker-1", [f"{CORDON} {b.OLD}"], cordoned=True)
SENSOR, REQUIRED = b.daemonset("sensor"), {"required_daemonsets": [{"namespace": "shop", "name": "sensor"}]}
SPREAD = workload("Deployment", "web", replicas=2, spread=("web", b.ZONE))
SANDBOXED = workload("Deployment", "runner", runtimeClassName="gvisor")
CRUNCH = workload("Deployment", "crunch", selector={"pool": "batch"})
SHARING = workload("Deployment", "web", replicas=2, claims=["files"])
PRESSURE = "node.kubernetes.io/disk-pressure:NoSchedule"


def together(of, node="worker-0", **more):
    return [of, replica(of, "a", node), replica(of, "b", node, **more)]


CASES = {
    "pod-fits-no-node": {
        "no room": ("warning", [W, FULL, WEB, replica(WEB, "p", why=NO_ROOM)]),
        "no room, not for long": (None, [W, FULL, WEB, replica(WEB, "p", why=NO_ROOM, created=LATELY)]),
        "a queue": ("info", [W, FULL, pod("build", cpu="1", why=NO_ROOM)]),
        "too large to queue": ("warning", [W, pod("build", cpu="5", why=NO_ROOM)]),
        "a placeholder": (None, [W, FULL, pod("spare", cpu="5", why=NO_ROOM, priority=-10)]),
        "gated": (None, [W, pod("p", selector={"a": "b"}, schedulingGates=[{"name": "quota"}])]),
        "its volume is elsewhere": ("warning", [W, *b.disk("data", "c"), pod("p", claims=["data"], why="volume")]),
        "its claim is missing": ("warning", [W, pod("p", claims=["data"], why="claim")]),
        "a port is taken": ("warning", [W, pod("proxy", "worker-0", port=80), pod("p", port=80, why="ports")]),
        "a rollout waits for itself": (
            "warning",
            [W, EDGE, replica(EDGE, "old", "worker-0", "1"), replica(EDGE, "new", None, "2", why="anti-affinity")],
        ),
        "only the scheduler knows": ("warning", [W, pod("p", why="1 node(s) exceed max volume count")]),
        "its template is mended": (
            "warning",
            [W, DB, *b.disk("data-db-0", "a"), replica(DB, "db-0", cpu="90", why=NO_ROOM)],
        ),
        "a stuck node would take it": (None, [W, FULL, worker("new", [b.STARTING]), pod("p", cpu="1", why=NO_ROOM)]),
        "a stuck node would not help": (
            "info",
            [W, FULL, worker("new", [b.STARTING]), pod("big", "new", cpu="64"), pod("p", cpu="1", why=NO_ROOM)],
        ),
    },
    "workload-fits-no-node": {
        "its volume's zone has gone": ("warning", [W, DB, *b.disk("data-db-0", "c"), replica(DB, "db-0", "worker-0")]),
        "its volume is here": (None, [W, DB, *b.disk("data-db-0", "a"), replica(DB, "db-0", "worker-0")]),
        "its node has shrunk": (
            "warning",
            [worker(room={"cpu": "500m"}), WEB, replica(WEB, "p", "worker-0")],
        ),
        "its RuntimeClass selects no node": (
            "warning",
            [W, b.runtime_class("gvisor", {"sandbox": "yes"}), SANDBOXED, replica(SANDBOXED, "p", "worker-0")],
        ),
        "a NodePool may make its node": (
            None,
            [W, b.node_pool("batch", labels={"pool": "batch"}), CRUNCH, replica(CRUNCH, "p", "worker-0")],
        ),
        "the NodePool is tainted": (
            "warning",
            [W, b.node_pool("batch", ["x:NoSchedule"], {"pool": "batch"}), CRUNCH, replica(CRUNCH, "p", "worker-0")],
        ),
    },
    "pod-stuck-on-dead-node": {
        "a database is terminating": ("warning", [W, DEAD, replica(DB, "db-0", "dead-0", deleted=b.OLD)]),
        "not for long": (None, [W, DEAD, replica(DB, "db-0", "dead-0", deleted=LATELY)]),
        "a Deployment has replaced its own": (None, [W, DEAD, replica(WEB, "p", "dead-0", deleted=b.OLD)]),
    },
    "node-stuck-tainted": {
        "short of disk": ("warning", [W, worker("worker-1", [f"{PRESSURE} {b.OLD}"])]),
        "short of disk, not for long": (None, [W, worker("worker-1", [f"{PRESSURE} {LATELY}"])]),
    },
    "pod-on-wrong-platform": {
        "the error says so": (
            "warning",
            [W, b.failing_pull(pod("p", "worker-0"), said=": no match for platform in manifest")],
        ),
        "any other error": (None, [W, b.failing_pull(pod("p", "worker-0"), said=": not found")]),
    },
    "required-daemonset-missing": {
        "its pod crashes": (
            "critical",
            [worker(), SENSOR, b.unready(b.daemon_pod(SENSOR, "worker-0")), pod("x", created=NOW, priority=-1)],
            REQUIRED,
        ),
        "its pod is starting": (None, [W, SENSOR, b.unready(b.daemon_pod(SENSOR, "worker-0"), LATELY)], REQUIRED),
    },
    "pool-taint-missing": {
        "a NodePool lacks the guard": ("critical", [W, b.node_pool("pci", labels={"zone": "pci"})], {"pools": [b.PCI]}),
        "a NodePool has the guard": (None, [W, b.node_pool("pci", [b.PCI_GUARD], {"zone": "pci"})], {"pools": [b.PCI]}),
        "a NodePool of other nodes": (None, [W, b.node_pool("general")], {"pools": [b.PCI]}),
        "a NodePool states the guard": (
            "warning",
            [b.node("n", {"karpenter.sh/nodepool": "gpu"}), b.node_pool("gpu", [b.GPU_GUARD])],
        ),
    },
    "drain-blocked": {
        "one replica": ("warning", [W, DRAINING, WEB, replica(WEB, "p", "worker-1"), b.budget("web", minAvailable=1)]),
        "an autoscaler waits": (
            "warning",
            [
                W,
                worker("worker-1", ["ToBeDeletedByClusterAutoscaler=1767225600:NoSchedule"]),
                *(DB, replica(DB, "db-0", "worker-1"), b.budget("db", maxUnavailable=0)),
            ],
        ),
        "two budgets": (
            "warning",
            [
                W,
                DRAINING,
                WEB,
                replica(WEB, "p", "worker-1"),
                *(b.budget("web", name=n, maxUnavailable=1) for n in "ab"),
            ],
        ),
        "its sibling is not Ready": (
            "warning",
            [
                W,
                DRAINING,
                PAIR,
                replica(PAIR, "p", "worker-1"),
                b.unready(replica(PAIR, "q", "worker-0")),
                b.budget("web", maxUnavailable="10%"),
            ],
        ),
        "the budget allows one": (None, [W, DRAINING, *together(PAIR, "worker-1"), b.budget("web", minAvailable=1)]),
        "it is only cordoned": (
            None,
            [W, DRAINING, WEB, replica(WEB, "p", "worker-1"), pod("free", "worker-1"), b.budget("web", minAvailable=1)],
        ),
        "no drain waits": (None, [W, WEB, replica(WEB, "p", "worker-0"), b.budget("web", minAvailable=1)]),
    },
    "replicas-not-spread": {
        "on one node": ("info", [W, OTHER, *together(PAIR)]),
        "with a budget": ("warning", [W, OTHER, *together(PAIR), b.budget("web", minAvailable=1)]),
        "in one zone": (
            "warning",
            [
                W,
                OTHER,
                worker("worker-2", labels={b.ZONE: "a"}),
                SPREAD,
                replica(SPREAD, "a", "worker-0"),
                replica(SPREAD, "b", "worker-2"),
            ],
        ),
        "apart": (None, [W, OTHER, SPREAD, replica(SPREAD, "a", "worker-0"), replica(SPREAD, "b", "worker-1")]),
        "one is young": (None, [W, OTHER, *together(PAIR, created=LATELY)]),
        "a cluster of one node": (None, [W, *together(SPREAD)]),
        "the other node is cordoned": (None, [W, DRAINING, *together(PAIR)]),
        "they share a disk": (
            None,
            [W, worker("worker-2", labels={b.ZONE: "a"}), *b.disk("files", "a"), *together(SHARING)],
        ),
    },
}
