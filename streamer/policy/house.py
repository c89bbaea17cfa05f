"""A team's own rules, arranged so that a pod costs little for each rule that is not about it."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from streamer.model.labels import parse_selector, selects
from streamer.model.objects import Node, Pod, Traits
from streamer.model.settings import HouseRule, PodMatch, Settings
from streamer.policy.matching import Namespaces, has_traits, in_namespace, matches_any

_SORTS_OF_POD = 32768


def is_among(entries: tuple[PodMatch, ...], pod: Pod, namespaces: Namespaces) -> bool:
    """Whether it is an ordinary pod that is known to match one of the entries."""
    return pod.ordinary and bool(matches_any(in_namespace(entries, pod.namespace), pod, namespaces))


def is_about_node(rule: HouseRule, node: Node) -> bool:
    """Whether a pod could break the rule by being on that node."""
    return selects(parse_selector(rule.nodes) or (), node.labels) != bool(rule.only_on)


class HouseRules:
    """Finds the enabled house rules that may apply to a pod, and remembers the answer for pods like it."""

    def __init__(self, settings: Settings) -> None:
        self.enabled = [rule for rule in settings.house_rules if settings.enabled(rule.rule)]
        self._in_namespace = lru_cache(_SORTS_OF_POD)(self._entries_in)
        self._known: dict[tuple[str, int, int], tuple[frozenset[str], Traits]] = {}
        self._answers: dict[frozenset[str], frozenset[str]] = {}  # there are few, so each is kept once

    def _entries_in(self, namespace: str) -> list[tuple[str, PodMatch]]:
        """Each entry that can match there. Those of `never_beside` go under the rule's bare name."""
        found = [(rule.rule, entry) for rule in self.enabled for entry in in_namespace(rule.pods, namespace)]
        return found + [
            (rule.name, entry) for rule in self.enabled for entry in in_namespace(rule.never_beside, namespace)
        ]

    def neighbours(self, rule: HouseRule, pod: Pod, others: Iterable[Pod], namespaces: Namespaces) -> Iterator[Pod]:
        """Those of the other pods that the pod may not be beside."""
        for other in others:
            if rule.name not in self.maybe_about(other) or (other.namespace, other.name) == (pod.namespace, pod.name):
                continue
            if is_among(rule.never_beside, other, namespaces):
                yield other

    def maybe_about(self, pod: Pod) -> frozenset[str]:
        """Names the rules that can be about the pod, going by its namespace's name, its labels and its requests."""
        # Siblings share their labels and demands, and hashing those would be most of what a house rule costs.
        traits = pod.traits
        sort = pod.namespace, id(traits[0]), id(traits[1])
        if known := self._known.get(sort):
            return known[0]
        if len(self._known) >= _SORTS_OF_POD:
            self._known.clear()
            self._answers.clear()
        found = frozenset(rule for rule, entry in self._in_namespace(pod.namespace) if has_traits(entry, traits))
        found = self._answers.setdefault(found, found)
        self._known[sort] = found, traits  # keeping the traits keeps their ids from being used again
        return found
