"""At which stage each replica of a workload is, and since when.

    wanted -> created -> scheduled -> started -> gone

Nothing here knows of causes. A replica that stays too long at a stage is a fault, whatever keeps it there.
The times are the objects' own, by the API server's clock.
"""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from streamer.model.objects import Pod, StatefulSet, Workload
from streamer.model.times import HOUR, MINUTE, STUCK


class Stage(StrEnum):
    NOT_CREATED = "not created"
    GATED = "gated"  # it is meant to wait
    NOT_SCHEDULED = "not scheduled"  # no scheduler has bound it or refused it
    REFUSED = "refused"  # a scheduler has found it no node
    NOT_STARTED = "not started"  # it has no sandbox
    NOT_READY = "not ready"  # that is the application's own affair
    READY = "ready"
    GONE = "gone"  # it has ended, or has been told to


# How long a replica may stay at a stage.
PATIENCE = {
    Stage.NOT_CREATED: 2 * MINUTE,
    Stage.NOT_SCHEDULED: 2 * MINUTE,
    Stage.REFUSED: STUCK,
    Stage.NOT_STARTED: STUCK,
    Stage.GONE: HOUR,  # a grace period can be long
}


class At(NamedTuple):
    stage: Stage
    since: int  # 0 where the object does not say


def stage_of(pod: Pod) -> At:
    if not pod.live:
        return At(Stage.GONE, pod.terminating_since)
    if pod.unstarted_since:
        return At(Stage.NOT_STARTED, pod.unstarted_since)
    if pod.node:
        return At(Stage.NOT_READY if pod.unready else Stage.READY, pod.unready_since)
    if pod.demands and pod.demands.gates:
        return At(Stage.GATED, pod.created)
    if pod.refused_since:
        return At(Stage.REFUSED, pod.refused_since)
    return At(Stage.NOT_SCHEDULED, pod.created)


def lacks_pods(workload: Workload) -> bool:
    """Whether a workload's own status shows that its controller has pods to make, or has yet to look at it."""
    progress = workload.progress
    if progress is None or workload.paused or workload.terminating or workload.replicas == 0:
        return False
    return progress.unseen or progress.missing > 0 or (progress.outdated and bool(progress.refusal))


def _recreates(workload: Workload) -> bool:
    return workload.strategy is not None and workload.strategy.type == "Recreate"


def may_wait_for_old_pods(workload: Workload) -> bool:
    """Whether a workload is short of ready pods, and is of a sort that makes a new one only once the old has gone."""
    if workload.progress is None or not workload.progress.short or workload.paused or workload.terminating:
        return False
    return isinstance(workload, StatefulSet) or (_recreates(workload) and workload.progress.missing > 0)


def old_pod_in_the_way(workload: Workload, pods: Collection[Pod]) -> Pod | None:
    """Returns the terminating pod that the workload has waited for longest. A StatefulSet needs even its name back."""
    if not may_wait_for_old_pods(workload):
        return None
    old = [pod for pod in pods if pod.terminating_since]
    if old and isinstance(workload, StatefulSet):
        wanted = set(workload.pod_names())
        old = [pod for pod in old if pod.name in wanted]
    else:
        old = [pod for pod in old if not pod.finished]
    return min(old, key=lambda pod: (pod.terminating_since, pod.name), default=None)


def not_created(workload: Workload, pods: Collection[Pod]) -> At | None:
    """Says since when, at the earliest, a workload has been waiting for a pod to be made. `pods` are those it has."""
    if workload.progress is None or not lacks_pods(workload):
        return None
    if _recreates(workload) and not workload.progress.unseen and any(pod.terminating_since for pod in pods):
        return None  # it waits for its old pods, as it was told to
    newest = max((pod.created for pod in pods), default=0)
    return At(
        Stage.NOT_CREATED, workload.progress.refused_since or max(workload.created, newest, workload.progress.written)
    )


def has_moved_on(old: Workload, new: Workload) -> bool:
    """Whether its controller has got somewhere between two versions, so that a long scale-up is no stall."""
    if old.progress is None or new.progress is None or new.progress.refusal:
        return False
    return new.progress.missing < old.progress.missing or (old.progress.unseen and not new.progress.unseen)
