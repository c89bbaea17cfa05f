"""Finds one pod a place, as the scheduler would: on a node that fits, by preemption, or else on a new node."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from streamer.analysis.whatif.karpenter import Karpenter
from streamer.engine.state.cluster import ClusterState
from streamer.model.labels import parse_selector
from streamer.model.objects import HOSTNAME, Pod, Requirement
from streamer.scheduling.budgets import eviction_refused
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.fit import accepts, refused_now
from streamer.scheduling.judge import Effort, Host, Refusal, Refused
from streamer.scheduling.layout import sizes
from streamer.scheduling.node_sets import NodeSet, each_position, positions, union
from streamer.scheduling.pod_request import Doubt, PodRequest, request_of
from streamer.scheduling.pods_by_labels import matches

_SCORED = 24  # of more nodes than this, only a few are compared, as the scheduler does in a large cluster
_SAMPLED = 3
_STRIDE = 97  # a prime, so that the samples go round the whole cluster and not round one zone
_PREEMPTION_TRIES = 20


class Leaving(Refusal, frozen=True):
    by = "whatif"
    effort = Effort.AGAINST_THE_POLICY  # it is never the nearest miss
    lost: bool

    def __str__(self) -> str:
        return "the node is lost" if self.lost else "the node is being drained"

    def mend(self, host: Host) -> str:
        return "first add another node"

    def follows_to_new_node(self) -> bool:
        return False


class Place(NamedTuple):
    """Where a pod goes. With neither a node nor a new one, `why` says what is in the way."""

    node: str = ""
    victims: tuple[Pod, ...] = ()  # those that it preempts
    new_node: str = ""  # says which, such as "of NodePool batch"
    like: str = ""  # the node that the new one would resemble
    why: Explanation | None = None
    choices: int = 0  # how many nodes would have taken it
    doubts: tuple[str, ...] = ()


# Given the score of each candidate, which is higher for an emptier node, returns the position of one.
Pick = Callable[[dict[int, float]], int]


class Placer:
    """Says where one pod would go as the cluster is now. It places nothing: `Play` puts the pod there.

    It tries the nodes that fit, then preemption, then a copy of an autoscaled node, and then Karpenter.
    """

    def __init__(self, state: ClusterState, pick: Pick, lost: bool, lost_selector: tuple[Requirement, ...]) -> None:
        """`lost` says that the closed nodes have died. No new node may match `lost_selector`."""
        self._state = state
        self._layout = state.layout
        self._nodes = state.layout.nodes
        self._pick = pick
        self._lost = lost
        self._lost_selector = lost_selector
        self.closed: NodeSet = 0  # these nodes take no pods
        self._cursor = 0
        self._karpenter = Karpenter(state, lost_selector)

    def _refused(self, request: PodRequest) -> Refused:
        refused = refused_now(request, self._layout)
        if self.closed:
            refused[Leaving(self._lost)] = self.closed
        return refused

    def _fits(self, refused: Refused) -> NodeSet:
        return self._nodes.all & ~union(refused.values())

    def has_node_for(self, pod: Pod) -> bool:
        """Whether some node would take the pod, be it a new one."""
        request = request_of(pod, self._state)
        refused = self._refused(request)
        return bool(self._fits(refused) or self._on_new_node(pod, request, refused))

    def place(self, pod: Pod, request: PodRequest) -> Place:
        refused = self._refused(request)
        if fits := self._fits(refused):
            host = self._nodes.hosts[self._choose(pod, fits)]
            doubts = request.doubts if host.node.allocatable else (*request.doubts, Doubt.ROOM)
            return Place(host.name, choices=fits.bit_count(), doubts=tuple(dict.fromkeys(doubts)))
        found = self._by_preemption(request, refused) or self._on_new_node(pod, request, refused)
        return found or Place(why=self._state.explain(pod, request, refused))

    def _some_of(self, nodes: NodeSet) -> Iterable[int]:
        if nodes.bit_count() <= _SCORED:
            return each_position(nodes)
        found = []
        for _ in range(_SAMPLED):
            later = nodes >> self._cursor
            start, rest = (self._cursor, later) if later else (0, nodes)
            found.append(start + (rest & -rest).bit_length() - 1)
            self._cursor = (found[-1] + _STRIDE) % len(self._nodes.hosts)
        return found

    def _choose(self, pod: Pod, fits: NodeSet) -> int:
        """The scheduler prefers the emptier node, and more so one that has no other pod of the workload."""
        siblings = {other.node for other in self._state.pods.of_workload(pod.workload_key)}
        rooms = [(self._layout.room(each).free, sizes(self._nodes, each).free) for each in ("cpu", "memory")]
        scores = {}
        for position in self._some_of(fits):
            scores[position] = sum(free[position] / (size[position] or 1) for free, size in rooms)
            if self._nodes.hosts[position].name in siblings:
                scores[position] -= 1
        return self._pick(scores)

    def _by_preemption(self, request: PodRequest, refused: Refused) -> Place | None:
        priority = request.demands.priority
        lower = any(number and each < priority for each, number in self._layout.usage.priorities.items())
        if request.demands.never_preempts or not lower:
            return None
        mendable = self._nodes.all & ~union(nodes for refusal, nodes in refused.items() if not refusal.by_pods)
        options = (self._victims_on(position, request) for position in positions(mendable))
        found = list(islice(filter(None, options), _PREEMPTION_TRIES))
        return min(found, key=self._harm_of, default=None)

    def _harm_of(self, place: Place) -> tuple[int, int, int]:
        """The scheduler breaks as few budgets as it can, and then takes the pods of the lowest priority."""
        state = self._state
        victims = place.victims
        guarded = sum(bool(eviction_refused(pod, state.allowances(pod))) for pod in victims)
        return guarded, max((pod.priority for pod in victims), default=0), len(victims)

    def _victims_on(self, position: int, request: PodRequest) -> Place | None:
        """Takes every pod of a lower priority off the node, and then spares as many as it can, the highest first."""
        name = self._nodes.hosts[position].name
        pods = (pod for pod in self._state.pods.on(name) if not (pod.finished or pod.mirror))
        victims = [pod for pod in pods if pod.priority < request.demands.priority]

        def fits_without(gone: list[Pod]) -> bool:
            with self._layout.without(gone):
                return bool(self._fits(self._refused(request)) >> position & 1)

        if not victims or not fits_without(victims):
            return None
        for spared in sorted(victims, key=lambda pod: (-pod.priority, pod.created, pod.name)):
            if fits_without(rest := [pod for pod in victims if pod is not spared]):
                victims = rest
        return Place(name, tuple(victims), doubts=request.doubts)

    def worth_copying(self, request: PodRequest, refused: Refused, among: NodeSet) -> Host | None:
        """Returns one of these nodes such that an empty copy of it, under another name, would take the pod."""
        among &= ~union(nodes for refusal, nodes in refused.items() if refusal.follows_to_new_node())
        if self._lost_selector and not any(each.key == HOSTNAME for each in self._lost_selector):
            among &= ~self._nodes.selected(self._lost_selector)
        if not among:
            return None
        if among & self.closed:  # a replacement for a node that leaves is the likeliest to be made
            among &= self.closed
        host = self._nodes.first(among)
        own_names = (host.name, host.node.labels.get(HOSTNAME))
        labels = {key: "new-node" if value in own_names else value for key, value in host.node.labels.items()}
        copy = replace(host, name="new-node", node=replace(host.node, name="new-node", labels=labels))
        return host if accepts(request.needs, copy) and self._has_companions_from_the_start(request, host) else None

    def _has_companions_from_the_start(self, request: PodRequest, host: Host) -> bool:
        """A new node has only its DaemonSets' pods, so any other pod that is wanted on the same node is missing."""
        terms = [term for term in request.demands.near if term.key == HOSTNAME]
        agents = (pod.labels for pod in self._state.pods.on(host.name) if pod.of_daemonset)
        there = [request.labels, *agents] if terms else []
        return all(any(matches(term.selector, labels) for labels in there) for term in terms)

    def _on_new_node(self, pod: Pod, request: PodRequest, refused: Refused) -> Place | None:
        selectors = (parse_selector(text) or () for text in self._state.settings.autoscaled)
        if host := self.worth_copying(request, refused, union(map(self._nodes.selected, selectors))):
            return Place(new_node=f"like {host.name}", like=host.name, doubts=request.doubts)
        if found := self._karpenter.node_for(pod, request, refused):
            return Place(new_node=f"of NodePool {found.pool}", like=found.like, doubts=request.doubts + found.doubts)
        return None
