"""Taints, and the tolerations that cover them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from streamer.model.objects import Placement, Taint, Toleration
from streamer.placement.labels import int64

HARD = ("NoSchedule", "NoExecute")
_SYSTEM = "node.kubernetes.io/"
CORDON = Taint(_SYSTEM + "unschedulable", "NoSchedule")
_PRESSURES = ("disk-pressure", "memory-pressure", "pid-pressure")

# Taints that the system sets and clears by itself.
TRANSIENT = (
    *(_SYSTEM + name for name in ("not-ready", "unreachable", "unschedulable", "network-unavailable", *_PRESSURES)),
    _SYSTEM + "out-of-service",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cloudprovider.kubernetes.io/shutdown",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    *(f"{name}-taint.cluster-autoscaler.kubernetes.io/*" for name in ("startup", "status", "ignore")),
    "cloud.google.com/impending-node-termination",
    "NodeWithImpairedVolumes",
    *(f"karpenter.sh/{name}" for name in ("disrupted", "disruption", "unregistered")),
    "readiness.k8s.io/*",
    "*/agent-not-ready",
    "UpdateInProgress",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cluster.x-k8s.io/outdated-revision",
    "aws-node-termination-handler/*",
    "medik8s.io/drain",
    "medik8s.io/remediation",
    "kubevirt.io/drain",
    "cni.istio.io/not-ready",
    "network.openshift.io/mtu-too-small",
)


@lru_cache(maxsize=4096)
def is_transient(key: str, extra: tuple[str, ...] = ()) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in TRANSIENT + extra)


def _plain_integer(text: str) -> int | None:
    return int64(text) if re.fullmatch(r"0|-?[1-9][0-9]*", text) else None


def covers(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    match toleration.operator:
        case "" | "Equal":
            return toleration.value == taint.value
        case "Exists":
            return True
        case "Gt" | "Lt":
            # The API refuses these while their feature gate is off, so a stored one means that it is on.
            have, bound = _plain_integer(taint.value), _plain_integer(toleration.value)
            if have is not None and bound is not None:
                return have > bound if toleration.operator == "Gt" else have < bound
    return False


@lru_cache(maxsize=16384)
def untolerated(placement: Placement, taints: tuple[Taint, ...]) -> tuple[Taint, ...]:
    """The hard taints that keep a new pod off."""
    return tuple(
        taint
        for taint in taints
        if taint.effect in HARD and not any(covers(toleration, taint) for toleration in placement.tolerations)
    )


@lru_cache(maxsize=4096)
def tolerated_keys(placement: Placement) -> frozenset[str]:
    return frozenset(toleration.key for toleration in placement.tolerations)


def daemon_tolerations(host_network: bool) -> tuple[Toleration, ...]:
    """What the DaemonSet controller adds to every template."""
    no_schedule = [*_PRESSURES, "unschedulable", *(["network-unavailable"] if host_network else [])]
    return (
        *(Toleration(_SYSTEM + name, "Exists", effect="NoExecute") for name in ("not-ready", "unreachable")),
        *(Toleration(_SYSTEM + name, "Exists", effect="NoSchedule") for name in no_schedule),
    )


def eviction_delay(placement: Placement, taints: Iterable[Taint]) -> int | None:
    """Seconds until a running pod is evicted by these taints; None is never."""
    delays = []
    for taint in taints:
        if taint.effect == "NoExecute":
            first = next((toleration for toleration in placement.tolerations if covers(toleration, taint)), None)
            if first is None:
                return 0
            if first.seconds is not None:
                delays.append(max(first.seconds, 0))
    return min(delays, default=None)
