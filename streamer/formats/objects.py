"""Cluster objects, as the events hold them."""

from functools import lru_cache
from sys import intern
from typing import ClassVar, Literal, get_args

from msgspec.structs import replace

from streamer.formats.codec import Stored, convert
from streamer.model import objects as working

Kind = Literal["Scheduler", "Node", "Namespace", "DaemonSet", "Deployment", "StatefulSet", "Pod"]


class _Value(Stored, frozen=True, omit_defaults=True):
    pass


class Taint(_Value, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(_Value, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    seconds: int | None = None


class Requirement(_Value, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Term(_Value, frozen=True):
    """One alternative of a required node affinity: all of its requirements must hold."""

    expressions: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()


class Placement(_Value, frozen=True):
    """What a pod, or a pod template, asks of a node. No affinity (null) accepts every node; an empty one, none."""

    selector: tuple[tuple[str, str], ...] = ()
    affinity: tuple[Term, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    priority_class: str = ""
    node_name: str = ""


class Owner(_Value, frozen=True):
    kind: str
    name: str
    uid: str = ""


_ANYWHERE = Placement()


class _Object(_Value, frozen=True, kw_only=True, tag_field="kind", tag=True):
    kind: ClassVar[str]
    name: str
    namespace: str = ""
    uid: str = ""
    created: int = 0


class Node(_Object, frozen=True, kw_only=True):
    kind = "Node"
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool = False
    ready_since: int = 0
    kubelet: str = ""
    unready_since: int = 0
    tainted_since: dict[str, int] = {}


class Pod(_Object, frozen=True, kw_only=True):
    kind = "Pod"
    node: str = ""
    placement: Placement = _ANYWHERE
    owner: Owner | None = None
    pinned: str = ""
    finished: bool = False
    mirror: bool = False
    apiserver: bool = False
    debug: bool = False
    unschedulable: str = ""
    pull_fails: bool = False


class Namespace(_Object, frozen=True, kw_only=True):
    """An annotation that is present but empty differs from one that is absent (null)."""

    kind = "Namespace"
    upstream_selector: str | None = None
    openshift_selector: str | None = None
    labels: dict[str, str] | None = None


class _Workload(_Object, frozen=True, kw_only=True):
    placement: Placement = _ANYWHERE
    terminating: bool = False
    managed_by: str = ""


class DaemonSet(_Workload, frozen=True, kw_only=True):
    kind = "DaemonSet"


class Deployment(_Workload, frozen=True, kw_only=True):
    kind = "Deployment"


class StatefulSet(_Workload, frozen=True, kw_only=True):
    kind = "StatefulSet"


class Scheduler(_Object, frozen=True, kw_only=True):
    kind = "Scheduler"
    masters_schedulable: bool = False
    default_selector: str = ""
    policy_set: int = 0


Object = Node | Pod | Namespace | DaemonSet | Deployment | StatefulSet | Scheduler
_STORED: dict[str, type[Object]] = {kind.kind: kind for kind in get_args(Object)}
_WORKING: dict[str, type[working.Object]] = {kind.kind: kind for kind in get_args(working.Object)}


@lru_cache(maxsize=4096)
def _stored_placement(placement: working.Placement) -> Placement:
    stored = convert(placement, Placement)
    return _ANYWHERE if stored == _ANYWHERE else stored  # only the default itself is left out


@lru_cache(maxsize=4096)
def _working_placement(placement: Placement) -> working.Placement:
    return working.shared_placement(convert(placement, working.Placement))


@lru_cache(maxsize=512)
def _working_owner(owner: Owner) -> working.Owner:
    return working.shared_owner(convert(owner, working.Owner))


def to_stored(obj: working.Object) -> Object:
    if type(obj) is not working.Pod:
        return convert(obj, _STORED[obj.kind])
    owner = obj.owner
    return Pod(
        name=obj.name,
        namespace=obj.namespace,
        uid=obj.uid,
        created=obj.created,
        node=obj.node,
        placement=_stored_placement(obj.placement),
        owner=Owner(owner.kind, owner.name, owner.uid) if owner else None,
        pinned=obj.pinned,
        finished=obj.finished,
        mirror=obj.mirror,
        apiserver=obj.apiserver,
        debug=obj.debug,
        unschedulable=obj.unschedulable,
        pull_fails=obj.pull_fails,
    )


def to_working(obj: Object) -> working.Object:
    """Pods and nodes share what they have in common with their siblings: two thirds of a pod."""
    if type(obj) is Node:
        obj = replace(obj, labels={intern(key): intern(value) for key, value in obj.labels.items()})
    if type(obj) is not Pod:
        return convert(obj, _WORKING[obj.kind])
    return working.Pod(
        name=obj.name,
        namespace=intern(obj.namespace),
        uid=obj.uid,
        created=obj.created,
        node=intern(obj.node),
        placement=_working_placement(obj.placement),
        owner=_working_owner(obj.owner) if obj.owner else None,
        pinned=intern(obj.pinned),
        finished=obj.finished,
        mirror=obj.mirror,
        apiserver=obj.apiserver,
        debug=obj.debug,
        unschedulable=obj.unschedulable,
        pull_fails=obj.pull_fails,
    )
