"""Pods that do not exist yet: one wherever a workload could land, or one that has waited for good."""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from streamer.engine.state.cluster import ClusterState
from streamer.model.kinds import Kind
from streamer.model.objects import Deployment, Owner, Placement, Pod, StatefulSet
from streamer.model.snapshot import Key, Manifests
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import TrialPod
from streamer.scheduling.fit import accepts, refusals_now
from streamer.scheduling.imposed import admitted, clashes

_LONG_AGO = 1
_NOT_BOUND = ""
_FEW = 10  # sorting the candidates pays when they are less than one node in so many
_MAKES = {
    "Deployment": "ReplicaSet",
    "Rollout": "ReplicaSet",
    "CronJob": "Job",
    "DeploymentConfig": "ReplicationController",
}
_NUMBERED = ("CronJob", "DeploymentConfig")  # they add a number to their name, and the others a hash
_SERIAL = 29000000  # a CronJob's is its minute since 1970


class Trial(NamedTuple):
    workload: Key
    placement: Placement
    owner: Owner | None
    evicted: bool = False  # it needs a node now, and cannot wait for one to come back


def workload_key(pod: Pod) -> Key:
    """A pod that has no owner is its own workload."""
    kind, name = pod.owner.workload if pod.owner else ("Pod", pod.name)
    return kind, pod.namespace, name


def _trial_of(workload: Key, placement: Placement) -> Trial:
    """Makes a trial with the owner that a real pod would have, since the policy goes by that."""
    kind, _, name = workload
    owner = Owner(_MAKES[kind], f"{name}-{_SERIAL}") if kind in _MAKES else Owner(kind, name)
    return Trial(workload, placement, None if kind == "Pod" else owner)


def _known(state: ClusterState, key: Key) -> Deployment | StatefulSet | None:
    kind: Kind = "Deployment" if key[0] == "Deployment" else "StatefulSet"
    return state.objects[kind].get(key[1:]) if key[0] == kind else None


def successor(state: ClusterState, pod: Pod) -> Trial:
    """The pod that its controller would make again."""
    known = _known(state, key := workload_key(pod))
    placement = _with_admitted_tolerations(known.placement, known.placement, [pod]) if known else pod.placement
    return Trial(key, placement, pod.owner, evicted=True)


def _with_admitted_tolerations(new: Placement, old: Placement, pods: Iterable[Pod]) -> Placement:
    """Adds the tolerations that every pod has and its template lacks. Admission added those, and will again."""
    lists = [placement.tolerations for placement in {pod.placement for pod in pods}]
    added = (t for t in (lists[0] if lists else ()) if t not in old.tolerations and all(t in each for each in lists))
    return replace(new, tolerations=(*new.tolerations, *added))


def _makers(pod: Pod) -> Iterator[Key]:
    """What may have made its owner, by that owner's name."""
    for maker, made in _MAKES.items():
        if pod.owner and pod.owner.kind == made:
            name, _, suffix = pod.owner.name.rpartition("-")
            if suffix.isdigit() or maker not in _NUMBERED:
                yield maker, pod.namespace, name


def edited(before: ClusterState, manifests: Manifests) -> Iterator[tuple[Trial | None, Trial, list[Pod]]]:
    """Each workload whose template is new or changed: as it was, as it would be, and the pods that it has."""
    wanted = dict(manifests.templates)
    for key, obj in manifests.objects.items():
        if isinstance(obj, Pod | Deployment | StatefulSet):
            wanted[key] = replace(obj.placement, node_name=obj.node) if isinstance(obj, Pod) else obj.placement
    owned: dict[Key, list[Pod]] = {key: [] for key in wanted}
    namespaces = {namespace for _, namespace, _ in wanted}
    for pod in before.objects["Pod"].values() if wanted else ():
        if pod.namespace in namespaces:
            for each in {workload_key(pod), *_makers(pod), ("Pod", pod.namespace, pod.name)} & owned.keys():
                owned[each].append(pod)
    for (kind, namespace, name), new in wanted.items():
        key, pods = (kind, namespace, name), owned[kind, namespace, name]
        known = _known(before, key)
        old: Placement | None = known.placement if known else pods[-1].placement if pods else None
        if known:
            old, new = (_with_admitted_tolerations(each, known.placement, pods) for each in (known.placement, new))
        if new != old:
            yield _trial_of(key, old) if old else None, _trial_of(key, new), pods


def _takes_now(placement: Placement, node: NodeFacts) -> bool:
    """A node that is down, draining or still starting is no refuge."""
    if placement.node_name or node.steady:
        return accepts(placement, node)
    return node.node.ready and not refusals_now(placement, node)


class Landings:
    """Where trial pods land in one state. Of nodes that the rules cannot tell apart, one stands for all."""

    def __init__(self, state: ClusterState, drained: Collection[str] = ()) -> None:
        self._state = state
        patterns = sorted({each.node for each in state.settings.exceptions} - {"*"})
        self._sorts: dict[str, object] = {  # the steady nodes first
            name: (node.pools, tuple(fnmatchcase(name, pattern) for pattern in patterns))
            for name, node in sorted(state.nodes.items(), key=lambda item: (not item[1].steady, item[0]))
            if name not in drained
        }
        self._rank = {name: rank for rank, name in enumerate(self._sorts)}
        self._alike = self._grouped(self._sorts)
        self._known: dict[tuple[Placement, bool], list[str]] = {}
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
        placement = admitted(trial.placement, imposed)
        takes = _takes_now if trial.evicted else accepts
        if (question := (placement, trial.evicted)) not in self._known:
            candidates = self._state.search.candidates(placement)
            alike = self._grouped(candidates) if len(candidates) * _FEW < len(self._rank) else self._alike
            first = (next((n.name for n in nodes if takes(placement, n)), None) for nodes in alike)
            self._known[question] = list(filter(None, first))
        return self._known[question]

    def put(self, trial: Trial) -> None:
        _, namespace, name = trial.workload
        placement, nodes = admitted(trial.placement, self._state.imposed(namespace)), self.nodes_for(trial)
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
            )
            self._state.put("Pod", (namespace, pod.name), pod)
            self.pods[namespace, pod.name] = trial.workload
