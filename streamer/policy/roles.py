"""Role keys, and their spellings across distributions and releases."""

from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from streamer.model.objects import Node, Placement, Requirement, Taint, Toleration
from streamer.scheduling.filters.node_affinity import label_keys
from streamer.scheduling.judge import Host

MASTER = "node-role.kubernetes.io/master"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
RKE_CONTROL_PLANE = "node-role.kubernetes.io/controlplane"
WORKER = "node-role.kubernetes.io/worker"
ARBITER = "node-role.kubernetes.io/arbiter"  # the label and the guard of the third member of a two-node control plane
ETCD = "node-role.kubernetes.io/etcd"
ROLE_KEYS = (CONTROL_PLANE, MASTER, RKE_CONTROL_PLANE)
CRITICAL_ADDONS = "CriticalAddonsOnly"
_Keyed = TypeVar("_Keyed", Taint, Toleration)


def role_labels(node: Node) -> list[str]:
    return [key for key in ROLE_KEYS if key in node.labels]


def without_role_labels(host: Host) -> Host:
    return host.with_labels({key: value for key, value in host.node.labels.items() if key not in ROLE_KEYS})


@lru_cache(maxsize=4096)
def named_role_keys(placement: Placement) -> tuple[str, ...]:
    named = label_keys(placement) | {toleration.key for toleration in placement.tolerations}
    return tuple(key for key in ROLE_KEYS if key in named)


def asks_for_master(placement: Placement) -> bool:
    wishes = [Requirement(key, "In", (value,)) for key, value in placement.selector]
    wishes += [wish for term in placement.affinity or () for wish in term.expressions]
    return any(
        wish.key in ROLE_KEYS or (wish.key == "kubernetes.io/role" and "master" in wish.values)
        for wish in wishes
        if wish.operator in ("In", "Exists")
    )


def _one_value(value: str) -> str:
    return "" if value == "true" else value


def unify_requirement(requirement: Requirement) -> Requirement:
    if requirement.key not in ROLE_KEYS:
        return requirement
    return replace(requirement, key=CONTROL_PLANE, values=tuple(map(_one_value, requirement.values)))


def _unify(item: _Keyed) -> _Keyed:
    return replace(item, key=CONTROL_PLANE, value=_one_value(item.value)) if item.key in ROLE_KEYS else item


def unify_host(host: Host) -> Host:
    """The node with its role labels and its role taints rewritten to one spelling."""
    values = [_one_value(host.node.labels[key]) for key in role_labels(host.node)]
    if values:
        host = host.with_labels(without_role_labels(host).node.labels | {CONTROL_PLANE: min(values)})
    return replace(host, lasting=tuple(_unify(taint) for taint in host.lasting))


@lru_cache(maxsize=4096)
def unify_placement(placement: Placement) -> Placement:
    """The placement with its role keys rewritten to the same form."""
    selector = [(CONTROL_PLANE, _one_value(v)) if key in ROLE_KEYS else (key, v) for key, v in placement.selector]
    affinity = placement.affinity and tuple(
        replace(term, expressions=tuple(map(unify_requirement, term.expressions))) for term in placement.affinity
    )
    tolerations = tuple(_unify(toleration) for toleration in placement.tolerations)
    return replace(placement, selector=tuple(selector), affinity=affinity, tolerations=tolerations)
