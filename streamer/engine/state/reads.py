"""Which verdicts have read what, so that a change names those that must be asked again.

A verdict always depends on its subject, that subject's node and namespace, and the policy for masters.
`subjects.py` finds those through the state's indexes, which costs no memory.
Only what is read beyond them is noted here.
"""

from collections.abc import Hashable
from enum import Enum, auto

from streamer.model.checkpoint import Target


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
    def __init__(self) -> None:
        self.readers: dict[Fact, dict[Hashable, set[Target]]] = {fact: {} for fact in Fact}
        self.by_target: dict[Target, list[tuple[Fact, Hashable]]] = {}
        self.stale: set[Target] = set()

    def note(self, target: Target, fact: Fact, key: Hashable) -> None:
        readers = self.readers[fact].setdefault(key, set())
        if target not in readers:
            readers.add(target)
            self.by_target.setdefault(target, []).append((fact, key))

    def changed(self, fact: Fact, key: Hashable = None) -> None:
        if readers := self.readers[fact].get(key):
            self.stale |= readers

    def forget(self, target: Target) -> None:
        for fact, key in self.by_target.pop(target, ()):
            readers = self.readers[fact][key]
            readers.remove(target)
            if not readers:
                del self.readers[fact][key]
