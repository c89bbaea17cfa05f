"""The deliver role, as a process, on both logs."""

import asyncio
import json
import re
import shlex
import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from streamer.log import open_log
from streamer.log.settings import KafkaSettings, LogSettings
from tests import builders as b
from tests.lab import receivers, standins
from tests.lab.processes import free_port, jsonl, refusal, streamer, wait_for
from tests.lab.standins import SECRET_PATH, TOKEN
from tests.timeline import AUDIT, CAPTURE, Timeline


@pytest.fixture
def receiver(cleanup):
    def make(kind=standins.Receiver):
        made = kind()
        cleanup.callback(made.close)
        return made

    return make


@pytest.fixture
def setup(prefix, write, start, tmp_path):
    """Writes a timeline to a log and starts a detector on it. Returns the flags for `deliver`."""

    def prepare(timeline, sinks, location=tmp_path / "log.db", **more):
        kafka = {"prefix": prefix, "session_timeout_seconds": 3}
        flags = ["--log", location, "--config", write("config.yaml", {"sinks": sinks, "log": {"kafka": kafka}} | more)]
        prepare.append = lambda begin: asyncio.run(append(begin))

        async def append(begin):
            log = await open_log(str(location), LogSettings(kafka=KafkaSettings(prefix=prefix)), create=True)
            await timeline.write(log.cluster("test"), begin)

        prepare.append(0)
        start("detect", *flags)
        return flags

    return prepare


def strays(number):
    pods = [b.pod(f"p{n}", "master-0") for n in range(number)]
    timeline = Timeline(b.master(), b.worker()).wait(5).put(*pods).wait(5)
    for pod in pods[::2]:
        timeline.delete(pod)
    return timeline


def pairs(records):
    """Without repeats, in order of first arrival."""
    return list(dict.fromkeys((record["id"], record["state"]) for record in records if "rule" in record))


def test_every_record_arrives_in_order_through_failures_and_kills_and_a_dead_sink_delays_no_other(
    log_flags, setup, receiver, start
):
    hook, splunk, bulk, timeline = receiver(), receiver(standins.Splunk), receiver(standins.Bulk), strays(60)
    hook.script += [503, None, (429, {"Retry-After": "1"}), "drop", *[None] * 10, "hang"]
    splunk.script += ["half", 503, "hang", "half"]
    bulk.script += ["half", "half", "drop", "half"]
    sinks = [
        {"name": "dead", "type": "webhook", "url": f"http://127.0.0.1:{free_port()}{SECRET_PATH}"},
        {"name": "hook", "type": "webhook", "url": hook.url},
        {"name": "splunk", "type": "splunk", "url": splunk.url, "token": TOKEN, "events": True},
        {"name": "bulk", "type": "elasticsearch", "url": bulk.url},
    ]
    flags = setup(timeline, sinks, log_flags[1])
    deliver = start("deliver", *flags)
    wait_for(lambda: len(hook.requests) >= 15, deliver.logged)
    assert hook.requests[3].time - hook.requests[2].time >= 1, "Retry-After"
    deliver.kill()
    deliver.start()
    wanted = pairs(json.loads(msgspec.json.encode(timeline.records())))
    for got in (hook, splunk, bulk):
        wait_for(lambda got=got: set(pairs(got.accepted)) == set(wanted), deliver.logged)
        order = {pair: index for index, pair in enumerate(pairs(got.accepted))}
        assert all(order[key, "open"] < order[key, state] for key, state in wanted if state == "resolved")
    wait_for(lambda: len({event["id"] for event in splunk.accepted if event.get("type") == "change"}) == 90)

    def lags():
        return {sink["name"]: (sink["state"], sink["lag"]) for sink in jsonl("status", *flags)[0]["sinks"]}

    wait_for(lambda: lags() == {"dead": ("retrying", 90)} | dict.fromkeys(("hook", "splunk", "bulk"), ("ok", 0)), lags)
    assert "s3cr3t" not in deliver.logged() + streamer("status", *flags).stdout
    sent = len(hook.requests)
    assert deliver.stop() == 0
    deliver.start().ready()
    time.sleep(1)
    assert len(hook.requests) == sent, "a clean restart repeats nothing"


