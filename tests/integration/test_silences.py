"""Silences in the log, on both back ends: they mute within seconds, reach the SIEM, and end with what they hid."""

import json
from contextlib import closing

from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer, wait_for
from tests.lab.standins import Receiver


def test_a_silence_mutes_a_pager_and_its_end_tells_what_is_still_open(plane, start, log_flags, write, cleanup):
    pager, siem, ocsf = (cleanup.enter_context(closing(Receiver())) for _ in range(3))
    sinks = [
        {"name": "pager", "type": "pagerduty", "url": pager.url, "routing_key": "0" * 32},
        {"name": "siem", "type": "webhook", "url": siem.url},
        {"name": "ocsf", "type": "webhook", "url": ocsf.url, "format": "ocsf"},
    ]
    own = json.loads(log_flags[3].read_text()) if len(log_flags) > 2 else {}
    flags = (*log_flags[:2], "--config", write("all.yaml", own | {"sinks": sinks}))
    run = start("run", "--kubeconfig", plane.kubeconfig(), *flags).ready()
    add = ("silence", "add", *flags, "--for", "2h", "--reason", "new disks", "--by", "on-call")
    (now,) = jsonl(*add, "--pool", "masters", "--node-labels", f"{b.HOSTNAME}=master-1")
    (later,) = jsonl(*add, "--from", now["silence"]["until"])
    assert (now["state"], later["state"]) == ("active", "scheduled")
    wait_for(lambda: len(siem.accepted) == len(ocsf.accepted) == 2)
    assert (siem.accepted[0]["silence_id"], siem.accepted[0]["by"]["name"]) == (now["id"], "on-call")
    assert "new disks" in ocsf.accepted[0]["message"] and ocsf.accepted[0]["class_uid"] == 6003

    plane.set_taints("master-1")
    (muted,) = run.wait_records(state="open")
    plane.create(b.pod("stray", "master-0"))
    wait_for(lambda: pager.accepted and len(siem.accepted) == 4)
    assert muted["incident"] not in [event["dedup_key"] for event in pager.accepted]
    assert "1 silence in force" in streamer("status", *flags).stdout

    assert "matches 1 of 2 open" in streamer(*add, "--incident", run.records()[-1]["incident"][:8]).stdout
    streamer("silence", "end", now["id"], *flags)
    wait_for(lambda: muted["incident"] in [event["dedup_key"] for event in pager.accepted])
    wait_for(lambda: siem.accepted[-1].get("action") == "ended")
    assert [each["state"] for each in jsonl("silence", "list", "--all", *flags)] == ["ended", "scheduled", "active"]
    assert "names none" in refusal(*add, "--incident", "zzz")
    assert "is empty" in refusal(*add, "--node", "") and "is empty" in refusal(*add, "--from", "")
    assert "500 characters" in refusal(*add, "--by", "x" * 501) and "UTF-8" in refusal(*add, "--node", "\udcff")
