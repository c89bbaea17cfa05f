"""Pods that do not exist yet: one wherever a workload could land, or one that has waited for good."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import Owner, Placement, Pod, Traits
from streamer.model.snapshot import Key
from streamer.policy.house import is_about_node, is_among
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import TrialPod
from streamer.scheduling.fit import accepts
from streamer.scheduling.imposed import clashes

_LONG_AGO = 1
_NOT_BOUND = ""
_FEW = 10  # sorting the candidates pays when they are less than one node in so many


class Trial(NamedTuple):
    workload: Key
    placement: Placement
    owner: Owner | None
    traits: Traits

    @classmethod
    def of(cls, workload: Key, pod: Pod) -> "Trial":
        return cls(workload, pod.placement, pod.owner, pod.traits)


def _to_house_rules(state: ClusterState, node: NodeFacts) -> tuple[object, ...]:
    """What each house rule can see of a node: its labels, or the workloads on it that the rule is about."""
    seen: list[object] = []
    for rule in state.policy.house.enabled:
        if rule.never_beside:
            pods = (
                pod for pod in state.pods.on(node.name) if is_among(rule.pods + rule.never_beside, pod, state.namespace)
            )
            seen.append(frozenset(pod.workload_key for pod in pods))
        else:
            seen.append(is_about_node(rule, node.node))
    return tuple(seen)


class Landings:
    """Where trial pods land in one state. Of nodes that the rules cannot tell apart, one stands for all."""

    def __init__(self, state: ClusterState, drained: Collection[str] = ()) -> None:
        self._state = state
        patterns = sorted({each.node for each in state.settings.exceptions} - {"*"})
        self._sorts: dict[str, object] = {  # the steady nodes first
            name: (node.pools, tuple(fnmatchcase(name, pattern) for pattern in patterns), _to_house_rules(state, node))
            for name, node in sorted(state.nodes.items(), key=lambda item: (not item[1].steady, item[0]))
            if name not in drained
        }
        self._rank = {name: rank for rank, name in enumerate(self._sorts)}
        self._alike = self._grouped(self._sorts)
        self._known: dict[Placement, list[str]] = {}
        self.pods: dict[tuple[str, str], Key] = {}  # those that were made, each with its workload

    def _grouped(self, names: Iterable[str]) -> list[list[NodeFacts]]:
        alike: dict[object, list[NodeFacts]] = {}
        for name in sorted(self._rank.keys() & names, key=self._rank.__getitem__):
            alike.setdefault(self._sorts[name], []).append(self._state.nodes[name])
        return list(alike.values())

    def nodes_for(self, trial: Trial) -> list[str] | None:
        """Returns one node of each sort that the trial could land on, or None if admission refuses its pods."""
        imposed = self._state.imposed(trial.workload[1])
        if imposed and clashes(trial.placement, imposed.selector):
            return None
        placement = trial.placement
        if placement not in self._known:
            candidates = self._state.search.candidates(placement)
            alike = self._grouped(candidates) if len(candidates) * _FEW < len(self._rank) else self._alike
            first = (next((n.name for n in nodes if accepts(placement, n)), None) for nodes in alike)
            self._known[placement] = list(filter(None, first))
        return self._known[placement]

    def put(self, trial: Trial) -> None:
        _, namespace, name = trial.workload
        placement = trial.placement
        nodes = self.nodes_for(trial)
        if nodes is None:
            return
        for node in nodes or [_NOT_BOUND]:
            pod = TrialPod(
                workload=trial.workload,
                name=f"{name}-(new {len(self.pods)})",
                namespace=namespace,
                created=_LONG_AGO,
                node=node,
                placement=replace(placement, node_name="") if node else placement,
                owner=trial.owner,
                made_with=trial.traits,
            )
            self._state.put("Pod", (namespace, pod.name), pod)
            self.pods[namespace, pod.name] = trial.workload
