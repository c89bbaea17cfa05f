"""Which verdicts have read what, so that a change names those that must be asked again.

A verdict always depends on its subject, that subject's node and namespace, a bound pod's DaemonSet, and the policy for
masters. `subjects.py` finds those through the state's indexes, which costs no memory. Only what is read beyond them is
noted here.
"""

from collections.abc import Hashable
from enum import Enum, auto

from streamer.model.checkpoint import Target
from streamer.model.objects import Pod

Reader = tuple[Target, str]  # one verdict: what was asked about, and which rule


class Fact(Enum):
    """A kind of thing that can be read. Each comes with a key that says which."""

    NODE = auto()
    ALL_NODES = auto()
    ANY_NODE = auto()
    POOL = auto()
    PODS_ON = auto()
    POD = auto()
    DAEMONS = auto()
    OBJECT = auto()  # of any kind but Node, Pod and Namespace
    EVERY = auto()  # the objects of one kind in one namespace
    PODS_OF = auto()
    ANYTHING = auto()
    NAMESPACE = auto()
    REPLICAS = auto()
    HOSTS = auto()
    SKEW = auto()
    EVENTS = auto()  # about one object
    DEPARTURES = auto()  # from one workload
    REJECTIONS = auto()  # on one node

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is looked up for every pod


class Reads:
    """Notes each verdict's reads, and collects those that a change has put in doubt."""

    def __init__(self) -> None:
        # Most things, such as a volume, have one reader. That is kept as it is, since a set takes four times the room.
        self.readers: dict[Fact, dict[Hashable, Reader | set[Reader]]] = {fact: {} for fact in Fact}
        self.by_target: dict[Target, list[tuple[Reader, Fact, Hashable]]] = {}
        self.stale: set[Target] = set()  # every rule must be asked about these again
        self.in_doubt: set[Reader] = set()  # and only one about each of these
        self._of_pods = [self.readers[fact] for fact in (Fact.PODS_ON, Fact.POD, Fact.EVERY, Fact.PODS_OF)]

    def note(self, target: Target, rule: str, fact: Fact, key: Hashable) -> None:
        reads = self.by_target.get(target)
        if reads is None:
            reads = self.by_target[target] = []
        reader = reads[-1][0] if reads and reads[-1][0][1] == rule else (target, rule)
        by_key = self.readers[fact]
        others = by_key.get(key)
        if others is None:
            by_key[key] = reader
        elif isinstance(others, set) and reader not in others:
            others.add(reader)
        elif isinstance(others, tuple) and reader != others:
            by_key[key] = {others, reader}
        else:
            return
        reads.append((reader, fact, key))

    def changed(self, fact: Fact, key: Hashable = None) -> None:
        readers = self.readers[fact].get(key)
        if readers is not None:
            self.in_doubt.update(readers if isinstance(readers, set) else (readers,))

    def pod_changed(self, pod: Pod, node: str) -> None:
        """Puts in doubt whatever has read the pod, alone or among others. `node` is the one that it is on, or for."""
        on_node, alone, in_namespace, of_workload = self._of_pods
        if pod.failure:
            self.changed(Fact.REJECTIONS, pod.node)
        if node in on_node:
            self.changed(Fact.PODS_ON, node)
        if (pod.namespace, pod.name) in alone:
            self.changed(Fact.POD, (pod.namespace, pod.name))
        if in_namespace and ("Pod", pod.namespace) in in_namespace:
            self.changed(Fact.EVERY, ("Pod", pod.namespace))
        if of_workload and pod.workload_key in of_workload:
            self.changed(Fact.PODS_OF, pod.workload_key)

    def forget(self, target: Target, rule: str = "") -> None:
        """Forgets what one rule has read for its verdict on a target or, given none, what any has."""
        kept = []
        for read in self.by_target.pop(target, ()):
            reader, fact, key = read
            if rule and reader[1] != rule:
                kept.append(read)
                continue
            self.in_doubt.discard(reader)
            by_key = self.readers[fact]
            readers = by_key[key]
            if isinstance(readers, set) and len(readers) > 1:
                readers.remove(reader)
            else:
                del by_key[key]
        if kept:
            self.by_target[target] = kept
