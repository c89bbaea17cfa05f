"""Today's code takes over from a release that is running. That release's code comes from git."""

import subprocess
import sys
from contextlib import closing

import pytest

from tests import builders as b
from tests.lab import standins
from tests.lab.processes import jsonl, wait_for
from tests.lab.tools import ROOT


@pytest.mark.long
@pytest.mark.parametrize("release", ["3b1fde9", "7f4b589", "1295a98"])
def test_open_violations_keep_their_ids_and_none_is_announced_again(
    release, plane, log_flags, prefix, start, write, tmp_path, cleanup
):
    archive = subprocess.run(["git", "archive", release, "streamer"], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)
    hook, chat = (cleanup.enter_context(closing(kind())) for kind in (standins.Receiver, standins.Slack))
    sinks = [{"name": "hook", "type": "webhook", "url": hook.url}, {"name": "chat", "type": "slack", "url": chat.url}]
    pager = cleanup.enter_context(closing(standins.PagerDuty()))
    if pages := release != "3b1fde9":
        sinks.append({"name": "pager", "type": "pagerduty", "url": pager.url, "routing_key": standins.TOKEN})
    flags = [*log_flags[:2], "--config", write("c.yaml", {"log": {"kafka": {"prefix": prefix}}, "sinks": sinks})]
    command = ("run", "--kubeconfig", plane.kubeconfig(), *flags)

    def told():
        return [(record["subject"]["name"], record["state"], record["id"]) for record in list(hook.accepted)]

    released = {"program": [sys.executable, "-P", "-m", "streamer"], "env": {"PYTHONPATH": str(tmp_path)}}
    plane.create(b.pod("before", on="master-0"))
    old = start(*command, **released).ready()
    plane.set_taints("master-1")
    wait_for(lambda: len(told()) == 2 and "master-1" in str(chat.accepted) and "before" in str(chat.accepted))
    has_incidents = release == "1295a98"
    assert all(("incident" in record) == has_incidents for record in hook.accepted)
    wait_for(lambda: len(pager.accepted) == (2 if pages else 0))
    wait_for(lambda: not any(sink["lag"] for sink in jsonl("status", *flags)[0]["sinks"]))
    assert old.stop() == 0
    opened, messages, live = told(), len(chat.accepted), {event["dedup_key"] for event in pager.accepted}

    start(*command).ready()
    plane.create(b.pod("after", on="master-0"))
    wait_for(lambda: "after" in str(chat.accepted[messages:]))
    assert len(chat.accepted) == messages + 1
    plane.set_taints("master-1", b.GUARD)
    plane.call("DELETE", "/api/v1/namespaces/shop/pods/before?gracePeriodSeconds=0")
    wait_for(lambda: len(told()) >= 5)
    assert told()[2][:2] == ("after", "open")
    assert set(told()[3:]) == {(name, "resolved", id_) for name, _, id_ in opened}
    assert jsonl("status", *flags)[0]["gap_count"] == 0
    plane.call("DELETE", "/api/v1/namespaces/shop/pods/after?gracePeriodSeconds=0")

    def resolved():
        return {event["dedup_key"] for event in list(pager.accepted) if event["event_action"] == "resolve"}

    wait_for(lambda: live <= resolved(), "the resolution of the alerts that were live")
    triggers = [event for event in pager.accepted if event["event_action"] == "trigger"]
    assert not has_incidents or {event["dedup_key"] for event in triggers} == live
