"""Sets of nodes. Filters judge thousands of nodes at once, so a set is one integer with a bit for each node."""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import reduce
from itertools import compress
from typing import Any, TypeVar

from streamer.model.labels import satisfies
from streamer.model.objects import Requirement
from streamer.scheduling.judge import Host, Judge, Refused

NodeSet = int

_T = TypeVar("_T", bound=Hashable)
_AS_DIGITS = bytes.maketrans(b"\0\1", b"01")
_AS_FLAGS = bytes.maketrans(b"01", b"\0\1")
_ANSWERS_KEPT = 10_000


def set_from(flags: Iterable[bool]) -> NodeSet:
    """Makes a set from one flag for each node, in their order."""
    return int(bytes(flags).translate(_AS_DIGITS)[::-1] or b"0", 2)


def positions(nodes: NodeSet) -> Iterator[int]:
    """Yields the position of each node in the set."""
    return compress(itertools.count(), bin(nodes)[:1:-1].encode().translate(_AS_FLAGS))


def each_position(nodes: NodeSet) -> Iterator[int]:
    """As `positions`, and quicker for a set of only a few nodes."""
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


class NodeSets:
    """The nodes of a cluster in the order of their names, and which have each label or taint.

    It is made anew when any node changes, so whatever it has worked out stays true.
    """

    def __init__(self, hosts: Iterable[Host]) -> None:
        self.hosts = sorted(hosts, key=lambda host: host.name)
        self.position = {host.name: position for position, host in enumerate(self.hosts)}
        self.all: NodeSet = (1 << len(self.hosts)) - 1
        self._answers: dict[Hashable, Any] = {}

    def remembered(self, question: Hashable, work_out: Callable[[], Any]) -> Any:
        if question not in self._answers:
            if len(self._answers) > _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[question] = work_out()
        return self._answers[question]

    def named(self, names: Iterable[str]) -> NodeSet:
        nodes = 0
        for name in names:
            if name in self.position:
                nodes |= 1 << self.position[name]
        return nodes

    def host(self, name: str) -> Host | None:
        return self.hosts[self.position[name]] if name in self.position else None

    def hosts_in(self, nodes: NodeSet) -> list[Host]:
        return [self.hosts[position] for position in positions(nodes)]

    def names(self, nodes: NodeSet) -> list[str]:
        return [host.name for host in self.hosts_in(nodes)]

    def first(self, nodes: NodeSet) -> Host:
        return self.hosts[(nodes & -nodes).bit_length() - 1]

    def grouped(self, trait: Callable[[Host], _T]) -> dict[_T, NodeSet]:
        """The nodes that have each value of a trait. The answer is remembered by the function."""
        found: dict[_T, NodeSet] = self.remembered(trait, lambda: self._group(trait))
        return found

    def _group(self, trait: Callable[[Host], _T]) -> dict[_T, NodeSet]:
        groups: dict[_T, NodeSet] = {}
        for position, host in enumerate(self.hosts):
            value = trait(host)
            groups[value] = groups.get(value, 0) | 1 << position
        return groups

    def domains(self, key: str) -> dict[str | None, NodeSet]:
        """The nodes that have each value of a label. Those without the label are under None."""
        found: dict[str | None, NodeSet] = self.remembered(
            ("label", key), lambda: self._group(lambda host: host.node.labels.get(key))
        )
        return found

    def label_keys(self) -> list[str]:
        found: list[str] = self.remembered(
            "keys", lambda: sorted({key for host in self.hosts for key in host.node.labels})
        )
        return found

    def with_label(self, key: str) -> NodeSet:
        return self.all & ~self.domains(key).get(None, 0)

    def domain_of(self, name: str, key: str) -> str | None:
        return self.hosts[self.position[name]].node.labels.get(key) if name in self.position else None

    def satisfying(self, requirement: Requirement) -> NodeSet:
        domains = self.domains(requirement.key)
        key = requirement.key
        nodes = 0
        for value in domains.keys() & requirement.values if requirement.operator == "In" else domains:
            if satisfies({} if value is None else {key: value}, requirement):
                nodes |= domains[value]
        return nodes

    def selected(self, selector: Iterable[Requirement]) -> NodeSet:
        return reduce(operator.and_, map(self.satisfying, selector), self.all)

    def alike(self, distinctions: Iterable[NodeSet]) -> list[NodeSet]:
        """Splits the nodes into the sorts that none of these sets tells apart."""
        sorts = [self.all] if self.all else []
        for nodes in distinctions:
            sorts = [part for sort in sorts for part in (sort & nodes, sort & ~nodes) if part]
        return sorts

    def judged(self, judge: Judge | None, sorts: Iterable[NodeSet]) -> Refused:
        """Shows a judge one node of each sort, which stands for the rest."""
        refused: Refused = {}
        for nodes in sorts if judge else ():
            if judge and (refusal := judge(self.first(nodes))) is not None:
                refused[refusal] = refused.get(refusal, 0) | nodes
        return refused


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(operator.or_, sets, 0)
