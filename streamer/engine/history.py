"""What the log has shown that the objects cannot tell: which change made what, and when a master stood open."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from streamer.engine import changes
from streamer.model.events import Verb
from streamer.model.objects import Node, Object, Pod, Scheduler, Taint, path
from streamer.model.times import SECOND, SETTLE, iso, millis
from streamer.model.violations import Cause, Subject
from streamer.placement.nodes import NodeFacts
from streamer.placement.roles import ROLE_KEYS, WORKER
from streamer.rules.api import Arrival, Exposure, latest

# Bounds on what is remembered per object, so that a flapping node cannot grow without end.
_ASPECTS = 32
_EXPOSURES = 8
# A scheduler that has not yet heard of a cordon may still bind a pod.
_CORDON_RACE = SECOND
_ROLE_ASPECTS = {"created", *(f"label {key}" for key in (*ROLE_KEYS, WORKER))}


class When(NamedTuple):
    """When a change was seen. With `earliest`, it was made at some point since then, while nobody watched."""

    time: int
    earliest: int | None = None
    listed: bool = False  # found by a list, so the steps that led there are unknown


class Binding(Struct, gc=False):
    node: str
    time: int
    preset: bool
    cordoned: bool


class Memory(Struct):
    """Objects are keyed by `Kind/namespace/name`. Of the pods, only unbound ones and those on masters are kept."""

    changes: dict[str, dict[str, Cause]] = field(default_factory=dict)
    bindings: dict[str, Binding] = field(default_factory=dict)
    exposures: dict[str, list[Exposure]] = field(default_factory=dict)
    master_taints: set[Taint] = field(default_factory=set)  # every possible guard ever seen on a master
    policy_changed: int | None = None


class _Nodes(Protocol):
    @property
    def nodes(self) -> Mapping[str, NodeFacts]: ...


def _path(obj: Object) -> str:
    return path(obj.kind, obj.namespace, obj.name)


class History:
    """Implements `rules.api.History`."""

    def __init__(self, cluster: _Nodes) -> None:
        self._cluster = cluster
        self.memory = Memory()

    def change(self, obj: Object | None, *aspects: str) -> Cause | None:
        known = self.memory.changes.get(_path(obj)) if obj else None
        return latest(*(known.get(aspect) for aspect in ("created", *aspects))) if known else None

    def exposure(self, master: str) -> Exposure | None:
        exposures = self.memory.exposures.get(master)
        return exposures[-1] if exposures else None

    def arrival(self, pod: Pod) -> Arrival:
        binding = self.memory.bindings.get(_path(pod))
        master = self.memory.changes.get(path("Node", "", pod.node), {})
        cordoned = bool(binding and binding.cordoned)
        turned = latest(master.get("dedicated"), master.get("role"))
        if turned and (binding is None or iso(binding.time) < turned.time) and self._cluster.nodes[pod.node].dedicated:
            return Arrival(turned, while_schedulable=turned is master.get("dedicated"), while_cordoned=cordoned)
        if binding is None:
            return Arrival(master.get("created"))
        exposure = None if binding.preset else self._exposure_at(pod.node, binding.time)
        cause = exposure.cause if exposure else self.change(pod)
        return Arrival(cause, preset=binding.preset, while_cordoned=cordoned)

    def _exposure_at(self, master: str, time: int) -> Exposure | None:
        """The one that let a pod in. Its events may have come a little before or after the pod's."""

        def distance(exposure: Exposure) -> int:
            return max(exposure.start - time, 0 if exposure.end is None else time - exposure.end, 0)

        nearest = min(self.memory.exposures.get(master, ()), key=distance, default=None)
        return nearest if nearest and distance(nearest) <= SETTLE else None

    def causes(self, of: str | None = None) -> Iterator[Cause]:
        """Every change to one object, or to any, that a violation could yet name."""
        for known in self.memory.changes.values() if of is None else [self.memory.changes.get(of, {})]:
            yield from known.values()
        for exposures in self.memory.exposures.values():
            yield from (e.cause for e in exposures if e.cause and of in (None, str(e.cause.object)))

    def record(self, old: Object | None, new: Object | None, when: When) -> dict[str, Cause]:
        """Remember a change, and return it by aspect."""
        obj = new or old
        assert obj
        key = _path(obj)
        if type(obj) is Pod and not obj.apiserver and not self._keeps(key, old, new, when):
            return {}
        verb: Verb = "delete" if new is None else "update" if old else "create"
        summaries = changes.describe(old, new)
        if not summaries:
            return {}
        if when.listed and isinstance(new, Pod):
            summaries = {"created": f"{changes.title(new)} appeared while pods were not watched"}
        subject = Subject(obj.kind, obj.namespace or None, obj.name, obj.uid)
        earliest = None if when.earliest is None else iso(when.earliest)
        causes = {
            aspect: Cause(time=iso(when.time), summary=summary, object=subject, verb=verb, earliest=earliest)
            for aspect, summary in summaries.items()
        }
        if new is None:
            self.memory.changes.pop(key, None)
        else:
            self._remember(key, causes)
        if isinstance(obj, Scheduler) and (
            "mastersSchedulable" in causes or (verb != "update" and obj.masters_schedulable)
        ):
            self.memory.policy_changed = when.time
        if isinstance(new, Node) and "cordon" in causes and not new.cordoned:
            self._forgive_cordon(new.name, when.time)
        return causes

    def _keeps(self, key: str, old: Object | None, new: Object | None, when: When) -> bool:
        """Note a pod's binding, and say whether its story is worth keeping."""
        memory = self.memory
        node = self._cluster.nodes.get(new.node) if isinstance(new, Pod) else None
        if not isinstance(new, Pod) or (node and not node.master):
            memory.changes.pop(key, None)
            memory.bindings.pop(key, None)
            return False
        if new.node and not (isinstance(old, Pod) and old.node):
            preset, cordoned = old is None and not when.listed, False
            if node and node.node.cordoned and when.earliest is None:
                since = memory.changes.get(path("Node", "", node.name), {}).get("cordon")
                cordoned = preset or since is None or when.time - millis(since.time) >= _CORDON_RACE
            memory.bindings[key] = Binding(new.node, when.time, preset, cordoned)
        return old is None

    def _forgive_cordon(self, node: str, time: int) -> None:
        # Waiting pods bind within milliseconds of an uncordon, and their events can overtake the node's.
        if node in self._cluster.nodes and self._cluster.nodes[node].master:
            for binding in self.memory.bindings.values():
                if binding.node == node and time - binding.time < SETTLE:
                    binding.cordoned = False

    def _remember(self, key: str, causes: dict[str, Cause]) -> None:
        known = self.memory.changes.setdefault(key, {})
        known.update(causes)
        if len(known) > _ASPECTS:
            minor = sorted((cause.time, aspect) for aspect, cause in known.items() if " " in aspect)
            for _, aspect in minor[: len(known) - _ASPECTS]:
                del known[aspect]

    def master_turned(self, old: NodeFacts | None, new: NodeFacts | None, causes: dict[str, Cause], time: int) -> None:
        """Follow a master through the change that `causes` describes; they are empty while the log begins."""
        if new is None or not new.master:
            assert old
            self.memory.exposures.pop(old.name, None)
            return
        was_master = old is not None and old.master
        lost = old.guards if old and old.dedicated and old.node is not new.node and not new.guards else ()
        cause = _decisive(causes, lost)
        if cause and not was_master:
            self._remember(_path(new.node), {"role": cause})
        elif cause and old and old.dedicated != new.dedicated:
            self._remember(_path(new.node), {"dedicated" if new.dedicated else "schedulable": cause})
        exposures = self.memory.exposures.setdefault(new.name, [])
        exposed, was_exposed = (bool(facts and facts.dedicated and not facts.guards) for facts in (new, old))
        if exposed != was_exposed and exposures and exposures[-1].end is None:
            exposures[-1].end = time
        if exposed and not was_exposed:
            exposures[:] = [*exposures[1 - _EXPOSURES :], Exposure(time, cause, lost if cause else ())]


def _decisive(causes: dict[str, Cause], lost: tuple[Taint, ...]) -> Cause | None:
    """One write can change several aspects: tell it by those that bear on a master's standing."""
    guards = {taint.aspect for taint in lost}
    telling = [cause for aspect, cause in causes.items() if aspect in guards] or [
        cause for aspect, cause in causes.items() if aspect in _ROLE_ASPECTS or not aspect.startswith("label")
    ]
    return replace(telling[0], summary="; ".join(cause.summary for cause in telling)) if telling else None
