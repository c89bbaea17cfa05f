"""GKE's Cloud Audit Logs, which are no audit events and are put back into that form; and a Pub/Sub push."""

import re
from datetime import datetime, timedelta

import msgspec
from msgspec import Raw, Struct, field

from streamer.model.times import millis

# An entry has one time, and the watch can tell of a change shortly before its request is logged.
_REQUEST_LASTS = timedelta(milliseconds=200)
_CREATION_SHOWS_WITHIN = 2000  # milliseconds; a creationTimestamp is in whole seconds
_DRY_RUN = "command.gke.io/dryRun"
_RESOURCE = re.compile(
    r"(?P<apiGroup>[^/]+)/[^/]+/(?:namespaces/(?P<namespace>[^/]+)/(?=[^/]+/))?"
    r"(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<subresource>.+))?"
)


class _Part(Struct, frozen=True, rename="camel"):
    pass


class _Authentication(_Part, frozen=True):
    principal_email: str = ""


class _Request(_Part, frozen=True):
    caller_ip: str | None = None
    caller_supplied_user_agent: str | None = None


class _Status(_Part, frozen=True):
    code: int = 0  # gRPC's
    message: str = ""


class _Payload(_Part, frozen=True):
    service_name: str = ""
    method_name: str = ""
    resource_name: str = ""
    authentication_info: _Authentication = _Authentication()
    request_metadata: _Request = _Request()
    status: _Status | None = None
    request: Raw = Raw(b"null")
    response: Raw = Raw(b"null")


class _Operation(_Part, frozen=True):
    first: bool = False
    last: bool = False


class _Entry(_Part, frozen=True):
    timestamp: datetime
    proto_payload: _Payload = _Payload()
    operation: _Operation = _Operation()
    labels: dict[str, Raw] | None = None


class _Created(_Part, frozen=True):
    creation_timestamp: datetime | None = None
    generation: int = 1


class _Response(_Part, frozen=True):
    metadata: _Created = _Created()


class _Message(Struct):
    data: bytes = b""


class _Push(Struct):
    message: _Message = field(default_factory=_Message)


def _may_have_created(entry: _Entry) -> bool:
    """Whether a patch may have been a server-side apply that created its object. GKE does not tell 201 from 200."""
    try:
        metadata = (msgspec.json.decode(entry.proto_payload.response, type=_Response | None) or _Response()).metadata
    except ValueError:
        return False
    if metadata.creation_timestamp is None or metadata.generation != 1:
        return False
    return 0 <= millis(entry.timestamp) - millis(metadata.creation_timestamp) < _CREATION_SHOWS_WITHIN


def _event(text: bytes | Raw) -> list[bytes]:
    entry = msgspec.json.decode(text, type=_Entry, strict=False)
    payload = entry.proto_payload
    caller = entry.proto_payload.request_metadata
    found = _RESOURCE.fullmatch(payload.resource_name)
    if payload.service_name != "k8s.io" or not found or entry.timestamp.year < 2000:
        return []
    failure = payload.status if payload.status and payload.status.code else None
    event = {
        "stage": "ResponseStarted" if entry.operation.first and not entry.operation.last else "ResponseComplete",
        "verb": payload.method_name.rpartition(".")[2],
        "requestURI": "?dryRun=All" if _DRY_RUN in (entry.labels or ()) else "",
        "objectRef": found.groupdict("") | ({"apiGroup": ""} if found["apiGroup"] == "core" else {}),
        "user": {"username": payload.authentication_info.principal_email},
        "sourceIPs": [caller.caller_ip] if caller.caller_ip else [],
        "userAgent": caller.caller_supplied_user_agent,
        "responseStatus": {"code": 500, "message": failure.message} if failure else {"code": 200},
        # GKE's own mark of a dry run must not be overruled by a body that it has logged.
        "requestObject": None if _DRY_RUN in (entry.labels or ()) else payload.request,
        "responseObject": payload.response,
        "requestReceivedTimestamp": entry.timestamp - _REQUEST_LASTS,
        "stageTimestamp": entry.timestamp,
    }
    if event["verb"] == "patch" and not found["subresource"] and _may_have_created(entry):
        # It counts as both. The resourceVersion in its response then shows which version it made.
        return [msgspec.json.encode(event), msgspec.json.encode(event | {"verb": "create"})]
    return [msgspec.json.encode(event)]


def _pushed(text: bytes | Raw) -> list[bytes]:
    return [msgspec.json.decode(text, type=_Push).message.data]


BY_KEY = {"protoPayload": _event, "logName": _event, "subscription": _pushed}
