"""Which pods are where, indexed for the filters that depend on other pods."""

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from streamer.model.labels import NAMESPACE_NAME
from streamer.model.objects import NO_DEMANDS, Name, Namespace, Pod, PodTerm, Taint
from streamer.scheduling.judge import Host
from streamer.scheduling.node_sets import NodeSet, NodeSets, set_from
from streamer.scheduling.pods_by_labels import PodsByLabels, with_own_values

_UNLIMITED = 2**80  # the room of a node whose allocatable is unknown
_AMOUNTS_KEPT = 2000


def _occupies(pod: Pod) -> bool:
    """Whether the pod holds room and ports on a node. A terminating one still does."""
    return bool(pod.node) and not pod.finished


class Usage:
    """What the bound pods take of each node, and which of them keep other pods away."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self.used: dict[str, dict[str, int]] = {}  # by node, then by resource
        self.ports: dict[tuple[int, str], dict[Name, Pod]] = {}  # by number and protocol
        # Anti-affinity terms: by the one namespace that each is about, or else "", then by the term and its own
        # namespace.
        self.repelling: dict[str, dict[tuple[PodTerm, str], dict[str, Pod]]] = {}
        self.priorities = Counter[int]()
        for pod in pods:
            if _occupies(pod):
                self.count(pod, 1)

    def count(self, pod: Pod, step: int) -> None:
        demands = pod.demands or NO_DEMANDS
        used = self.used.get(pod.node)
        if used is None:
            used = self.used[pod.node] = {"pods": 0}
        used["pods"] += step
        for resource, amount in demands.requests:
            used[resource] = used.get(resource, 0) + amount * step
        if not used["pods"]:
            del self.used[pod.node]
        self.priorities[demands.priority] += step
        for port in {port.number_and_protocol for port in demands.ports} if demands.ports else ():
            _file(self.ports, port, (pod.namespace, pod.name), pod, step)
        for term in {with_own_values(term, pod.labels) for term in demands.apart} if demands.apart else ():
            about = "" if term.namespaces or term.namespace_selector is not None else pod.namespace
            _file(self.repelling.setdefault(about, {}), (term, pod.namespace), pod.name, pod, step)
            if not self.repelling[about]:
                del self.repelling[about]


def _file(index: dict[Any, dict[Any, Pod]], group: object, name: object, pod: Pod, step: int) -> None:
    """Adds the pod to a group of the index, or takes it out."""
    if step > 0:
        index.setdefault(group, {})[name] = pod
        return
    del index[group][name]
    if not index[group]:
        del index[group]


class FreeRoom:
    """How much of one resource each node has left, and which nodes have less than each amount that was asked about."""

    def __init__(self, free: list[int]) -> None:
        self.free = free  # by the position of the node
        self._short: dict[int, NodeSet] = {}
        self._amounts: list[int] = []  # those in `_short`, in order

    def short_of(self, amount: int) -> NodeSet:
        if amount not in self._short:
            if len(self._amounts) > _AMOUNTS_KEPT:
                self._short = {}
                self._amounts = []
            self._short[amount] = set_from([free < amount for free in self.free])
            insort(self._amounts, amount)
        return self._short[amount]

    def take(self, position: int, amount: int) -> None:
        before = self.free[position]
        after = self.free[position] = before - amount
        low = bisect_right(self._amounts, min(before, after))
        high = bisect_right(self._amounts, max(before, after))
        for crossed in self._amounts[low:high]:
            self._short[crossed] ^= 1 << position


def _allocatable(nodes: NodeSets, resource: str) -> list[int]:
    amounts = [host.node.allocatable for host in nodes.hosts]
    known = {each: dict(each).get(resource, 0) if each else _UNLIMITED for each in set(amounts)}
    return [known[each] for each in amounts]


def sizes(nodes: NodeSets, resource: str) -> FreeRoom:
    """The room that the nodes would have if they were empty."""
    found: FreeRoom = nodes.remembered(("size", resource), lambda: FreeRoom(_allocatable(nodes, resource)))
    return found


class Layout:
    """Looks at the caller's own tables of nodes and pods, and must be told of each change to them.

    Each index is built when a filter first needs it, and is kept up to date from then on.
    """

    def __init__(
        self, hosts: Mapping[str, Host], pods: Mapping[Name, Pod], namespaces: Mapping[Name, Namespace]
    ) -> None:
        self._hosts = hosts
        self._pods = pods
        self._namespaces = namespaces
        self._nodes: NodeSets | None = None
        self._usage: Usage | None = None
        self._labelled: PodsByLabels | None = None
        self._room: dict[str, FreeRoom] = {}  # by resource
        self.closed: dict[
            Taint, NodeSet
        ] = {}  # the nodes that `whatif` takes out of service, by the taint that they get

    @property
    def nodes(self) -> NodeSets:
        if self._nodes is None:
            self._nodes = NodeSets(self._hosts.values())
        return self._nodes

    @property
    def usage(self) -> Usage:
        if self._usage is None:
            self._usage = Usage(self._pods.values())
        return self._usage

    @property
    def labelled(self) -> PodsByLabels:
        if self._labelled is None:
            self._labelled = PodsByLabels(self._pods.values())
        return self._labelled

    def room(self, resource: str) -> FreeRoom:
        if resource not in self._room:
            used = self.usage.used
            nothing = dict[str, int]()
            whole = zip(self.nodes.hosts, sizes(self.nodes, resource).free, strict=True)
            self._room[resource] = FreeRoom(
                [size - used.get(host.name, nothing).get(resource, 0) for host, size in whole]
            )
        return self._room[resource]

    def labels_of_namespace(self, name: str) -> Mapping[str, str]:
        namespace = self._namespaces.get(("", name))
        return (namespace and namespace.labels) or {NAMESPACE_NAME: name}

    def node_changed(self) -> None:
        self._nodes = None
        self._room = {}

    def count(self, pod: Pod, step: int) -> None:
        """Adds a pod with 1, or takes it out with -1."""
        if self._labelled:
            self._labelled.count(pod, step)
        if self._usage is None or not _occupies(pod):
            return
        self._usage.count(pod, step)
        if self._room and (position := self.nodes.position.get(pod.node)) is not None:
            for resource, amount in (("pods", 1), *(pod.demands or NO_DEMANDS).requests):
                if resource in self._room:
                    self._room[resource].take(position, amount * step)

    @contextmanager
    def without(self, pods: Collection[Pod]) -> Iterator[None]:
        """Lets questions be asked as if these pods were not there."""
        if pods:
            _ = self.usage, self.labelled  # built later, they would count the pods that are left out here
        for pod in pods:
            self.count(pod, -1)
        try:
            yield
        finally:
            for pod in pods:
                self.count(pod, 1)
