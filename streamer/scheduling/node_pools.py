"""Whether a Karpenter NodePool may make a node for a pod. Instance sizes and limits are not modelled."""

import re
from collections.abc import Iterable
from itertools import chain, islice, product

from msgspec.structs import replace

from streamer.model.labels import int64, satisfies, selects
from streamer.model.objects import HOSTNAME, NODE_POOL, ZONE, NodePool, Requirement, Term
from streamer.scheduling.pod_request import Needs
from streamer.scheduling.taints import untolerated

# The cloud gives every new node such labels, with whatever value is asked for. Any other must come from the NodePool.
_FROM_THE_CLOUD = re.compile(
    r"(?:node\.)?kubernetes\.io/(?:arch|os|hostname|instance-type|windows-build)"
    r"|(?:topology|failure-domain)\.[^/]+/(?:zone|zone-id|region)|karpenter\.[^/]+/.*"
    r"|eks\.amazonaws\.com/(?:instance-.*|compute-type)|kubernetes\.azure\.com/(?:sku-.*|mode|scalesetpriority)"
)
_SOME_OTHER = "some-other-value"


def _stable(key: str) -> str:
    """Maps a CSI driver's zone label, or a beta label, to the usual one, as Karpenter does."""
    if key.endswith("/zone") and key.startswith(("topology.", "failure-domain.")):
        return ZONE
    return key.removeprefix("beta.")


def fixed_labels(pool: NodePool) -> dict[str, str]:
    """The labels that every node of the pool has."""
    only = {each.key: each.values[0] for each in pool.requirements if each.operator == "In" and len(each.values) == 1}
    return only | pool.labels | {NODE_POOL: pool.name}


def _can_agree(key: str, own: list[Requirement], wishes: list[Requirement]) -> bool:
    """Whether one value of a label, or its absence, meets all that is asked of it."""
    every = [replace(each, key=key) for each in (*own, *wishes)]
    values = [_SOME_OTHER]  # a new node's name is none that anybody has asked for
    if key != HOSTNAME:
        values += [value for each in every for value in each.values]
        values += [str(number + step) for value in values if (number := int64(value)) is not None for step in (-1, 1)]
    possible = [{key: value} for value in values] if own or _FROM_THE_CLOUD.fullmatch(key) else []
    return any(all(satisfies(labels, each) for each in every) for labels in [*possible, {}])


def may_have_labels(pool: NodePool, wishes: Iterable[Requirement]) -> bool:
    own = [*pool.requirements, *(Requirement(key, "In", (value,)) for key, value in fixed_labels(pool).items())]
    by_key: dict[str, list[Requirement]] = {}
    for wish in wishes:
        by_key.setdefault(_stable(wish.key), []).append(wish)
    return all(
        _can_agree(key, [each for each in own if _stable(each.key) == key], asked) for key, asked in by_key.items()
    )


def would_belong(pool: NodePool, selector: tuple[Requirement, ...]) -> bool:
    """Whether the NodePool makes nodes that a selector matches. A label that it does not speak of counts as absent."""
    stated = {*fixed_labels(pool), *(each.key for each in pool.requirements)}
    unstated = tuple(each for each in selector if each.key not in stated)
    return selects(unstated, {}) and may_have_labels(pool, selector)


def _alternatives(terms: tuple[Term, ...]) -> list[tuple[Requirement, ...]]:
    """Returns the requirements of each term that a new node could match. One that is empty or names a node cannot."""
    possible = [term for term in terms if term != Term() and all(each.operator != "In" for each in term.fields)]
    return [term.expressions for term in possible]


_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists", "Gt": "Lt", "Lt": "Gt"}
_COMBINATIONS_TRIED = 1000


def may_make_node(
    pool: NodePool, needs: Needs, like: Iterable[Requirement] = (), unlike: tuple[Requirement, ...] = ()
) -> bool:
    """Whether the pool could make a node for these needs that matches the selector `like`, and not `unlike`."""
    placement = needs.placement
    if pool.idle or placement.node_name or untolerated(placement, pool.taints):
        return False
    always = [*like, *(Requirement(key, "In", (value,)) for key, value in placement.selector)]
    always += [zone for mount in needs.mounts for zone in mount.zones]
    affinities = (placement.affinity, *(mount.affinity for mount in needs.mounts))
    choices = [_alternatives(terms) for terms in affinities if terms is not None]
    if unlike:
        choices.append([(replace(each, operator=_OPPOSITE[each.operator]),) for each in unlike])
    combinations = islice(product(*choices), _COMBINATIONS_TRIED)
    return any(may_have_labels(pool, chain(always, *chosen)) for chosen in combinations)
