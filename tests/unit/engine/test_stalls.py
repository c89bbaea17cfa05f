"""Stalls over time: when they open, what they blame, and how they are grouped."""

import json

import pytest

from streamer.model.objects import is_kept
from streamer.model.times import iso
from streamer.model.vitals import Vitals, vitals_of
from tests import builders as b
from tests.dumps import Dump
from tests.lab.processes import jsonl
from tests.timeline import START, Timeline, trimmed
from tests.unit.rules.stall_cases import QUOTA, WEBHOOK


def web(name="web", image="1", **status):
    made = b.workload("Deployment", name, replicas=status.pop("wanted", 3))
    made["spec"]["template"]["spec"]["containers"][0]["image"] = f"example.test/app:{image}"
    return b.with_status(made, **{"replicas": 3, "updatedReplicas": 3, "readyReplicas": 3} | status)


def test_a_refused_release_opens_after_two_minutes_with_its_author_and_resolves():
    timeline = Timeline(b.worker(), web()).wait(10).put(web(image="2", generation=2))
    timeline.audit("ci-deployer", "web", kind="Deployment", namespace="shop").wait(1)
    timeline.put(web(image="2", generation=2, observedGeneration=2, updatedReplicas=0, refusal=QUOTA)).wait(300)
    timeline.put(web(image="2", generation=2, observedGeneration=2)).wait(5)
    opened, _ = timeline.records()
    assert [each[:3] for each in timeline.told()] == [
        (132, "open", "pods-not-created"),
        (311, "resolved", "pods-not-created"),
    ]
    assert opened.cause.actor == "ci-deployer" and "template of Deployment shop/web changed" in opened.cause.summary
    assert "exceeded quota: compute" in opened.message and "describe resourcequota compute" in opened.remedy


def test_a_long_scale_up_that_gets_on_is_quiet():
    timeline = Timeline(b.worker(), web())
    for made in range(3, 1000, 100):
        timeline.put(web(wanted=1000, replicas=made)).wait(60)
    assert timeline.told() == []


def test_one_webhook_is_one_incident_whatever_was_released():
    timeline = Timeline(b.worker()).wait(5)
    for number in range(40):
        timeline.put(web(f"web-{number}", replicas=0, refusal=WEBHOOK)).wait(1)
    agent = b.daemonset()
    records = timeline.put(agent, b.event(agent, "FailedCreate", WEBHOOK)).wait(200).records()
    assert len(records) == 41 and len({each.incident for each in records}) == 1
    assert "pods.example.test" in records[-1].problem


def test_pods_that_are_rejected_and_deleted_at_once_still_count():
    db, timeline = b.workload("StatefulSet", "db"), Timeline(b.worker()).wait(5)
    for number in range(3):
        pod = b.replica(db, "db-0", "worker-0", uid=str(number), created=iso(timeline.now))
        timeline.put(b.without_sandbox(pod)).put(b.failed(pod)).delete(pod).wait(10)
    states = [each[:3] for each in timeline.wait(4000).told() if each[2] == "pod-cannot-start"]
    assert states == [(85, "open", "pod-cannot-start"), (3605, "resolved", "pod-cannot-start")]


def test_why_names_the_stage_before_it_says_that_a_pod_fits():
    dump = Dump(b.worker(), web(replicas=0, refusal=QUOTA), b.pod("idle"), b.without_sandbox(b.pod("cold", "worker-0")))
    assert "exceeded quota" in dump.why("Deployment", "web").stalled
    assert "neither bound it nor refused it" in dump.why("Pod", "idle").stalled
    cold = dump.why("Pod", "cold")
    assert (cold.stage, cold.headline, cold.rows) == ("not started", "", [])


@pytest.mark.parametrize(
    "damage",
    [{"reason": 7}, {"involvedObject": []}, {"involvedObject": {"kind": "Widget", "name": "w"}}, {"reason": "Pulled"}],
)
def test_an_event_that_is_damaged_or_of_no_use_is_skipped(damage, write):
    event = b.event(b.pod("p"), "FailedMount", "no such secret")
    assert is_kept(trimmed(event)) and not is_kept(trimmed(event | damage))
    assert jsonl("check", write("dump.json", b.as_list([b.worker(), event | damage, event | {"metadata": 3}]))) == []


def test_the_repeats_of_an_event_are_equal_and_a_huge_one_is_cut():
    def said(message, **more):
        return trimmed(b.event(b.pod("p"), "FailedCreate", message, **more))

    again = '(combined from similar events): Error creating: pods "web-b" is forbidden: exceeded quota: q'
    assert said('Error creating: pods "web-a" is forbidden: exceeded quota: q') == said(again, count=9)
    assert len(said("x" * 1_000_000).message) <= 1000


def test_vital_signs():
    objects = {kind: {} for kind in ("Node", "Pod", "DaemonSet", "Deployment", "StatefulSet")}
    pods = [b.pod("waits"), b.pod("runs", "up"), b.pod("spare", priority=-1), b.without_sandbox(b.pod("cold", "up"))]
    for obj in map(trimmed, [b.worker("up"), b.worker("down", ready=False), web(), web("few", readyReplicas=1), *pods]):
        objects[obj.kind][obj.name] = obj
    assert vitals_of(objects) == Vitals(nodes=2, nodes_down=1, pods_waiting=2, workloads_short=1)


def test_check_on_a_capture_describes_its_end(write):
    small, pod = b.worker("small", room={"cpu": "2"}), b.pod("p", cpu="3", why="no room")
    steps = [(0, "ADDED", b.worker("tiny", room={"cpu": "1"})), (0, "ADDED", small), (0, "ADDED", pod)]
    steps += [(200, "DELETED", small), (7200, "MODIFIED", pod)]
    lines = (json.dumps({"time": iso(START + at * 1000), "type": type_, "object": obj}) for at, type_, obj in steps)
    capture = write("capture.jsonl", "\n".join(lines))
    (then,), (now,) = jsonl("replay", capture, exits=(0, 1)), jsonl("check", capture, exits=(1,))
    assert "small" in then["message"] and "small" not in now["message"] + now["remedy"] and now["id"] == then["id"]


@pytest.mark.parametrize("caught", [web(generation=2), web(wanted=4)], ids=["unseen", "missing"])
def test_a_dump_that_catches_a_busy_controller_between_two_steps_is_quiet(caught):
    def rules(pod_made, workload=caught):
        pod = b.replica(web("other"), "other-0", "worker-0", created=iso(START - pod_made * 1000))
        return [each.rule for each in Dump(b.worker(), workload, pod).check()]

    assert rules(pod_made=30) == [] and rules(pod_made=600) == ["pods-not-created"]
    assert rules(30, web(wanted=4, refusal=QUOTA)) == ["pods-not-created"]
