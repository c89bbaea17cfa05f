"""`changes`, `--at`, and `explain` from the nearest keyframe."""

import asyncio
import gzip
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from streamer.clock import wall_clock
from streamer.log import open_log
from streamer.log.protocol import Entry
from streamer.log.records import outgoing_event
from streamer.log.settings import LogSettings
from streamer.model.events import Change, Gap, KeyframeEnd, KeyframeStart, Listed
from streamer.model.kinds import KINDS
from streamer.model.objects import FIELDS
from streamer.model.settings import Settings
from streamer.model.times import iso
from streamer.query.changes.siem_trail import Trail
from streamer.rules import all_rules
from streamer.runtime.detect import DetectJob
from streamer.runtime.supervisor import Progress
from tests import builders as b
from tests.histories import random_timeline
from tests.lab.envelopes import event, lines
from tests.lab.processes import jsonl, refusal, streamer
from tests.lab.tools import ROOT
from tests.timeline import START, Timeline

BARE, DELETE = b.master(taints=[]), {"kind": "DaemonSet", "verb": "delete", "namespace": "shop"}


def story():
    timeline = (
        Timeline(b.master(), b.worker()).wait(100).keyframe().wait(100).put(BARE, b.pod("p"), b.pod("p", "master-0"))
    )
    timeline.wait(1200).audit("tuner", "master-0", ago=1200.02).wait(100).keyframe()
    timeline.wait(100).add(Gap, kinds=("Node",), since=START + 1_550_000, reason="compacted").wait(7200).keyframe()
    return timeline.wait(100).put(b.master()).audit("on-call", "master-0").wait(100)


async def judged(timeline, path):
    cluster = (await open_log(str(path), LogSettings(), create=True)).cluster("test")
    last = (await timeline.write(cluster))[-1]
    detector = asyncio.create_task(DetectJob("test", all_rules(), Settings()).run(cluster, Progress()))
    while (await cluster.position("detect") or 0) <= last:
        assert not (await asyncio.wait([detector], timeout=0.01))[0], detector.exception()
    detector.cancel()
    await asyncio.wait([detector])
    return cluster


@pytest.fixture
async def log(tmp_path):
    await judged(story(), tmp_path / "log.db")
    return tmp_path / "log.db"


def test_changes(log, write):
    def told(*arguments, **options):
        return [(row["verb"], row["actor"]) for row in jsonl("changes", *arguments, **options)]

    whole = [("update", "tuner"), ("gap", None), ("update", "on-call")]
    assert told(log) == told(write("export", story().export())) == told("no/master-0", env={"STREAMER_LOG": str(log)})
    assert told(log) == whole and told(log, "--pods")[1] == ("create", None)
    assert told(log, "--actor", "on-*") == whole[1:] == told(log, "--since", iso(START + 1_560_000))
    assert told(log, "--until", iso(START + 201_000)) == whole[:1], "an author that came after the period"
    assert told(log, "Pod/shop/p") == [("create", None), ("update", None)] and told(log, "Node/worker-0") == [
        ("gap", None)
    ]
    assert jsonl("changes", log)[0]["old"] == [f"taint {b.GUARD}"]
    assert "is Node/nope" in refusal("changes", log, "Node/nope")


def test_a_question_about_one_user_says_how_many_changes_have_no_known_author(log):
    assert "unknown" not in streamer("changes", log, "--actor", "tuner").stderr
    asked = streamer("changes", log, "Pod/shop/p", "--actor", "tuner")
    assert "0 changes" in asked.stdout and "leaves out 2 changes whose author is unknown" in asked.stderr


def test_the_cluster_as_it_was(log):
    def at(seconds):
        return {v["rule"] for v in jsonl("check", log, "--at", iso(START + seconds * 1000), exits=(0, 1))}

    assert (at(199), at(210), at(8950)) == (set(), {"master-taint-missing", "pod-on-master"}, {"pod-on-master"})
    assert [v["rule"] for v in jsonl("check", log, exits=(1,))] == ["pod-on-master"]
    assert "uncertain" in streamer("check", log, "--at", iso(START + 1_560_000), exits=(1,)).stdout
    assert "does not cover" in refusal("coverage", log, "--at", "2020-01-01")
    assert jsonl(
        "whatif", log, "--at", iso(START + 199_000), "--node", "master-0", "--taint", f"{b.MASTER}-", exits=(1,)
    )


