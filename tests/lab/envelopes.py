"""Audit events in each platform's wrapping, built from the vendors' field lists. None came from a real account."""

import gzip
import json
from base64 import b64encode


def event(user, name, time, verb="patch", resource="nodes", **more):
    reference = {"resource": resource, "name": name} | more.pop("ref", {})
    return {
        "kind": "Event",
        "auditID": f"{user}-{time}",
        "stage": "ResponseComplete",
        "verb": verb,
        "user": {"username": user},
        "sourceIPs": ["203.0.113.9", "192.0.2.10"],
        "userAgent": "kubectl/v1.34.0",
        "objectRef": reference,
        "responseStatus": {"code": 200},
        "requestReceivedTimestamp": time,
        "stageTimestamp": time,
    } | more


def lines(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def _base64(data):
    return b64encode(data).decode()


def subscription(events):
    entries = [{"id": "1", "timestamp": 1, "message": text} for text in ("I0302 plain text", *map(json.dumps, events))]
    return {"messageType": "DATA_MESSAGE", "logGroup": "/aws/eks/prod/cluster", "logEvents": entries}


def firehose(events):
    records = [{"data": _base64(gzip.compress(json.dumps(subscription([each])).encode()))} for each in events]
    return {"requestId": "r-1", "timestamp": 1, "records": records}


def log_entry(event):
    ref = event["objectRef"]
    parts = [ref.get("apiGroup") or "core", "v1", *(["namespaces", ref["namespace"]] if ref.get("namespace") else [])]
    payload = {
        "serviceName": "k8s.io",
        "methodName": f"io.k8s.core.v1.{ref['resource']}.{event['verb']}",
        "resourceName": "/".join(filter(None, [*parts, ref["resource"], ref.get("name"), ref.get("subresource")])),
        "authenticationInfo": {"principalEmail": event["user"]["username"]},
        "requestMetadata": {"callerIp": event["sourceIPs"][-1], "callerSuppliedUserAgent": event["userAgent"]},
        "status": {} if event["responseStatus"]["code"] < 300 else {"code": 7},
    }
    return {"insertId": event["auditID"], "protoPayload": payload, "timestamp": event["stageTimestamp"]}


def push(event):
    return {"message": {"data": _base64(json.dumps(log_entry(event)).encode())}, "subscription": "projects/p/s"}


def azure(events):
    plain = {"category": "kube-scheduler", "properties": {"log": "I0302 plain text"}}
    return [plain, *({"category": "kube-audit", "properties": {"log": json.dumps(each) + "\n"}} for each in events)]


def forwarded(events):
    ours = [each | {"log_type": "audit", "log_source": "kubeAPI"} for each in events]
    return [{"log_type": "audit", "log_source": "auditd", "message": "type=SYSCALL"}, *ours]
