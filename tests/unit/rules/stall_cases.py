"""For a replica that stays at a stage, in the form of `master_cases.py`. `W` sets the present."""

from tests import builders as b
from tests.builders import pod, replica, with_status, worker, workload
from tests.unit.rules.latent_cases import CORDON, DEAD, LATELY, NOW

W = worker(created=NOW)
WEB, DB, AGENT = workload("Deployment", "web", replicas=3), workload("StatefulSet", "db", replicas=3), b.daemonset()
PARALLEL = workload("StatefulSet", "db", replicas=3, own={"podManagementPolicy": "Parallel"})
RECREATED = workload("Deployment", "web", replicas=3, own={"strategy": {"type": "Recreate"}})
QUOTA = 'pods "web-5d9c-x" is forbidden: exceeded quota: compute, requested: cpu=1, used: cpu=4, limited: cpu=4'
WEBHOOK = 'Internal error occurred: failed calling webhook "pods.example.test": connection refused'
SCC = 'Error creating: pods "agent-" is forbidden: unable to validate against any security context constraint: [...]'
STARTING = b.without_sandbox(pod("p", "worker-0"))
SANDBOX = "PodReadyToStartContainers"
FIVE_MINUTES = [b.tolerate("node.kubernetes.io/unreachable", "NoExecute", 300)]
NOT_TAINTED = b.node("dead-0", ready=False, since=b.OLD)
HOLE = [with_status(DB, replicas=2, readyReplicas=1), replica(DB, "db-1", "worker-0")]
HOLE.append(b.unready(replica(DB, "db-2", "worker-0")))
LEAVING = worker("worker-1", [f"karpenter.sh/disrupted:NoSchedule {b.OLD}"])
DRAINING = worker("worker-1", [f"{CORDON} {b.OLD}"], cordoned=True)
UNCOUNTABLE = {"conditions": [{"type": "DisruptionAllowed", "reason": "SyncFailed", "message": "jobs have no scale"}]}
GPU = workload("Deployment", "infer", replicas=1)
GPU["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"example.test/gpu": "1"}}
CLAIMED = {
    "phase": "Running",
    "extendedResourceClaimStatus": {"requestMappings": [{"resourceName": "example.test/gpu"}]},
}
SOLE_VOLUME, SOLE_CLAIM = b.disk("data", "a")
SOLE_CLAIM["spec"]["accessModes"] = ["ReadWriteOncePod"]
IN_A = worker(created=NOW, labels={b.ZONE: "a"})


def rejected(number, **more):
    return [b.failed(replica(WEB, f"p{each}", "worker-0", created=LATELY), **more) for each in range(number)]


def short(of, replicas=3):
    """A workload that has that many pods, and no ready one."""
    return with_status(of, replicas=replicas, updatedReplicas=replicas)


def written(of, time):
    return of | {"metadata": of["metadata"] | {"managedFields": [{"manager": "autoscaler", "time": time}]}}


def after_a_reboot(state):
    lost = [{"type": kind, "status": "False", "lastTransitionTime": b.OLD} for kind in (SANDBOX, "Ready")]
    status = {"phase": "Running", "conditions": lost, "containerStatuses": [{"name": "app", "state": state}]}
    return pod("p", "worker-0") | {"status": status}


def unbound(reason, message):
    said = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    return pod("p") | {"status": {"phase": "Pending", "conditions": [said]}}


def surge(**more):
    waiting = b.daemon_pod(AGENT, "worker-0", bound=False, why="didn't have free ports", **more)
    return waiting | {"metadata": waiting["metadata"] | {"name": "surge"}}


CASES = {
    "pods-not-created": {
        "a quota": ("warning", [W, with_status(WEB, refusal=QUOTA)]),
        "a webhook, in a rollout": ("warning", [W, with_status(WEB, refusal=WEBHOOK, replicas=3)]),
        "a refusal of no known kind": ("warning", [W, with_status(WEB, refusal="the moon is full", replicas=1)]),
        "a StatefulSet": ("warning", [W, with_status(DB), b.event(DB, "FailedCreate", QUOTA)]),
        "no reason": ("warning", [W, with_status(PARALLEL, replicas=1)]),
        "no controller": ("warning", [W, with_status(WEB, generation=2, replicas=3, updatedReplicas=3)]),
        "not for long": (None, [W, with_status(WEB, refusal=QUOTA, since=NOW)]),
        "the refusal is stale": (None, [W, with_status(WEB, refusal=QUOTA, replicas=3, updatedReplicas=3)]),
        "only an Event": (None, [W, with_status(DB, replicas=3), b.event(DB, "FailedCreate", QUOTA)]),
        "it waits in order": (None, [W, with_status(DB, replicas=1)]),
        "it waits for its old pods": (None, [W, with_status(RECREATED), replica(WEB, "p", "worker-0", deleted=LATELY)]),
        "for an hour": ("warning", [W, with_status(RECREATED), replica(WEB, "p", "worker-0", deleted=b.OLD)]),
        "it has replaced that pod": (None, [W, short(RECREATED), replica(WEB, "p", "worker-0", deleted=b.OLD)]),
        "a finalizer keeps the name": (
            "warning",
            [W, short(DB), replica(DB, "db-0", "worker-0", deleted=b.OLD, phase="Succeeded")],
        ),
        "it wants that name no more": (None, [W, short(DB), replica(DB, "db-3", "worker-0", deleted=b.OLD)]),
        "a dead node has its own rule": (None, [W, DEAD, short(DB), replica(DB, "db-0", "dead-0", deleted=b.OLD)]),
        "a later pod hides the refusal": ("warning", [W, *HOLE, b.event(DB, "FailedCreate", QUOTA)]),
        "between two pods of a rollout": (None, [W, *HOLE]),
        "scaled just now": (None, [W, written(with_status(WEB, generation=2, replicas=2), NOW)]),
        "scaled long ago": ("warning", [W, written(with_status(WEB, generation=2, replicas=2), b.OLD)]),
        "paused": (None, [W, with_status(workload("Deployment", "web", own={"paused": True}))]),
        "no status": (None, [W, WEB]),
    },
    "pod-not-scheduled": {
        "the default scheduler": ("critical", [W, pod("p"), pod("earlier", "worker-0")]),
        "a name that has bound nothing": ("warning", [W, pod("p", schedulerName="typo")]),
        "a queue": ("info", [W, pod("p", schedulerName="batch"), pod("q", "worker-0", schedulerName="batch")]),
        "not for long": (None, [W, pod("p", created=NOW)]),
        "gated": (None, [W, pod("p", schedulingGates=[{"name": "quota"}])]),
        "refused": (None, [W, pod("p", why="no room")]),
        "it works, and fails": ("warning", [W, unbound("SchedulerError", "binding volumes: deadline exceeded")]),
        "its gate was lifted": ("critical", [W, unbound("SchedulingGated", "Scheduling is blocked")]),
    },
    "pod-stuck-on-dead-node": {
        "Recreate waits": ("warning", [W, DEAD, short(RECREATED, 0), replica(WEB, "p", "dead-0", deleted=b.OLD)]),
        "evictions are held back": (
            "warning",
            [W, NOT_TAINTED, short(WEB), b.unready(replica(WEB, "p", "dead-0", tolerations=FIVE_MINUTES))],
        ),
        "its workload has all that it wants": (
            None,
            [W, NOT_TAINTED, with_status(WEB, replicas=3, readyReplicas=3), b.unready(replica(WEB, "p", "dead-0"))],
        ),
        "a database that tolerates everything": (
            "warning",
            [W, DEAD, short(DB), b.unready(replica(DB, "db-0", "dead-0", tolerations=b.EVERYTHING))],
        ),
        "its volume is there": (
            "warning",
            [W, DEAD, *b.disk("data-db-0", "a"), replica(b.database(), "db-0", "dead-0", deleted=b.OLD)],
        ),
    },
    "pod-cannot-start": {
        "no address": ("warning", [W, STARTING, b.event(STARTING, "FailedCreatePodSandBox", "no IP addresses left")]),
        "a silent kubelet": ("warning", [W, pod("p", "worker-0", phase="Pending")]),
        "not for long": (None, [W, b.without_sandbox(pod("p", "worker-0", created=LATELY))]),
        "its node is down": (None, [W, worker("down", ready=False), b.without_sandbox(pod("p", "down"))]),
        "no network after a reboot": ("warning", [W, after_a_reboot({"terminated": {"reason": "Unknown"}})]),
        "a crash": (None, [W, after_a_reboot({"waiting": {"reason": "CrashLoopBackOff"}})]),
        "a wrong image": (None, [W, b.failing_pull(pod("p", "worker-0"))]),
        "rejected three times": ("warning", [W, *rejected(3)]),
        "rejected twice": (None, [W, *rejected(2)]),
        "rejected, and then started": (None, [W, *rejected(3), replica(WEB, "ok", "worker-0", created=NOW)]),
        "evicted three times": (None, [W, *rejected(3, reason="Evicted")]),
    },
    "daemonset-pod-missing": {
        "a security constraint": ("warning", [W, AGENT, b.event(AGENT, "FailedCreate", SCC)]),
        "its old pod does not end": ("warning", [W, AGENT, b.daemon_pod(AGENT, "worker-0", deleted=b.OLD)]),
        "its old pod is ending": (None, [W, AGENT, b.daemon_pod(AGENT, "worker-0", deleted=LATELY)]),
    },
    "required-daemonset-missing": {
        "a node that does not leave": (
            "critical",
            [W, LEAVING, AGENT, b.daemon_pod(AGENT, "worker-0")],
            {"required_daemonsets": [{"namespace": "shop", "name": "agent"}]},
        ),
    },
    "drain-blocked": {
        "do-not-disrupt": (
            "warning",
            [W, LEAVING, pod("p", "worker-1", annotations={"karpenter.sh/do-not-disrupt": "true"})],
        ),
        "nothing that is known": ("warning", [W, worker("worker-1", deletionTimestamp=b.OLD), pod("p", "worker-1")]),
        "a finalizer": ("warning", [W, DRAINING, pod("p", "worker-1", deleted=b.OLD)]),
        "a budget that cannot count": (
            "warning",
            [
                W,
                DRAINING,
                WEB,
                replica(WEB, "p", "worker-1"),
                b.budget("web", maxUnavailable=3) | {"status": UNCOUNTABLE},
            ],
        ),
    },
    "pod-fits-no-node": {
        "a DaemonSet's surge": ("warning", [W, AGENT, b.daemon_pod(AGENT, "worker-0", port=80), surge(port=80)]),
        "a DaemonSet's only pod": (None, [W, AGENT, surge()]),
        "a claim for one pod": (
            "warning",
            [
                IN_A,
                SOLE_VOLUME,
                SOLE_CLAIM,
                pod("old", "worker-0", claims=["data"]),
                pod("p", claims=["data"], why="in use"),
            ],
        ),
        "the autoscaler has given up": (
            "warning",
            [
                W,
                pod("p", cpu="99", why="no room"),
                b.event(pod("p"), "NotTriggerScaleUp", "max node group size reached"),
            ],
        ),
    },
    "workload-fits-no-node": {
        "its device comes through a claim": (None, [W, GPU, replica(GPU, "p", "worker-0") | {"status": CLAIMED}]),
        "its device has gone": ("warning", [W, GPU, replica(GPU, "p", "worker-0")]),
    },
}
