"""What the spec of a pod, or of a template, asks of a node by its labels and taints."""

from functools import lru_cache
from sys import intern

from streamer.model import objects as model
from streamer.model.objects import Placement, Requirement, Term, Toleration
from streamer.sources.trim.parts import Part, RawRequirement, decode, requirements_of


class _Term(Part, frozen=True):
    match_expressions: list[RawRequirement] | None = None
    match_fields: list[RawRequirement] | None = None


class NodeSelector(Part, frozen=True):
    node_selector_terms: list[_Term] | None = None


def terms_of(selector: NodeSelector | None) -> tuple[Term, ...] | None:
    if selector is None:
        return None
    terms = selector.node_selector_terms or ()
    return tuple(Term(requirements_of(term.match_expressions), requirements_of(term.match_fields)) for term in terms)


class _NodeAffinity(Part, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class _Toleration(Part, frozen=True):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None
    toleration_seconds: int | None = None


def _terms(node_affinity: bytes) -> tuple[Term, ...] | None:
    affinity = decode(node_affinity, _NodeAffinity | None, "nodeAffinity")
    return terms_of(affinity.required_during_scheduling_ignored_during_execution) if affinity else None


@lru_cache(maxsize=8192)
def pinned_to(node_affinity: bytes) -> str:
    """The node that a DaemonSet's controller tied a pod to."""
    match _terms(node_affinity):
        case (Term((), (Requirement("metadata.name", "In", (name,)),)),):
            return intern(name)
    return ""


@lru_cache(maxsize=8192)
def placement_of(
    selector: bytes, node_affinity: bytes, tolerations: bytes, host_network: bool, priority_class: str, node_name: str
) -> Placement:
    pairs = decode(selector, dict[str, str | None] | None, "nodeSelector") or {}
    tolerated = (
        Toleration(t.key or "", t.operator or "", t.value or "", t.effect or "", t.toleration_seconds)
        for t in decode(tolerations, list[_Toleration] | None, "tolerations") or ()
    )
    return model.shared_placement(
        Placement(
            tuple(sorted((key, value or "") for key, value in pairs.items())),
            _terms(node_affinity),
            tuple(tolerated),
            host_network,
            priority_class,
            node_name,
        )
    )
