"""Plays a change out in several orders, to tell what is sure to be stuck from what depends on the order."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from streamer.analysis.whatif.disruption import Disruption, Outcome
from streamer.analysis.whatif.harms import as_risk, prospect_of
from streamer.analysis.whatif.play import Order, Play
from streamer.analysis.whatif.rollouts import roll_out
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import NO_DEMANDS, Pod
from streamer.model.violations import Subject, Violation
from streamer.rules.prospects import Prospect

_ORDERS = 12
_MOVES_IN_ALL = 20_000  # a large change is tried in fewer orders, but always in two


class Plan(NamedTuple):
    outcome: Outcome  # the best that was found
    harms: list[Violation]  # of that outcome
    risks: list[Violation]  # what only other orders led to. If there are any, the change is tight.


def _size(pod: Pod) -> tuple[int, int, int, str, str]:
    requests = dict((pod.demands or NO_DEMANDS).requests)
    constraints = len(pod.claims) + len(pod.placement.selector) + len(requests)
    return requests.get("cpu", 0), requests.get("memory", 0), constraints, pod.namespace, pod.name


def _emptiest(scores: dict[int, float]) -> int:
    return max(scores, key=scores.__getitem__)


def _by_chance(seed: int) -> Order:
    """The pods come in any order. The scheduler's scores are not modelled, so any node near the best may win."""
    chance = random.Random(seed)
    noise = 2 * seed / _ORDERS  # an empty node scores 2, so the later orders choose almost blindly

    def pick(scores: dict[int, float]) -> int:
        return max(scores, key=lambda position: scores[position] + chance.random() * noise)

    return Order(lambda pods: chance.sample(sorted(pods, key=_size), len(pods)), pick)


def _orders() -> Iterator[Order]:
    yield Order(partial(sorted, key=_size), _emptiest)  # the worst as a rule: small pods use up the large gaps
    yield Order(partial(sorted, key=_size, reverse=True), _emptiest)
    yield from map(_by_chance, range(2, _ORDERS))


def _failing(harms: list[Violation]) -> list[Violation]:
    return [harm for harm in harms if harm.severity != "info"]


def _about(harm: Violation) -> tuple[str, Subject]:
    return harm.rule, harm.subject


def plan(state: ClusterState, disruption: Disruption, foresee: Callable[[Prospect], list[Violation]]) -> Plan:
    """Plays the change in one order and, if the pods had few places to choose from, in several more.

    The best order gives the harms. If it has any, no order that was tried gets through, though another may hit other
    pods. Whatever only another order breaks is a risk, however many of them do so: how likely each is, is not known.
    """
    tried: list[tuple[Outcome, list[Violation]]] = []
    for order in _orders():
        outcome = Play(state, disruption, order).run(roll_out)
        tried.append((outcome, foresee(prospect_of(outcome, state, disruption))))
        enough = len(tried) > 1 and len(tried) * len(outcome.moves) > _MOVES_IN_ALL
        if enough or not (tried[0][0].contested and len(outcome.moves) > 1):
            break
    outcome, harms = min(tried, key=lambda each: (len(_failing(each[1])), len(each[1])))
    risks = {_about(harm): harm for _, others in tried for harm in _failing(others)}
    for harm in _failing(harms):
        risks.pop(_about(harm), None)
    # What is only an info in the best order, and fails in another, is told once, as the risk.
    certain = [harm for harm in harms if _about(harm) not in risks]
    return Plan(outcome, certain, [as_risk(harm) for harm in risks.values()])
