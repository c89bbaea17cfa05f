"""With `DoNotSchedule`, no domain may get more than `maxSkew` matching pods ahead of the emptiest."""

from collections import Counter

from streamer.model.objects import HOSTNAME, Spread
from streamer.scheduling.filters import node_affinity, taint_toleration
from streamer.scheduling.judge import Effort, Host, Refusal, Refused
from streamer.scheduling.layout import Layout
from streamer.scheduling.node_sets import NodeSet, NodeSets, union
from streamer.scheduling.pod_request import PodRequest
from streamer.scheduling.pods_by_labels import matches, with_own_values
from streamer.scheduling.taints import untolerated


class NoTopologyLabel(Refusal, frozen=True):
    by = "spread"
    key: str

    def __str__(self) -> str:
        return f"it spreads by {self.key}, and the node has no such label"

    def mend(self, host: Host) -> str:
        return f"add a node that has the label {self.key}, or spread by another"


class Skewed(Refusal, frozen=True):
    by = "spread"
    effort = Effort.LOOSEN_THE_POD
    by_pods = True
    key: str
    max_skew: int
    has: int  # matching pods in the node's domain
    emptiest: str | None  # None if there are fewer domains than minDomains, which counts as one with no pods
    least: int
    skew: int  # if the pod went there

    def __str__(self) -> str:
        domain = "node" if self.key == HOSTNAME else self.key.rpartition("/")[2]
        other = (
            "there are fewer of them than minDomains" if self.emptiest is None else f"{self.emptiest} has {self.least}"
        )
        return f"that {domain} has {self.has} of its pods and {other}; maxSkew is {self.max_skew}"

    def cost(self) -> int:
        """Ranks the refusal, so that the domain that needs the smallest maxSkew is the nearest."""
        return self.effort + min(self.skew, 99)

    def mend(self, host: Host) -> str:
        room = "lower minDomains" if self.emptiest is None else f"give it a place in {self.emptiest}"
        return f"raise maxSkew to {self.skew}, or {room}"

    def follows_to_new_node(self) -> bool:
        return self.key != HOSTNAME


def _counted_nodes(spread: Spread, request: PodRequest, layout: Layout) -> NodeSet:
    """Returns the nodes that a spread constraint counts.

    By default a node counts although it is tainted or cordoned, so a drained zone still holds the others back.
    """
    nodes = layout.nodes
    placement = request.needs.placement

    def work_out() -> NodeSet:
        left_out = [nodes.domains(each.key).get(None, 0) for each in request.demands.spread]
        if not spread.ignores_affinity:
            left_out += node_affinity.refuse(placement, nodes).values()
        if spread.honours_taints:
            left_out += taint_toleration.refuse_lasting(placement, nodes).values()
            left_out += taint_toleration.refuse_passing(placement, nodes).values()
        return nodes.all & ~union(left_out)

    counted: NodeSet = nodes.remembered((spread, placement, request.demands), work_out)
    if spread.honours_taints:
        counted &= ~union(closed for taint, closed in layout.closed.items() if untolerated(placement, (taint,)))
    return counted


def _domains_among(nodes: NodeSets, key: str, counted: NodeSet) -> list[str]:
    found: list[str] = nodes.remembered(
        ("domains", key, counted),
        lambda: sorted(
            value for value, members in nodes.domains(key).items() if value is not None and members & counted
        ),
    )
    return found


def _skewed(spread: Spread, request: PodRequest, layout: Layout) -> Refused:
    nodes = layout.nodes
    counted = _counted_nodes(spread, request, layout)
    counts = Counter[str]()
    for pod in layout.labelled.matching(request.namespace, spread.selector or None):
        position = nodes.position.get(pod.node)
        if position is not None and not pod.terminating_since and counted >> position & 1:
            counts[nodes.hosts[position].node.labels[spread.key]] += 1
    domains = _domains_among(nodes, spread.key, counted)
    emptiest = None
    if len(domains) >= spread.min_domains and domains:
        empty = next((domain for domain in domains if domain not in counts), None)
        emptiest = min(domains, key=counts.__getitem__) if empty is None else empty
    least = 0 if emptiest is None else counts[emptiest]
    itself = int(matches(spread.selector, request.labels))
    by_count: dict[int, NodeSet] = {}
    for domain, has in counts.items():
        if has + itself - least > spread.max_skew:
            by_count[has] = by_count.get(has, 0) | nodes.domains(spread.key)[domain]
    return {
        Skewed(spread.key, spread.max_skew, has, emptiest, least, has + itself - least): members
        for has, members in sorted(by_count.items())
    }


def refuse(request: PodRequest, layout: Layout) -> Refused:
    refused: Refused = {}
    for spread in request.demands.spread:
        refused[NoTopologyLabel(spread.key)] = layout.nodes.domains(spread.key).get(None, 0)
        for refusal, nodes in _skewed(with_own_values(spread, request.labels), request, layout).items():
            refused[refusal] = refused.get(refusal, 0) | nodes
    return refused