def test_an_id_is_told_as_a_whole_replay_tells_it(log):
    pod = next(record["id"] for record in jsonl("replay", log) if record["rule"] == "pod-on-master")
    (quick,), (whole,) = (jsonl("explain", log, pod, *flags) for flags in ([], ["--since", iso(START)]))
    assert quick == whole and quick["sections"]["Author"] == ["tuner"] and "on-call" in quick["sections"]["Repair"][0]


def test_a_log_of_the_first_release(write):
    log = write("log.db", gzip.decompress((ROOT / "tests/released/v1/log.db.gz").read_bytes()))
    removal = next(row for row in jsonl("changes", log) if "removed" in row["summary"])
    assert "master-taint-missing" in {v["rule"] for v in jsonl("check", log, "--at", removal["time"], exits=(1,))}


async def test_a_siem_gets_the_difference_wherever_its_cursor_stands(tmp_path):
    cluster = await judged(story(), tmp_path / "log.db")
    async with cluster.reader({"events": 0}) as reader:
        entries = await reader.read(0)
    offset = [entry.offset for entry in entries if entry.key == b"Node/master-0"][-1]
    await (trail := Trail(cluster)).resume(offset)
    ((_, _, told), *_) = trail.ripe(entries[offset:])
    assert (told.summary, told.new, told.actor) == (
        f"taint {b.GUARD} added to master-0",
        (f"taint {b.GUARD}",),
        "on-call",
    )


async def test_a_siem_goes_on_when_a_waiting_pod_is_bound_in_the_middle_of_a_keyframe(tmp_path):
    timeline = Timeline(b.master(), b.worker(), b.pod("late")).wait(5)
    timeline.add(KeyframeStart, kinds=KINDS, full=True, fields=FIELDS).put(b.pod("late", "worker-0"))
    timeline.add(Listed, objects=list(timeline.objects.values())).add(KeyframeEnd, kinds=KINDS, full=True)
    cluster = await judged(timeline.wait(5).put(BARE).wait(5), tmp_path / "log.db")
    async with cluster.reader({"events": 0}) as reader:
        entries = await reader.read(0)
    told = [record.summary for _, _, record in Trail(cluster).ripe(entries) if record]
    assert told == ["Pod shop/late updated on worker-0", f"taint {b.GUARD} removed from master-0"]


@pytest.mark.parametrize("seed", range(4))
def test_a_siem_gets_every_change_of_a_node_whatever_happens_during_a_keyframe(seed):
    events = random_timeline(seed, 150, upsets=True).events
    for index in reversed(range(1, len(events) - 30)):
        if type(events[index]) is KeyframeEnd:
            late = events.pop(index)
            events.insert(index + 20, replace(late, time=events[index + 19].time))
    stored = (record for each in events for record in outgoing_event(each))
    entries = [Entry("events", offset, each.key.encode(), each.value) for offset, each in enumerate(stored)]
    trail = Trail(SimpleNamespace(name="test"))
    told = [sent for _, sent, _ in trail.ripe(entries) + trail.ripe([])]
    of_nodes = [each for each in events if type(each) is Change and each.object.kind == "Node"]
    assert of_nodes and [each for each in of_nodes if each not in told] == []


def test_an_author_is_a_candidate_until_the_wait_is_over(write):
    timeline = Timeline(b.master(), b.worker(), start=wall_clock() - 60_000).wait(5).put(BARE).wait(1)
    timeline.audit("bystander", "master-0", ago=2.5)
    timeline.events[-1] = replace(timeline.events[-1], lateness=300_000)
    (row,) = jsonl("changes", write("export", timeline.wait(20).export()))
    assert (row["actor"], row["candidates"]) == (None, ["bystander"])