def test_a_refused_record_is_set_aside_and_a_refused_credential_loses_nothing(setup, receiver, start):
    splunk = receiver(standins.Splunk)
    splunk.failing, splunk.poison = 403, '"name":"p3"'
    flags = setup(strays(6), [{"name": "siem", "type": "splunk", "url": splunk.url, "token": TOKEN}])
    deliver = start("deliver", *flags).wait_logged("paused")
    wait_for(lambda: "siem is paused" in streamer("status", *flags).stdout)
    splunk.failing = None
    wait_for(lambda: len(pairs(splunk.accepted)) == 8)
    (rejected,) = wait_for(lambda: jsonl("status", *flags)[0]["sinks"][0]["rejected"])
    assert rejected["record"]["subject"]["name"] == "p3" and "Invalid data format" in rejected["reason"]
    assert TOKEN not in deliver.logged()


def test_routing_and_silences(setup, receiver, start):
    siem, narrow, other, slack = receiver(), receiver(), receiver(), receiver(standins.Slack)
    timeline = Timeline(b.master(), b.node("old", {b.MASTER: ""}, [b.GUARD]), b.pod("p", "master-0", "backup-1")).wait(
        5
    )
    until = (datetime.now(UTC) + timedelta(seconds=15)).isoformat()
    sinks = [
        {"name": "siem", "type": "webhook", "url": siem.url},
        {"name": "narrow", "type": "webhook", "url": narrow.url, "rules": ["pod-*"], "namespaces": ["backup-*"]},
        {"name": "other", "type": "webhook", "url": other.url, "clusters": ["prod-*"]},
        {"name": "chat", "type": "slack", "url": slack.url, "min_severity": "warning"},
    ]
    start("deliver", *setup(timeline, sinks, silences=[{"namespace": "backup-*", "reason": "agreed", "until": until}]))
    wait_for(lambda: len(siem.accepted) == 2 and narrow.accepted)
    (message,) = wait_for(lambda: slack.accepted)
    assert datetime.now(UTC).isoformat() > until and "Ordinary pods" in message["text"], "told when the silence ended"
    assert [record["rule"] for record in narrow.accepted] == ["pod-on-master"] and not other.requests


def test_a_new_channel_hears_what_is_open_and_recent_and_a_new_siem_everything(setup, receiver, start):
    siem, slack, masters = receiver(), receiver(standins.Slack), [b.master(f"master-{n}") for n in range(3)]
    timeline = Timeline(*masters, b.worker(), start=round(time.time() - 86_400) * 1000)
    timeline.wait(5).put(b.master("master-0", []), b.master("master-1", [])).wait(5).put(masters[0])
    timeline.wait(86_000).put(b.master("master-2", []), masters[2]).wait(5)
    sinks = [{"name": "siem", "type": "webhook", "url": siem.url}, {"name": "chat", "type": "slack", "url": slack.url}]
    flags = setup(timeline, sinks)
    wait_for(lambda: jsonl("status", *flags)[0]["open"])
    start("deliver", *flags)
    wait_for(lambda: len(siem.accepted) == 5 and "master-2" in str(slack.accepted))
    assert set(re.findall(r"master-\d", str(slack.accepted))) == {"master-1", "master-2"}


def test_real_alertmanager_is_told_again_after_both_have_restarted(setup, start, tmp_path):
    with receivers.alertmanager(tmp_path) as alertmanager:
        sink = {"name": "pager", "type": "alertmanager", "url": alertmanager.url, "resend_seconds": 1}
        deliver = start("deliver", *setup(strays(4), [sink]))

        def firing():
            return sorted(alert["labels"]["name"] for alert in alertmanager.alerts()) == ["p1", "p3"]

        wait_for(firing)
        deliver.kill()
        alertmanager.process.kill()
        alertmanager.process.start()
        deliver.start()
        wait_for(firing)
        time.sleep(5)  # longer than one sending lasts
        wait_for(firing)


def test_a_slack_bot_keeps_its_thread_across_a_restart(setup, receiver, start, write):
    slack, timeline = (
        receiver(standins.Slack),
        Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[])).wait(5),
    )
    flags = setup(timeline, [{"name": "bot", "type": "slack", "url": slack.url, "token": TOKEN, "channel": "#ops"}])
    deliver = start("deliver", *flags)
    wait_for(lambda: slack.accepted)
    time.sleep(1)
    deliver.kill()
    written = len(timeline.events)
    timeline.put(b.master())
    setup.append(written)
    deliver.start()
    wait_for(lambda: len(slack.accepted) == 3)
    first, update, reply = slack.accepted
    assert update["ts"] == reply["thread_ts"] == first["own_ts"] and "resolved" in update["text"] and not slack.breaches


