"""Taints, and the tolerations that cover them."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import lru_cache

from streamer.model.labels import int64, valid_key, valid_value
from streamer.model.objects import Placement, Taint, Toleration

HARD = ("NoSchedule", "NoExecute")
_SYSTEM = "node.kubernetes.io/"
CORDON = Taint(_SYSTEM + "unschedulable", "NoSchedule")
_PRESSURES = ("disk-pressure", "memory-pressure", "pid-pressure")
PRESSURE = tuple(_SYSTEM + name for name in _PRESSURES)
# An autoscaler sets one of these when it begins to drain a node that it will remove.
REMOVAL = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")

DEAD = (_SYSTEM + "not-ready", _SYSTEM + "unreachable")

# Taints that a node is born with, and that an agent lifts once it has set the node up.
START_UP = (
    "*/uninitialized",
    "*/agent-not-ready",
    "karpenter.sh/unregistered",
    "cni.istio.io/not-ready",
    "readiness.k8s.io/*",
    *(f"{name}-taint.cluster-autoscaler.kubernetes.io/*" for name in ("startup", "ignore")),
    "node.gardener.cloud/critical-components-not-ready",
)
# Taints that the system sets and clears by itself.
TRANSIENT = (
    *START_UP,
    *(_SYSTEM + name for name in ("not-ready", "unreachable", "unschedulable", "network-unavailable", *_PRESSURES)),
    _SYSTEM + "out-of-service",
    "node.cloudprovider.kubernetes.io/shutdown",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "status-taint.cluster-autoscaler.kubernetes.io/*",
    "cloud.google.com/impending-node-termination",
    "NodeWithImpairedVolumes",
    *(f"karpenter.sh/{name}" for name in ("disrupted", "disruption")),
    "UpdateInProgress",
    "node.cluster.x-k8s.io/outdated-revision",
    "aws-node-termination-handler/*",
    "medik8s.io/drain",
    "medik8s.io/remediation",
    "kubevirt.io/drain",
    "network.openshift.io/mtu-too-small",
    "remediator.kubernetes.azure.com/unschedulable",
    "node.gke.io/balloon-pod-resize",
    "autoscaling.gke.io/defrag-candidate",
    "buffer.gke.io/standby-capacity-node-buffer",
)


@lru_cache(maxsize=4096)
def is_transient(key: str, extra: tuple[str, ...] = ()) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in TRANSIENT + extra)


@lru_cache(maxsize=4096)
def start_up_taints(taints: tuple[Taint, ...]) -> tuple[Taint, ...]:
    return tuple(t for t in taints if t.effect in HARD and any(fnmatchcase(t.key, pattern) for pattern in START_UP))


@lru_cache(maxsize=4096)
def dead_taints(taints: tuple[Taint, ...]) -> tuple[Taint, ...]:
    """The taints with which Kubernetes evicts the pods of a node that is not Ready."""
    return tuple(taint for taint in taints if taint.key in DEAD and taint.effect == "NoExecute")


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
            have = _plain_integer(taint.value)
            bound = _plain_integer(toleration.value)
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


def tolerates_guard(placement: Placement, guard: Taint) -> bool:
    """Whether the pod gets past a guard. A guard without a value may have any on its nodes."""
    if guard.value:
        return any(covers(each, guard) for each in placement.tolerations)
    return any(each.key in ("", guard.key) and each.effect in ("", guard.effect) for each in placement.tolerations)


@lru_cache(maxsize=4096)
def tolerates_every_key(placement: Placement, effect: str) -> bool:
    """Whether the pod has a toleration without a key that covers taints of that effect."""
    return any(not t.key and t.operator == "Exists" and t.effect in ("", effect) for t in placement.tolerations)


def barring_effect(guards: Collection[Taint]) -> str:
    """Returns the effect by which these guards keep a new pod out. RKE2 has only a NoExecute one."""
    if guards and all(guard.effect == "NoExecute" for guard in guards):
        return "NoExecute"
    return "NoSchedule"


@lru_cache(maxsize=16384)
def untolerated_guards(placement: Placement, guards: tuple[Taint, ...]) -> tuple[Taint, ...]:
    return tuple(guard for guard in guards if not tolerates_guard(placement, guard))


def parse_taint(text: str) -> Taint | None:
    """Parses `KEY[=VALUE]:EFFECT`. Returns None if it is malformed."""
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    well_formed = effect in (*HARD, "PreferNoSchedule") and valid_key(key) and valid_value(value)
    return Taint(key, effect, value) if well_formed else None


def daemon_tolerations(host_network: bool) -> tuple[Toleration, ...]:
    """What the DaemonSet controller adds to every template."""
    no_schedule = [*_PRESSURES, "unschedulable", *(["network-unavailable"] if host_network else [])]
    return (
        *(Toleration(_SYSTEM + name, "Exists", effect="NoExecute") for name in ("not-ready", "unreachable")),
        *(Toleration(_SYSTEM + name, "Exists", effect="NoSchedule") for name in no_schedule),
    )


@lru_cache(maxsize=4096)
def eviction_delay(placement: Placement, taints: tuple[Taint, ...]) -> int | None:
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
