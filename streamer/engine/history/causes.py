"""What the log has shown that the objects cannot tell: which change made what, and when a node stood unguarded."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, takewhile
from typing import NamedTuple

from streamer.model.checkpoint import (
    ANY_GUARD,
    MASTERS,
    Binding,
    Creation,
    FormerNode,
    Memory,
    Rejection,
    Target,
    UnguardedPeriod,
)
from streamer.model.differences import Difference, differences_between, pool_aspect
from streamer.model.events import Verb
from streamer.model.kinds import RESOURCES
from streamer.model.objects import Node, Object, Pod, Scheduler, Taint, Workload, path
from streamer.model.stages import has_moved_on, lacks_pods
from streamer.model.times import SECOND, SETTLE, iso, millis
from streamer.model.violations import Cause, Subject, latest
from streamer.policy.nodes import NodeFacts, PoolMembership
from streamer.policy.roles import ROLE_KEYS, WORKER
from streamer.rules.api import Arrival

# Bounds on what is remembered, so that neither a flapping node nor a large cluster can make it grow without end.
_ASPECTS = 32
_ENDED_PERIODS = 7
_DELETIONS = 500
_FORMER_NODES = 200
_REJECTIONS = 12
BINDINGS = 1000  # beside those of pods that some rule has found fault with
# A scheduler that has not yet heard of a cordon may still bind a pod.
_CORDON_RACE = SECOND
_NONE: tuple[Taint, ...] = ()
_ROLE_LABELS = {*ROLE_KEYS, WORKER}


class When(NamedTuple):
    """When a change was seen. With `earliest`, it was made at some point since then, while nobody watched."""

    time: int
    earliest: int | None = None
    listed: bool = False  # found by a list, so the steps that led there are unknown


def _path(obj: Object) -> str:
    return path(obj.kind, obj.namespace, obj.name)


@lru_cache(maxsize=256)
def _shared(guards: tuple[Taint, ...]) -> tuple[Taint, ...]:
    return guards


def causes_of(old: Object | None, new: Object | None, when: When, sequence: int = 0) -> dict[str, Cause]:
    """Makes one cause for each aspect that a write changed. They share a key, and each tells only of its own aspect."""
    obj = new or old
    assert obj
    by_aspect: dict[str, list[Difference]] = {}
    for difference in differences_between(old, new, when.listed):
        by_aspect.setdefault(difference.aspect, []).append(difference)
    if not by_aspect:
        return {}
    verb: Verb = "delete" if "deleted" in by_aspect else "update" if old else "create"
    write = Cause(
        time=iso(when.time),
        summary="",
        object=Subject(obj.kind, obj.namespace or None, obj.name, obj.uid),
        verb=verb,
        earliest=None if when.earliest is None else iso(when.earliest),
        sequence=sequence,
    )
    return {aspect: write.about(differences) for aspect, differences in by_aspect.items()}


def whole_change(causes: Iterable[Cause]) -> Cause | None:
    """Joins the causes of one write into one that tells of all their aspects."""
    causes = list(causes)
    if len(causes) < 2:
        return causes[0] if causes else None
    return causes[0].about(difference for cause in causes for difference in cause.differences)


class History:
    """Remembers what a rule needs in order to name a cause, and what no object shows any more.

    That is the latest change to each aspect of each object, how each recent pod came to its node, and the periods in
    which a node lacked a guard. All of it is in `memory`, which a checkpoint stores as it is, and all
    of it is bounded by the size of the cluster or by a limit above. The `Engine` tells it of each change; rules read it
    through the `View`. It never looks at the state.
    """

    def __init__(self, memory: Memory | None = None) -> None:
        self.memory = memory or Memory()
        self.crowded = False  # it is time to `sweep`

    def change(self, obj: Object, *aspects: str) -> Cause | None:
        """The latest change to any of these aspects of the object, or its creation."""
        if known := self.memory.changes.get(key := _path(obj)):
            return latest(*(known.get(aspect) for aspect in ("created", *aspects)))
        return self.creation_of_pod(key, obj.uid) if type(obj) is Pod else None

    def when_changed(self, obj: Object, aspect: str) -> When | None:
        """The time of what `change` gives. That is asked of every new pod, so no `Cause` is made for it."""
        key = _path(obj)
        if self.memory.changes.get(key):
            cause = self.change(obj, aspect)
            return When(millis(cause.time), millis(cause.earliest) if cause.earliest else None) if cause else None
        creation = self._creation(key)
        return When(creation.time, creation.earliest) if creation else None

    def _creation(self, pod: str) -> Creation | None:
        binding = self.memory.bindings.get(pod)
        return binding.creation if binding else self.memory.creations.get(pod)

    def creation_of_pod(self, pod: str, uid: str = "") -> Cause | None:
        """Makes the cause that tells of a pod's creation, given its path. Pods are too many for each to keep one."""
        if (creation := self._creation(pod)) is None:
            return None
        _, namespace, name = pod.split("/", 2)
        created = Pod(name=name, namespace=namespace, uid=uid, node=creation.preset)
        return causes_of(None, created, When(creation.time, creation.earliest, creation.listed))["created"]

    def creations_of_pods(self) -> Iterator[Cause]:
        return filter(None, map(self.creation_of_pod, chain(self.memory.creations, self.memory.bindings)))

    def unguarded_periods(self, node: str, pool: str) -> list[UnguardedPeriod]:
        return [period for period in self.memory.unguarded_periods.get(node, ()) if period.pool == pool]

    def arrival(self, pod: Pod, node: NodeFacts, pool: str) -> Arrival:
        """How a pod came to be in a pool: by landing there, or because its node joined the pool or was reserved."""
        binding = self.memory.bindings.get(_path(pod))
        known = self.memory.changes.get(f"Node/{node.name}", {})
        cordoned = binding is not None and binding.cordoned
        reserved = known.get(pool_aspect("dedicated", pool))
        joined = known.get(pool_aspect("role", pool))
        turned = latest(reserved, joined) if reserved and joined else reserved or joined
        membership = node.membership(pool) if turned else None
        if turned and (binding is None or iso(binding.time) < turned.time) and membership and membership.reserved:
            return Arrival(turned, while_schedulable=turned is reserved, while_cordoned=cordoned, joined=True)
        if binding is None:
            return Arrival(known.get("created"))
        period = None if binding.preset else self._unguarded_period_at(node.name, pool, binding.time)
        cause = period.cause if period else self.change(pod)
        return Arrival(cause, preset=binding.preset, while_cordoned=cordoned, lacked=binding.lacked, seen=True)

    def _unguarded_period_at(self, node: str, pool: str, time: int) -> UnguardedPeriod | None:
        """The period that let in a pod at that time. A node's events may come a little before or after a pod's."""
        nearest = None
        least = SETTLE + 1
        for period in self.memory.unguarded_periods.get(node, ()):
            if period.pool == pool and (distance := _distance(period, time)) < least:
                nearest = period
                least = distance
        return nearest

    def causes(self) -> Iterator[Cause]:
        """Every change that a violation could yet name, apart from the creations of pods."""
        for known in self.memory.changes.values():
            yield from known.values()
        yield from self.memory.deleted.values()
        for going in chain(self.memory.unsettled, *self.memory.departures.values()):
            yield from filter(None, (going.behind, going.cause))
        for unguarded_periods in self.memory.unguarded_periods.values():
            yield from (period.cause for period in unguarded_periods if period.cause)

    def record(self, old: Object | None, new: Object | None, when: When, node: NodeFacts | None) -> dict[str, Cause]:
        """Remembers a change, and returns its causes by aspect. For a pod, `node` is the one that it is bound to.

        Of any pod but an API server's, only the creation and the binding are kept, and of a volume nothing. No causes
        are returned for those.
        """
        obj = new or old
        memory = self.memory
        assert obj
        key = path(obj.kind, obj.namespace, obj.name)
        if type(obj) is Pod:
            if new is None:
                self.forget_pod(obj)
            else:
                if old is None:
                    memory.creations[key] = Creation(when.time, when.earliest, when.listed, obj.node)
                if obj.node and not (isinstance(old, Pod) and old.node):
                    self._bind(key, obj, node, old is None and not when.listed, when)
                if obj.failure and obj.rejected and not (isinstance(old, Pod) and old.failure):
                    self._note_rejection(obj, when)
            if not obj.apiserver:  # that one can make its node a master
                return {}
        elif not RESOURCES[obj.kind].audited:
            return {}
        causes = self._causes_of(key, old, new, when)
        if "deleted" in causes:
            self._note_deletion(key, causes["deleted"])
        if isinstance(obj, Workload):
            self._follow_shortfall(key, old, new, when.time)
        if new is None:
            memory.changes.pop(key, None)
            if type(obj) is Node:
                memory.rejections.pop(obj.name, None)
        elif type(obj) is Pod:
            memory.changes[key] = causes or memory.changes.get(key, {})
        elif causes:
            self._remember(key, causes)
        if isinstance(old, Node) and (not isinstance(new, Node) or old.labels != new.labels):
            memory.former_nodes.append(FormerNode(old, when.time, new is None))
            del memory.former_nodes[:-_FORMER_NODES]
        if isinstance(obj, Scheduler) and (
            "mastersSchedulable" in causes or ((old is None or new is None) and obj.masters_schedulable)
        ):
            memory.policy_changed = when.time
        if isinstance(new, Node) and "cordon" in causes and not new.cordoned:
            # Waiting pods bind within milliseconds of an uncordon, and their events can overtake the node's.
            for binding in self._just_bound(new.name, when.time):
                binding.cordoned = False
        return causes

    def forget_pod(self, pod: Pod) -> None:
        memory = self.memory
        key = _path(pod)
        memory.changes.pop(key, None)
        memory.creations.pop(key, None)
        memory.bindings.pop(key, None)

    def _follow_shortfall(self, key: str, old: Object | None, new: Object | None, time: int) -> None:
        """Notes when a workload came to lack pods, since its status does not say."""
        if not (isinstance(new, Workload) and lacks_pods(new)):
            self.memory.short_since.pop(key, None)
        elif not (isinstance(old, Workload) and lacks_pods(old)) or has_moved_on(old, new):
            self.memory.short_since[key] = time

    def _note_rejection(self, pod: Pod, when: When) -> None:
        if pod.node and when.earliest is None:
            rejections = self.memory.rejections.setdefault(pod.node, [])
            rejections.append(Rejection.of(pod, when.time))
            del rejections[:-_REJECTIONS]

    def note_aspect(self, obj: Object, aspect: str, cause: Cause) -> None:
        self._remember(_path(obj), {aspect: cause})

    def _note_deletion(self, key: str, cause: Cause) -> None:
        deleted = self.memory.deleted
        # A finalizer makes it two changes: the mark, and the end. The first is the one that somebody asked for.
        marked = deleted.pop(key, None)
        deleted[key] = marked if marked and cause.object.uid and marked.object == cause.object else cause
        if len(deleted) > _DELETIONS:
            del deleted[next(iter(deleted))]

    def _causes_of(self, key: str, old: Object | None, new: Object | None, when: When) -> dict[str, Cause]:
        """Numbers the changes to one object within one millisecond, so that each has a key of its own."""
        memory = self.memory
        sequence = memory.at_moment.get(key, 0) if memory.moment == when.time else 0
        if causes := causes_of(old, new, when, sequence):
            if memory.moment != when.time:
                memory.moment = when.time
                memory.at_moment = {}
            memory.at_moment[key] = sequence + 1
        return causes

    def _bind(self, key: str, pod: Pod, node: NodeFacts | None, preset: bool, when: When) -> None:
        """Notes a pod's landing, and whether its node was cordoned or lacked a guard at that moment."""
        memory = self.memory
        cordoned = False
        lacked = _NONE
        if node and node.node.cordoned and when.earliest is None:
            since = memory.changes.get(_path(node.node), {}).get("cordon")
            cordoned = preset or since is None or when.time - millis(since.time) >= _CORDON_RACE
        if (unguarded_periods := memory.unguarded_periods.get(pod.node)) and not when.listed:
            lacked = _shared(tuple([e.guard for e in unguarded_periods if _distance(e, when.time) <= SETTLE]))
        memory.bindings[key] = Binding(pod.node, when.time, preset, cordoned, lacked, memory.creations.pop(key, None))
        self.crowded = len(memory.bindings) > 2 * BINDINGS and len(memory.bindings) > 2 * memory.bindings_kept

    def _just_bound(self, node: str, time: int) -> Iterator[Binding]:
        recent = takewhile(lambda binding: time - binding.time < SETTLE, reversed(self.memory.bindings.values()))
        return (binding for binding in recent if binding.node == node)

    def sweep(self, now: int, in_question: Callable[[Target], bool]) -> None:
        """Forget how the older pods came to their nodes, unless a rule has found fault with them."""
        memory = self.memory
        for key, binding in list(memory.bindings.items())[:-BINDINGS]:
            _, namespace, name = key.split("/", 2)
            if now - binding.time > 2 * SETTLE and not in_question(Target("Pod", namespace, name, binding.node)):
                del memory.bindings[key]
                memory.changes.pop(key, None)
        memory.bindings_kept = len(memory.bindings)
        self.crowded = False

    def _remember(self, key: str, causes: dict[str, Cause]) -> None:
        """Keeps these changes of an object. Past the limit, it forgets the oldest ones of single taints and labels."""
        known = self.memory.changes.setdefault(key, {})
        known.update(causes)
        if len(known) > _ASPECTS:
            minor = sorted((cause.time, aspect) for aspect, cause in known.items() if _is_minor(aspect, cause))
            for _, aspect in minor[: len(known) - _ASPECTS]:
                del known[aspect]

    def node_moved(self, old: NodeFacts | None, new: NodeFacts | None, causes: dict[str, Cause], time: int) -> None:
        """Follow a node's membership of its pools through a change. `causes` are empty while the log begins."""
        node = new or old
        memory = self.memory
        assert node
        pools = {membership.pool for membership in new.pools} if new else set()
        unguarded_periods = [period for period in memory.unguarded_periods.pop(node.name, ()) if period.pool in pools]
        for membership in new.pools if new else ():
            edited = old is not None and old.node is not node.node
            unguarded_periods += self._follow_membership(
                node,
                old.membership(membership.pool) if old else None,
                membership,
                edited,
                causes,
                time,
                unguarded_periods,
            )
        if unguarded_periods:
            ended = [period for period in unguarded_periods if period.end is not None]
            forgotten = set(map(id, ended[:-_ENDED_PERIODS]))
            memory.unguarded_periods[node.name] = [
                period for period in unguarded_periods if id(period) not in forgotten
            ]

    def _follow_membership(
        self,
        node: NodeFacts,
        before: PoolMembership | None,
        after: PoolMembership,
        edited: bool,
        causes: dict[str, Cause],
        time: int,
        unguarded_periods: list[UnguardedPeriod],
    ) -> list[UnguardedPeriod]:
        """Follows a node in one pool: notes its joining, ends the periods that are over, and returns the new ones.

        `edited` says that the node itself has changed, and not only what the policy makes of it. Only then can it have
        been seen to lose a guard.
        """
        aspect = ""
        if before is None:
            aspect = "role"
        elif after.pool == MASTERS and before.reserved != after.reserved:
            aspect = "dedicated" if after.reserved else "schedulable"
        if aspect and (turn := _decisive(causes, (), after.pool)):
            self._remember(_path(node.node), {pool_aspect(aspect, after.pool): turn})
        for period in unguarded_periods:
            if period.pool == after.pool and period.end is None and period.guard not in after.missing:
                period.end = time
        begun = []
        for guard in after.missing:
            if before and guard in before.missing:
                continue
            carried = before.guards if before and before.reserved and edited else ()
            lost = tuple(taint for taint in carried if guard == ANY_GUARD or taint.aspect == guard.aspect)
            cause = _decisive(causes, lost, after.pool)
            if guard != ANY_GUARD and not lost:  # the guard may have become one long after the node came to lack it
                cause = self.change(node.node, guard.aspect, pool_aspect("role", after.pool))
            begun.append(UnguardedPeriod(time, cause, lost if cause else (), pool=after.pool, guard=guard))
            if lost or "created" in causes:  # the events of the pods that got in may have overtaken the node's
                for binding in self._just_bound(node.name, time):
                    binding.lacked += (guard,)
        return begun


def _distance(period: UnguardedPeriod, time: int) -> int:
    """How long before or after the period that time is. It is 0 for a time within it."""
    return max(period.start - time, 0 if period.end is None else time - period.end, 0)


def _decisive(causes: dict[str, Cause], lost: tuple[Taint, ...], pool: str) -> Cause | None:
    """Returns the part of a write that changed the node's guards or, if none did, its pool."""
    guards = {taint.aspect for taint in lost}
    if of_guards := [cause for aspect, cause in causes.items() if aspect in guards]:
        return whole_change(of_guards)
    if pool == MASTERS:
        return whole_change(cause for cause in causes.values() if not _is_about_another_label(cause))
    return whole_change(causes.values())


def _is_about_another_label(cause: Cause) -> bool:
    return all(each.what == "label" and each.key not in _ROLE_LABELS for each in cause.differences)


def _is_minor(aspect: str, cause: Cause) -> bool:
    """Whether the aspect is that of one taint or label. A cause can also be kept under others, such as `role`."""
    return any(each.is_one_of_many and each.aspect == aspect for each in cause.differences)
