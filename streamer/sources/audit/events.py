"""The API server's audit events, reduced to the writes that can bear on placement. No body is kept."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs

import msgspec
from msgspec import Raw, Struct

from streamer.model.events import ADMISSION_PREFIX, Audited, RefusedWrite, Verb, Write
from streamer.model.kinds import BY_PLURAL, RESOURCES
from streamer.model.times import millis
from streamer.sources.audit import envelopes

# What can become of an event.
EVENTS = "events"
KEPT = "kept"
DAMAGED = "damaged"
UNFINISHED = "unfinished"
LATE = "late"
_MAX_LAYERS = 6
_NULL = Raw(b"null")
_VERBS: dict[str, Verb] = {"create": "create", "update": "update", "patch": "update", "delete": "delete"}
_NODE_PREFIX = re.compile(rb"^[^\s{]+[ \t]+(?=\{)", re.MULTILINE)  # from `oc adm node-logs`, or an S3 export
_DENIED = re.compile(
    rf"ValidatingAdmissionPolicy '({ADMISSION_PREFIX}[a-z]+)' with binding '[^']*' denied request: (.*)", re.DOTALL
)
_KIND_OF: dict[str, str] = {"jobs": "Job", **BY_PLURAL}
_DRY_RUN = re.compile(rb'"dryRun"\s*:\s*\[\s*"')


class _Reference(Struct, gc=False, rename="camel"):
    resource: str = ""
    subresource: str = ""
    api_group: str = ""
    namespace: str = ""
    name: str = ""
    resource_version: str = ""  # set for a PUT: the version that it started from


class AuditEvent(Struct, gc=False, rename="camel"):
    """An audit event, mostly unparsed, since nearly every one is dropped on its verb or object."""

    stage: str
    verb: str
    request_received_timestamp: Raw
    stage_timestamp: Raw = _NULL
    object_ref: _Reference | None = None
    uri: Raw = msgspec.field(name="requestURI", default=_NULL)
    user: Raw = _NULL
    impersonated_user: Raw = _NULL
    response_status: Raw = _NULL
    source_ips: Raw = msgspec.field(name="sourceIPs", default=_NULL)
    user_agent: Raw = _NULL
    request_object: Raw = _NULL
    response_object: Raw = _NULL
    log_source: str = msgspec.field(name="log_source", default="kubeAPI")  # set by OpenShift's forwarder


class _User(Struct):
    username: str = ""


class _Status(Struct):
    code: int = 0
    message: str = ""


class _ResponseMetadata(Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _Response(Struct):
    metadata: _ResponseMetadata = msgspec.field(default_factory=_ResponseMetadata)


class _Annotations(Struct, forbid_unknown_fields=True, rename="camel"):
    annotations: Raw = _NULL
    resource_version: Raw = _NULL


class _AnnotationPatch(Struct, forbid_unknown_fields=True):
    metadata: _Annotations | None = None


_annotation_patch = msgspec.json.Decoder(_AnnotationPatch)
_response: Any = msgspec.json.Decoder(_Response | str | None)  # AKS puts a word in place of a large body
_event = msgspec.json.Decoder(AuditEvent)
_documents = msgspec.json.Decoder(Raw)
_user: Any = msgspec.json.Decoder(_User | None)
_status: Any = msgspec.json.Decoder(_Status | None)
_text: Any = msgspec.json.Decoder(str | None)
_texts: Any = msgspec.json.Decoder(list[str] | None)
_moment = msgspec.json.Decoder(datetime)


def _address(event: AuditEvent) -> str | None:
    """Returns the last source address, which is the connection's own. A caller can put anything ahead of it."""
    with suppress(ValueError, IndexError, RecursionError):
        return str(ipaddress.ip_address((_texts.decode(event.source_ips) or [])[-1].partition("%")[0]))
    return None


