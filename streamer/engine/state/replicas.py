"""The live pods of each workload, summed up, so that a rule about a workload does not walk through its pods."""

from collections import Counter
from collections.abc import Mapping

from streamer.engine.state.reads import Fact, Reads
from streamer.model.objects import Pod
from streamer.model.snapshot import Key
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import Replica


class Replicas:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self.of: dict[Key, dict[Replica, Counter[str]]] = {}  # how many of each sort are on each node

    def count(self, pod: Pod, node: NodeFacts | None, step: int) -> None:
        """Adds a pod to its workload's counts, or takes it out. A pod whose node has gone is about to go, and does not
        count.
        """
        if pod.owner is None or pod.finished or (pod.node and node is None):
            return
        kind, name = pod.owner.workload
        key = (kind, pod.namespace, name)
        sort = Replica(pod.owner.name, pod.placement, node.node.platform if node else None, pod.pull_fails)
        sorts = self.of.setdefault(key, {})
        if (hosts := sorts.get(sort)) is None:
            hosts = sorts[sort] = Counter()
            self._reads.changed(Fact.REPLICAS, key)
        hosts[pod.node] += step
        self._reads.changed(Fact.HOSTS, key)
        if not hosts[pod.node]:
            del hosts[pod.node]
        if not hosts:
            del sorts[sort]
            self._reads.changed(Fact.REPLICAS, key)
        if not sorts:
            del self.of[key]

    def pod_changed(self, old: Pod | None, new: Pod | None, nodes: Mapping[str, NodeFacts]) -> None:
        for pod, step in ((new, 1), (old, -1)):
            if pod is not None:
                self.count(pod, nodes.get(pod.node), step)
