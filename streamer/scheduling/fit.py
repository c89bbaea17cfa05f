"""Does this pod fit that node? There are two questions, and each asks its own list of filters.

Could the pod ever run there? That leaves out whatever passes by itself, so the answer changes only with the pod or the
node. The rules that watch all the time ask it, through `refusal_ever` and `accepts`.

Would the scheduler put it there now? That counts cordons and transient taints too, and `refusals_now` answers it.
"""

from functools import lru_cache

from msgspec.structs import replace

from streamer.model.objects import Placement, Toleration
from streamer.scheduling.filters import node_affinity, node_name, taint_toleration
from streamer.scheduling.judge import Host, Judge, Refusal

_EVERY_NO_SCHEDULE = Toleration(operator="Exists", effect="NoSchedule")


def _as_judged(placement: Placement) -> Placement:
    """A pod with nodeName is never shown to a scheduler, so only a NoExecute taint keeps it off."""
    if placement.node_name:
        return replace(placement, tolerations=(*placement.tolerations, _EVERY_NO_SCHEDULE))
    return placement


@lru_cache(maxsize=8192)
def _judges_ever(placement: Placement) -> tuple[Judge, ...]:
    taints = taint_toleration.prepare_lasting(_as_judged(placement))
    return tuple(filter(None, [node_name.prepare(placement), node_affinity.prepare(placement), taints]))


@lru_cache(maxsize=1024)
def _judges_now(placement: Placement) -> tuple[Judge, ...]:
    taints = taint_toleration.prepare_current(_as_judged(placement))
    return tuple(filter(None, [node_name.prepare(placement), node_affinity.prepare(placement), taints]))


_judge_of_labels = lru_cache(maxsize=8192)(node_affinity.prepare)


def refusal_ever(placement: Placement, host: Host) -> Refusal | None:
    """The first reason why the pod can never run on the node.

    Taints are judged last, so a refusal by a taint means that nothing else is in the way.
    """
    for judge in _judges_ever(placement):
        if (refusal := judge(host)) is not None:
            return refusal
    return None


def accepts(placement: Placement, host: Host) -> bool:
    """Whether the pod could ever run on the node."""
    return refusal_ever(placement, host) is None


def refusals_now(placement: Placement, host: Host) -> list[Refusal]:
    """Every reason why the scheduler would not put the pod on the node at this moment."""
    return [refusal for judge in _judges_now(placement) if (refusal := judge(host)) is not None]


def labels_match(placement: Placement, host: Host) -> bool:
    """Whether the pod's selector and affinity pick the node, whatever else may keep the pod off it."""
    judge = _judge_of_labels(placement)
    return judge is None or judge(host) is None