def _dry_run(event: AuditEvent) -> bool:
    """Whether the request was a dry run.

    A delete or an eviction can say so in its body, which is logged only from the level Request up.
    """
    in_the_url = "dryRun" in parse_qs((_text.decode(event.uri) or "").partition("?")[2])
    body = bytes(event.request_object) if event.verb == "delete" or _is_eviction(event) else b"null"
    if event.verb == "delete" and body.startswith(b"{"):
        return bool(_DRY_RUN.search(body))  # the API server ignores the query of a delete that has a body
    return in_the_url or bool(_DRY_RUN.search(body))


def _is_eviction(event: AuditEvent) -> bool:
    return event.object_ref is not None and (event.object_ref.resource, event.object_ref.subresource) == (
        "pods",
        "eviction",
    )


def _time(stamp: Raw) -> int:
    """Parses a timestamp. Raises ValueError for a time that no cluster's clock shows."""
    moment = _moment.decode(stamp)
    if not 2000 <= moment.year < 2200:
        raise ValueError("the time is out of range")
    return millis(moment)


def _version_returned(event: AuditEvent) -> str:
    """All that is kept of a response's body. That of a delete says nothing of which version it made."""
    response = None if event.verb == "delete" else _response.decode(event.response_object)
    return response.metadata.resource_version[:30] if isinstance(response, _Response) else ""


def _only_annotates(event: AuditEvent) -> bool:
    """Whether the request is a patch of nothing but annotations, and none of OpenShift's machine configuration.

    An apply names its kind, and so never passes for such a patch: it can remove fields by leaving them out.
    """
    try:
        _annotation_patch.decode(event.request_object)
    except ValueError:
        return False
    return event.verb == "patch" and b"machineconfiguration.openshift.io/" not in bytes(event.request_object)


def _manager(event: AuditEvent) -> str:
    """Returns the name under which the API server enters a write in managedFields, or nothing if that is not sure.

    It is `fieldManager` or else the user agent up to its first slash. A cloud that keeps no URL leaves it open.
    """
    uri = _text.decode(event.uri) or ""
    if not uri.startswith("/"):
        return ""
    stated = parse_qs(uri.partition("?")[2]).get("fieldManager", [""])
    manager = stated[0] or (_text.decode(event.user_agent) or "").partition("/")[0]
    return manager if len(stated) == 1 and manager.isascii() and manager.isprintable() and len(manager) < 128 else ""


def _refused(event: AuditEvent, ref: _Reference, status: _Status) -> RefusedWrite | None:
    denied = _DENIED.search(status.message)
    user = _user.decode(event.user)
    if not (denied and user and user.username) or _dry_run(event):
        return None
    impersonated = _user.decode(event.impersonated_user)
    return RefusedWrite(
        time=0,
        kind=_KIND_OF[ref.resource],
        namespace=ref.namespace[:253],
        name=ref.name[:253],
        attempt=_VERBS[event.verb],
        policy=denied[1][:253],
        message=denied[2][:500],
        user=user.username[:500],
        impersonated=impersonated.username[:500] if impersonated else None,
        received=_time(event.request_received_timestamp),
        source_ip=_address(event),
        user_agent=(_text.decode(event.user_agent) or "")[:200] or None,
    )


