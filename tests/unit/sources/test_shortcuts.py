"""What is worked out once for many pods, or skipped for a repeat, gives the same as the long way."""

import io
import itertools
import json

import pytest

from streamer.formats import events
from streamer.formats.codec import Undecodable
from streamer.model.errors import StreamerError
from streamer.model.events import Change
from streamer.model.times import iso
from streamer.sources.capture import Capture
from streamer.sources.trim import pods
from tests import builders as b
from tests.timeline import START, trimmed

WEB, AGENT = b.workload("ReplicaSet", "web-1"), b.daemonset("agent")
DIFFERENCES = [
    {},
    {"namespace": "bank"},
    {"owner": WEB},
    {"owner": AGENT},
    {"labels": {"app": "web"}},
    {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
    {"annotations": {"kubernetes.io/config.mirror": "x"}},
    {"selector": {"pool": "gpu"}},
    {"tolerations": b.EVERYTHING},
    {"cpu": "2"},
    {"claims": ["data"]},
    {"apart": "web"},
    {"priority": 5},
    {"volumes": [{"name": "scratch", "emptyDir": {}}]},
    {"volumes": [{"name": "own", "ephemeral": {}}]},
]


def test_a_pod_takes_nothing_from_an_earlier_one_that_differs_from_it():
    raws = [b.pod("p", "n1", **difference) for difference in DIFFERENCES]
    alone = []
    for raw in raws:
        pods._shapes.clear()
        alone.append(trimmed(raw))
    assert len(set(alone)) == len(raws)
    assert [trimmed(raw) for raw in raws] == alone
    sibling = trimmed(b.pod("q", "n2", uid="other", created="2026-02-01T00:00:00Z"))
    assert (sibling.name, sibling.node, sibling.uid) == ("q", "n2", "other") and sibling.created > alone[0].created


@pytest.mark.parametrize(
    ("condition", "unready", "millicores"),
    [
        ({"type": "Ready", "status": "True"}, False, 1000),
        ({"type": "Ready", "status": "False"}, True, 1000),
        ({"type": "Ready", "status": "Unknown"}, True, 1000),
        ({"type": "PodResizePending", "status": "True"}, False, 3000),
        ({"type": "PodResizeInProgress", "status": "True"}, False, 3000),
    ],
)
def test_no_condition_that_matters_passes_for_a_pod_that_just_runs(condition, unready, millicores):
    raw = b.pod("p", "n1", cpu="1")
    name = raw["spec"]["containers"][0]["name"]
    raw["status"] |= {
        "conditions": [condition],
        "containerStatuses": [{"name": name, "allocatedResources": {"cpu": "3"}}],
    }
    pod = trimmed(raw)
    assert (pod.unready, dict(pod.demands.requests)["cpu"]) == (unready, millicores)


def records_of(*seen):
    lines = (json.dumps({"time": iso(START + at * 1000), "type": type_, "object": obj}) for at, type_, obj in seen)
    stream = io.BufferedReader(io.BytesIO("\n".join(lines).encode()))
    return list(Capture(stream, "capture", pytest.fail).records())


def changes_in(records):
    return [((each.time - START) // 1000, each.verb, each.object.name) for each in records if type(each) is Change]


def test_a_version_that_changes_nothing_is_no_record_but_its_time_is_still_covered():
    pod = b.pod("p", "n1")
    versions = [pod, b.unready(pod), b.unready(pod), pod, pod]
    records = records_of((0, "ADDED", pod), *zip(itertools.count(10, 10), itertools.repeat("MODIFIED"), versions))
    assert changes_in(records) == [(20, "update", "p"), (40, "update", "p")]
    assert records[-1].time == START + 50_000


def test_a_pod_that_has_gone_or_that_a_list_lacked_is_news_when_it_is_seen_again():
    pod, other = b.pod("p", "n1"), b.pod("q", "n1")
    gone = records_of((0, "ADDED", pod), (10, "DELETED", pod), (20, "MODIFIED", pod))
    assert changes_in(gone) == [(10, "delete", "p"), (20, "update", "p")]
    lacked = records_of((0, "ADDED", pod), (0, "ADDED", other), (10, "ADDED", other), (20, "MODIFIED", pod))
    assert changes_in(lacked)[-1] == (20, "update", "p")


def test_a_foreign_kind_in_a_capture_is_passed_over_and_a_misspelt_one_is_not():
    first, node = (0, "ADDED", b.worker()), b.master(taints=[])
    assert changes_in(records_of(first, (10, "ADDED", node | {"kind": "node", "apiVersion": "a.test/v1"}))) == []
    with pytest.raises(StreamerError, match=r"line 2.*spelled Node"):
        records_of(first, (10, "ADDED", node | {"kind": "node"}), first)


@pytest.mark.parametrize("part", ["placement", "owner", "pod_labels", "demands"])
def test_a_stored_pod_with_a_damaged_part_is_undecodable(part):
    change = Change(time=START, verb="create", object=trimmed(b.pod("p", owner=WEB, labels={"a": "b"}, cpu="1")))
    stored = json.loads(events.encode(change))
    assert events.decode(json.dumps(stored).encode()) == change
    stored["object"][part] = 7
    with pytest.raises(Undecodable):
        events.decode(json.dumps(stored).encode())
