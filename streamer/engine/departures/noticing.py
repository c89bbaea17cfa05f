"""Notices each pod that goes, and remembers the departures that its workload did not ask for."""

from collections.abc import Callable

from msgspec.structs import replace

from streamer.engine.departures.reasons import Reasons
from streamer.engine.history.authorship import Authorship
from streamer.engine.history.causes import History, When
from streamer.engine.state.cluster import ClusterState
from streamer.engine.state.reads import Fact
from streamer.model.departures import OWN, Going
from streamer.model.kinds import WORKLOAD_KINDS
from streamer.model.objects import Pod, Workload, path
from streamer.model.times import HOUR, SETTLE, millis
from streamer.model.violations import Subject
from streamer.scheduling.next_pod import REVISION
from streamer.scheduling.taints import REMOVAL

_KEPT = 8  # for each workload
_OVERTAKEN_BY = 500  # a cause can be seen this much later than the departure that it led to


def has_left(old: Pod, last: Pod, gone: bool) -> bool:
    """Whether a pod departs between two versions. One that has run to its end does not."""
    if not (old.node and old.live) or old.mirror:
        return False
    return bool(last.terminating_since or last.failure or last.disruption or (gone and not last.finished))


class Departures:
    """Explains a departure twice: at once, and when it has *settled* 2 s later.

    Kinds are watched apart, so its cause may only come in between; or that cause may have been undone by then.
    Everything is in the history's memory, so a checkpoint holds it.
    """

    def __init__(self, state: ClusterState, history: History, authors: Authorship) -> None:
        self._state = state
        self._history = history
        self._authors = authors
        self._reasons = Reasons(state, history)
        self.listener: Callable[[Going], None] | None = None  # hears of each departure when it has settled

    def note(self, old: Pod, last: Pod, when: When, after: int, skew: int) -> None:
        """Notes that a pod has left, and explains it for the first time. `last` is the version that shows it going."""
        node = self._state.nodes.get(old.node)
        draining = node is None or node.node.cordoned or any(taint.key in REMOVAL for taint in node.node.taints)
        binding = self._history.memory.bindings.get(path("Pod", old.namespace, old.name))
        of_replica_set = old.owner is not None and old.owner.kind == "ReplicaSet"
        going = Going(
            pod=Subject("Pod", old.namespace, old.name, old.uid),
            node=old.node,
            workload=old.workload_key,
            time=when.time,
            earliest=when.earliest,
            listed=when.listed,
            after=after,
            stamp=last.terminating_since,
            created=binding.creation.time if binding and binding.creation else old.created - skew,
            was_ready=not old.unready,
            placement=old.placement,
            revision=old.owner.name if old.owner and of_replica_set else dict(old.labels).get(REVISION, ""),
            condition=last.failure or last.disruption,
            says=last.failure_says,
            in_service=not draining,
        )
        self._history.memory.unsettled.append(self._reasons.explained(going))

    def next_due(self) -> int | None:
        unsettled = self._history.memory.unsettled
        return unsettled[0].time + SETTLE if unsettled else None

    def settle(self, now: int, skew: int) -> None:
        """Settles every departure that is due by now."""
        unsettled = self._history.memory.unsettled
        settled = 0
        while settled < len(unsettled) and unsettled[settled].time + SETTLE <= now:
            self._settle(unsettled[settled], now, skew)
            settled += 1
        del unsettled[:settled]

    def _settle(self, first: Going, now: int, skew: int) -> None:
        going = self._reasons.explained(replace(first, how="unknown", behind=None, certain=False))
        if first.behind and (going.behind is None or millis(going.behind.time) > going.time + _OVERTAKEN_BY):
            going = first
        if going.how == "unknown" and self._reasons.is_outdated(going, skew):
            going = replace(going, how="rollout")
        # The detector needs the sender of a request only where that is who is to blame.
        if going.how != "kubelet" and (self.listener or going.how in ("evicted", "unknown")):
            self._authors.add_departure(going, now)
        if going.behind and going.behind.object.kind == "Pod":
            self._authors.follow(going.behind, now)
        if going.how not in OWN and going.workload[0] in WORKLOAD_KINDS:
            self._keep(going)
        if self.listener:
            self.listener(going)

    def _keep(self, going: Going) -> None:
        """Adds a departure to the latest few of its workload."""
        workload = self._state.workload(going.workload)
        if workload and self._is_whole(going, workload):
            going = replace(going, mended=True)
        kept = self._history.memory.departures.setdefault(path(*going.workload), [])
        kept.append(going)
        dropped = kept.pop(0) if len(kept) > _KEPT else None
        if going.still_matters or (dropped and dropped.still_matters):
            self._state.reads.changed(Fact.DEPARTURES, going.workload)

    def _is_whole(self, going: Going, workload: Workload) -> bool:
        """Whether the workload has all its pods ready. A status can lag, so the pods themselves must agree."""
        if workload.progress is None and workload.replicas is None:
            return False
        if workload.progress and workload.progress.short:
            return False
        return self._state.pods.ready(going.workload) >= (workload.replicas or 0)

    def workload_changed(self, old: Workload, new: Workload | None) -> None:
        """Notes that a workload is whole again, so that a later crash is not blamed on these departures."""
        departures = self._history.memory.departures
        key = path(old.kind, old.namespace, old.name)
        if key not in departures:
            return
        if new is None:
            del departures[key]
        elif old.progress and old.progress.short and new.progress and not new.progress.short:
            departures[key] = [replace(going, mended=True) for going in departures[key]]
        self._state.reads.changed(Fact.DEPARTURES, (old.kind, old.namespace, old.name))

    def expire(self, now: int) -> None:
        departures = self._history.memory.departures
        for key in [key for key, goings in departures.items() if goings[-1].time + 2 * HOUR < now]:
            self._state.reads.changed(Fact.DEPARTURES, departures.pop(key)[0].workload)
