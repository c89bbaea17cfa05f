"""Exactly once, failover and security, on the real broker. librdkafka is the independent reader."""

import asyncio
import gzip
import json
import signal
import sqlite3
import sys
import time
from contextlib import aclosing, closing

import confluent_kafka
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from streamer.formats import violations
from streamer.log.kafka import KafkaLog
from streamer.log.protocol import TOPICS
from streamer.log.settings import KafkaSettings, LogSettings
from streamer.model.events import KeyframeStart
from tests import builders as b
from tests.integration.test_run import blip
from tests.lab.broker import PASSWORD, Broker
from tests.lab.processes import free_port, jsonl, refusal, streamer, wait_for
from tests.lab.tools import ROOT
from tests.timeline import START, Timeline


def flapping(times):
    timeline = Timeline(b.master(), b.worker())
    for n in range(times):
        timeline.wait(5).put(b.master(taints=[]), b.pod(f"p{n}", on="master-0")).wait(3).put(b.master())
        if n % 3 == 2:
            timeline.keyframe()
    return timeline.wait(5)


def feed(broker, prefix, name, timeline, start=0, end=None):
    async def write():
        async with aclosing(KafkaLog(broker.url, LogSettings(kafka=KafkaSettings(prefix=prefix)))) as log:
            return await timeline.write(log.cluster(name), start, end)

    return asyncio.run(write())


def assert_exactly(broker, prefix, name, timeline):
    wanted, topic = (
        [json.loads(violations.encode(each)) for each in timeline.records(name)],
        f"{prefix}.violations.{name}",
    )
    wait_for(lambda: len(broker.messages(topic)) >= len(wanted), f"the violations of {name}", 90, 0.5)
    assert wanted and broker.records(topic) == wanted


def test_a_crash_at_each_step_of_the_commit_leaves_every_record_once(broker, prefix, kafka_flags, start):
    timeline = flapping(12)
    steps = ["begin_transaction", "_send", "send_offsets_to_transaction", "commit_transaction"]
    share = len(timeline.events) // 5
    for n, step in enumerate(steps):
        feed(broker, prefix, "c", timeline, n * share, (n + 1) * share)
        dying = start(
            "detect", *kafka_flags, program=[sys.executable, "-m", "tests.integration.crashing_detector", step]
        )
        assert dying.child.wait(90) == 9, dying.logged()
        assert bool(broker.messages(f"{prefix}.violations.c")) == (step == "commit_transaction")
    feed(broker, prefix, "c", timeline, 4 * share)
    start("detect", *kafka_flags)
    assert_exactly(broker, prefix, "c", timeline)


def test_a_frozen_detector_is_replaced_and_can_write_nothing_when_it_wakes(broker, prefix, kafka_flags, start):
    timeline, names = flapping(9), ["a", "b", "c"]
    third = len(timeline.events) // 3
    first = start("detect", *kafka_flags)
    for name in names:  # found without a restart
        feed(broker, prefix, name, timeline, 0, third)
    first.wait_logged(*(f'"cluster": "{name}"' for name in names))
    second = start("detect", *kafka_flags).ready()
    first.signal(signal.SIGSTOP)
    for name in names:
        feed(broker, prefix, name, timeline, third, 2 * third)
    second.wait_logged(*(f'"cluster": "{name}"' for name in names), timeout=30)
    first.signal(signal.SIGCONT)
    for name in names:
        feed(broker, prefix, name, timeline, 2 * third)
    for name in names:
        assert_exactly(broker, prefix, name, timeline)
    assert first.alive and second.alive
    assert {record["cluster"] for record in jsonl("replay", *kafka_flags[1:])} == set(names)
    assert "several clusters" in refusal("export", *kafka_flags[1:], "--out", "-")


@pytest.mark.long
def test_killing_each_role_and_the_only_broker_loses_and_doubles_nothing(plane, start, tmp_path):
    with Broker(tmp_path / "broker") as broker:
        flags = ["--log", broker.url]
        watch = start("watch", "--kubeconfig", plane.kubeconfig(), *flags).ready()
        detect = start("detect", *flags).ready()
        for n, victim in enumerate([watch, detect, broker.process]):
            victim.kill()
            blip(plane, f"master-{n}")
            time.sleep(1)
            broker.start() if victim is broker.process else victim.start().ready()
        wait_for(lambda: len(broker.messages("streamer.violations.lab")) >= 6, watch.logged, 120, 1)
        records = broker.records("streamer.violations.lab")
        assert sorted((r["node"], r["state"]) for r in records) == [
            (f"master-{n}", s) for n in range(3) for s in ("open", "resolved")
        ]
        assert jsonl("replay", broker.url) == records and watch.alive and detect.alive


