"""Audit logs as platforms hand them out, and which writes name an author."""

import gzip
import json

import pytest
import yaml

from streamer.model.times import iso
from streamer.sources.audit.events import DAMAGED, AuditReader
from streamer.sources.audit.files import read_writes
from tests import builders as b
from tests.lab import envelopes as e
from tests.lab.processes import jsonl
from tests.timeline import START, Timeline

AGENT = {"apiGroup": "apps", "namespace": "shop"}
EVENTS = [
    e.event("tuner", "n1", iso(START)),
    e.event("deployer", "agent", iso(START), resource="daemonsets", ref=AGENT),
]
FILES = {
    "EventList": json.dumps({"kind": "EventList", "items": EVENTS}, indent=1),
    "filter-log-events, two pages": "".join(
        json.dumps({"events": [{"message": json.dumps(each)}]}, indent=4) + "\n" for each in EVENTS
    ),
    "subscription": gzip.compress("".join(json.dumps(e.subscription([each])) for each in EVENTS).encode()),
    "subscription in base64": "\n".join(record["data"] for record in e.firehose(EVENTS)["records"]),
    "Firehose": json.dumps(e.firehose(EVENTS)),
    "gcloud": json.dumps(list(map(e.log_entry, EVENTS)), indent=2).replace("\n", "\r\n").encode("utf-16"),
    "gcloud in YAML": yaml.safe_dump_all(map(e.log_entry, EVENTS), explicit_start=True),
    "a sink's lines": e.lines(map(e.log_entry, EVENTS)),
    "a storage blob": e.lines(e.azure(EVENTS)),
    "Event Hubs": e.lines([{"records": e.azure(EVENTS)}]),
    "the forwarder's array": json.dumps(e.forwarded(EVENTS)),
    "the forwarder's lines": e.lines(e.forwarded(EVENTS)),
}


def told(path):
    reader = AuditReader()
    found = [(w.user, w.kind, w.namespace, w.name, w.source_ip, w.completed) for w in read_writes(reader, [path])]
    assert reader.tally[DAMAGED] == 0
    return found


@pytest.mark.parametrize("form", FILES)
def test_every_envelope_gives_the_same_writes(write, form):
    assert told(write("audit", FILES[form])) == [
        ("tuner", "Node", "", "n1", "192.0.2.10", START),
        ("deployer", "DaemonSet", "shop", "agent", "192.0.2.10", START),
    ]


def test_the_folder_of_an_s3_export(write, tmp_path):
    write("aws-logs-write-test", "Permission Check Successful")
    write("task/kube-scheduler-1/000000.gz", gzip.compress(b"2026-06-01T10:00:00.000Z I0601 plain text\n"))
    write("task/kube-apiserver-audit-1/000000.gz", gzip.compress(f"{iso(START)} {json.dumps(EVENTS[0])}\n".encode()))
    assert [user for user, *_ in told(tmp_path)] == ["tuner"]


def test_which_write_is_the_author(write):
    def author(after, *writers):
        timeline = Timeline(b.worker()).wait(10)
        timeline.put(after) if after else timeline.delete(b.worker())
        events = [e.event(user, "worker-0", iso(START + 9990), **more) for user, more in writers]
        source, audit = write("source", timeline.wait(5).export()), write("audit.log", e.lines(events))
        (row,) = jsonl("changes", source, "--audit-log", audit)
        return row["actor"]

    status, kubelet = {"ref": {"subresource": "status"}}, "system:node:worker-0"
    labelled, tainted = b.worker(labels={"a": "b"}), b.worker(taints=["a:NoSchedule"])
    assert author(labelled, ("discovery", status)) == "discovery"
    assert author(labelled, (kubelet, status), ("admin", {})) is None
    assert author(labelled, ("discovery", status), ("admin", {})) is None
    assert author(tainted, ("discovery", status)) is None
    assert author(b.worker(ready=False), ("node-controller", status), ("admin", {})) == "node-controller"
    dry_run = {"verb": "delete", "requestObject": {"kind": "DeleteOptions", "dryRun": ["All"]}}
    assert author(None, ("rehearser", dry_run), ("admin", {"verb": "delete"})) == "admin"


def test_a_folder_whose_files_are_named_in_two_ways(write, tmp_path):
    write("audit.log", e.lines(EVENTS[:1]))
    write("master-1.jsonl", e.lines(EVENTS[1:]))
    assert [user for user, *_ in told(tmp_path)] == ["tuner", "deployer"]


def test_an_event_that_aks_has_cut_off_keeps_its_author():
    whole = {key: value for key, value in EVENTS[0].items() if not key.endswith("Timestamp")} | {
        "responseObject": "x" * 20_000
    }
    record = {"category": "kube-audit", "time": iso(START), "properties": {"log": json.dumps(whole)[:16_384]}}
    (found,) = AuditReader().document(json.dumps(record).encode())
    assert found.user == "tuner" and found.received <= START <= found.completed


def test_gke_marks_a_dry_run_by_a_label_and_does_not_tell_an_apply_that_creates():
    entry = e.log_entry(EVENTS[1])
    assert AuditReader().document(json.dumps(entry | {"labels": {"command.gke.io/dryRun": "All"}}).encode()) == []
    entry["protoPayload"]["response"] = {"metadata": {"creationTimestamp": iso(START), "generation": 1}}
    assert {found.verb for found in AuditReader().document(json.dumps(entry).encode())} == {"create", "update"}


def test_an_event_from_the_year_9999_is_damaged():
    reader = AuditReader()
    assert reader.document(json.dumps(e.event("tuner", "n1", "9999-12-31T23:59:59Z")).encode()) == []
    assert reader.tally[DAMAGED] == 1


def test_a_refusal_by_our_policies_is_a_change_of_its_own_and_any_other_failure_is_not(write):
    def refused(policy):
        message = f"ValidatingAdmissionPolicy '{policy}' with binding '{policy}' denied request: No."
        return e.event("tuner", "worker-0", iso(START + 5000), responseStatus={"code": 422, "message": message})

    audit = write("audit.log", e.lines([refused("streamer-placement-nodes")] * 2 + [refused("somebody-elses")]))
    (row,) = jsonl("changes", write("log", Timeline(b.worker()).wait(9).export()), "--audit-log", audit)
    assert (row["verb"], row["actor"], row["object"]["name"]) == ("refused", "tuner", "worker-0")
