"""The records of the events log. `time` is the watcher's clock in epoch milliseconds, and never goes back."""

from typing import ClassVar, Literal

from msgspec import Struct

from streamer.model.kinds import Kind
from streamer.model.objects import Object
from streamer.model.vitals import Vitals

Time = int
Verb = Literal["create", "update", "delete"]
# Which write can have made a version: one to the object itself, one to a node's status, or either of those.
Part = Literal["object", "status", "either"]
ADMISSION_PREFIX = "streamer-placement-"  # of the names of the policies that `policy export` prints
# Logs store these two reasons as codes, which are only shown as they are. Their spelling is part of the format.
NOT_INSTALLED = "the cluster does not have it"  # a reason why an optional kind is not read
NOT_LISTED = "the watcher is starting"  # a reason for blindness; nothing opens while a first list is awaited


class _Record(Struct, frozen=True, gc=False, kw_only=True, tag_field="type"):
    type: ClassVar[str]
    time: Time


class Started(_Record, frozen=True, kw_only=True, tag="started"):
    """A watcher took over the log. Every kind is blind until a tick says otherwise."""

    type = "started"
    run: str
    cluster_uid: str
    context: str = ""  # of its kubeconfig


class Change(_Record, frozen=True, kw_only=True, tag="change"):
    """An object's placement changed. `inferred` marks a change that was deduced, not seen as it happened."""

    type = "change"
    verb: Verb
    object: Object
    resource_version: str = ""
    inferred: bool = False
    manager: str = ""  # the `managed_entry` of the write that made this version, if that shows


class KeyframeStart(_Record, frozen=True, kw_only=True, tag="keyframe-start"):
    """Every object of these kinds follows, with changes in between. A full keyframe is where reading can start."""

    type = "keyframe-start"
    kinds: tuple[Kind, ...]
    full: bool = False
    run: str = ""
    cluster_uid: str = ""
    fields: dict[Kind, tuple[str, ...]] = {}  # those that the watcher keeps; any other stays at its default


class Listed(_Record, frozen=True, kw_only=True, tag="listed"):
    """A part of a keyframe."""

    type = "listed"
    objects: list[Object]


class KeyframeEnd(_Record, frozen=True, kw_only=True, tag="keyframe-end"):
    """The end of a keyframe. Objects of these kinds that were not seen since the start no longer exist."""

    type = "keyframe-end"
    kinds: tuple[Kind, ...]
    full: bool = False


class Sighting(Struct, frozen=True, gc=False):
    """A version of an object that changed nothing about placement. It shows what a bystander's write did."""

    time: Time
    kind: Kind
    namespace: str
    name: str
    resource_version: str
    part: Part
    manager: str = ""


class Tick(_Record, frozen=True, kw_only=True, tag="tick"):
    """Time passed. Says where each watch stands, which kinds cannot be watched and why, and the server's clock skew.

    Every change made before `complete` is in the log, or in a gap. A kind is named there when that has moved on.
    """

    type = "tick"
    versions: dict[Kind, str] = {}
    blind: dict[Kind, str] = {}
    skew: int = 0
    complete: dict[Kind, Time] = {}
    audit_wait: int = 0  # for the slowest source of audit events
    audit: dict[str, int] = {}  # what has become of them since the watcher started
    unread: dict[Kind, str] = {}  # the optional kinds that are not read, and why; that is no blindness
    sightings: tuple[Sighting, ...] = ()
    vitals: Vitals | None = None


class Gap(_Record, frozen=True, kw_only=True, tag="gap"):
    """Changes between `since` and `time` may be missing."""

    type = "gap"
    kinds: tuple[Kind, ...]
    since: Time
    reason: str


class Write(_Record, frozen=True, kw_only=True, tag="write"):
    """A successful write from the API server's audit log. `received` and `completed` are by the server's clock."""

    type = "write"
    kind: Kind
    namespace: str
    name: str
    verb: Verb | Literal["bind", "evict"]
    user: str
    impersonated: str | None = None
    received: Time
    completed: Time
    lateness: int = 0  # how far behind the audit events of the same moment may still be
    source_ip: str | None = None
    user_agent: str | None = None
    to_status: bool = False  # of a node: it can change labels and readiness, but no taint
    version: str = ""  # the resourceVersion of the response, where the audit log has bodies
    base_version: str = ""  # the resourceVersion that a PUT started from
    manager: str = ""  # under which the API server enters it in managedFields; empty if that is not known
    only_annotates: bool = False  # its body is known, and asked for no change to a node but in annotations
    skew: int = 0  # how far the server's clock was ahead of the log's; the engine sets this


class RefusedWrite(_Record, frozen=True, kw_only=True, tag="refused"):
    """A write that one of the policies of `policy export` refused, from the API server's audit log."""

    type = "refused"
    kind: str
    namespace: str
    name: str  # empty if the server was to make one up
    attempt: Verb
    policy: str
    message: str  # as the server gave it to the user
    user: str
    impersonated: str | None = None
    received: Time  # by the server's clock
    source_ip: str | None = None
    user_agent: str | None = None


Audited = Write | RefusedWrite  # what the audit log tells
Trailed = Change | RefusedWrite | Gap  # what a SIEM is sent
Event = Started | Change | KeyframeStart | Listed | KeyframeEnd | Tick | Gap | Write | RefusedWrite


def managed_entry(manager: str, to_status: bool) -> str:
    """Names the entry of managedFields that a write renews. A manager has one for an object, and one for its status."""
    return f"{manager} status" if manager and to_status else manager