def _write(event: AuditEvent, ref: _Reference, status: _Status) -> Write | None:
    kind = BY_PLURAL[ref.resource]
    part = (ref.resource, ref.subresource)
    binding = part == ("pods", "binding")
    to_status = part == ("nodes", "status")
    eviction = _is_eviction(event)
    if ref.api_group != RESOURCES[kind].group or not (
        ref.subresource in ("", "scale") or binding or to_status or eviction
    ):
        return None
    user = _user.decode(event.user)
    if not (user and user.username) or _dry_run(event):
        return None
    verb = "create" if status.code == 201 else _VERBS[event.verb]  # a server-side apply can create
    if not RESOURCES[kind].audited and (kind != "Pod" or verb == "update"):
        return None
    if (kind, verb) == ("Pod", "delete") and user.username.startswith("system:node:"):
        return None  # a kubelet only finishes what somebody else began
    impersonated = _user.decode(event.impersonated_user)
    return Write(
        time=0,
        kind=kind,
        namespace="" if kind == "Namespace" else ref.namespace[:253],
        name=ref.name[:253],
        verb="bind" if binding else "evict" if eviction else verb,
        user=user.username[:500],
        impersonated=impersonated.username[:500] if impersonated else None,
        received=_time(event.request_received_timestamp),
        completed=_time(event.stage_timestamp),
        source_ip=_address(event),
        user_agent=(_text.decode(event.user_agent) or "")[:200] or None,
        to_status=to_status,
        manager=_manager(event),
        only_annotates=kind == "Node" and _only_annotates(event),
        version="" if binding or eviction else _version_returned(event),
        base_version=ref.resource_version[:30] if event.verb == "update" else "",
    )


class AuditReader:
    """Picks the writes out of audit events. `names`, if given, are the only objects whose successful writes count."""

    def __init__(self, names: set[str] | None = None, tally: Counter[str] | None = None) -> None:
        self._names = names
        self.tally = Counter[str]() if tally is None else tally
        self.first: int | None = None
        self.last: int | None = None

    def lines(self, block: bytes) -> list[Audited]:
        """The writes in a block of whole lines."""
        if not block.startswith(b"{"):
            block = _NODE_PREFIX.sub(b"", block)
        try:
            return self._writes(_event.decode_lines(block))
        except (ValueError, RecursionError):
            return self.each(line for line in _NODE_PREFIX.sub(b"", block).split(b"\n") if line.strip())

    def document(self, text: bytes) -> list[Audited]:
        """The writes in a request or a message: one piece of JSON, or a line for each."""
        try:
            return self.each(_documents.decode_lines(text))
        except (ValueError, RecursionError):
            return self.lines(text)

    def each(self, texts: Iterable[bytes | Raw]) -> list[Audited]:
        """The writes in several texts, each of which is an event or an envelope."""
        return [write for text in texts for event in self._events(text, 0) for write in self._writes([event])]

    def _events(self, text: bytes | Raw, layer: int) -> Iterator[AuditEvent]:
        try:
            yield _event.decode(text)
            return
        except (ValueError, RecursionError):
            pass
        try:
            inside = envelopes.unwrap(text) if layer < _MAX_LAYERS else None
        except (ValueError, RecursionError):
            inside = None
        self.tally[DAMAGED] += inside is None
        for each in inside or ():
            yield from self._events(each, layer + 1)

    def _writes(self, events: list[AuditEvent]) -> list[Audited]:
        writes = list[Audited]()
        self.tally[EVENTS] += len(events)
        for event in events:
            if event.verb in _VERBS and (ref := event.object_ref) and ref.resource in _KIND_OF:
                if event.stage != "ResponseComplete":
                    self.tally[UNFINISHED] += 1
                elif event.log_source == "kubeAPI":
                    try:
                        writes += filter(None, [self._outcome(event, ref)])
                    except (ValueError, RecursionError):
                        self.tally[DAMAGED] += 1
        for event in events[:1] + events[-1:]:
            with suppress(ValueError, RecursionError):
                self._cover(_time(event.stage_timestamp))
        for write in writes:  # a cloud's are in no order
            self._cover(write.completed if isinstance(write, Write) else write.received)
        return writes

    def _outcome(self, event: AuditEvent, ref: _Reference) -> Audited | None:
        status = _status.decode(event.response_status)
        if status is None:
            return None
        if status.code >= 400:
            return _refused(event, ref, status)
        wanted = ref.name and ref.resource in BY_PLURAL and (self._names is None or ref.name in self._names)
        return _write(event, ref, status) if wanted and 200 <= status.code < 300 else None

    def _cover(self, time: int) -> None:
        self.first = min(self.first or time, time)
        self.last = max(self.last or time, time)
