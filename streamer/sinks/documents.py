"""A record as JSON: our own form, an OCSF Detection Finding, or an ECS document."""

from typing import Any

import msgspec
import orjson
from msgspec.structs import asdict

from streamer import __version__
from streamer.formats.changes import ChangeRecord, Departure
from streamer.formats.codec import convert
from streamer.formats.violations import Cause as StoredCause
from streamer.model.events import Change, Gap, RefusedWrite
from streamer.model.silences import SilenceChange
from streamer.model.times import iso, millis
from streamer.model.violations import Cause, Subject, Violation
from streamer.sinks.api import Item, Links

_Deed = Change | RefusedWrite | SilenceChange  # what somebody did, or tried to
_OCSF_SEVERITY = {"info": (1, "Informational"), "warning": (3, "Medium"), "critical": (5, "Critical")}
_OCSF_ACTIVITY = {"open": (1, "Create"), "attributed": (2, "Update"), "resolved": (3, "Close")}
_ECS_SEVERITY = {"info": 21, "warning": 47, "critical": 99}


def time_of(item: Item) -> int:
    return millis(item.record.time) if isinstance(item.record, Violation) else item.record.time


def type_of(item: Item) -> str:
    return {Violation: "violation", Change: "change", RefusedWrite: "refused", Gap: "gap", SilenceChange: "silence"}[
        type(item.record)
    ]


def trail_summary(item: Item) -> str:
    record = item.record
    assert not isinstance(record, Violation)
    if isinstance(record, Gap):
        return (
            f"Changes to {', '.join(record.kinds) or 'any kind'} since {iso(record.since)} may be missing: "
            f"{record.reason}"
        )
    return item.told.summary if item.told else f"{_subject(record)} {_verb(record)}d"


def _verb(record: _Deed) -> str:
    if isinstance(record, SilenceChange):
        return "create" if record.action == "added" else "delete"
    return record.attempt if isinstance(record, RefusedWrite) else record.verb


def _subject(record: _Deed) -> Subject:
    if isinstance(record, SilenceChange):
        return record.subject
    if isinstance(record, RefusedWrite):
        return Subject(record.kind, record.namespace, record.name)
    return Subject(record.object.kind, record.object.namespace, record.object.name, record.object.uid)


def _told(item: Item) -> dict[str, Any]:
    """The words and the author of a change."""
    if item.told is None or not isinstance(item.record, _Deed):
        return {}
    in_the_record = {"cluster", "object", *item.record.__struct_fields__}
    told = {key: value for key, value in asdict(item.told).items() if key not in in_the_record}
    departure = told.pop("departure")
    return told | {"departure": asdict(departure)} if departure else told


def departure_in(item: Item) -> Departure | None:
    return item.told.departure if item.told else None


def subject_of(item: Item) -> Subject | None:
    """What a record is about. A gap is about no object."""
    record = item.record
    if isinstance(record, Gap):
        return None
    return record.subject if isinstance(record, Violation) else _subject(record)


def native(item: Item, url: str | None = None) -> bytes:
    """The stored record, with the fields that a reader lacks put before its own."""
    record = item.record
    if isinstance(record, Violation):
        added = {"type": "violation", "timestamp": record.time} | ({"url": url} if url else {})
    else:
        added = {"id": item.id, "cluster": item.cluster, "timestamp": iso(record.time)} | _told(item)
    return orjson.dumps(added)[:-1] + b"," + item.json[1:]


def _ocsf_author(by: Cause | ChangeRecord | None) -> dict[str, Any]:
    if by is None or not by.actor:
        return {}
    address = {"src_endpoint": {"ip": by.source_ip}} if by.source_ip else {}
    agent = {"http_request": {"user_agent": by.user_agent}} if by.user_agent else {}
    return {"actor": {"user": {"name": by.actor}}} | address | agent


def _ecs_author(by: Cause | ChangeRecord | None) -> dict[str, Any]:
    if by is None or not by.actor:
        return {}
    user = {"name": by.actor} | ({"effective": {"name": by.impersonated}} if by.impersonated else {})
    address = {"source": {"ip": by.source_ip}} if by.source_ip else {}
    return {"user": user} | address | ({"user_agent": {"original": by.user_agent}} if by.user_agent else {})


def _metadata(record_id: str) -> dict[str, Any]:
    product = {"name": "Streamer", "vendor_name": "Streamer", "version": __version__}
    return {"version": "1.8.0", "uid": record_id, "product": product}


def _api_activity(item: Item, change: _Deed) -> dict[str, Any]:
    verb = _verb(change)
    failure = {"status_id": 2, "status_detail": change.message} if isinstance(change, RefusedWrite) else {}
    departure = departure_in(item)
    activity = {"create": 1, "update": 3, "delete": 4}["delete" if departure else verb]
    obj = _subject(change)
    resource = {"type": obj.kind, "name": obj.name, "namespace": obj.namespace, "uid": obj.uid}
    return {
        "class_uid": 6003,
        "category_uid": 6,
        "activity_id": activity,
        "type_uid": 600300 + activity,
        "severity_id": 1,
        "message": trail_summary(item),
        "metadata": _metadata(item.id),
        "api": {"operation": departure.how if departure else verb},
        "resources": [{key: value for key, value in resource.items() if value}],
        **failure,
    } | _ocsf_author(item.told)


