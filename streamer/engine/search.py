"""Answers "does any node pass this test?" in constant time, and says when an answer changes."""

from collections.abc import Callable, Container, Iterator, Mapping
from itertools import chain
from typing import Any

from streamer.model.objects import Placement
from streamer.placement.nodes import NodeFacts

Question = tuple[Callable[[Any, NodeFacts], bool], Any]
_SPARE = 4096  # answers that nobody depends on are kept too, up to this many: the next pod of a workload asks the same


class NodeSearch:
    """A yes rests on one node, its witness. A no rests on the question, which is put to each node that changes."""

    def __init__(self, nodes: Mapping[str, NodeFacts], in_use: Container[Any]) -> None:
        self._nodes, self._in_use = nodes, in_use
        self._labelled: dict[tuple[str, str], set[str]] = {}
        self._witness: dict[Question, str] = {}
        self._witnessed: dict[str, set[Question]] = {}
        self._unmet: set[Question] = set()
        self._limit, self._scans = _SPARE, 0

    def ask(self, question: Question) -> bool:
        if question in self._witness:
            return True
        if question in self._unmet:
            return False
        if len(self._witness) + len(self._unmet) > self._limit:
            self._drop_spares()
        return self._answer(question)

    def node_changed(self, name: str, old: NodeFacts | None, new: NodeFacts | None) -> Iterator[Question]:
        """Those whose answer has changed."""
        before, after = (facts.node.labels.items() if facts else {}.items() for facts in (old, new))
        if before != after:
            for pair in before - after:
                self._labelled[pair].discard(name)
                if not self._labelled[pair]:
                    del self._labelled[pair]
            for pair in after - before:
                self._labelled.setdefault(pair, set()).add(name)
        for question in self._witnessed.pop(name, ()):
            del self._witness[question]
            if new and question[0](question[1], new):
                self._rest_on(name, question)
            elif question in self._in_use and not self._answer(question):
                yield question
        for question in list(self._unmet) if new else ():
            if question not in self._in_use:
                self._unmet.remove(question)
            elif new and question[0](question[1], new):
                self._unmet.remove(question)
                self._rest_on(name, question)
                yield question

    def _rest_on(self, name: str, question: Question) -> None:
        self._witness[question] = name
        self._witnessed.setdefault(name, set()).add(question)

    def _answer(self, question: Question) -> bool:
        test, about = question
        selector = about.selector if isinstance(about, Placement) else ()
        likely = min((self._labelled.get(pair, ()) for pair in selector), key=len, default=())
        # Start somewhere else each time: a change that rolls over the nodes in order would otherwise hit the witness
        # on every step.
        self._scans += 1
        for candidates in (likely, self._nodes):
            names = list(candidates)
            start = self._scans * 2654435761 % max(len(names), 1)
            for name in chain(names[start:], names[:start]):
                if test(about, self._nodes[name]):
                    self._rest_on(name, question)
                    return True
        self._unmet.add(question)
        return False

    def _drop_spares(self) -> None:
        self._unmet = {question for question in self._unmet if question in self._in_use}
        for question in [question for question in self._witness if question not in self._in_use]:
            self._witnessed[self._witness.pop(question)].remove(question)
        self._limit = 2 * (len(self._witness) + len(self._unmet)) + _SPARE
