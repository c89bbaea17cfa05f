"""Answers "does any node pass this test?" in constant time, and says when an answer changes."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from itertools import chain
from typing import Any

from streamer.model.objects import Placement, Term
from streamer.policy.nodes import NodeFacts
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.pod_request import Needs

Question = tuple[Callable[[Any, NodeFacts], bool], Any]
_SPARE = 4096  # answers that nobody depends on are kept too, up to this many: the next pod of a workload asks the same


class NodeSearch:
    """Keeps the answers to the questions that rules have asked of all the nodes.

    A yes is remembered with one node that passes, its example, and is worked out again only when that node changes. A
    no is checked against each node that changes.
    """

    def __init__(self, nodes: Mapping[str, NodeFacts], in_use: Container[Any]) -> None:
        self._nodes = nodes
        self._in_use = in_use
        self._labelled: dict[tuple[str, str], set[str]] = {}
        self._example: dict[Question, str] = {}
        self._witnessed: dict[str, set[Question]] = {}
        self._unmet: set[Question] = set()
        self._limit = _SPARE
        self._scans = 0

    def ask(self, question: Question) -> bool:
        """Whether any node passes the question's test."""
        if question in self._example:
            return True
        if question in self._unmet:
            return False
        if len(self._example) + len(self._unmet) > self._limit:
            self._drop_spares()
        return self._answer(question)

    def candidates(self, wish: Needs | Placement) -> Collection[str]:
        """Returns every node whose labels could match, and perhaps more, without a scan of the nodes."""
        needs = Needs.of(wish)
        placement = needs.placement
        limits: list[Collection[str]] = [self._labelled.get(pair, ()) for pair in placement.selector]
        if placement.node_name:
            limits.append(self._nodes.keys() & {placement.node_name})
        for terms in filter(None, (placement.affinity, *(mount.affinity for mount in needs.mounts))):
            each = list(map(self._for_term, terms))
            limits.append(each[0] if len(each) == 1 else set().union(*each))
        return min(limits, key=len, default=self._nodes)

    def _for_term(self, term: Term) -> Collection[str]:
        limits = [
            self._nodes.keys() & wish.values for wish in term.fields if wish.operator == "In" and all(wish.values)
        ]
        for wish in term.expressions:
            if wish.operator == "In":
                each = [self._labelled.get((wish.key, value), set()) for value in wish.values]
                limits.append(each[0] if len(each) == 1 else set().union(*each))
        return min(limits, key=len, default=self._nodes.keys())

    def node_changed(self, name: str, old: NodeFacts | None, new: NodeFacts | None) -> Iterator[Question]:
        """Brings the answers up to date with one node. Yields each question whose answer may have changed."""
        before, after = (facts.node.labels.items() if facts else {}.items() for facts in (old, new))
        if before != after:
            for pair in before - after:
                self._labelled[pair].discard(name)
                if not self._labelled[pair]:
                    del self._labelled[pair]
            for pair in after - before:
                self._labelled.setdefault(pair, set()).add(name)
        # Those that rested on this node were a yes, and those that are unmet were a no.
        asked = [(question, True) for question in self._witnessed.pop(name, ())]
        if new is not None:
            asked += [(question, False) for question in self._unmet]
        for question, before_change in asked:
            try:
                if self._answer_again(question, before_change, name, new) != before_change:
                    yield question
            except Exception:
                # The test is a rule's code. It is left unanswered, so it raises again within the rule that asks it.
                self._unmet.discard(question)
                yield question

    def _answer_again(self, question: Question, before: bool, name: str, new: NodeFacts | None) -> bool:
        """Updates an answer after a node's change. One that nobody needs is forgotten, unless this node settles it."""
        test, about = question
        if before:
            del self._example[question]
        elif question not in self._in_use:
            self._unmet.remove(question)
            return before
        if new is not None and test(about, new):
            self._unmet.discard(question)
            self._rest_on(name, question)
            return True
        if before and question in self._in_use:
            return self._answer(question)
        return before

    def _rest_on(self, name: str, question: Question) -> None:
        self._example[question] = name
        self._witnessed.setdefault(name, set()).add(question)

    def _answer(self, question: Question) -> bool:
        """Scans the nodes for one that passes, and remembers the answer."""
        test, about = question
        likely = self.candidates(about) if isinstance(about, Needs | Placement) else ()
        only_those = len(likely) == len(self._nodes) or test in (accepts, labels_match)
        # Start somewhere else each time: a change that rolls over the nodes in order would otherwise hit the example
        # on every step.
        self._scans += 1
        for candidates in (likely,) if only_those else (likely, self._nodes):
            names = list(candidates)
            start = self._scans * 2654435761 % max(len(names), 1)
            for name in chain(names[start:], names[:start]):
                if test(about, self._nodes[name]):
                    self._rest_on(name, question)
                    return True
        self._unmet.add(question)
        return False

    def _drop_spares(self) -> None:
        """Forgets the answers that no verdict depends on."""
        self._unmet = {question for question in self._unmet if question in self._in_use}
        for question in [question for question in self._example if question not in self._in_use]:
            self._witnessed[self._example.pop(question)].remove(question)
        self._limit = 2 * (len(self._example) + len(self._unmet)) + _SPARE