def _finding(violation: Violation, record_id: str, url: str | None) -> dict[str, Any]:
    activity, activity_name = _OCSF_ACTIVITY[violation.state]
    severity, severity_name = _OCSF_SEVERITY[violation.severity]
    subject = violation.subject
    cause = violation.cause and msgspec.to_builtins(convert(violation.cause, StoredCause))
    resource = {"type": subject.kind, "name": subject.name, "namespace": subject.namespace, "uid": subject.uid}
    status = {"open": {"status_id": 1}, "attributed": {}, "resolved": {"status_id": 4}}[violation.state]
    author = _ocsf_author(violation.cause)
    return (
        status
        | ({"evidences": [author]} if author else {})
        | {
            "class_uid": 2004,
            "category_uid": 2,
            "activity_id": activity,
            "activity_name": activity_name,
            "type_uid": 200400 + activity,
            "time": millis(violation.time),
            "severity_id": severity,
            "severity": severity_name,
            "is_alert": violation.state == "open",
            "message": violation.message,
            "metadata": _metadata(record_id),
            "finding_info": {
                "uid": violation.id,
                "title": violation.problem,
                "first_seen_time": millis(violation.since),
                "analytic": {"type_id": 1, "name": violation.rule, "uid": violation.rule},
            }
            | ({"src_url": url} if url else {}),
            "resources": [{key: value for key, value in resource.items() if value}],
            "remediation": {"desc": violation.remedy}
            | ({"references": [violation.runbook_url]} if violation.runbook_url else {}),
            "unmapped": {
                "cluster": violation.cluster,
                "node": violation.node,
                "cause": cause,
                "reason": violation.reason,
            },
        }
    )


def _ecs(item: Item, url: str | None) -> dict[str, Any]:
    record = item.record
    event: dict[str, Any] = {"id": item.id, "dataset": f"streamer.{type_of(item)}", "category": ["configuration"]}
    orchestrator: dict[str, Any] = {"type": "kubernetes", "cluster": {"name": item.cluster}}
    document = {
        "@timestamp": iso(time_of(item)),
        "ecs": {"version": "9.4.0"},
        "event": event,
        "orchestrator": orchestrator,
    }
    if not isinstance(record, Violation):
        # As one string: label keys such as `app` and `app.kubernetes.io/name` would collide in the mapping.
        event |= {"kind": "event", "type": ["change"], "action": type_of(item), "original": item.json.decode()}
        if isinstance(record, RefusedWrite):
            event["outcome"] = "failure"
        if departure := departure_in(item):
            event |= {"type": ["deletion"], "action": f"pod-{departure.how}", "reason": departure.summary}
            document["host"] = {"name": departure.node}
        if isinstance(record, _Deed):
            obj = _subject(record)
            orchestrator |= {
                "namespace": obj.namespace or None,
                "resource": {"type": obj.kind, "name": obj.name, "id": obj.uid},
            }
        change = {"streamer": {"change": told}} if (told := _told(item)) else {}
        return document | {"message": trail_summary(item)} | change | _ecs_author(item.told)
    subject = record.subject
    cause = record.cause
    event |= {"kind": "alert", "type": ["info"], "action": record.state, "reason": record.problem}
    event |= {"severity": _ECS_SEVERITY[record.severity], "start": record.since}
    orchestrator |= {
        "namespace": subject.namespace,
        "resource": {"type": subject.kind, "name": subject.name, "id": subject.uid},
    }
    if record.node:
        document["host"] = {"name": record.node}
    event |= {"url": url} if url else {}
    rule = {"id": record.rule, "name": record.rule, "ruleset": "streamer"}
    rule |= {"reference": record.runbook_url} if record.runbook_url else {}
    told = {"message": record.message, "rule": rule, "streamer": orjson.Fragment(item.json)}
    return document | told | _ecs_author(cause)


def render(item: Item, format: str, links: Links) -> bytes:
    """Encodes a record in the sink's format.

    In OCSF, a change keeps our own fields beside those of an API Activity, and a gap has only ours.
    """
    record = item.record
    url = links.violation(record.id) if isinstance(record, Violation) else None
    if format == "ecs":
        return orjson.dumps(_ecs(item, url))
    if format == "ocsf" and isinstance(record, Violation):
        return orjson.dumps(_finding(record, item.id, url))
    if format == "ocsf" and isinstance(record, _Deed):
        own = orjson.loads(native(item))
        unmapped = {key: own.pop(key) for key in _told(item)}  # OCSF's `actor` is no text
        return orjson.dumps(own | _api_activity(item, record) | {"unmapped": unmapped})
    return native(item, url)
