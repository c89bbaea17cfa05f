"""The pools that a platform's own labels show, and the evidence that makes a taint the guard of one."""

from streamer.model.checkpoint import MASTERS_BY_NAME
from streamer.model.objects import Node, Placement, Requirement, Taint
from streamer.policy.roles import ROLE_KEYS, WORKER

POOL_LABELS = (
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
    "worker.gardener.cloud/pool",
    "hypershift.openshift.io/nodePool",
)
ROLE = "node-role.kubernetes.io/"
FARGATE = Taint("eks.amazonaws.com/compute-type", "NoSchedule", "fargate")


def inferred_pool(node: Node) -> str | None:
    """Names the pool that a node's labels suggest. The name is its selector, which no declared pool's can be."""
    for label in POOL_LABELS:
        if label in node.labels:
            return f"{label}={node.labels[label]}"
    return min((key for key in node.labels if key.startswith(ROLE) and key not in (WORKER, *ROLE_KEYS)), default=None)


def is_inferred(pool: str) -> bool:
    return "/" in pool


def short_name(pool: str) -> str:
    return (pool.partition("=")[2] or pool.rpartition("/")[2]) if pool else MASTERS_BY_NAME


def selects_pool(placement: Placement, pool: str) -> bool:
    label, by_value, value = pool.partition("=")
    wishes = [Requirement(key, "In", (wanted,)) for key, wanted in placement.selector]
    wishes += [wish for term in placement.affinity or () for wish in term.expressions]
    return any(
        (wish.operator == "In" and value in wish.values) if by_value else wish.operator in ("In", "Exists")
        for wish in wishes
        if wish.key == label
    )
