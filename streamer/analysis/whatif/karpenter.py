"""Which NodePool would make a node for a pod that fits on none of today's, and in which zone."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import HOSTNAME, NodePool, Pod, Requirement
from streamer.model.snapshot import Key
from streamer.scheduling.filters.host_ports import PortTaken
from streamer.scheduling.filters.pod_affinity import NoCompanion, Shuns
from streamer.scheduling.filters.topology_spread import Skewed
from streamer.scheduling.filters.volumes import ClaimInUse, NoSuchClaim
from streamer.scheduling.fit import labels_match
from streamer.scheduling.judge import Host, Refusal, Refused
from streamer.scheduling.node_pools import may_make_node
from streamer.scheduling.node_sets import NodeSet, each_position, union
from streamer.scheduling.pod_request import Needs, PodRequest

_UNCOUNTED = "if its other pods on new nodes leave it a place"


class PoolNode(NamedTuple):
    pool: str
    like: str = ""  # a node in the same zone, for which the pod then counts
    doubts: tuple[str, ...] = ()


def _topology_key(refusal: Refusal) -> str:
    """Returns the label by which a spread or an affinity refuses a node. It is empty for any other refusal."""
    if isinstance(refusal, NoCompanion):
        return refusal.term.key
    return refusal.key if isinstance(refusal, Skewed | Shuns) else ""


def _topology_keys(request: PodRequest, refused: Refused) -> list[str]:
    """Lists the labels by which the pod must be spread, near others or apart, where a new node does not settle that."""
    demands = request.demands
    keys = {term.key for term in demands.near + demands.apart} | {spread.key for spread in demands.spread}
    keys |= set(map(_topology_key, refused))
    keys -= {"", HOSTNAME}
    keys |= {each.term.key for each in refused if isinstance(each, NoCompanion)}
    return sorted(keys)


class Karpenter:
    """Answers for one play, and remembers the pods that it has sent to a zone that has no node yet."""

    def __init__(self, state: ClusterState, lost: tuple[Requirement, ...]) -> None:
        """No new node matches the selector `lost`."""
        self._state = state
        self._nodes = state.layout.nodes
        self._lost = lost
        self._uncounted: set[Key] = set()

    def node_for(self, pod: Pod, request: PodRequest, refused: Refused) -> PoolNode | None:
        pools = [pool for _, pool in sorted(self._state.objects["NodePool"].items())]
        if not pools or any(isinstance(each, ClaimInUse | NoSuchClaim) for each in refused):
            return None
        pools = [pool for pool in pools if not self._has_daemon_in_the_way(pool, refused)]
        keys = _topology_keys(request, refused)
        closed = union(nodes for refusal, nodes in refused.items() if _topology_key(refusal) in keys)
        for host, domain in self._one_in_each_domain(request, keys, self._nodes.all & ~closed) if keys else ():
            for pool in pools:
                if self._may_make(pool, request, domain):
                    return PoolNode(pool.name, host.name)
        for pool in pools:
            if self._may_make(pool, request, [self._open_values(key, pool, refused) for key in keys]):
                return PoolNode(pool.name, doubts=self._count_nowhere(pod) if keys else ())
        return None

    def _may_make(self, pool: NodePool, request: PodRequest, labels: list[Requirement]) -> bool:
        return may_make_node(pool, request.needs, labels, self._lost)

    def _has_daemon_in_the_way(self, pool: NodePool, refused: Refused) -> bool:
        """Whether a new node may get a DaemonSet's pod that holds the pod's port, or that it must be apart from."""
        holders = {each.holder for each in refused if isinstance(each, PortTaken)}
        holders |= {each.workload for each in refused if isinstance(each, Shuns)}
        daemons = self._state.daemons.items() if holders else ()
        return any(
            may_make_node(pool, Needs(daemon.placement)) for name, daemon in daemons if ("DaemonSet", *name) in holders
        )

    def _one_in_each_domain(
        self, request: PodRequest, keys: list[str], among: NodeSet
    ) -> Iterator[tuple[Host, list[Requirement]]]:
        """Yields a node for each set of values that these labels have, with those values as a selector."""
        for key in keys:
            among &= self._nodes.with_label(key)
        while among:
            labels = self._nodes.first(among).node.labels
            domain = among
            for key in keys:
                domain &= self._nodes.domains(key)[labels[key]]
            among &= ~domain
            hosts = (self._nodes.hosts[position] for position in each_position(domain))
            # A spread counts only the nodes that the pod selects.
            selected = (host for host in hosts if labels_match(request.needs.placement, host))
            yield next(selected, self._nodes.first(domain)), [Requirement(key, "In", (labels[key],)) for key in keys]

    def _open_values(self, key: str, pool: NodePool, refused: Refused) -> Requirement:
        """Returns the values of a label that are left for the pod, with those of the pool that no node has yet."""
        domains = self._nodes.domains(key)
        refusals = {refusal: nodes for refusal, nodes in refused.items() if _topology_key(refusal) == key}
        closed = union(refusals.values())
        values = [value for value, members in domains.items() if value and not members & closed]
        if not any(isinstance(each, NoCompanion) for each in refusals):
            if not self._nodes.with_label(key):
                return Requirement(key, "Exists")
            listed = (each.values for each in pool.requirements if each.key == key and each.operator == "In")
            values += [value for value in chain(*listed) if value not in domains]
        return Requirement(key, "In", tuple(values))

    def _count_nowhere(self, pod: Pod) -> tuple[str, ...]:
        """Returns the doubts of a pod that no node can stand in for. Only a workload's first is sure of its place."""
        if pod.workload_key in self._uncounted:
            return (_UNCOUNTED,)
        self._uncounted.add(pod.workload_key)
        return ()
