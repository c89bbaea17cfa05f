"""Tells which waiting pods are worth another try. An upgrade has thousands of steps, and few bear on any one pod."""

from dataclasses import dataclass, field

from streamer.analysis.whatif.placing import Leaving
from streamer.model.objects import Pod
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.filters.pod_affinity import NoCompanion, Shuns
from streamer.scheduling.node_sets import union


@dataclass
class Movements:
    """Where something has happened: a pod has come or gone, or a node has left service or come back."""

    nodes: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)

    def note(self, pod: Pod | None) -> None:
        if pod is not None:
            self.nodes.add(pod.node)
            self.namespaces.add(pod.namespace)

    def bear_on(self, pod: Pod, why: Explanation) -> bool:
        """Whether any of this could let a waiting pod in.

        Quotas, spread and claims go by the pod's namespace; room and ports by the nodes that it could run on.
        """
        if pod.namespace in self.namespaces or any(isinstance(each, Shuns | NoCompanion) for each in why.refused):
            return True
        if pod.demands and any(spread.honours_taints for spread in pod.demands.spread):
            return True
        never = union(nodes for each, nodes in why.refused.items() if not (each.by_pods or isinstance(each, Leaving)))
        return bool(why.nodes.named(self.nodes) & ~never)
