"""What the log has shown that the objects cannot tell: which change made what, and when a node stood unguarded."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from streamer.model import differences as changes
from streamer.model.checkpoint import ANY_GUARD, MASTERS, Binding, Creation, Exposure, FormerNode, Memory, Target
from streamer.model.differences import pool_aspect
from streamer.model.events import Verb
from streamer.model.objects import Node, Object, Pod, Scheduler, Taint, path
from streamer.model.times import SECOND, SETTLE, iso, millis
from streamer.model.violations import Cause, Subject, latest
from streamer.policy.nodes import NodeFacts, Standing
from streamer.policy.roles import ROLE_KEYS, WORKER
from streamer.rules.api import Arrival

# Bounds on what is remembered, so that neither a flapping node nor a large cluster can make it grow without end.
_ASPECTS = 32
_EXPOSURES = 8
_DELETIONS = 500
_FORMER_NODES = 200
BINDINGS = 1000  # beside those of pods that some rule has found fault with
# A scheduler that has not yet heard of a cordon may still bind a pod.
_CORDON_RACE = SECOND
_NONE: tuple[Taint, ...] = ()
_ROLE_ASPECTS = {"created", *(f"label {key}" for key in (*ROLE_KEYS, WORKER))}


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


class History:
    def __init__(self, memory: Memory | None = None) -> None:
        self.memory = memory or Memory()
        self.crowded = False  # it is time to `sweep`

    def change(self, obj: Object, *aspects: str) -> Cause | None:
        if known := self.memory.changes.get(key := _path(obj)):
            return latest(*(known.get(aspect) for aspect in ("created", *aspects)))
        return self._created(key, obj.uid) if type(obj) is Pod else None

    def _created(self, pod: str, uid: str = "") -> Cause | None:
        binding = self.memory.bindings.get(pod)
        if (creation := binding.creation if binding else self.memory.creations.get(pod)) is None:
            return None
        _, namespace, name = pod.split("/", 2)
        created = Pod(name=name, namespace=namespace, node=creation.preset)
        return Cause(
            time=iso(creation.time),
            summary=changes.describe(None, created, creation.listed)["created"],
            object=Subject("Pod", namespace, name, uid),
            verb="create",
            earliest=None if creation.earliest is None else iso(creation.earliest),
        )

    def exposures(self, node: str, pool: str) -> list[Exposure]:
        return [exposure for exposure in self.memory.exposures.get(node, ()) if exposure.pool == pool]

    def arrival(self, pod: Pod, node: NodeFacts, pool: str) -> Arrival:
        binding, known = self.memory.bindings.get(_path(pod)), self.memory.changes.get(f"Node/{node.name}", {})
        cordoned = binding is not None and binding.cordoned
        reserved, joined = known.get(pool_aspect("dedicated", pool)), known.get(pool_aspect("role", pool))
        turned = latest(reserved, joined) if reserved and joined else reserved or joined
        standing = node.standing(pool) if turned else None
        if turned and (binding is None or iso(binding.time) < turned.time) and standing and standing.reserved:
            return Arrival(turned, while_schedulable=turned is reserved, while_cordoned=cordoned, joined=True)
        if binding is None:
            return Arrival(known.get("created"))
        exposure = None if binding.preset else self._exposure_at(node.name, pool, binding.time)
        cause = exposure.cause if exposure else self.change(pod)
        return Arrival(cause, preset=binding.preset, while_cordoned=cordoned, lacked=binding.lacked)

    def _exposure_at(self, node: str, pool: str, time: int) -> Exposure | None:
        """The one that let a pod in. Its events may have come a little before or after the pod's."""
        nearest, least = None, SETTLE + 1
        for exposure in self.memory.exposures.get(node, ()):
            if exposure.pool == pool and (distance := _distance(exposure, time)) < least:
                nearest, least = exposure, distance
        return nearest

    def causes(self, of: str | None = None) -> Iterator[Cause]:
        """Every change to one object, or to any, that a violation could yet name."""
        for known in self.memory.changes.values() if of is None else [self.memory.changes.get(of, {})]:
            yield from known.values()
        pods = [of] if of else chain(self.memory.creations, self.memory.bindings)
        yield from filter(None, map(self._created, pods))
        deleted, every = self.memory.deleted, self.memory.exposures
        yield from deleted.values() if of is None else filter(None, [deleted.get(of)])
        if of is None or of.startswith(("Node/", "Scheduler/")):
            for exposures in [every.get(of[5:], [])] if of and of.startswith("Node/") else every.values():
                yield from (e.cause for e in exposures if e.cause and of in (None, str(e.cause.object)))

    def record(self, old: Object | None, new: Object | None, when: When, node: NodeFacts | None) -> dict[str, Cause]:
        """Remember a change, and return it by aspect. `node` is a pod's."""
        obj, memory = new or old, self.memory
        assert obj
        key = path(obj.kind, obj.namespace, obj.name)
        if type(obj) is Pod:
            if new is None:
                memory.changes.pop(key, None)
                memory.creations.pop(key, None)
                memory.bindings.pop(key, None)
            else:
                if old is None:
                    memory.creations[key] = Creation(when.time, when.earliest, when.listed, obj.node)
                if obj.node and not (isinstance(old, Pod) and old.node):
                    self._bind(key, obj, node, old is None and not when.listed, when)
            if not obj.apiserver:  # that one can make its node a master
                return {}
        causes = self._causes_of(key, obj, old, new, when)
        if "deleted" in causes:
            self._note_deletion(key, causes["deleted"])
        if new is None:
            memory.changes.pop(key, None)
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

    def note_aspect(self, obj: Object, aspect: str, cause: Cause) -> None:
        self._remember(_path(obj), {aspect: cause})

    def _note_deletion(self, key: str, cause: Cause) -> None:
        deleted = self.memory.deleted
        marked = deleted.pop(
            key, None
        )  # where a finalizer held it up, the first of the two is the one that was asked for
        deleted[key] = marked if marked and cause.object.uid and marked.object == cause.object else cause
        if len(deleted) > _DELETIONS:
            del deleted[next(iter(deleted))]

    def _causes_of(self, key: str, obj: Object, old: Object | None, new: Object | None, when: When) -> dict[str, Cause]:
        summaries, memory = changes.describe(old, new, when.listed), self.memory
        if not summaries:
            return {}
        if memory.moment != when.time:
            memory.moment, memory.at_moment = when.time, {}
        sequence = memory.at_moment.get(key, 0)
        memory.at_moment[key] = sequence + 1
        verb: Verb = "delete" if "deleted" in summaries else "update" if old else "create"
        subject = Subject(obj.kind, obj.namespace or None, obj.name, obj.uid)
        time, earliest = iso(when.time), None if when.earliest is None else iso(when.earliest)
        return {
            aspect: Cause(time=time, summary=summary, object=subject, verb=verb, earliest=earliest, sequence=sequence)
            for aspect, summary in summaries.items()
        }

    def _bind(self, key: str, pod: Pod, node: NodeFacts | None, preset: bool, when: When) -> None:
        memory, cordoned, lacked = self.memory, False, _NONE
        if node and node.node.cordoned and when.earliest is None:
            since = memory.changes.get(_path(node.node), {}).get("cordon")
            cordoned = preset or since is None or when.time - millis(since.time) >= _CORDON_RACE
        if (exposures := memory.exposures.get(pod.node)) and not when.listed:
            lacked = _shared(tuple([e.guard for e in exposures if _distance(e, when.time) <= SETTLE]))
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
            if now - binding.time > 2 * SETTLE and not in_question(("Pod", namespace, name, binding.node)):
                del memory.bindings[key]
                memory.changes.pop(key, None)
        memory.bindings_kept, self.crowded = len(memory.bindings), False

    def _remember(self, key: str, causes: dict[str, Cause]) -> None:
        known = self.memory.changes.setdefault(key, {})
        known.update(causes)
        if len(known) > _ASPECTS:
            minor = sorted((cause.time, aspect) for aspect, cause in known.items() if " " in aspect)
            for _, aspect in minor[: len(known) - _ASPECTS]:
                del known[aspect]

    def node_moved(self, old: NodeFacts | None, new: NodeFacts | None, causes: dict[str, Cause], time: int) -> None:
        """Follow a node's standing in its pools through a change. `causes` are empty while the log begins."""
        node, memory = new or old, self.memory
        assert node
        pools = {standing.pool for standing in new.pools} if new else set()
        exposures = [exposure for exposure in memory.exposures.pop(node.name, ()) if exposure.pool in pools]
        for standing in new.pools if new else ():
            edited = old is not None and old.node is not node.node
            exposures += self._stand(
                node, old.standing(standing.pool) if old else None, standing, edited, causes, time, exposures
            )
        if exposures:
            over = [exposure for exposure in exposures if exposure.end is not None][: -_EXPOSURES + 1]
            memory.exposures[node.name] = [e for e in exposures if not any(e is ended for ended in over)]

    def _stand(
        self,
        node: NodeFacts,
        before: Standing | None,
        now: Standing,
        edited: bool,
        causes: dict[str, Cause],
        time: int,
        exposures: list[Exposure],
    ) -> list[Exposure]:
        """Ends the exposures that are over, and returns those that begin."""
        turn = _decisive(causes, (), now.pool)
        if turn and before is None:
            self._remember(_path(node.node), {pool_aspect("role", now.pool): turn})
        elif turn and before and now.pool == MASTERS and before.reserved != now.reserved:
            aspect = "dedicated" if now.reserved else "schedulable"
            self._remember(_path(node.node), {pool_aspect(aspect, now.pool): turn})
        for exposure in exposures:
            if exposure.pool == now.pool and exposure.end is None and exposure.guard not in now.missing:
                exposure.end = time
        begun = []
        for guard in now.missing:
            if before and guard in before.missing:
                continue
            carried = before.guards if before and before.reserved and edited else ()
            lost = tuple(taint for taint in carried if guard == ANY_GUARD or taint.aspect == guard.aspect)
            cause = _decisive(causes, lost, now.pool)
            if guard != ANY_GUARD and not lost:  # the guard may have become one long after the node came to lack it
                cause = self.change(node.node, guard.aspect, pool_aspect("role", now.pool))
            begun.append(Exposure(time, cause, lost if cause else (), pool=now.pool, guard=guard))
            for binding in self._just_bound(node.name, time) if lost or causes.get("created") else ():
                binding.lacked += (guard,)
        return begun


def _distance(exposure: Exposure, time: int) -> int:
    return max(exposure.start - time, 0 if exposure.end is None else time - exposure.end, 0)


def _decisive(causes: dict[str, Cause], lost: tuple[Taint, ...], pool: str) -> Cause | None:
    """One write can change several aspects: tell it by those that bear on a node's standing."""
    guards = {taint.aspect for taint in lost}
    telling = [cause for aspect, cause in causes.items() if aspect in guards] or [
        cause
        for aspect, cause in causes.items()
        if pool != MASTERS or aspect in _ROLE_ASPECTS or not aspect.startswith("label")
    ]
    return replace(telling[0], summary="; ".join(cause.summary for cause in telling)) if telling else None