def test_a_violation_is_a_cloud_event_under_its_id(broker, prefix, kafka_flags, start):
    feed(broker, prefix, "c", flapping(1))
    start("detect", *kafka_flags)
    message = wait_for(lambda: broker.messages(f"{prefix}.violations.c"), every=0.5)[0]
    record, headers = json.loads(message.value()), {name: value.decode() for name, value in message.headers()}
    assert message.key().decode() == record["id"]
    assert headers == {
        "ce_specversion": "1.0", "ce_id": f"{record['id']}-open", "ce_source": "/streamer/c",
        "ce_type": "streamer.violation.open", "ce_time": record["time"], "content-type": "application/json",
    }  # fmt: skip


def test_a_second_watcher_takes_over_and_another_clusters_is_refused(plane, broker, prefix, kafka_flags, start):
    flags = ["--kubeconfig", plane.kubeconfig(), *kafka_flags]
    old = start("watch", *flags).ready()
    new = start("watch", *flags).ready()
    assert old.child.wait(60) == 2 and "Another watcher has taken over" in old.logged()
    assert new.alive

    foreign = Timeline()
    foreign.events[0] = KeyframeStart(time=START, kinds=(), full=True, run="r", cluster_uid="elsewhere")
    feed(broker, prefix, "taken", foreign)
    assert "belongs to a different cluster" in refusal("watch", "--cluster", "taken", *flags)
    assert len(broker.messages(f"{prefix}.events.taken")) == len(foreign.events)


def test_a_foreign_record_is_a_gap_and_a_newer_one_stops_only_its_cluster(broker, prefix, kafka_flags, start):
    timeline = flapping(2)
    for name, intruder in (("noisy", b"\xff not ours"), ("newer", b'{"schema": 2, "type": "tick", "time": 1}')):
        offset = feed(broker, prefix, name, timeline, 0, 4)[-1] + 2
        broker.produce(f"{prefix}.events.{name}", intruder)
        feed(broker, prefix, name, timeline, 4)
    detect = start("detect", *kafka_flags).wait_logged(f'"offset": {offset}', "format version 2")
    assert_exactly(broker, prefix, "noisy", timeline)
    assert detect.alive and broker.messages(f"{prefix}.violations.newer") == []
    assert jsonl("status", "--cluster", "noisy", *kafka_flags)[0]["gap_count"] == 1


def test_offsets_lost_to_retention_restart_from_the_next_keyframe(broker, prefix, kafka_flags, start):
    timeline = Timeline(
        b.master(), b.worker(), b.pod("stays", on="master-0"), gone := b.pod("goes", on="master-0")
    ).wait(3)
    read = len(timeline.events)
    feed(broker, prefix, "c", timeline)
    detect = start("detect", *kafka_flags)
    assert_exactly(broker, prefix, "c", timeline)
    detect.stop()
    offsets = feed(broker, prefix, "c", timeline.delete(gone).wait(1).wait(1).keyframe().wait(3), read)
    broker.delete_records(f"{prefix}.events.c", offsets[2])
    detect.start().wait_logged("lost to retention")
    wait_for(lambda: len(broker.messages(f"{prefix}.violations.c")) > 2)
    told = [(r["subject"]["name"], r["state"], r["reason"]) for r in broker.records(f"{prefix}.violations.c")]
    assert told == [("goes", "open", None), ("stays", "open", None), ("goes", "resolved", "deleted")]


def test_expired_group_offsets_repeat_nothing(broker, prefix, kafka_flags, start):
    timeline = flapping(8)
    half = len(timeline.events) // 2 + 4
    feed(broker, prefix, "c", timeline, 0, half)
    detect = start("detect", *kafka_flags)
    wait_for(lambda: broker.messages(f"{prefix}.violations.c"))
    detect.stop()
    admin = broker.admin()
    admin.delete_consumer_groups([f"{prefix}.detect"])[f"{prefix}.detect"].result()
    feed(broker, prefix, "c", timeline, half)
    detect.start()
    assert_exactly(broker, prefix, "c", timeline)


def secured(broker, prefix, write, listener, **kafka):
    tls = {"ca_file": str(broker.folder / "ca.pem")} | kafka.pop("tls", {})
    config = write("secured.yaml", {"log": {"kafka": {"prefix": prefix, "tls": tls} | kafka}})
    # The first of the two bootstrap servers is down.
    return ["--log", f"kafka://127.0.0.1:{free_port()},127.0.0.1:{broker.ports[listener]}", "--config", config]


def login(mechanism="SCRAM-SHA-512", username="full", password=PASSWORD):
    return {"mechanism": mechanism, "username": username, "password": password}


@pytest.mark.parametrize("way", ["TLS gzip", "MUTUAL snappy", "SCRAM-SHA-512 zstd", "PLAIN none"])
def test_each_way_of_connecting_carries_records(broker, prefix, write, start, way):
    how, compression = way.split()
    settings = {"TLS": {}, "MUTUAL": {"tls": {"cert_file": str(broker.folder / "client.pem")}}}.get(
        how, {"sasl": login(how)}
    )
    feed(broker, prefix, "c", timeline := flapping(1))
    start(
        "detect",
        *secured(broker, prefix, write, "SASL" if "sasl" in settings else how, compression=compression, **settings),
    )
    assert_exactly(broker, prefix, "c", timeline)


