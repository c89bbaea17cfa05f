"""Finds how a pod went: from its condition if it has one, and else from the changes before it."""

from msgspec.structs import replace

from streamer.engine.history.causes import History
from streamer.engine.state.cluster import ClusterState
from streamer.model.departures import Going, How
from streamer.model.differences import label_aspects
from streamer.model.objects import EVICTIONS, DaemonSet, Pod, StatefulSet, Workload, path
from streamer.model.owners import ordinal_of
from streamer.model.times import HOUR, MINUTE, SECOND, millis
from streamer.model.violations import Cause, latest
from streamer.scheduling.filters.node_affinity import label_keys
from streamer.scheduling.taints import eviction_delay

_BY_CONDITION: dict[str, How] = {
    "EvictionByEvictionAPI": "evicted",
    "PreemptionByScheduler": "preempted",
    "DeletionByTaintManager": "tainted",
    "DeletionByDeviceTaintManager": "tainted",
    "DeletionByPodGC": "node-deleted",
}
_JUST_BEFORE = 10 * MINUTE  # a release is blamed for a preemptor that was made this soon after it
_SCALES_WITHIN = MINUTE  # a Deployment's controller acts at once on fewer replicas


def _rolls_out(workload: Workload) -> bool:
    """Whether its controller replaces old pods by itself."""
    return not workload.paused and not (workload.strategy and workload.strategy.type == "OnDelete")


class Reasons:
    """Asks the state and the history as they are now, which may be a moment after the pod went."""

    def __init__(self, state: ClusterState, history: History) -> None:
        self._state = state
        self._history = history

    def explained(self, going: Going) -> Going:
        how = _BY_CONDITION.get(going.condition)
        if how is None and going.condition:
            return replace(going, how="kubelet", certain=True)
        if how == "evicted":
            event = self._state.last_event(self._as_pod(going), *EVICTIONS)
            return replace(going, how=how, certain=True, says=f"{event.reporter}: {event.message}" if event else "")
        if how == "preempted":
            return self._preempted(going)
        if how == "tainted":
            by_the_node = going.condition == "DeletionByTaintManager"
            return replace(going, how=how, certain=True, behind=self._evicting_taint(going) if by_the_node else None)
        if how == "node-deleted":
            return replace(going, how=how, certain=True, behind=self._deletion("Node", "", going.node, going))
        return self._by_its_workload(going)

    @staticmethod
    def _as_pod(going: Going) -> Pod:
        return Pod(name=going.pod.name, namespace=going.workload[1], uid=going.pod.uid)

    def _last(self, kind: str, namespace: str, name: str, *aspects: str) -> Cause | None:
        """Returns the latest change to these aspects of an object. Its creation does not count."""
        known = self._history.memory.changes.get(path(kind, namespace, name))
        return latest(*map(known.get, aspects)) if known else None

    def _deletion(self, kind: str, namespace: str, name: str, going: Going) -> Cause | None:
        """Returns an object's deletion, unless that was of a namesake from before the pod was made."""
        cause = self._history.memory.deleted.get(path(kind, namespace, name))
        return cause if cause and millis(cause.time) >= going.created else None

    def _preempted(self, going: Going) -> Going:
        """Marks a departure as a preemption, and adds the preemptor if the scheduler's Event names it."""
        event = self._state.last_event(self._as_pod(going), "Preempted")
        going = replace(going, how="preempted", certain=True)
        if event is None or event.related.count("/") != 2:
            return going
        _, namespace, name = event.related.split("/")
        preemptor: Pod | None = self._state.get("Pod", namespace, name)
        behind = self._history.change(preemptor) if preemptor else None
        if preemptor and behind and preemptor.owner:
            release = self._last(*preemptor.workload_key, "created", "template", "rollout", "replicas")
            if release and millis(behind.time) - millis(release.time) <= _JUST_BEFORE:
                behind = release
        return replace(going, preemptor=event.related, behind=behind)

    def _evicting_taint(self, going: Going) -> Cause | None:
        """Returns the adding of the taint that the pod could bear for the shortest time."""
        node = self._state.nodes.get(going.node)
        deadlines = []
        for taint in node.node.taints if node else ():
            if (delay := eviction_delay(going.placement, (taint,))) is not None:
                added = self._last("Node", "", going.node, taint.aspect)
                since = max(millis(added.time) if added else 0, going.created)
                deadlines.append((since + delay * SECOND, taint.aspect, added))
        return min(deadlines)[2] if deadlines else None

    def _by_its_workload(self, going: Going) -> Going:
        kind, namespace, name = going.workload
        owner_gone = self._deletion("Namespace", "", namespace, going) or self._deletion(kind, namespace, name, going)
        if owner_gone:
            return replace(going, how="owner-deleted", behind=owner_gone, certain=True)
        workload = self._state.workload(going.workload)
        if workload is None:
            return going
        release = self._last(kind, namespace, name, "template", "rollout")
        if release and millis(release.time) < going.created:
            release = None  # the pod is younger
        if (
            isinstance(workload, DaemonSet)
            and (change := self._shut_out_by(going))
            and latest(release, change) is change
        ):
            # Its own controller races the taint manager for a pod that does not tolerate a NoExecute taint.
            by_a_taint = any(each.what == "taint" for each in change.differences)
            return replace(going, how="tainted" if by_a_taint else "deselected", behind=change, certain=True)
        if scaling := self._scale_down(going, workload, release):
            return replace(going, how="scaled-down", behind=scaling, certain=True)
        if release and _rolls_out(workload):  # a rollout that has stalled leaves old pods for others to delete
            return replace(going, how="rollout", behind=release, certain=going.time - millis(release.time) < HOUR)
        return going

    def _shut_out_by(self, going: Going) -> Cause | None:
        """Returns the latest change to the node that bears on a DaemonSet, if that no longer wants the node."""
        daemon = self._state.daemons.get(going.workload[1:])
        node = self._state.nodes.get(going.node)
        if daemon is None or node is None or daemon.refusal(node) is None:
            return None
        keys = label_keys(daemon.placement) | {requirement.key for requirement in daemon.namespace_filter}
        taints = (taint.aspect for taint in node.node.taints if taint.effect == "NoExecute")
        return self._last("Node", "", going.node, *label_aspects(keys), *taints)

    def _scale_down(self, going: Going, workload: Workload, release: Cause | None) -> Cause | None:
        scaling = self._last(*going.workload, "replicas")
        if scaling is None or workload.replicas is None:
            return None
        if isinstance(workload, StatefulSet):
            return scaling if ordinal_of(going.pod.name) >= workload.first_ordinal + workload.replicas else None
        fewer = any(int(each.old or 0) > int(each.new or 0) for each in scaling.differences)
        lately = going.time - millis(scaling.time) < _SCALES_WITHIN
        return scaling if fewer and lately and (release is None or release.order <= scaling.order) else None

    def is_outdated(self, going: Going, skew: int) -> bool:
        """Whether the pod is of an earlier template, for a rollout that began before the log did."""
        workload = self._state.workload(going.workload)
        if workload is None or not _rolls_out(workload):
            return False
        if isinstance(workload, StatefulSet):
            return bool(going.revision and workload.revision) and going.revision != workload.revision
        # The newest come first, so a rollout of any size is found at once.
        for pod in reversed(self._state.pods.of_workload(going.workload)):
            if pod.created - skew > going.created and pod.owner and pod.owner.name != going.revision:
                return True
        return False
