"""Plays a change out in several orders, to tell what is sure to be stuck from what depends on the order."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from streamer.analysis.whatif.harms import as_risk, prospect_of
from streamer.analysis.whatif.play import Disruption, Order, Outcome, Play
from streamer.analysis.whatif.rollouts import roll_out
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import NO_DEMANDS, Pod
from streamer.model.violations import Violation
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

    def pick(scores: dict[int, float]) -> int:
        return max(scores, key=lambda position: scores[position] + chance.random() * seed / _ORDERS * 2)

    return Order(lambda pods: chance.sample(sorted(pods, key=_size), len(pods)), pick)


def _orders() -> Iterator[Order]:
    yield Order(partial(sorted, key=_size), _emptiest)  # the worst as a rule: small pods use up the large gaps
    yield Order(partial(sorted, key=_size, reverse=True), _emptiest)
    yield from map(_by_chance, range(2, _ORDERS))


def plan(state: ClusterState, disruption: Disruption, foresee: Callable[[Prospect], list[Violation]]) -> Plan:
    """Plays the change in one order and, if the pods had few places to choose from, in several more.

    The best order gives the harms, because only what even that order cannot avoid is certain. Whatever another order
    makes worse is a risk, however many of the orders do so: how likely each one is, is not known.
    """
    tried: list[tuple[Outcome, list[Violation]]] = []
    for order in _orders():
        outcome = Play(state, disruption, order).run(roll_out)
        tried.append((outcome, foresee(prospect_of(outcome, state, disruption))))
        enough = len(tried) > 1 and len(tried) * len(outcome.moves) > _MOVES_IN_ALL
        if enough or not (tried[0][0].contested and len(outcome.moves) > 1):
            break
    outcome, harms = min(tried, key=lambda each: (sum(harm.severity != "info" for harm in each[1]), len(each[1])))
    mildest_first = sorted((harm for _, others in tried for harm in others), key=lambda harm: harm.severity != "info")
    risks = {(harm.rule, harm.subject): harm for harm in mildest_first}
    for harm in harms:
        if harm.severity != "info" or risks[harm.rule, harm.subject].severity == "info":
            del risks[harm.rule, harm.subject]
    certain = [harm for harm in harms if (harm.rule, harm.subject) not in risks]
    return Plan(outcome, certain, [as_risk(harm) for harm in risks.values() if harm.severity != "info"])
