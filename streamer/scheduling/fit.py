"""Does this pod fit that node? There are two questions, and each asks its own list of filters.

Could the pod ever run there? That leaves out whatever passes by itself, so the answer changes only with the pod or the
node. The rules that watch all the time ask it of one node, through `refusal_ever` and `accepts`.

Would the scheduler put it there now? That counts cordons, transient taints and the other pods too. `refused_now`
answers it for every node at once.
"""

from functools import lru_cache

from msgspec.structs import replace

from streamer.model.objects import Placement, Toleration
from streamer.scheduling.filters import (
    gates,
    host_ports,
    node_affinity,
    node_name,
    pod_affinity,
    resources,
    taint_toleration,
    topology_spread,
    volumes,
)
from streamer.scheduling.judge import Host, Judge, Refusal, Refused
from streamer.scheduling.layout import Layout
from streamer.scheduling.node_sets import NodeSets
from streamer.scheduling.pod_request import Needs, PodRequest

_EVERY_NO_SCHEDULE = Toleration(operator="Exists", effect="NoSchedule")


def _as_judged(placement: Placement) -> Placement:
    """Lets a pod with nodeName tolerate every NoSchedule taint, since no scheduler ever sees it."""
    if placement.node_name:
        return replace(placement, tolerations=(*placement.tolerations, _EVERY_NO_SCHEDULE))
    return placement


@lru_cache(maxsize=8192)
def _judges_ever(wish: Needs | Placement) -> tuple[Judge, ...]:
    needs = Needs.of(wish)
    judges = [
        node_name.prepare(needs.placement),
        node_affinity.prepare(needs.placement),
        volumes.prepare(needs.mounts),
        resources.prepare_size(needs.requests),
        taint_toleration.prepare_lasting(_as_judged(needs.placement)),
    ]
    return tuple(filter(None, judges))


def _by_placement(placement: Placement, nodes: NodeSets) -> tuple[Refused, Refused, Refused]:
    """The refusals by name and labels, by lasting taints, and by passing ones."""

    def work_out() -> tuple[Refused, Refused, Refused]:
        return (
            node_name.refuse(placement, nodes) | node_affinity.refuse(placement, nodes),
            taint_toleration.refuse_lasting(_as_judged(placement), nodes),
            taint_toleration.refuse_passing(_as_judged(placement), nodes),
        )

    found: tuple[Refused, Refused, Refused] = nodes.remembered(placement, work_out)
    return found


def refused_ever(needs: Needs, nodes: NodeSets) -> Refused:
    """Every reason why the pod can never run on each node, in the order in which `refusal_ever` tries them."""
    by_labels, by_taints, _ = _by_placement(needs.placement, nodes)
    by_volumes = volumes.refuse(needs.mounts, nodes) if needs.mounts else {}
    refused = by_labels | by_volumes | resources.refuse_size(needs.requests, nodes) | by_taints
    return {refusal: members for refusal, members in refused.items() if members}


_BY_THE_MOMENT = (
    gates.refuse,
    volumes.refuse_missing,
    volumes.refuse_in_use,
    resources.refuse_room,
    host_ports.refuse,
    topology_spread.refuse,
    pod_affinity.refuse,
)


def refused_now(request: PodRequest, layout: Layout) -> Refused:
    """Every reason why the scheduler would not put the pod on each node at this moment. Preemption is left out."""
    refused = refused_ever(request.needs, layout.nodes) | _by_placement(request.needs.placement, layout.nodes)[2]
    for refuse in _BY_THE_MOMENT:
        for refusal, nodes in refuse(request, layout).items():
            if nodes:
                refused[refusal] = nodes
    return refused


_judge_of_labels = lru_cache(maxsize=8192)(node_affinity.prepare)


def refusal_ever(wish: Needs | Placement, host: Host) -> Refusal | None:
    """The first reason why the pod can never run on the node.

    Taints are judged last, so a refusal by a taint means that nothing else is in the way.
    """
    for judge in _judges_ever(wish):
        if (refusal := judge(host)) is not None:
            return refusal
    return None


def accepts(wish: Needs | Placement, host: Host) -> bool:
    """Whether the pod could ever run on the node."""
    return refusal_ever(wish, host) is None


def labels_match(placement: Placement, host: Host) -> bool:
    """Whether the pod's selector and affinity pick the node, whatever else may keep the pod off it."""
    judge = _judge_of_labels(placement)
    return judge is None or judge(host) is None
