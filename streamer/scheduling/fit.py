"""Whether a node accepts a pod, or a DaemonSet's controller wants one there; and if not, why."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from streamer.model.labels import satisfies
from streamer.model.objects import Node, Placement, Requirement, Taint, Term
from streamer.scheduling.taints import daemon_tolerations, untolerated


class Refusal(Struct, frozen=True, gc=False):
    """The first test that a node fails. Taints come last, so `by == "taint"` means that nothing else is in the way."""

    by: Literal["node-name", "selector", "affinity", "namespace", "taint"]
    parts: tuple[object, ...]

    def __str__(self) -> str:
        match self.by:
            case "node-name":
                return f"its template has nodeName {self.parts[0]}"
            case "selector":
                return f"its nodeSelector wants {self.parts[0]}={self.parts[1] or repr('')}"
            case "affinity" if not self.parts:
                return "its required node affinity has no terms, so it matches no node"
            case "affinity":
                return f"its node affinity wants {', or '.join(map(str, self.parts))}"
            case "namespace":
                return f"its namespace's node selector wants {self.parts[0]}"
        return f"it does not tolerate {', '.join(map(str, self.parts))}"


def _field_matches(name: str, requirement: Requirement) -> bool:
    if requirement.operator not in ("In", "NotIn") or len(requirement.values) != 1:
        return False
    value = name if requirement.key == "metadata.name" else ""
    return (value == requirement.values[0]) == (requirement.operator == "In")


def _unmet(term: Term, name: str, labels: Mapping[str, str]) -> Requirement | Term | None:
    for requirement in term.expressions:
        if not satisfies(labels, requirement):
            return requirement
    for requirement in term.fields:
        if not _field_matches(name, requirement):
            return requirement
    return None if term.expressions or term.fields else term


def label_refusal(placement: Placement, node: Node) -> Refusal | None:
    """By selector and required affinity alone."""
    labels = node.labels
    for pair in placement.selector:
        if labels.get(pair[0]) != pair[1]:
            return Refusal("selector", pair)
    if placement.affinity is None:
        return None
    misses = []
    for term in placement.affinity:
        miss = _unmet(term, node.name, labels)
        if miss is None:
            return None
        misses.append(miss)
    return Refusal("affinity", tuple(misses))


def refusal(
    placement: Placement, node: Node, taints: tuple[Taint, ...], namespace_filter: tuple[Requirement, ...] = ()
) -> Refusal | None:
    """`taints` are those of the node's that count for the question asked."""
    if placement.node_name and placement.node_name != node.name:
        return Refusal("node-name", (placement.node_name,))
    if refused := label_refusal(placement, node):
        return refused
    for requirement in namespace_filter:
        if not satisfies(node.labels, requirement):
            return Refusal("namespace", (requirement,))
    if taints and (blocking := untolerated(placement, taints)):
        return Refusal("taint", blocking)
    return None


@lru_cache(maxsize=4096)
def as_daemon(template: Placement) -> Placement:
    """A DaemonSet's template as its controller judges it."""
    return replace(template, tolerations=template.tolerations + daemon_tolerations(template.host_network))


def label_keys(placement: Placement) -> set[str]:
    """The node labels that this placement looks at."""
    in_affinity = {requirement.key for term in placement.affinity or () for requirement in term.expressions}
    return in_affinity | {key for key, _ in placement.selector}
