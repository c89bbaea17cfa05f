"""What a play takes for granted when it goes on as if each pod that has found a node were Ready there."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from streamer.analysis.whatif.placing import Place, Placer
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import Pod, PodDisruptionBudget, Workload, path
from streamer.model.quantities import larger_of_each


def _attached_claims(pod: Pod, state: ClusterState) -> Iterator[tuple[str, str]]:
    """Yields each of a new pod's ReadWriteOnce claims that other pods use on one node, with that node.

    The scheduler pays no heed to this. A claim that serves two nodes already has shown that it can.
    """
    for name in pod.claims:
        claim = state.get("PersistentVolumeClaim", pod.namespace, name)
        if claim is None or claim.many_nodes or name.endswith(f"-{pod.name}"):  # a StatefulSet's pod has its own
            continue
        users = (other for other in state.layout.labelled.matching(pod.namespace, ()) if name in other.claims)
        nodes = {other.node for other in users if other.node and other.live}
        if len(nodes) == 1:
            yield name, nodes.pop()


def _at_template_size(pod: Pod, workload: Workload | None) -> Pod | None:
    """Returns the pod with its template's requests, if it has less although no rollout is under way.

    A webhook may have made it smaller, and would again. But so may a resize in place, which its successor forgets.
    """
    if not (workload and workload.demands and pod.demands) or workload.demands.requests == pod.demands.requests:
        return None
    requests = larger_of_each(pod.demands.requests, workload.demands.requests)
    if requests == pod.demands.requests or (workload.progress and workload.progress.outdated):
        return None
    return replace(pod, demands=replace(pod.demands, requests=requests))


class Assumptions:
    """Follows one play, and keeps a doubt for each step that holds only if a pod starts that well may not."""

    def __init__(self, state: ClusterState, placer: Placer) -> None:
        self._state = state
        self._placer = placer
        self._hoped_for = Counter[PodDisruptionBudget]()  # its pods that count as Ready in place of ones that were not
        self.doubts: set[str] = set()

    def note_place(self, pod: Pod, place: Place, is_successor: bool) -> None:
        """Looks at a new pod just before it takes its place."""
        for claim, node in _attached_claims(pod, self._state):
            if place.node != node or place.choices > 1:
                self.doubts.add(
                    f"the ReadWriteOnce claim {pod.namespace}/{claim} serving two nodes, which a disk cannot"
                )
        if not is_successor or place.new_node:
            return
        larger = _at_template_size(pod, self._state.workload_of(pod))
        if larger and not self._placer.has_node_for(larger):
            self.doubts.add(
                f"a new pod of {path(*pod.workload_key)} asking for less than its template, as the old does"
            )

    def note_successor(self, left: Pod) -> None:
        """Counts the successor of an evicted pod that was not Ready, unless its node was the reason."""
        if left.unready and self._state.nodes[left.node].node.ready:
            self._hoped_for.update(self._state.budgets_over(left))

    def note_eviction(self, pod: Pod) -> None:
        """Looks at whether a budget lets the first pod of a round go only because such successors count as Ready."""
        if pod.unready or not self._hoped_for:
            return
        for allowance in self._state.allowances(pod):
            budget = allowance.budget
            if 0 < allowance.allowed <= self._hoped_for[budget]:
                name = f"{budget.namespace}/{budget.name}"
                self.doubts.add(f"the pods under the budget {name} that are not Ready becoming so once they are moved")