def test_a_name_that_comes_back_does_not_set_the_clock(write):
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.pod("db-0")).wait(5).put(BARE).wait(5)
    again = event("sts", "db-0", iso(START + 1_505_000), "create", "pods", ref={"namespace": "shop"})
    audit = write("audit.log", lines([event("tuner", "master-0", iso(START + 9980)), again]))
    assert [row["actor"] for row in jsonl("changes", write("export", timeline.export()), "--audit-log", audit)] == [
        "tuner"
    ]


def test_what_is_not_known_is_said(write):
    source = write(
        "export", Timeline(b.master(), b.worker()).wait(5, blind=["Node"]).wait(3600, blind=["Node"]).export()
    )
    assert [(row["verb"], row["earliest"]) for row in jsonl("changes", source)] == [("gap", iso(START + 5000))]
    assert "nothing later is known" in " ".join(streamer("check", source).stdout.split())


async def test_a_gap_long_after_the_opening_is_in_the_story(tmp_path):
    timeline = Timeline(b.master(), b.worker()).wait(5).put(BARE).wait(3600).wait(3600).keyframe().wait(3600)
    timeline.add(Gap, kinds=("Node",), since=timeline.now - 5000, reason="compacted").wait(60).keyframe()
    await judged(timeline.wait(3600).put(b.master()).wait(5), log := tmp_path / "log.db")
    assert "compacted" in jsonl("explain", log, timeline.records()[0].id)[0]["sections"]["Blind"][0]


def authors(write, timeline, *events):
    rows = jsonl("changes", write("export", timeline.export()), "--audit-log", write("audit.log", lines(events)))
    return [row["actor"] or row["candidates"] for row in rows]


def test_a_slow_request_is_no_skew(write):
    timeline = Timeline(b.master(), b.worker()).wait(10).put(b.workload("Deployment", "web")).wait(10)
    timeline.put(b.master(labels={"a": "b"})).wait(4).put(b.master(taints=[], labels={"a": "b"})).wait(5)
    slow = event(
        "ci", "web", iso(START + 10_000), "create", "deployments", ref={"apiGroup": "apps", "namespace": "shop"}
    )
    writes = [event(user, "master-0", iso(START + at)) for user, at in (("bob", 19_980), ("alice", 23_980))]
    assert authors(write, timeline, slow | {"requestReceivedTimestamp": iso(START + 7000)}, *writes) == [
        "ci",
        "bob",
        "alice",
    ]


def test_a_file_rules_out_nobody_whom_the_log_has(write):
    timeline = Timeline(b.master(), b.worker()).wait(10).put(BARE).audit("alice", "master-0").wait(60)
    assert authors(write, timeline, event("bob", "master-0", iso(START + 9900))) == [["alice", "bob"]]


def test_each_difference_is_told(write):
    def agent(seconds, **more):
        return b.daemonset(tolerations=[b.tolerate("a", "NoExecute", seconds)], **more)

    timeline = Timeline(b.pci(), agent(5)).wait(5).put(b.pci(taints=["compliance=none:NoSchedule"])).wait(5)
    timeline.put(agent(50)).wait(5).put(agent(50, deleted=b.OLD)).audit("dave", "agent", **DELETE).wait(70)
    timeline.delete(agent(50)).wait(70)
    assert [(row["summary"], row["actor"]) for row in jsonl("changes", write("export", timeline.export()))] == [
        (f"taint {b.PCI_GUARD} removed from pci-0; taint compliance=none:NoSchedule added to pci-0", None),
        ("template of DaemonSet shop/agent changed: tolerations set to a:NoExecute for 50 s", None),
        ("DaemonSet shop/agent marked for deletion", "dave"),
        ("DaemonSet shop/agent deleted", None),
    ]
    absent = timeline.records(required_daemonsets=[{"namespace": "shop", "name": "agent"}])[-1]
    assert (absent.rule, absent.cause.actor) == ("required-daemonset-missing", "dave")
