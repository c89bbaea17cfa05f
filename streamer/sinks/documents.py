"""A record as JSON: our own form, an OCSF Detection Finding, or an ECS document."""

from typing import Any

import msgspec
import orjson

from streamer import __version__
from streamer.formats.codec import convert
from streamer.formats.violations import Cause
from streamer.model.events import Change, Gap
from streamer.model.objects import path
from streamer.model.times import iso, millis
from streamer.model.violations import Violation
from streamer.sinks.api import Item

_OCSF_SEVERITY = {"info": (1, "Informational"), "warning": (3, "Medium"), "critical": (5, "Critical")}
_OCSF_ACTIVITY = {"open": (1, "Create"), "attributed": (2, "Update"), "resolved": (3, "Close")}
_ECS_SEVERITY = {"info": 21, "warning": 47, "critical": 99}


def time_of(item: Item) -> int:
    return millis(item.record.time) if isinstance(item.record, Violation) else item.record.time


def type_of(item: Item) -> str:
    return {Violation: "violation", Change: "change", Gap: "gap"}[type(item.record)]


def trail_summary(record: Change | Gap) -> str:
    if isinstance(record, Gap):
        return (
            f"Changes to {', '.join(record.kinds) or 'any kind'} since {iso(record.since)} may be missing: "
            f"{record.reason}"
        )
    return f"{path(record.object.kind, record.object.namespace, record.object.name)} {record.verb}d"


def native(item: Item) -> bytes:
    if isinstance(item.record, Violation):
        return item.json
    return orjson.dumps({"id": item.id, "cluster": item.cluster})[:-1] + b"," + item.json[1:]


def _finding(violation: Violation, record_id: str) -> dict[str, Any]:
    (activity, activity_name), (severity, severity_name) = (
        _OCSF_ACTIVITY[violation.state],
        _OCSF_SEVERITY[violation.severity],
    )
    subject, cause = violation.subject, violation.cause and msgspec.to_builtins(convert(violation.cause, Cause))
    resource = {"type": subject.kind, "name": subject.name, "namespace": subject.namespace, "uid": subject.uid}
    status = {"open": {"status_id": 1}, "attributed": {}, "resolved": {"status_id": 4}}[violation.state]
    return status | {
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
        "metadata": {
            "version": "1.8.0",
            "uid": record_id,
            "product": {"name": "Streamer", "vendor_name": "Streamer", "version": __version__},
        },
        "finding_info": {
            "uid": violation.id,
            "title": violation.problem,
            "first_seen_time": millis(violation.since),
            "analytic": {"type_id": 1, "name": violation.rule, "uid": violation.rule},
        },
        "resources": [{key: value for key, value in resource.items() if value}],
        "remediation": {"desc": violation.remedy},
        "unmapped": {"cluster": violation.cluster, "node": violation.node, "cause": cause, "reason": violation.reason},
    }


def _ecs(item: Item) -> dict[str, Any]:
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
        if isinstance(record, Change):
            obj = record.object
            orchestrator |= {
                "namespace": obj.namespace or None,
                "resource": {"type": obj.kind, "name": obj.name, "id": obj.uid},
            }
        return document | {"message": trail_summary(record)}
    subject, cause = record.subject, record.cause
    event |= {"kind": "alert", "type": ["info"], "action": record.state, "reason": record.problem}
    event |= {"severity": _ECS_SEVERITY[record.severity], "start": record.since}
    orchestrator |= {
        "namespace": subject.namespace,
        "resource": {"type": subject.kind, "name": subject.name, "id": subject.uid},
    }
    if record.node:
        document["host"] = {"name": record.node}
    if cause and cause.actor:
        document["user"] = {"name": cause.actor} | (
            {"effective": {"name": cause.impersonated}} if cause.impersonated else {}
        )
    rule = {"id": record.rule, "name": record.rule, "ruleset": "streamer"}
    return document | {"message": record.message, "rule": rule, "streamer": orjson.Fragment(item.json)}


def render(item: Item, format: str) -> bytes:
    """Changes and gaps are not findings, so in OCSF they keep our own form."""
    if format == "ecs":
        return orjson.dumps(_ecs(item))
    if format == "ocsf" and isinstance(item.record, Violation):
        return orjson.dumps(_finding(item.record, item.id))
    return native(item)
