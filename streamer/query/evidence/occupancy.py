"""Follows one pool through the changes that an engine sees: its nodes, their guards, and the pods."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from streamer.engine.core import Engine
from streamer.engine.history.authorship import KEPT_FOR
from streamer.engine.history.causes import When
from streamer.engine.judging.view import View
from streamer.formats.evidence import NodeInPool, PodStay, Row, Unguarded
from streamer.model.checkpoint import ANY_GUARD, MASTERS, MASTERS_BY_NAME, Authors
from streamer.model.objects import DaemonSet, Name, Namespace, Node, Object, Pod, Scheduler, Taint
from streamer.model.owners import lasting_workload
from streamer.model.settings import Settings
from streamer.model.times import MINUTE, SETTLE, iso
from streamer.model.violations import Cause
from streamer.policy.declared import Breach
from streamer.policy.verdicts import confined_to, verdict_on
from streamer.scheduling.taints import tolerated_keys

_LABELS_UNKNOWN = "it depends on the labels of its namespace, which the source does not hold"
_NODE_UNKNOWN = "it is confined to the pool, and the source does not hold its node"
_COLLECTED_WITHIN = 2 * MINUTE  # Kubernetes deletes a pod whose node does not exist
_BREACHES = {
    Breach.STRAY: "it is confined to the pool",
    Breach.INTRUDER: "the pool does not allow it",
    Breach.ON_MASTER: "it tolerates no guard",
    Breach.BLANKET: "it tolerates every taint, and did not ask for a master",
}


def pool_key(name: str, settings: Settings) -> str | None:
    """The engine's name for the pool that a user has named. None means that these settings have no such pool."""
    if any(pool.name == name for pool in settings.pools):
        return name
    return MASTERS if name == MASTERS_BY_NAME else None


class _Judgement(NamedTuple):
    in_pool: bool
    allowed: bool | None
    reason: str = ""


@dataclass(slots=True)
class _Stay:
    pod: Pod
    since: int
    judgement: _Judgement
    timed: bool  # it was seen to begin at that moment, and was not just found so


@dataclass(slots=True)
class _Unplaced:
    """A pod that was bound to a node which the source has not shown. The node's event may only be late."""

    pod: Pod
    since: int
    until: int | None = None


@dataclass
class _Lapse:
    node: str
    guard: Taint
    since: int
    cause: Cause | None
    until: int = 0


