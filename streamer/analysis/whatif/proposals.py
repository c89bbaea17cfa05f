"""A proposed change, in kubectl's syntax, applied to a snapshot."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from msgspec.structs import replace

from streamer.model.errors import StreamerError
from streamer.model.kinds import REQUIRED_KINDS
from streamer.model.labels import parse_pairs, parse_selector, satisfies, valid_key, valid_value
from streamer.model.objects import (
    Namespace,
    Node,
    Object,
    PersistentVolumeClaim,
    Pod,
    ResourceQuota,
    Scheduler,
    Taint,
    Workload,
)
from streamer.model.quantities import Amounts
from streamer.model.snapshot import Manifests, Snapshot
from streamer.policy.roles import MASTER, WORKER
from streamer.scheduling.admission import charge_of

_TAINT = re.compile(
    r"(?P<key>[^=:]+?)(?:=(?P<value>[^=:]*?))?(?::(?P<effect>NoSchedule|NoExecute|PreferNoSchedule))?(?P<remove>-?)"
)
_LABEL = re.compile(r"(?P<key>[^=]+)(?:=(?P<value>.*)|-)")


@dataclass(frozen=True)
class Proposal:
    """What the command line asks to try: a change to the chosen nodes, to OpenShift's Scheduler, or manifests."""

    nodes: Sequence[str] = ()
    selector: str | None = None
    taints: Sequence[str] = ()
    labels: Sequence[str] = ()
    masters_schedulable: bool | None = None
    default_selector: str | None = None
    manifests: Manifests = field(default_factory=Manifests)
    drain: bool = False
    lose: bool = False
    upgrade: bool = False
    max_unavailable: int | None = None

    @property
    def chooses_nodes(self) -> bool:
        return bool(self.nodes) or self.selector is not None

    @property
    def edits_objects(self) -> bool:
        """Whether it does more than take nodes out of service."""
        settings = self.masters_schedulable is not None or self.default_selector is not None
        return bool(settings or self.taints or self.labels or self.manifests.origins)


def chosen_nodes(snapshot: Snapshot, proposal: Proposal) -> list[Node]:
    nodes = {obj.name: obj for obj in snapshot.objects.values() if isinstance(obj, Node)}
    if not proposal.chooses_nodes:
        raise StreamerError("Say which nodes to change, with --node NAME or --selector LABELS.")
    for name in proposal.nodes:
        if name not in nodes:
            raise StreamerError(
                f"There is no node {name}. Near matches: {', '.join(get_close_matches(name, nodes, 5, 0.4)) or 'none'}."
            )
    wanted = parse_selector(proposal.selector or "")
    if wanted is None:
        raise StreamerError(f"{proposal.selector!r} is no label selector. Write it as for `kubectl get nodes -l`.")
    chosen = [
        node
        for node in nodes.values()
        if (not proposal.nodes or node.name in proposal.nodes) and all(satisfies(node.labels, r) for r in wanted)
    ]
    if not chosen:
        raise StreamerError(f"No node matches {proposal.selector}.")
    return chosen


def _tainted(node: Node, text: str) -> Node:
    spec = _TAINT.fullmatch(text)
    if (
        not spec
        or not (spec["effect"] or spec["remove"])
        or not valid_key(spec["key"])
        or not valid_value(spec["value"] or "")
    ):
        raise StreamerError(
            f"{text!r} is no taint. Write KEY[=VALUE]:EFFECT to add one, or KEY[:EFFECT]- to remove one."
        )
    kept = tuple(
        taint for taint in node.taints if taint.key != spec["key"] or spec["effect"] not in (None, taint.effect)
    )
    return replace(
        node, taints=kept if spec["remove"] else (*kept, Taint(spec["key"], spec["effect"], spec["value"] or ""))
    )


def _labelled(node: Node, text: str) -> Node:
    spec = _LABEL.fullmatch(text)
    if not spec or not valid_key(spec["key"]) or not valid_value(spec["value"] or ""):
        raise StreamerError(f"{text!r} is no label. Write KEY=VALUE to set one, or KEY- to remove one.")
    kept = {key: value for key, value in node.labels.items() if key != spec["key"]}
    return replace(node, labels=kept if spec["value"] is None else kept | {spec["key"]: spec["value"]})


def _edit_nodes(snapshot: Snapshot, proposal: Proposal) -> None:
    nodes = chosen_nodes(snapshot, proposal)
    for edit, texts in ((_tainted, proposal.taints), (_labelled, proposal.labels)):
        for text in texts:
            edited = [edit(node, text) for node in nodes]
            # A misspelt removal would otherwise pass as a harmless change.
            if text.endswith("-") and edited == nodes:
                raise StreamerError(f"None of the chosen nodes has {text[:-1]}, so there is nothing to remove.")
            nodes = edited
    for node in nodes:
        snapshot.add(node)


