"""The records of the events log. `time` is the watcher's clock in epoch milliseconds, and never goes back."""

from sys import intern
from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import replace

from streamer.formats.codec import Format, Stored, convert, to_json
from streamer.formats.objects import Kind, Object, ObjectAsRead, to_stored, to_working
from streamer.model import events as working

Time = Annotated[int, Meta(ge=0, lt=2**47)]
Verb = Literal["create", "update", "delete"]

Part = Literal["object", "status", "either"]

# What the first release kept. Its keyframes do not say so themselves.
_COMMON = ("name", "namespace", "uid", "created")
_WORKLOAD = (*_COMMON, "placement", "terminating", "managed_by")
_POD = ("node", "placement", "owner", "pinned", "finished", "mirror", "apiserver", "debug", "unschedulable")
FIRST_FIELDS: dict[Kind, tuple[str, ...]] = {
    "Scheduler": (*_COMMON, "masters_schedulable", "default_selector", "policy_set"),
    "Node": (*_COMMON, "labels", "taints", "cordoned", "ready", "ready_since", "kubelet"),
    "Namespace": (*_COMMON, "upstream_selector", "openshift_selector"),
    "DaemonSet": _WORKLOAD,
    "Deployment": _WORKLOAD,
    "StatefulSet": _WORKLOAD,
    "Pod": (*_COMMON, *_POD),
}


class _Record(Stored, frozen=True, kw_only=True, tag_field="type"):
    schema: Literal[1] = 1
    time: Time


class Started(_Record, frozen=True, kw_only=True, tag="started"):
    """A watcher took over the log. Every kind is blind until a tick says otherwise."""

    run: str
    cluster_uid: str
    context: str = ""


class Change(_Record, frozen=True, kw_only=True, tag="change"):
    """An object's placement changed. `inferred` marks a change that was deduced, not seen as it happened."""

    verb: Verb
    object: Object
    resource_version: str = ""
    inferred: bool = False
    manager: str | UnsetType = UNSET  # most changes are of pods, which have none


class KeyframeStart(_Record, frozen=True, kw_only=True, tag="keyframe-start"):
    """Every object of these kinds follows, with changes in between. A full keyframe is where reading can start.

    `fields` are those that the watcher kept of each kind. Any other is at its default, whatever the cluster held.
    """

    kinds: tuple[Kind, ...]
    full: bool = False
    run: str = ""
    cluster_uid: str = ""
    fields: dict[Kind, tuple[str, ...]] = field(default_factory=FIRST_FIELDS.copy)


class Listed(_Record, frozen=True, kw_only=True, tag="listed"):
    """A part of a keyframe."""

    objects: list[Object]


class KeyframeEnd(_Record, frozen=True, kw_only=True, tag="keyframe-end"):
    """The end of a keyframe. Objects of these kinds that were not seen since the start no longer exist."""

    kinds: tuple[Kind, ...]
    full: bool = False


class Sighting(Stored, frozen=True, array_like=True):
    """A version of an object that changed nothing about placement. `part` says which write can have made it."""

    time: Time
    kind: Kind
    namespace: str
    name: str
    resource_version: str
    part: Part
    manager: str = ""


class Vitals(Stored, frozen=True):
    """How many nodes are not Ready, pods wait for a node or a sandbox, and workloads are short of ready pods."""

    nodes: int
    nodes_down: int
    pods_waiting: int
    workloads_short: int


class Tick(_Record, frozen=True, kw_only=True, tag="tick"):
    """Time passed. Says where each watch stands, which kinds cannot be watched and why, and the server's clock skew.

    Every change made before `complete` is in the log, or in a gap. A kind is named there when that has moved on.
    """

    versions: dict[Kind, str] = {}
    blind: dict[Kind, str] = {}
    skew: int = 0
    complete: dict[Kind, Time] = {}
    audit_wait: int = 0
    audit: dict[str, int] = {}
    unread: dict[Kind, str] = {}
    sightings: tuple[Sighting, ...] = ()
    vitals: Vitals | None = None


class Gap(_Record, frozen=True, kw_only=True, tag="gap"):
    """Changes between `since` and `time` may be missing."""

    kinds: tuple[Kind, ...]
    since: Time
    reason: str


class Write(_Record, frozen=True, kw_only=True, tag="write"):
    """A successful write from the API server's audit log. `received` and `completed` are by the server's clock."""

    kind: Kind
    namespace: str
    name: str
    verb: Verb | Literal["bind", "evict"]
    user: str
    impersonated: str | None = None
    received: Time
    completed: Time
    lateness: int = 0
    source_ip: str | None = None
    user_agent: str | None = None
    to_status: bool = False
    version: str = ""
    base_version: str = ""
    manager: str = ""
    only_annotates: bool = False
    skew: int = 0


class RefusedWrite(_Record, frozen=True, kw_only=True, tag="refused"):
    """A write that one of the policies of `policy export` refused. `received` is by the server's clock."""

    kind: str
    namespace: str
    name: str
    attempt: Verb
    policy: str
    message: str
    user: str
    impersonated: str | None = None
    received: Time
    source_ip: str | None = None
    user_agent: str | None = None


Event = Started | Change | KeyframeStart | Listed | KeyframeEnd | Tick | Gap | Write | RefusedWrite


class _ChangeAsRead(Change, frozen=True, kw_only=True, tag="change"):
    object: ObjectAsRead


class _ListedAsRead(Listed, frozen=True, kw_only=True, tag="listed"):
    objects: list[ObjectAsRead]


_AsRead = Started | _ChangeAsRead | KeyframeStart | _ListedAsRead | KeyframeEnd | Tick | Gap | Write | RefusedWrite
_FORMAT: Format[_AsRead] = Format(_AsRead, "a record of the events log")  # type: ignore[arg-type]
_OF_THE_CLIENT = ("user", "source_ip", "user_agent", "manager", "namespace")
_STORED: dict[str, Any] = {kind.__struct_config__.tag: kind for kind in get_args(Event)}
_WORKING: dict[Any, Any] = {_STORED[kind.type]: kind for kind in get_args(working.Event)}


def encode(event: working.Event) -> bytes:
    if type(event) is working.Change:
        stored = Change(
            time=event.time,
            verb=event.verb,
            object=to_stored(event.object),
            resource_version=event.resource_version,
            inferred=event.inferred,
            manager=event.manager or UNSET,
        )
        return to_json(stored)
    if type(event) is working.Listed:
        return to_json(Listed(time=event.time, objects=list(map(to_stored, event.objects))))
    return to_json(convert(event, _STORED[event.type]))


def with_shared_client(write: working.Write) -> working.Write:
    """Keeps one copy of who wrote. Half an hour of writes is held, and they come from a handful of clients."""
    shared: dict[str, Any] = {name: intern(text) for name in _OF_THE_CLIENT if (text := getattr(write, name))}
    return replace(write, **shared)


def decode(data: bytes) -> working.Event:
    event = _FORMAT.decode(data)
    if type(event) is _ChangeAsRead:
        return working.Change(
            time=event.time,
            verb=event.verb,
            object=to_working(event.object),
            resource_version=event.resource_version,
            inferred=event.inferred,
            manager=event.manager or "",
        )
    if type(event) is _ListedAsRead:
        return working.Listed(time=event.time, objects=list(map(to_working, event.objects)))
    found: working.Event = convert(event, _WORKING[type(event)])
    return with_shared_client(found) if type(found) is working.Write else found
