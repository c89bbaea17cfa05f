"""Answers "does any node accept this?" in constant time, and knows who must be asked again when a node changes."""

from collections.abc import Hashable, Mapping
from itertools import chain
from typing import Generic, TypeVar

from streamer.model.objects import Placement
from streamer.placement.nodes import NodeFacts
from streamer.rules.api import NodeTest

Question = tuple[NodeTest, Placement]
Asker = TypeVar("Asker", bound=Hashable)
_HINTS = 8192


class NodeSearch(Generic[Asker]):
    """A yes rests on one node, its witness. A no rests on the question, which is put to each node that changes."""

    def __init__(self, nodes: Mapping[str, NodeFacts]) -> None:
        self._nodes = nodes
        self._labelled: dict[tuple[str, str], set[str]] = {}
        self._hints: dict[Question, str] = {}
        self._witnesses: dict[str, set[Asker]] = {}
        self._unmet: dict[Question, set[Asker]] = {}
        self._asked: dict[Asker, list[str | Question]] = {}
        self._scans = 0

    def ask(self, asker: Asker, test: NodeTest, placement: Placement) -> bool:
        question = (test, placement)
        witness = None if question in self._unmet else self._find(question)
        if witness is None:
            self._unmet.setdefault(question, set()).add(asker)
        else:
            self._witnesses.setdefault(witness, set()).add(asker)
        self._asked.setdefault(asker, []).append(question if witness is None else witness)
        return witness is not None

    def forget(self, asker: Asker) -> None:
        for basis in self._asked.pop(asker, ()):
            if isinstance(basis, str):
                self._witnesses.get(basis, set()).discard(asker)
            elif (askers := self._unmet.get(basis)) is not None:
                askers.discard(asker)
                if not askers:
                    del self._unmet[basis]

    def node_changed(self, name: str, old: NodeFacts | None, new: NodeFacts | None) -> set[Asker]:
        """Those whose answer may have changed."""
        before, after = (facts.node.labels.items() if facts else {}.items() for facts in (old, new))
        if old and new and before == after and (old.lasting, old.master) == (new.lasting, new.master):
            return set()
        for pair in before - after:
            self._labelled[pair].discard(name)
            if not self._labelled[pair]:
                del self._labelled[pair]
        for pair in after - before:
            self._labelled.setdefault(pair, set()).add(name)
        affected = self._witnesses.pop(name, set())
        for question in [question for question in self._unmet if new and question[0](question[1], new)]:
            affected |= self._unmet.pop(question)
        return affected

    def _find(self, question: Question) -> str | None:
        test, placement = question
        hint = self._nodes.get(self._hints.get(question, ""))
        if hint and test(placement, hint):
            return hint.name
        likely = list(min((self._labelled.get(pair, ()) for pair in placement.selector), key=len, default=()))
        # Start somewhere else each time: a change that rolls over the nodes in order would otherwise hit the witness
        # on every step.
        self._scans += 1
        for pool in (likely, self._nodes):
            names = list(pool)
            start = self._scans * 2654435761 % max(len(names), 1)
            for name in chain(names[start:], names[:start]):
                if test(placement, self._nodes[name]):
                    if len(self._hints) >= _HINTS:
                        self._hints.clear()
                    self._hints[question] = name
                    return name
        return None