def _reconcile_masters(snapshot: Snapshot, schedulable: bool) -> None:
    """What OpenShift's machine-config operator does when mastersSchedulable changes."""
    for node in [obj for obj in snapshot.objects.values() if isinstance(obj, Node) and MASTER in obj.labels]:
        if schedulable:
            snapshot.add(_labelled(_tainted(node, f"{MASTER}:NoSchedule-"), f"{WORKER}="))
        else:
            guarded = any((taint.key, taint.effect) == (MASTER, "NoSchedule") for taint in node.taints)
            snapshot.add(_labelled(node if guarded else _tainted(node, f"{MASTER}:NoSchedule"), f"{WORKER}-"))


def _scheduler(snapshot: Snapshot) -> Scheduler | None:
    found = snapshot.objects.get(("Scheduler", "", "cluster"))
    return found if isinstance(found, Scheduler) else None


def _as_created(namespace: Namespace) -> Namespace:
    return replace(namespace, labels=(namespace.labels or {}) | {"kubernetes.io/metadata.name": namespace.name})


def _used(snapshot: Snapshot, namespace: str) -> Amounts:
    """Works out what a new quota's status will say."""
    used = Counter[str]()
    for obj in snapshot.objects.values():
        if type(obj) is Pod and obj.namespace == namespace and not obj.finished:
            used.update(charge_of(obj))
    return tuple(sorted(used.items()))


def _apply_manifest(snapshot: Snapshot, obj: Object) -> None:
    existing = snapshot.objects.get((obj.kind, obj.namespace, obj.name))
    if existing:
        obj = replace(obj, uid=existing.uid, created=existing.created)
    if isinstance(obj, Node) and isinstance(existing, Node):
        obj = replace(obj, ready=existing.ready, kubelet=existing.kubelet)
    if isinstance(obj, Node) and isinstance(existing, Node) and not obj.allocatable:
        obj = replace(obj, allocatable=existing.allocatable)
    if isinstance(obj, Workload) and isinstance(existing, Workload) and obj.replicas is None:
        obj = replace(obj, replicas=existing.replicas)  # an autoscaler sets them
    if isinstance(obj, PersistentVolumeClaim) and isinstance(existing, PersistentVolumeClaim):
        obj = replace(obj, volume=existing.volume or obj.volume)
    if isinstance(obj, Namespace) and isinstance(existing, Namespace):
        obj = replace(obj, terminating=existing.terminating)
    if isinstance(obj, ResourceQuota):
        obj = replace(obj, used=_used(snapshot, obj.namespace))
    snapshot.add(_as_created(obj) if isinstance(obj, Namespace) else obj)
    # For any other kind, one object does not make the rest known.
    if obj.kind in (*REQUIRED_KINDS, "NodePool", "MachineSet"):
        snapshot.kinds.add(obj.kind)


def apply(snapshot: Snapshot, proposal: Proposal) -> None:
    """Edits the snapshot's objects: by the manifests, then the Scheduler's settings, then the taints and labels."""
    before = _scheduler(snapshot)
    for obj in proposal.manifests.objects.values():
        if not isinstance(obj, Pod):  # those are yet to be placed
            _apply_manifest(snapshot, obj)
    for _, namespace, _ in proposal.manifests.origins:
        if namespace and "Namespace" in snapshot.kinds:
            snapshot.objects.setdefault(("Namespace", "", namespace), _as_created(Namespace(name=namespace)))
    if proposal.masters_schedulable is not None or proposal.default_selector is not None:
        scheduler = _scheduler(snapshot)
        if scheduler is None:
            raise StreamerError("That is a setting of OpenShift's Scheduler object, and this cluster or dump has none.")
        if proposal.default_selector is not None:
            if parse_pairs(proposal.default_selector) is None:
                raise StreamerError(
                    f"{proposal.default_selector!r} is not key=value[,key=value]. With it, admission would refuse "
                    "every new pod."
                )
            scheduler = replace(scheduler, default_selector=proposal.default_selector)
        if proposal.masters_schedulable is not None:
            scheduler = replace(scheduler, masters_schedulable=proposal.masters_schedulable)
        snapshot.add(scheduler)
    after = _scheduler(snapshot)
    if before and after and before.masters_schedulable != after.masters_schedulable:
        _reconcile_masters(snapshot, after.masters_schedulable)
    if proposal.taints or proposal.labels:
        _edit_nodes(snapshot, proposal)
