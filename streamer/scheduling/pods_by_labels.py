"""Finds the pods that a label selector matches, without a look at every pod."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Generic, TypeVar

from msgspec.structs import replace

from streamer.model.labels import selects
from streamer.model.objects import LabelSelector, Pod, PodTerm, Requirement, Selector, Spread

_TALLIES = 10_000  # a budget that is deleted leaves its tally behind, until there are this many
_T = TypeVar("_T")
_Selecting = TypeVar("_Selecting", PodTerm, Spread)


@lru_cache(maxsize=8192)
def with_own_values(term: _Selecting, labels: Selector) -> _Selecting:
    """Merges `matchLabelKeys` and `mismatchLabelKeys` into the selector, as the API server does for a new pod."""
    different: tuple[str, ...] = getattr(term, "different", ())
    if term.selector is None or not (term.same or different):
        return term
    more: list[Requirement] = [Requirement(key, "In", (value,)) for key, value in labels if key in term.same]
    more += [Requirement(key, "NotIn", (value,)) for key, value in labels if key in different]
    return replace(term, selector=tuple(dict.fromkeys(term.selector + tuple(more))))


@lru_cache(maxsize=32768)
def matches(selector: LabelSelector, labels: Selector) -> bool:
    return selector is not None and selects(selector, dict(labels))


class BySelector(Generic[_T]):
    """Holds things that each have a selector, and finds those that match some labels without trying every one."""

    def __init__(self) -> None:
        # Each is filed under the labels of which a pod must have one, or else under None.
        self._filed: dict[tuple[str, str] | None, list[tuple[LabelSelector, _T]]] = {}

    def add(self, selector: LabelSelector, thing: _T) -> None:
        wishes = [wish for wish in selector or () if wish.operator == "In"]
        choices = [[(wish.key, value) for value in set(wish.values)] for wish in wishes]
        least_crowded = min(
            choices, key=lambda pairs: sum(len(self._filed.get(pair, ())) for pair in pairs), default=None
        )
        for pair in [None] if least_crowded is None else least_crowded:
            self._filed.setdefault(pair, []).append((selector, thing))

    def matching(self, labels: Selector) -> list[_T]:
        filed = self._filed
        return [thing for pair in (None, *labels) for each, thing in filed.get(pair, ()) if matches(each, labels)]


class Tally:
    """How the pods stand that one selector matches, finished ones too. A budget is worked out from this."""

    def __init__(self) -> None:
        self.pods = 0
        self.healthy = 0
        self.by_owner: Counter[tuple[str, str, str]] = Counter()

    def count(self, pod: Pod, step: int) -> None:
        self.pods += step
        if pod.live and not pod.unready:
            self.healthy += step
        if pod.owner and not pod.owner.loose and not pod.terminating_since:
            self.by_owner[pod.workload_key] += step
            if not self.by_owner[pod.workload_key]:
                del self.by_owner[pod.workload_key]


class PodsByLabels:
    """Holds each pod that has not finished, in a group with those of its namespace that have the same labels."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._groups: dict[str, dict[Selector, dict[str, Pod]]] = {}  # by namespace
        # For each namespace and label key that a selector has named: the groups that have each value.
        self._by_value: dict[str, dict[str, dict[str, set[Selector]]]] = {}
        self._finished: dict[str, dict[str, Pod]] = {}  # by namespace
        self._tallies: dict[tuple[str, LabelSelector], Tally] = {}
        self._tallies_in: dict[str, BySelector[Tally]] = {}  # by namespace
        for pod in pods:
            self.count(pod, 1)

    def tally(self, namespace: str, selector: LabelSelector) -> Tally:
        """Counts the pods once, and from then on as they change, so that a drain does not cost the square of them."""
        tally = self._tallies.get((namespace, selector))
        if tally is None:
            if len(self._tallies) >= _TALLIES:
                self._tallies.clear()
                self._tallies_in.clear()
            tally = self._tallies[namespace, selector] = Tally()
            self._tallies_in.setdefault(namespace, BySelector()).add(selector, tally)
            finished = (pod for pod in self._finished.get(namespace, {}).values() if matches(selector, pod.labels))
            for pod in chain(self.matching(namespace, selector), finished):
                tally.count(pod, 1)
        return tally

    @property
    def namespaces(self) -> Collection[str]:
        return self._groups.keys()

    def count(self, pod: Pod, step: int) -> None:
        if tallies := self._tallies_in.get(pod.namespace):
            for tally in tallies.matching(pod.labels):
                tally.count(pod, step)
        if pod.finished:
            finished = self._finished.setdefault(pod.namespace, {})
            if step > 0:
                finished[pod.name] = pod
            elif finished.pop(pod.name) and not finished:
                del self._finished[pod.namespace]
            return
        groups = self._groups.get(pod.namespace)
        if groups is None:
            groups = self._groups[pod.namespace] = {}
        group = groups.get(pod.labels)
        if group is None:
            group = groups[pod.labels] = {}
            self._toggle(pod)
        if step > 0:
            group[pod.name] = pod
            return
        del group[pod.name]
        if not group:
            del groups[pod.labels]
            self._toggle(pod)
        if not groups:
            del self._groups[pod.namespace]
            self._by_value.pop(pod.namespace, None)

    def _toggle(self, pod: Pod) -> None:
        """Notes that the pod's group has come, or has gone."""
        if indexed := self._by_value.get(pod.namespace):
            for key, value in pod.labels:
                if key in indexed:
                    indexed[key].setdefault(value, set()).symmetric_difference_update([pod.labels])
                    if not indexed[key][value]:
                        del indexed[key][value]

    def _with_value(self, namespace: str, wish: Requirement) -> Collection[Selector]:
        indexed = self._by_value.setdefault(namespace, {})
        if wish.key not in indexed:
            indexed[wish.key] = {}
            for labels in self._groups[namespace]:
                if (value := dict(labels).get(wish.key)) is not None:
                    indexed[wish.key].setdefault(value, set()).add(labels)
        found = [indexed[wish.key].get(value, set()) for value in wish.values]
        return found[0] if len(found) == 1 else set().union(*found)

    def matching(self, namespace: str, selector: LabelSelector) -> Iterator[Pod]:
        """Yields the pods in no particular order, those that wait for a node too."""
        groups = self._groups.get(namespace)
        if selector is None or not groups:
            return
        narrowed = [self._with_value(namespace, wish) for wish in selector if wish.operator == "In"]
        for labels in min(narrowed, key=len) if narrowed else groups:
            if matches(selector, labels):
                yield from groups[labels].values()
