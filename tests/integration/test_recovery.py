"""Faults that once left Streamer blind and looking healthy, each on the real component."""

import json
import signal
import time
import urllib.error
import urllib.request

import pytest
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType

from streamer.model.times import millis
from tests import builders as b
from tests.integration.test_kafka import assert_exactly, feed
from tests.integration.test_run import MISSING, blip, events
from tests.lab import standins
from tests.lab.broker import ThreeBrokers
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import free_port, jsonl, streamer, wait_for
from tests.lab.proxy import Proxy
from tests.timeline import Timeline


def get(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.fixture
def own_plane(tmp_path):
    with ControlPlane(tmp_path / "plane", controllers=False) as plane:
        yield plane.reset()


@pytest.mark.long
def test_a_fleet_outlives_a_frozen_broker_and_the_loss_of_two(plane, start, write, tmp_path, cleanup):
    brokers, hook = cleanup.enter_context(ThreeBrokers(tmp_path / "kafka")), standins.Receiver()
    cleanup.callback(hook.close)
    config = write("config.yaml", {"sinks": [{"name": "hook", "type": "webhook", "url": hook.url}]})
    flags, names = ["--log", brokers.url, "--config", config], {f"c{n}" for n in range(6)}
    for name in names:
        start("watch", "--cluster", name, "--kubeconfig", plane.kubeconfig(), *flags).ready()
    ports = {(role, n): free_port() for role in ("detect", "deliver") for n in range(2)}
    for (role, _), port in ports.items():
        start(role, "--listen", f"127.0.0.1:{port}", *flags).ready()

    def alerted(pod, within):
        plane.create(b.pod(pod, on="master-0"))
        began = time.monotonic()
        wait_for(
            lambda: {r["cluster"] for r in list(hook.accepted) if r["subject"]["name"] == pod} == names, pod, within
        )
        print(f"{pod}: {time.monotonic() - began:.1f} s")

    def lag_series():
        return sum(get(ports["detect", n], "/metrics")[1].count("streamer_detect_lag_seconds{") for n in range(2))

    alerted("at-first", 90)
    frozen = brokers.leader("streamer.events.c0").process
    frozen.signal(signal.SIGSTOP)
    alerted("while-one-is-frozen", 45)
    frozen.signal(signal.SIGCONT)
    alerted("once-it-is-back", 60)

    for node in brokers.nodes[:2]:
        node.process.kill()
    back = time.monotonic() + 70
    wait_for(lambda: all(get(port, "/readyz")[0] == 503 for port in ports.values()), "no member to be ready", 65, 1)
    assert lag_series() >= len(names) and {get(port, "/healthz")[0] for port in ports.values()} == {200}
    time.sleep(back - time.monotonic())
    brokers.start()
    alerted("after-the-outage", 60)
    wait_for(lambda: all(get(port, "/readyz")[0] == 200 for port in ports.values()) and lag_series() == len(names))
    for name in names:
        told = [
            (record["subject"]["name"], record["state"]) for record in brokers.records(f"streamer.violations.{name}")
        ]
        assert told == [
            (pod, "open") for pod in ("at-first", "while-one-is-frozen", "once-it-is-back", "after-the-outage")
        ]


def test_a_restore_of_etcd_is_a_gap_and_a_rebuilt_cluster_is_refused(own_plane, start, tmp_path, cleanup):
    """Three watchers: one runs throughout, one is stopped, and one is away until the counter has passed its version."""
    plane, proxy = own_plane, Proxy(own_plane.port)
    cleanup.callback(proxy.close)
    logs = {name: tmp_path / f"{name}.db" for name in ("running", "stopped", "away")}
    runs = {
        name: start("run", "--log", log, "--kubeconfig", plane.kubeconfig(port=proxy.port if name == "away" else None))
        for name, log in logs.items()
    }
    plane.set_taints("master-2")
    plane.snapshot()
    for run in runs.values():
        run.wait_records(**MISSING)
    for n in range(150):
        plane.set_taints("worker-0", f"example.test/n={n}:PreferNoSchedule")
    plane.set_taints("master-2", b.GUARD)
    plane.create(b.pod("undone", on="master-0"))
    for run in runs.values():
        run.wait_records(rule="pod-on-master")
    runs["stopped"].stop()
    proxy.refusing = True
    proxy.cut()
    plane.restore()
    restored = time.time() * 1000
    wait_for(
        lambda: plane.items("/api/v1/nodes?resourceVersion=0") and plane.call("GET", "/api/v1/pods?resourceVersion=0")
    )

    def sees_the_past(name):
        runs[name].wait_records(rule="pod-on-master", state="resolved", reason="deleted", timeout=90)
        assert runs[name].wait_records(2, timeout=90, **MISSING)[1]["node"] == "master-2"
        gaps = [event for event in events(logs[name]) if event["type"] == "gap" and event["since"] < restored]
        assert {"Node", "Pod"} <= {kind for gap in gaps for kind in gap["kinds"]}
        return {gap["reason"] for gap in gaps if gap["kinds"] == ["Node"]}

    runs["stopped"].start()
    assert all("back in time" in str(sees_the_past(name)) for name in ("running", "stopped"))
    for n in range(400):
        plane.set_taints("worker-1", f"example.test/n={n}:PreferNoSchedule")
    proxy.mend()
    assert "differs from what was watched" in str(sees_the_past("away"))

    plane.rebuild()
    plane.create(b.worker("of-the-new-cluster"))
    for name, run in runs.items():
        assert run.child.wait(90) == 2 and "belongs to a different cluster" in run.logged()
        assert "of-the-new-cluster" not in json.dumps(events(logs[name]))


def test_a_gap_begins_before_the_changes_that_a_hung_watch_hid(own_plane, start, tmp_path, cleanup):
    plane, proxy = own_plane, Proxy(own_plane.port)
    cleanup.callback(proxy.close)
    run = start("run", "--kubeconfig", plane.kubeconfig(port=proxy.port), "--log", tmp_path / "log.db").ready()
    proxy.stall()
    hidden = time.time() * 1000
    blip(plane)
    plane.set_taints("master-2")
    wait_for(lambda: events(tmp_path / "log.db")[-1]["time"] > hidden + 3000)  # ticks go on, and none is blind yet
    plane.set_taints("worker-0", "example.test/later:PreferNoSchedule")
    plane.compact()
    plane.apiserver.kill()
    proxy.cut()
    plane.start_apiserver()
    proxy.mend()
    (opened,) = run.wait_records(**MISSING)
    (gap, *_) = [
        event for event in events(tmp_path / "log.db") if event["type"] == "gap" and event["kinds"] == ["Node"]
    ]
    assert gap["since"] <= hidden and millis(opened["cause"]["earliest"]) <= hidden


def test_deleted_topics_come_back_as_ours_with_a_gap_and_the_same_ids(plane, broker, prefix, write, start, cleanup):
    hook, chat = standins.Receiver(), standins.Slack()
    cleanup.callback(hook.close)
    cleanup.callback(chat.close)
    sinks = [{"name": "hook", "type": "webhook", "url": hook.url}, {"name": "chat", "type": "slack", "url": chat.url}]
    flags = ["--log", broker.url, "--config", write("c.yaml", {"log": {"kafka": {"prefix": prefix}}, "sinks": sinks})]
    topics = {topic: f"{prefix}.{topic}.lab" for topic in ("events", "violations", "checkpoints")}
    run = start("run", "--kubeconfig", plane.kubeconfig(), *flags).ready()
    wait_for(lambda: broker.messages(topics["checkpoints"]))
    plane.create(b.pod("first", on="master-0"))  # no checkpoint holds this one
    (first,) = wait_for(lambda: chat.accepted and hook.as_stored())

    def stored(topic):
        return broker.records(topics[topic]) if topics[topic] in broker.topics() else []

    broker.delete_topic(topics["violations"])
    run.wait_logged("writing them again")
    assert wait_for(lambda: stored("violations")) == [first]

    deleted = time.time() * 1000
    broker.delete_topic(topics["events"])
    run.wait_logged("the events were deleted, or")
    wait_for(lambda: any(event["type"] == "keyframe-end" and event["full"] for event in stored("events")), timeout=30)
    (gap,) = [event for event in stored("events") if event["type"] == "gap"]
    assert gap["since"] < deleted and jsonl("status", *flags)[0]["gap_count"] > 0

    plane.call("DELETE", "/api/v1/namespaces/shop/pods/first?gracePeriodSeconds=0")

    def of_first():
        return [text for text in map(str, chat.accepted) if first["problem"] in text]

    wait_for(lambda: "All resolved" in of_first()[-1])
    wait_for(lambda: any((record["id"], record["state"]) == (first["id"], "resolved") for record in hook.accepted))
    told = [record for record in hook.accepted + stored("violations") if record["rule"] != "records-lost"]
    assert {record["id"] for record in told} == {first["id"]}
    assert len(of_first()) == 2
    admin = broker.admin()
    for name in topics.values():  # this broker creates any topic that is asked for, with a week's retention
        resource = ConfigResource(ResourceType.TOPIC, name)
        assert admin.describe_configs([resource])[resource].result()["retention.ms"].value == str(14 * 86_400_000)


def test_violations_that_were_written_again_are_not_doubled_when_the_events_go_too(broker, prefix, kafka_flags, start):
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.pod("p", "master-0")).wait(5).keyframe().wait(1)
    feed(broker, prefix, "c", timeline)
    detect = start("detect", *kafka_flags).ready()
    assert_exactly(broker, prefix, "c", timeline)
    for topic in (f"{prefix}.violations.c", f"{prefix}.events.c"):
        detect.stop()
        broker.delete_topic(topic)
        wait_for(lambda topic=topic: topic not in broker.topics())
        feed(broker, prefix, "c", timeline, len(timeline.events))  # as a watcher would, it creates what is missing
        detect.start().ready()
        assert_exactly(broker, prefix, "c", timeline)