def test_bad_input_names_its_cause(broker, prefix, write, kafka_flags):
    assert "no broker answers" in refusal("detect", "--log", f"kafka://127.0.0.1:{free_port()}")
    assert "not trusted" in refusal("detect", *secured(broker, prefix, write, "TLS", tls={"ca_file": None}))
    wrong = refusal("detect", *secured(broker, prefix, write, "SASL", sasl=login(password="n0t-the-password")))
    assert "authentication failed" in wrong and "n0t-the" not in wrong
    admin = broker.admin()
    admin.create_topics([NewTopic(f"{prefix}.events.wide", 3)])[f"{prefix}.events.wide"].result()
    assert "has 3 partitions" in refusal("detect", "--cluster", "wide", *kafka_flags)
    assert "has 3 partitions" in refusal("replay", *kafka_flags[1:])


def test_forbidden_creation_says_what_to_create_and_the_documented_acls_suffice(plane, broker, prefix, write, start):
    flags = [
        "--kubeconfig",
        plane.kubeconfig(),
        *secured(broker, prefix, write, "SASL", sasl=login(username="limited")),
    ]
    error = refusal("run", *flags)
    assert f"--create --topic {prefix}.events.lab --partitions 1" in error and "retention.ms=1209600000" in error
    rights = [(ResourceType.TOPIC, op) for op in (AclOperation.READ, AclOperation.WRITE, AclOperation.CREATE)]
    rights += [(ResourceType.GROUP, AclOperation.READ), (ResourceType.TRANSACTIONAL_ID, AclOperation.WRITE)]
    admin = broker.admin()
    acls = [
        AclBinding(kind, f"{prefix}.", ResourcePatternType.PREFIXED, "User:limited", "*", op, AclPermissionType.ALLOW)
        for kind, op in rights
    ]
    for grant in admin.create_acls(acls).values():
        grant.result()
    run = start("run", *flags).ready()
    blip(plane)
    assert run.wait_records(rule="master-taint-missing")


def test_a_log_of_the_first_release_is_taken_over_with_the_same_ids(broker, prefix, log_flags, write, start):
    """On Kafka too: the same records at the same offsets, as a broker would hold them."""
    old = write("log.db", gzip.decompress((ROOT / "tests/released/v1/log.db.gz").read_bytes()))
    (before,) = jsonl("status", "--log", old)
    if log_flags[1] != old:
        feed(broker, prefix, before["cluster"], Timeline(), 0, 0)
        producer = confluent_kafka.Producer({"bootstrap.servers": broker.address})
        with closing(sqlite3.connect(old)) as db:
            for topic in ("events", "violations", "checkpoints"):
                for key, value in db.execute(f"SELECT key, value FROM {topic} ORDER BY offset"):
                    producer.produce(f"{prefix}.{topic}.{before['cluster']}", value, key)
            (position,) = db.execute("SELECT value FROM meta WHERE name = 'position detect'").fetchone()
        assert producer.flush(30) == 0
        group = confluent_kafka.Consumer({"bootstrap.servers": broker.address, "group.id": f"{prefix}.detect"})
        group.commit(offsets=[TopicPartition(f"{prefix}.events.{before['cluster']}", 0, position)], asynchronous=False)
        group.close()
    detect = start("detect", *log_flags).ready()
    wait_for(lambda: jsonl("status", *log_flags)[0]["detector_lag"] == 0)
    assert before["open"] and jsonl("status", *log_flags)[0]["open"] == before["open"] and detect.alive


def test_acls_that_lack_the_silences_topic_stop_nothing_else_and_are_named(plane, broker, prefix, write, start):
    feed(broker, prefix, "lab", Timeline(b.master()), 0, 0)
    rights = [
        (ResourceType.TOPIC, f"{prefix}.{topic}.", op)
        for topic in TOPICS
        for op in (AclOperation.READ, AclOperation.WRITE)
    ]
    rights += [
        (ResourceType.GROUP, prefix, AclOperation.READ),
        (ResourceType.TRANSACTIONAL_ID, prefix, AclOperation.WRITE),
    ]
    admin = broker.admin()
    acls = [
        AclBinding(kind, name, ResourcePatternType.PREFIXED, "User:limited", "*", op, AclPermissionType.ALLOW)
        for kind, name, op in rights
    ]
    for grant in admin.create_acls(acls).values():
        grant.result()
    flags = secured(broker, prefix, write, "SASL", sasl=login(username="limited"))
    run = start("run", "--kubeconfig", plane.kubeconfig(), *flags).ready()
    said = refusal("silence", "add", "--for", "1h", "--reason", "r", "--by", "me", *flags)
    assert "cannot be stored" in said and f"{prefix}.silences.lab" in said
    blip(plane)
    run.wait_records(state="open")
    assert "watched" in streamer("status", *flags).stdout
