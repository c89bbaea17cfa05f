"""What is the smallest safe fix for a pod that fits no node? This is the one ranking of the nodes.

Each refusal costs its `effort`, and the node whose refusals cost the least is the nearest. In order, that prefers:
mending a node that is meant for the pod; correcting a near miss; giving the pod what its pool needs; adding room; and
only then loosening what the pod asks for. A node from which the policy bars the pod comes last. Of nodes that cost the
same, a master or a guarded one is chosen only if there is no other.
"""

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from msgspec.structs import replace

from streamer.model.labels import states_a_fact
from streamer.model.objects import ARCH, OS, ZONE, Placement, Requirement
from streamer.model.quantities import format_amount
from streamer.scheduling.filters.node_affinity import AffinityUnmet, SelectorUnmet, label_keys
from streamer.scheduling.filters.resources import NoRoom, TooSmall
from streamer.scheduling.filters.taint_toleration import Untolerated
from streamer.scheduling.judge import Effort, Host, Refusal, Refused
from streamer.scheduling.layout import Layout, sizes
from streamer.scheduling.node_sets import NodeSet, positions, union

_SIMILAR = 0.8
_VALUES_COMPARED = 200


class Limits(NamedTuple):
    """What the policy has to say about advice for one pod."""

    barred: dict[str, NodeSet]  # the nodes on which it must not run, by the reason
    reserved: NodeSet  # the masters and the pools that have guards
    may_label: Callable[[str], bool]


class Fix(NamedTuple):
    node: str
    refusals: tuple[Refusal, ...]
    mend: str  # a sentence that gives an order


class _NearMiss(NamedTuple):
    advice: str
    nodes: NodeSet  # those that have the right spelling


def _wanted(refusal: Refusal) -> Requirement | None:
    """Returns the one label that a refusal misses, if that is all."""
    if isinstance(refusal, SelectorUnmet):
        return Requirement(refusal.key, "In", (refusal.value,))
    if isinstance(refusal, AffinityUnmet) and len(refusal.unmet) == 1:
        (unmet,) = refusal.unmet
        if isinstance(unmet, Requirement) and unmet.operator == "In" and unmet.values:
            return unmet
    return None


def _picks_a_pool(placement: Placement) -> bool:
    return bool(label_keys(placement) - {OS, ARCH, ZONE})


class Advisor:
    """Ranks the nodes for one pod, and words the fix for any of them."""

    def __init__(self, placement: Placement, refused: Refused, layout: Layout, limits: Limits) -> None:
        self._placement = placement
        self._refused = refused
        self._layout = layout
        self._nodes = layout.nodes
        self._limits = limits

    def nearest(self) -> Fix:
        by_cost = {0: self._nodes.all}
        for members, cost in self._costs():
            split: dict[int, NodeSet] = {}
            for so_far, group in by_cost.items():
                for total, part in ((so_far + cost, group & members), (so_far, group & ~members)):
                    if part:
                        split[total] = split.get(total, 0) | part
            by_cost = split
        cheapest = by_cost[min(by_cost)]
        return self.fix_on(self._roomiest(cheapest & ~self._limits.reserved or cheapest))

    def _costs(self) -> Iterator[tuple[NodeSet, int]]:
        yield union(self._limits.barred.values()), Effort.AGAINST_THE_POLICY
        for refusal, members in self._refused.items():
            cheaper = 0
            cost = refusal.cost()
            if miss := self._near_miss(refusal):
                cheaper = miss.nodes
                cost = Effort.NEAR_MISS
            elif isinstance(refusal, Untolerated) and _picks_a_pool(self._placement):
                cheaper = members
                cost = Effort.WHAT_ITS_POOL_NEEDS
            elif isinstance(refusal, Untolerated):
                cheaper = ~self._limits.reserved
                cost = Effort.STRAY_TAINT
            yield members & cheaper, cost
            yield members & ~cheaper, refusal.cost()

    def _near_miss(self, refusal: Refusal) -> _NearMiss | None:
        """Finds the value that was meant, if no node has the one that the pod asks for."""
        wanted = _wanted(refusal)
        nodes = self._nodes
        if wanted is None or nodes.satisfying(wanted):
            return None
        domains = nodes.domains(wanted.key)
        values = [value for value in domains if value is not None][:_VALUES_COMPARED]
        for value in wanted.values:
            # A name that differs only in its number or its last letter is another zone or node, and no typo.
            others = [each for each in values if not (states_a_fact(wanted.key) and each[:-1] == value[:-1])]
            if close := get_close_matches(value, others, 1, _SIMILAR):
                return _NearMiss(
                    f"correct {wanted.key}={value} in its manifest: did you mean {close[0]}?", domains[close[0]]
                )
        if not values and (close := get_close_matches(wanted.key, nodes.label_keys(), 1, _SIMILAR)):
            meant = nodes.satisfying(replace(wanted, key=close[0]))
            if meant:
                return _NearMiss(f"correct the label {wanted.key} in its manifest: did you mean {close[0]}?", meant)
        return None

    def _roomiest(self, among: NodeSet) -> Host:
        nodes = self._nodes
        for refusal, members in self._refused.items():
            if isinstance(refusal, NoRoom | TooSmall) and members & among & -among:
                resource = refusal.resource
                room = self._layout.room(resource) if isinstance(refusal, NoRoom) else sizes(nodes, resource)
                return nodes.hosts[max(positions(among & members), key=room.free.__getitem__)]
        return nodes.first(among)

    def fix_on(self, host: Host) -> Fix:
        """Says what it would take for that node to accept the pod."""
        position = self._nodes.position[host.name]
        refusals = [refusal for refusal, members in self._refused.items() if members >> position & 1]
        refusals.sort(key=lambda refusal: (-refusal.cost(), str(refusal)))
        for reason, members in self._limits.barred.items():
            if members >> position & 1:
                return Fix(host.name, tuple(refusals), f"It must not go there, since {reason}. Add a node for it.")
        clauses = dict.fromkeys(self._clause(refusal, host) for refusal in refusals)
        mend = "; and ".join(clauses)
        mend = f"{self._free_room(refusals, position)}{mend[0].upper()}{mend[1:]}"
        return Fix(host.name, tuple(refusals), mend if mend.endswith("?") else f"{mend}.")

    def _free_room(self, refusals: list[Refusal], position: int) -> str:
        for refusal in refusals:
            if isinstance(refusal, NoRoom) and refusal.resource != "pods":
                free = max(self._layout.room(refusal.resource).free[position], 0)
                return f"It has {format_amount(refusal.resource, free)} of {refusal.resource} free. "
        return ""

    def _clause(self, refusal: Refusal, host: Host) -> str:
        """Words the mending of one refusal."""
        if isinstance(refusal, Untolerated) and not self._nodes.named([host.name]) & self._limits.reserved:
            return f"{refusal.mend(host)}, or else take that taint off if it was left behind"
        wanted = _wanted(refusal)
        if wanted is None:
            return refusal.mend(host)
        if miss := self._near_miss(refusal):
            return miss.advice
        key = wanted.key
        value = wanted.values[0]
        drop = f"take {key}={value} out of its manifest"
        having = self._nodes.satisfying(wanted)
        for reason, barred in self._limits.barred.items():
            if having and not having & ~barred:
                return f"{drop}, since {reason}"
        if having or key in host.node.labels or not self._limits.may_label(key):
            return f"add a node with {key}={value}, or {drop}"
        return f"label it {key}={value}, or {drop}"
