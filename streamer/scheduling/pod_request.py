"""A pod as the filters see it: what it asks for, with its volumes looked up."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from streamer.model.kinds import Kind
from streamer.model.objects import NO_DEMANDS, Demands, Placement, Pod, Requirement, Selector, StorageClass, Term
from streamer.model.quantities import Amounts


class Objects(Protocol):
    """Where the objects that a pod names are looked up."""

    def get(self, kind: Kind, namespace: str, name: str) -> Any: ...

    def every(self, kind: Kind, namespace: str) -> Sequence[Any]:
        """The objects of an optional kind in one namespace, by name. It is not for volumes, claims or Events."""

    def knows(self, kind: Kind, namespace: str) -> bool:
        """Whether that kind was read there. If not, an object that is not found may still exist."""


class Mount(Struct, frozen=True, gc=False):
    """A bound volume that only some nodes can reach."""

    claim: str
    affinity: tuple[Term, ...] | None
    zones: tuple[Requirement, ...]


class Needs(Struct, frozen=True, gc=False, cache_hash=True):
    """All that decides whether a pod could ever run on a node."""

    placement: Placement
    requests: Amounts = ()
    mounts: tuple[Mount, ...] = ()

    @classmethod
    def of(cls, wish: "Needs | Placement") -> "Needs":
        """Turns a bare placement into the needs of a pod with no requests and no volumes."""
        return wish if isinstance(wish, Needs) else cls(wish)

    def nameless(self) -> "Needs":
        """The same needs without the names of the claims, so that the pods of one zone share an answer."""
        if not self.mounts:
            return self
        return replace(self, mounts=tuple(replace(mount, claim="") for mount in self.mounts))


class Doubt(StrEnum):
    """What was not known of a pod. Each value finishes the sentence "It fits, …"."""

    VOLUME = "if its volume can follow"
    NEW_VOLUME = "if its volume can be made there"
    ROOM = "if there is room"
    DEVICES = "if the devices that it claims are free"
    SCHEDULER = "if its own scheduler agrees"
    RUNTIME = "if its RuntimeClass allows it"
    NAMESPACES = "if the namespaces that its affinity selects allow it"


class PodRequest(Struct, frozen=True, gc=False, cache_hash=True):
    """A pod that wants a node. It has no name, so that the pods of one workload are equal."""

    namespace: str
    labels: Selector
    needs: Needs
    demands: Demands
    missing_claims: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # each is a `Doubt`, or names a field that is not modelled
    sole_claims: tuple[str, ...] = ()  # those that only one pod at a time may use


def _pinned(pod: Pod) -> Placement:
    if not pod.pinned:
        return pod.placement
    return replace(pod.placement, affinity=(Term(fields=(Requirement("metadata.name", "In", (pod.pinned,)),)),))


def _class_of_new_volume(pod: Pod, name: str, objects: Objects) -> StorageClass | None:
    """Returns the StorageClass of a claim that is not bound, or that a StatefulSet is yet to make."""
    claim = objects.get("PersistentVolumeClaim", pod.namespace, name)
    kind, namespace, owner = pod.workload_key
    workload = objects.get("StatefulSet", namespace, owner) if kind == "StatefulSet" and claim is None else None
    stated = dict(zip(workload.claim_templates, workload.claim_classes, strict=False)) if workload else {}
    template = name.removesuffix(f"-{pod.name}")
    if claim is None and template not in stated:
        return None
    wanted = claim.storage_class if claim else stated[template]
    classes: Sequence[StorageClass] = objects.every("StorageClass", "")
    return next((each for each in classes if each.name == wanted or (wanted is None and each.default)), None)


def _volumes(pod: Pod, objects: Objects) -> tuple[tuple[Mount, ...], tuple[str, ...], list[str]]:
    """Returns the pod's volumes that are tied to nodes, its claims that do not exist, and what is unknown."""
    mounts = []
    missing = []
    doubts = list[str]()
    for name in pod.claims:
        claim = objects.get("PersistentVolumeClaim", pod.namespace, name)
        volume = objects.get("PersistentVolume", "", claim.volume) if claim and claim.volume else None
        if claim and claim.terminating and not pod.node and pod.workload_key[0] != "StatefulSet":
            missing.append(name)  # the scheduler refuses it at once, and only a StatefulSet makes it again
        elif volume:
            if volume.affinity is not None or volume.zones:
                mounts.append(Mount(name, volume.affinity, volume.zones))
        elif claim.volume if claim else not objects.knows("PersistentVolumeClaim", pod.namespace):
            doubts.append(Doubt.VOLUME)
        elif claim or not pod.uid:  # a pod that is yet to be made may have its claim made with it
            made_by = _class_of_new_volume(pod, name, objects)
            if made_by and made_by.affinity is not None:
                mounts.append(Mount(name, made_by.affinity, ()))
            if not (made_by and made_by.follows_the_pod):
                doubts.append(Doubt.NEW_VOLUME)
        else:
            missing.append(name)
    return tuple(mounts), tuple(missing), doubts


def needs_of(pod: Pod, objects: Objects) -> Needs:
    mounts = _volumes(pod, objects)[0] if pod.claims else ()
    return Needs(_pinned(pod), pod.demands.requests if pod.demands else (), mounts)


def request_of(pod: Pod, objects: Objects) -> PodRequest:
    demands = pod.demands or NO_DEMANDS
    mounts, missing, doubts = _volumes(pod, objects)
    if pod.demands is None:
        doubts.append(Doubt.ROOM)
    if demands.devices:
        doubts.append(Doubt.DEVICES)
    doubts += [f"if its {name}, which is not modelled, allows it" for name in demands.unmodelled]
    if demands.scheduler:
        doubts.append(Doubt.SCHEDULER)
    if demands.runtime_class and not pod.created and not objects.get("RuntimeClass", "", demands.runtime_class):
        doubts.append(Doubt.RUNTIME)
    if any(term.namespace_selector for term in demands.near + demands.apart) and not objects.knows("Namespace", ""):
        doubts.append(Doubt.NAMESPACES)
    needs = Needs(_pinned(pod), demands.requests, mounts)
    claims = (objects.get("PersistentVolumeClaim", pod.namespace, name) for name in pod.claims)
    sole = tuple(claim.name for claim in claims if claim and claim.one_pod)
    return PodRequest(pod.namespace, pod.labels, needs, demands, missing, tuple(dict.fromkeys(doubts)), sole)