class Occupancy:
    """Writes a row when a period ends, and so holds only what is in the pool now. It can go on with another engine."""

    def __init__(self, pool: str, write: Callable[[Row], None]) -> None:
        self._name = pool
        self._write = write
        self._nodes: dict[str, int] = {}  # since when each is in the pool
        self._deleted: dict[str, int] = {}  # when each of its recent nodes was deleted; a kubelet can outlive that
        self._stays: dict[Name, _Stay] = {}
        self._unplaced: dict[str, _Unplaced] = {}  # by uid
        self._lapses: dict[str, dict[Taint, _Lapse]] = {}  # by node
        self._ended: deque[_Lapse] = deque()  # their authors may yet come
        self._by_cause: dict[str, list[_Lapse]] = {}
        self._pool: str | None = None

    def follow(self, engine: Engine) -> None:
        self._engine = engine
        self._state = engine.state
        self._view = View(engine.state, engine.history)
        engine.authors.listener = self.sign

    def look(self, now: int) -> None:
        """Takes in the whole cluster, as at the start or under a new policy."""
        self._pool = pool_key(self._name, self._state.settings)
        for node in sorted(self._nodes.keys() | self._state.nodes.keys()):
            self._look_at_node(node, now)
        self._place_pods(now)
        self._look_at_pods([*self._stays, *self._state.objects["Pod"]], now, timed=False)

    def changed(self, old: Object | None, new: Object | None, when: When) -> None:
        obj = new or old
        timed = when.earliest is None
        if type(obj) is Pod:
            if new and obj.node and not (isinstance(old, Pod) and old.node):
                self._bound(obj, when)
            if obj.uid in self._unplaced and (obj.finished or not new):
                self._unplaced[obj.uid].until = self._unplaced[obj.uid].until or when.time
            self._look_at_pod((obj.namespace, obj.name), when.time, timed)
            node = self._state.nodes.get(obj.node)
            was_last_tenant = obj.node in self._nodes and node and not node.membership(self._pool or MASTERS)
            if obj.apiserver or was_last_tenant:
                self._node_changed(obj.node, when)
        elif type(obj) is DaemonSet and (old is None or new is None):
            owned = [key for key, stay in self._stays.items() if stay.pod.workload_key[1:] == (obj.namespace, obj.name)]
            self._look_at_pods(owned, when.time, timed)
        elif isinstance(obj, Node):
            self._node_changed(obj.name, when)
        elif isinstance(obj, Namespace) and old and new and self._uses_labels:
            self._look_at_pods([key for key in self._state.objects["Pod"] if key[0] == obj.name], when.time, timed)
        elif isinstance(obj, Namespace):
            doubtful = [key for key, stay in self._stays.items() if stay.judgement.allowed is None]
            self._look_at_pods(doubtful, when.time, timed)
        elif isinstance(obj, Scheduler):
            self.look(when.time)

    @property
    def _uses_labels(self) -> bool:
        return any(entry.namespace_labels for pool in self._state.settings.pools for _, entry in pool.entries())

    def close(self, now: int) -> None:
        """Ends every period, because nothing is known of what follows."""
        for uid in list(self._unplaced):
            self._give_up_on_node(self._unplaced.pop(uid), now)
        for key in list(self._stays):
            self._end_stay(key, now)
        for node in list(self._nodes):
            self._leave(node, now)
        self._write_lapses(before=None)

    # Nodes and their guards

    def _node_changed(self, name: str, when: When) -> None:
        self._look_at_node(name, when.time)
        pods = [(pod.namespace, pod.name) for pod in self._state.pods.on(name)]
        if name not in self._state.nodes:
            for key in pods:
                self._end_stay(key, when.time)
        self._place_pods(when.time)
        if self._pool == MASTERS:  # whether a pod had a worker to go to depends on every node
            pods += [key for key, stay in self._stays.items() if "" in tolerated_keys(stay.pod.placement)]
        self._look_at_pods(pods, when.time, when.earliest is None)
        if not self._engine.authors.keeps_everything:
            self._write_lapses(before=when.time - KEPT_FOR)

    def _look_at_node(self, name: str, now: int) -> None:
        node = self._state.nodes.get(name)
        membership = node.membership(self._pool) if node and self._pool is not None else None
        self._deleted.pop(name, None)
        if node is None and name in self._nodes:
            self._deleted = {other: time for other, time in self._deleted.items() if now - time < KEPT_FOR}
            self._deleted[name] = now
        if membership is None:
            return self._leave(name, now)
        self._nodes.setdefault(name, now)
        # A master that is meant to be schedulable is not isolated either.
        missing = (ANY_GUARD,) if membership.pool == MASTERS and not membership.guards else membership.missing
        lapses = self._lapses.setdefault(name, {})
        for guard in [guard for guard in lapses if guard not in missing]:
            self._end_lapse(lapses.pop(guard), now)
        for guard in missing:
            if guard not in lapses:
                lapses[guard] = self._begin_lapse(name, membership.pool, guard, now)

    def _leave(self, name: str, now: int) -> None:
        if name in self._nodes:
            self._write(NodeInPool(node=name, since=iso(self._nodes.pop(name)), until=iso(now)))
            for lapse in self._lapses.pop(name).values():
                self._end_lapse(lapse, now)

    def _begin_lapse(self, node: str, pool: str, guard: Taint, now: int) -> _Lapse:
        unguarded_periods = self._engine.history.unguarded_periods(node, pool)
        cause = next((each.cause for each in unguarded_periods if each.guard == guard and each.end is None), None)
        lapse = _Lapse(node, guard, now, cause and self._engine.authors.sign(cause))
        if cause:
            self._engine.authors.follow(cause, self._engine.now)
            self._by_cause.setdefault(cause.key, []).append(lapse)
        return lapse

    def _end_lapse(self, lapse: _Lapse, now: int) -> None:
        lapse.until = now
        self._ended.append(lapse)

    def causes(self) -> list[Cause]:
        """The changes that took guards away, of those periods that are not written yet."""
        return [lapses[0].cause for lapses in self._by_cause.values() if lapses[0].cause]

    def sign(self, key: str, authors: Authors) -> None:
        for lapse in self._by_cause.get(key, ()):
            lapse.cause = lapse.cause and authors.sign(lapse.cause)

    def _write_lapses(self, before: int | None) -> None:
        while self._ended and (before is None or self._ended[0].until < before):
            lapse = self._ended.popleft()
            if cause := lapse.cause:
                self._by_cause[cause.key].remove(lapse)
                if not self._by_cause[cause.key]:
                    del self._by_cause[cause.key]
            self._write(
                Unguarded(
                    node=lapse.node,
                    guard="any guard" if lapse.guard == ANY_GUARD else str(lapse.guard),
                    since=iso(lapse.since),
                    until=iso(lapse.until),
                    cause=cause.summary if cause else None,
                    actor=cause.actor if cause else None,
                    impersonated=cause.impersonated if cause else None,
                    candidates=cause.candidates if cause else (),
                )
            )

    # Pods

    def _bound(self, pod: Pod, when: When) -> None:
        since = when.earliest or when.time
        if pod.node not in self._state.nodes and pod.node not in self._deleted:
            self._unplaced[pod.uid] = _Unplaced(pod, since)
        elif pod.finished or pod.node in self._deleted:  # no later look would find it on a node of the pool
            self._begin_stay(pod, self._judge(pod, when.time), since, timed=False)

    def _place_pods(self, now: int) -> None:
        """Judges the pods whose node has now been shown, from the moment of their binding."""
        for uid, each in list(self._unplaced.items()):
            if each.pod.node in self._state.nodes:
                del self._unplaced[uid]
                judgement = self._judge(each.pod, now)
                if each.until is None:
                    self._begin_stay(each.pod, judgement, each.since, timed=True)
                elif judgement:
                    self._write_stay(each.pod, judgement, each.since, each.until)
            elif each.until is not None and now - each.until > KEPT_FOR:
                self._give_up_on_node(self._unplaced.pop(uid), now)

    def _give_up_on_node(self, unplaced: _Unplaced, now: int) -> None:
        pod = unplaced.pod
        until = unplaced.until or now
        lasted = until - unplaced.since > _COLLECTED_WITHIN
        if lasted and self._pool is not None and confined_to(self._view, pod, self._pool) is not False:
            self._write_stay(pod, _Judgement(False, None, _NODE_UNKNOWN), unplaced.since, until)

    def _look_at_pods(self, keys: Iterable[Name], now: int, timed: bool) -> None:
        for key in keys:
            self._look_at_pod(key, now, timed)

    def _look_at_pod(self, key: Name, now: int, timed: bool) -> None:
        pod: Pod | None = self._state.objects["Pod"].get(key)
        if pod is None or pod.finished or not pod.node:
            return self._end_stay(key, now)
        if pod.node not in self._state.nodes:
            return
        judgement = self._judge(pod, now)
        stay = self._stays.get(key)
        if stay and stay.pod.uid == pod.uid:
            if stay.judgement == judgement:
                return
            # As in the rules, a label that follows within the hold decides what the pod was all along.
            follows = timed and stay.timed and now - stay.since < SETTLE
            if follows and (not stay.judgement.allowed or (judgement and judgement.in_pool)):
                now = self._stays.pop(key).since
        self._end_stay(key, now)
        self._begin_stay(pod, judgement, now, timed)

    def _begin_stay(self, pod: Pod, judgement: _Judgement | None, now: int, timed: bool) -> None:
        if judgement:
            self._stays[pod.namespace, pod.name] = _Stay(pod, now, judgement, timed)

    def _end_stay(self, key: Name, now: int) -> None:
        if stay := self._stays.pop(key, None):
            self._write_stay(stay.pod, stay.judgement, stay.since, now)

    def _write_stay(self, pod: Pod, judgement: _Judgement, since: int, until: int) -> None:
        self._write(
            PodStay(
                namespace=pod.namespace,
                name=pod.name,
                node=pod.node,
                workload="/".join(lasting_workload(pod)) if pod.owner else "",
                since=iso(since),
                until=iso(until),
                in_pool=judgement.in_pool,
                allowed=judgement.allowed,
                reason=judgement.reason,
            )
        )

    def _judge(self, pod: Pod, now: int) -> _Judgement | None:
        """Puts the policy's verdict into words. Returns None for a pod that has nothing to do with the pool."""
        node = self._state.nodes.get(pod.node)
        # A DaemonSet's controller often makes one last pod for a node that has just gone.
        on_deleted_node = pod.node in self._deleted and not pod.of_daemonset
        if self._pool is None or (node is None and not on_deleted_node):
            return None
        verdict = verdict_on(self._view, pod, node, self._pool)
        if verdict is None:
            return None
        if verdict.allowed is None:
            return _Judgement(verdict.in_pool, None, _LABELS_UNKNOWN)
        if verdict.breach is None:
            return _Judgement(True, True, "it is a static pod of the node" if pod.mirror else "")
        excepted = self._state.policy.exceptions(now, verdict.breach, pod.workload_key, pod.name, pod.node, pod.traits)
        if excepted:
            exception, _ = excepted[0]
            return _Judgement(verdict.in_pool, True, f"by exception: {exception.reason}")
        return _Judgement(verdict.in_pool, False, _BREACHES[verdict.breach])
