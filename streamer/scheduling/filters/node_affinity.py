"""A node must match the pod's nodeSelector, and one term of its required node affinity."""

from collections.abc import Iterator

from streamer.model.labels import satisfies
from streamer.model.objects import Node, Placement, Requirement, Term
from streamer.scheduling.judge import Host, Judge, Refusal, Refused
from streamer.scheduling.node_sets import NodeSet, NodeSets


class SelectorUnmet(Refusal, frozen=True):
    by = "selector"
    key: str
    value: str

    def __str__(self) -> str:
        return f"its nodeSelector wants {self.key}={self.value or repr('')}"


class AffinityUnmet(Refusal, frozen=True):
    by = "affinity"
    unmet: tuple[Requirement | Term, ...]  # what the node fails in each term

    def __str__(self) -> str:
        if not self.unmet:
            return "its required node affinity has no terms, so it matches no node"
        return f"its node affinity wants {', or '.join(map(str, self.unmet))}"

    def mend(self, host: Host) -> str:
        return "widen the node affinity, or add a node that matches it"


def _field_matches(name: str, requirement: Requirement) -> bool:
    if requirement.operator not in ("In", "NotIn") or len(requirement.values) != 1:
        return False
    value = name if requirement.key == "metadata.name" else ""
    return (value == requirement.values[0]) == (requirement.operator == "In")


def unmet_in(term: Term, node: Node) -> Requirement | Term | None:
    """Returns the first requirement that the node fails. An empty term matches no node, and is returned itself."""
    for requirement in term.expressions:
        if not satisfies(node.labels, requirement):
            return requirement
    for requirement in term.fields:
        if not _field_matches(node.name, requirement):
            return requirement
    return None if term.expressions or term.fields else term


def prepare(placement: Placement) -> Judge | None:
    if not placement.selector and placement.affinity is None:
        return None
    pairs = [SelectorUnmet(key, value) for key, value in placement.selector]
    terms = placement.affinity

    def judge(host: Host) -> Refusal | None:
        node = host.node
        for pair in pairs:
            if node.labels.get(pair.key) != pair.value:
                return pair
        if terms is None:
            return None
        misses = []
        for term in terms:
            miss = unmet_in(term, node)
            if miss is None:
                return None
            misses.append(miss)
        return AffinityUnmet(tuple(misses))

    return judge


def distinctions(terms: tuple[Term, ...] | None, nodes: NodeSets) -> Iterator[NodeSet]:
    """Yields, for each requirement of these terms, the nodes that it sets apart from the rest."""
    for term in terms or ():
        yield from map(nodes.satisfying, term.expressions)
        yield from (nodes.named(requirement.values) for requirement in term.fields)


def refuse(placement: Placement, nodes: NodeSets) -> Refused:
    by_selector = [nodes.domains(key).get(value, 0) for key, value in placement.selector]
    return nodes.judged(prepare(placement), nodes.alike([*by_selector, *distinctions(placement.affinity, nodes)]))


def label_keys(placement: Placement) -> set[str]:
    """The node labels that this placement looks at."""
    in_affinity = {requirement.key for term in placement.affinity or () for requirement in term.expressions}
    return in_affinity | {key for key, _ in placement.selector}