def test_doctor_names_a_topic_that_would_lose_data_and_reading_creates_none(plane, broker, prefix, kafka_flags):
    name, admin = f"{prefix}.events.lab", broker.admin()
    admin.create_topics([NewTopic(name, 1, config={"cleanup.policy": "compact"})])[name].result()
    found = jsonl("doctor", "--kubeconfig", plane.kubeconfig(), *kafka_flags, exits=(2,))
    (failed,) = [diagnosis["detail"] for diagnosis in found if diagnosis["result"] == "failed"]
    assert name in failed and "cleanup.policy" in failed and "retention.ms is 604800000" in failed
    assert "KAFKA-20734" not in str(found)
    assert {topic for topic in broker.topics() if topic.startswith(prefix)} == {name}


def test_the_heartbeat_and_the_alarm_follow_each_role(plane, start, write, tmp_path, cleanup):
    hook, switch = standins.Receiver(), standins.Receiver()
    cleanup.callback(hook.close)
    cleanup.callback(switch.close)
    config = {
        "sinks": [{"name": "hook", "type": "webhook", "url": hook.url}],
        "heartbeat": {"url": switch.url + standins.SECRET_PATH, "every_seconds": 1},
        "unwatched_seconds": 4,
    }
    flags = ["--log", tmp_path / "log.db", "--config", write("config.yaml", config)]
    watch = start("watch", "--kubeconfig", plane.kubeconfig(), *flags).ready()
    deliver = start("deliver", *flags)

    def beats_in(seconds):
        before = len(switch.requests)
        time.sleep(seconds)
        return len(switch.requests) - before

    def told(problem, state):
        wait_for(lambda: [r["state"] for r in list(hook.accepted) if problem in r["problem"]][-1:] == [state])

    told("not being judged", "open")
    assert not switch.requests and "NOT JUDGED" in streamer("status", *flags).stdout
    start("detect", *flags)
    told("not being judged", "resolved")
    wait_for(lambda: beats_in(2))

    hook.failing = 503
    blip(plane)
    deliver.wait_logged("the sink is retrying")
    wait_for(lambda: not beats_in(3))
    hook.failing = None
    wait_for(lambda: beats_in(2))

    watch.kill()
    told("not being watched", "open")
    assert not beats_in(3)
    watch.start()
    told("not being watched", "resolved")
    wait_for(lambda: beats_in(2))

    hook.failing = 400
    blip(plane)
    deliver.wait_logged("refused records for good")
    time.sleep(1)  # for a beat that was on its way
    assert not beats_in(5) and "s3cr3t" not in deliver.logged()
