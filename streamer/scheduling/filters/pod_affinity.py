"""A pod must be near the pods that it wants, and apart from those that it shuns or that shun it."""

from collections.abc import Iterable

from streamer.model.labels import selects
from streamer.model.objects import HOSTNAME, Pod, PodTerm, describe_selector, path
from streamer.model.snapshot import Key
from streamer.scheduling.judge import Effort, Host, Refusal, Refused
from streamer.scheduling.layout import Layout
from streamer.scheduling.node_sets import NodeSet, NodeSets, union
from streamer.scheduling.pod_request import PodRequest
from streamer.scheduling.pods_by_labels import matches, with_own_values


def _there(key: str) -> str:
    return "on that node" if key == HOSTNAME else f"in that {key.rpartition('/')[2]}"


class NoCompanion(Refusal, frozen=True):
    by = "pod-affinity"
    effort = Effort.LOOSEN_THE_POD
    term: PodTerm

    def __str__(self) -> str:
        return f"its pod affinity wants a pod with {describe_selector(self.term.selector)} {_there(self.term.key)}"

    def mend(self, host: Host) -> str:
        return "start such a pod there first, or make the affinity a preference"


class Shuns(Refusal, frozen=True):
    by = "pod-anti-affinity"
    effort = Effort.LOOSEN_THE_POD
    by_pods = True
    key: str
    workload: Key

    def __str__(self) -> str:
        return f"its anti-affinity keeps it from the pod of {path(*self.workload)} {_there(self.key)}"

    def mend(self, host: Host) -> str:
        return (
            f"add a {'node' if self.key == HOSTNAME else self.key.rpartition('/')[2]}, or make the anti-affinity a "
            "preference"
        )

    def follows_to_new_node(self) -> bool:
        return self.key != HOSTNAME or self.workload[0] == "DaemonSet"


class Shunned(Shuns, frozen=True):
    by = "others-anti-affinity"

    def __str__(self) -> str:
        return f"the anti-affinity of {path(*self.workload)}, which has a pod {_there(self.key)}, keeps it away"

    def mend(self, host: Host) -> str:
        return f"narrow the anti-affinity of {path(*self.workload)}, or move its pod"


def _covers_namespace(term: PodTerm, own: str, namespace: str, layout: Layout) -> bool:
    if term.namespace_selector is None:
        return namespace in (term.namespaces or (own,))
    return namespace in term.namespaces or selects(term.namespace_selector, layout.labels_of_namespace(namespace))


def _covers(term: PodTerm, own: str, pod: Pod | PodRequest, layout: Layout) -> bool:
    """Whether a term of a pod in the namespace `own` is about that other pod."""
    return matches(term.selector, pod.labels) and _covers_namespace(term, own, pod.namespace, layout)


def _pods_of(term: PodTerm, own: str, layout: Layout) -> list[Pod]:
    possible = (term.namespaces or (own,)) if term.namespace_selector is None else layout.labelled.namespaces
    return [
        pod
        for namespace in possible
        if _covers_namespace(term, own, namespace, layout)
        for pod in layout.labelled.matching(namespace, term.selector)
        if pod.node
    ]


def _domains_of(pods: Iterable[Pod], key: str, nodes: NodeSets) -> NodeSet:
    values = {nodes.domain_of(pod.node, key) for pod in pods}
    return union(nodes.domains(key)[value] for value in values if value is not None)


def _affinity(request: PodRequest, layout: Layout) -> Refused:
    """Refuses the nodes that are not near a pod that the affinity asks for.

    A pod counts only if it matches every term. The first pod of its sort may go anywhere, or none ever could.
    """
    nodes = layout.nodes
    own = request.namespace
    terms = [with_own_values(term, request.labels) for term in request.demands.near]
    companions = [pod for pod in _pods_of(terms[0], own, layout) if all(_covers(t, own, pod, layout) for t in terms)]
    allowed = [_domains_of(companions, term.key, nodes) for term in terms]
    if not any(allowed) and all(_covers(term, own, request, layout) for term in terms):
        allowed = [nodes.with_label(term.key) for term in terms]
    return {NoCompanion(term): nodes.all & ~near for term, near in zip(terms, allowed, strict=True)}


def _keep_from(refused: Refused, why: type[Shuns], key: str, pods: Iterable[Pod], nodes: NodeSets) -> None:
    by_owner: dict[tuple[str, str], list[Pod]] = {}
    for pod in pods:
        by_owner.setdefault((pod.namespace, pod.owner.name if pod.owner else pod.name), []).append(pod)
    for _, theirs in sorted(by_owner.items()):
        refusal = why(key, theirs[0].workload_key)
        refused[refusal] = refused.get(refusal, 0) | _domains_of(theirs, key, nodes)


def refuse(request: PodRequest, layout: Layout) -> Refused:
    refused = _affinity(request, layout) if request.demands.near else {}
    for term in request.demands.apart:
        pods = _pods_of(with_own_values(term, request.labels), request.namespace, layout)
        _keep_from(refused, Shuns, term.key, pods, layout.nodes)
    for about in (request.namespace, ""):
        for (term, namespace), holders in layout.usage.repelling.get(about, {}).items():
            if _covers(term, namespace, request, layout):
                _keep_from(refused, Shunned, term.key, holders.values(), layout.nodes)
    # Replicas that shun each other would otherwise be told so twice.
    for refusal in [each for each in refused if isinstance(each, Shunned)]:
        refused[refusal] &= ~refused.get(Shuns(refusal.key, refusal.workload), 0)
    return refused
