"""Which verdicts have read what, so that a change names those that must be asked again.

A verdict always depends on its subject, that subject's node and namespace, and the policy for masters.
`subjects.py` finds those through the state's indexes, which costs no memory.
Only what is read beyond them is noted here.
"""

from collections.abc import Hashable
from enum import Enum, auto

from streamer.model.checkpoint import Target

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
        self.readers: dict[Fact, dict[Hashable, set[Reader]]] = {fact: {} for fact in Fact}
        self.by_target: dict[Target, list[tuple[Reader, Fact, Hashable]]] = {}
        self.stale: set[Target] = set()  # every rule must be asked about these again
        self.in_doubt: set[Reader] = set()  # and only one about each of these

    def note(self, reader: Reader, fact: Fact, key: Hashable) -> None:
        readers = self.readers[fact].get(key)
        if readers is None:
            readers = self.readers[fact][key] = set()
        if reader not in readers:
            readers.add(reader)
            self.by_target.setdefault(reader[0], []).append((reader, fact, key))

    def changed(self, fact: Fact, key: Hashable = None) -> None:
        if readers := self.readers[fact].get(key):
            self.in_doubt |= readers

    def forget(self, target: Target, rule: str = "") -> None:
        """Forgets what one rule has read for its verdict on a target or, given none, what any has."""
        kept = []
        for read in self.by_target.pop(target, ()):
            reader, fact, key = read
            if rule and reader[1] != rule:
                kept.append(read)
                continue
            self.in_doubt.discard(reader)
            readers = self.readers[fact][key]
            readers.remove(reader)
            if not readers:
                del self.readers[fact][key]
        if kept:
            self.by_target[target] = kept