def test_cluster_unwatched_opens_when_ticks_stop_and_resolves_after_a_restart(log_flags, setup, receiver, start):
    hook, timeline = receiver(), Timeline(b.master())
    flags = setup(timeline, [{"name": "hook", "type": "webhook", "url": hook.url}], log_flags[1], unwatched_seconds=3)
    deliver = start("deliver", *flags)
    (opened,) = wait_for(hook.as_stored)
    assert (opened["rule"], opened["state"]) == ("cluster-unwatched", "open")
    assert jsonl("status", *flags)[0]["open"] == [opened]
    deliver.stop()
    deliver.start().ready()

    def tick():
        timeline.wait(1)
        setup.append(len(timeline.events) - 1)
        return (opened["id"], "resolved") in pairs(hook.accepted)

    wait_for(tick, every=0.3)
    assert pairs(hook.accepted)[:2] == [(opened["id"], "open"), (opened["id"], "resolved")]


def test_replay_sends_only_with_deliver(receiver, write):
    hook, splunk, slack = receiver(), receiver(standins.Splunk), receiver(standins.Slack)
    sinks = [
        {"name": "hook", "type": "webhook", "url": hook.url},
        {"name": "siem", "type": "splunk", "url": splunk.url, "token": TOKEN},
        {"name": "chat", "type": "slack", "url": slack.url},
    ]
    arguments = ["replay", CAPTURE, "--audit-log", AUDIT, "--config", write("config.yaml", {"sinks": sinks})]
    records = jsonl(*arguments)
    assert not hook.requests
    hook.script += [503]
    assert jsonl(*arguments, "--deliver") == records == hook.as_stored() == splunk.as_stored()
    (message,) = slack.accepted
    assert "by node-tuner" in json.dumps(message)
    splunk.failing = 401
    assert "sink siem did not take" in refusal(*arguments, "--deliver")


def test_doctor_says_how_to_mend_each_failure(plane, receiver, write, tmp_path):
    good, locked = receiver(standins.Slack), receiver(standins.Splunk)
    sinks = [
        {"name": "chat", "type": "slack", "url": good.url},
        {"name": "siem", "type": "splunk", "url": locked.url, "token": "wrong"},
    ]
    flags = ["--config", write("config.yaml", {"sinks": sinks}), "--log", tmp_path / "log.db"]
    healthy = jsonl("doctor", "--kubeconfig", plane.kubeconfig(), "--audit-log", plane.audit_log, *flags)
    assert [found["result"] for found in healthy] == ["ok"] * 4 + ["note"] * 2 and not good.requests
    broken = jsonl(
        "doctor",
        "--send-test",
        "--kubeconfig",
        plane.kubeconfig("nobody"),
        "--audit-log",
        tmp_path / "absent",
        *flags,
        exits=(2,),
    )
    failed = {found["check"]: found["detail"] for found in broken if found["result"] == "failed"}
    assert failed.keys() == {"cluster", "audit", "sink siem"} and len(good.accepted) == 1
    assert "ClusterRole" in failed["cluster"] and "credential" in failed["sink siem"]


def test_pagerduty_has_one_alert_for_an_incident_across_a_restart_and_a_team_only_its_own(setup, receiver, start):
    pager, team = receiver(standins.PagerDuty), receiver()
    pods = [b.pod("p0", "master-0"), b.pod("p1", "master-0"), b.pod("p2", "master-0", "ml")]
    timeline = Timeline(b.master(), b.worker(), b.namespace("ml", labels={"team": "vision"})).wait(5).put(*pods).wait(5)
    sinks = [
        {"name": "pager", "type": "pagerduty", "url": pager.url, "routing_key": TOKEN},
        {"name": "team", "type": "webhook", "url": team.url, "namespace_labels": "team=vision"},
    ]
    deliver = start("deliver", *setup(timeline, sinks))
    wait_for(lambda: pager.accepted and team.accepted)
    time.sleep(1.5)
    deliver.stop()
    written = len(timeline.events)
    for pod in pods:
        timeline.delete(pod)
    setup.append(written)
    deliver.start()
    wait_for(lambda: pager.accepted[-1]["event_action"] == "resolve")
    trigger, resolve = pager.accepted
    assert trigger["dedup_key"] == resolve["dedup_key"] and not pager.breaches
    assert [(r["subject"]["name"], r["state"]) for r in team.accepted] == [("p2", "open"), ("p2", "resolved")]
    command = shlex.split(trigger["payload"]["custom_details"]["the whole story"])
    assert "pod-on-master" in streamer(*command[1:]).stdout, "it can be pasted as it is"
