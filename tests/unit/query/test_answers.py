"""Right answers about the past: whom a story blames, and what a source is said to cover."""

import gzip
import json

import pytest

from streamer.model.events import Gap, KeyframeEnd, KeyframeStart, Listed, Started, Tick
from streamer.model.kinds import KINDS
from streamer.model.times import iso
from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer
from tests.timeline import START, Timeline, trimmed

OPEN, TAINT = b.master(taints=[]), "team=a:NoSchedule"


def cluster(*more):
    return Timeline(b.master(), b.worker(), *more).wait(10)


@pytest.fixture
def story(write):
    return lambda timeline, target, *flags: jsonl("explain", write("x", timeline.export()), target, *flags)[0][
        "sections"
    ]


def test_whoever_put_a_taint_back_is_not_the_whole_story(story):
    timeline = cluster(b.worker("w", [TAINT]), agent := b.daemonset()).put(b.worker("w")).audit("tuner", "w")
    timeline.put(b.daemon_pod(agent, "w")).wait(30).put(b.worker("w", [TAINT])).audit("on-call", "w").wait(10)
    told = story(timeline, "Node/w")
    assert told["Earlier"][0].endswith(f"taint {TAINT} removed from w by tuner")
    assert told["Author"] == ["on-call. This change only undid the earlier one."]


def test_a_change_that_broke_nothing_has_its_stored_author_even_just_before_until(story):
    timeline = cluster().put(b.worker(labels={"a": "1"})).wait(1).audit("tuner", "worker-0", ago=1.02)
    timeline.wait(9).put(b.worker(labels={"a": "2"})).wait(9)
    told = story(timeline, "Node/worker-0", "--until", iso(START + 10_500))
    assert told["Changes"] == [f"{iso(START + 10_000)}  label a=1 set on worker-0 by tuner"]
    assert "label a=1" in told["Now"]


def test_a_hold_that_ends_before_until_opens_and_no_later_change_resolves_it(write):
    timeline = cluster().put(OPEN)
    timeline.now += 60_000
    source = write("x", timeline.put(b.master()).export())
    assert [record["state"] for record in jsonl("replay", source, "--until", iso(START + 20_000))] == ["open"]


def test_the_repair_is_not_taken_for_the_cause_when_both_come_in_one_millisecond(story):
    told = story(cluster().put(OPEN, b.master()).wait(5), "Node/master-0")
    assert "removed" in told["Change"][0] and "added" in told["Repair"][0]


def lost_a_while():
    timeline = cluster().wait(1, blind=KINDS).wait(60, blind=KINDS)
    timeline.add(Gap, kinds=KINDS, since=START + 5000, reason="compacted").add(KeyframeStart, kinds=KINDS)
    timeline.add(Listed, objects=list(map(trimmed, [b.master(), b.worker(), b.pod("p", "master-0")])))
    return timeline.add(KeyframeEnd, kinds=KINDS).wait(1).wait(10)


def test_a_pod_found_by_a_relist_is_not_said_to_have_had_a_nodename_nor_the_gap_to_be_harmless(story):
    told = story(lost_a_while(), "Pod/shop/p")
    assert "was found on master-0" in told["Why there"][0] and "created with" not in str(told)
    (blind,) = told["Blind"]
    assert "may be missing" in blind and "none was lost" not in blind


@pytest.mark.parametrize(
    "command", [["replay"], ["explain", "Node/master-0"], ["report", "--out", "-"], ["export", "--out", "-"]]
)
@pytest.mark.parametrize(("since", "until"), [(-900, -800), (800, 900), (20, 50)], ids=["before", "after", "in a gap"])
def test_a_period_that_was_not_seen_is_no_all_clear(write, command, since, until):
    period = ["--since", iso(START + since * 1000), "--until", iso(START + until * 1000)]
    source = write("x", lost_a_while().export())
    if command[0] == "export":
        command = [*command[:2], source.with_name("out")]
    assert f"covers {iso(START)} to {iso(START + 82_000)}" in refusal(command[0], source, *command[1:], *period)


def test_a_period_that_was_seen_in_part_says_so(write):
    timeline = cluster().add(Started, run="r", cluster_uid="u").wait(5)
    assert "covers only" in streamer("replay", write("x", timeline.export()), "--since", iso(START - 900_000)).stderr


def test_an_export_whose_checksum_fails_tells_nothing(write):
    packed = bytearray(gzip.compress(cluster().put(OPEN).wait(5).export(), 0))
    packed[packed.index(b"worker-0")] ^= 1
    done = streamer("replay", write("x.gz", bytes(packed)), "--until", iso(START + 13_000), exits=(2,))
    assert "damaged" in done.stderr and not done.stdout
    assert "damaged" in refusal("replay", "-", stdin=bytes(packed))


def test_a_report_puts_the_open_incident_first_with_its_whole_fix_and_every_author(write):
    timeline = cluster(b.master("master-1"))
    for n in range(60):
        timeline.put(OPEN).audit(f"user-{n % 2}", "master-0").wait(5).put(b.master()).wait(3600)
    timeline.put(b.master("master-1", taints=[]))
    for n in range(30):
        timeline.put(b.pod(f"p{n}"), b.pod(f"p{n}", "master-1"))
    page = streamer("report", write("x", timeline.wait(5).export()), "--out", "-").stdout
    first = page.split("<article id=")[1]
    assert "61 incidents" in page and "kubectl taint node master-1" in first and first.count(" pod p") == 30
    assert page.count("by <b>user-0</b>") == page.count("by <b>user-1</b>") == 60


def capture(*events):
    lines = ({"time": iso(START + seconds * 1000), "type": type_, "object": obj} for seconds, type_, obj in events)
    return "\n".join(map(json.dumps, lines))


def test_a_captured_watch_is_down_from_its_error_until_it_speaks_again(write):
    listed = [(0, "ADDED", b.master()), (0, "ADDED", b.worker()), (0, "ADDED", b.pod("old", "worker-0"))]
    again = [
        (600, "ADDED", OPEN),
        (600, "ADDED", b.worker()),
        (600, "ADDED", b.pod("p", "master-0")),
        (700, "MODIFIED", b.worker()),
    ]
    source = write("capture", capture(*listed, (30, "ERROR", {"kind": "Status", "code": 410}), *again))
    assert "was not watched" in refusal(
        "replay", source, "--since", iso(START + 60_000), "--until", iso(START + 90_000)
    )
    told = jsonl("changes", source, "--pods")
    assert {row["earliest"] for row in told} == {iso(START + 30_000)}
    assert [row["verb"] for row in told] == ["gap", "update", "create"] and "appeared while" in told[-1]["summary"]


def test_the_time_that_a_watch_hung_unnoticed_is_not_covered(write):
    timeline = cluster().wait(300).add(Tick, blind={"Node": "it hung"}, complete={"Node": START + 10_000}).wait(5)
    told = streamer("check", write("x", timeline.export()), "--at", iso(START + 100_000)).stdout
    assert "This moment is uncertain" in told


def test_a_source_without_nodes_or_of_another_cluster_is_no_all_clear(write):
    pods = write("capture", capture((0, "ADDED", b.pod("p", "master-0")), (9, "ADDED", b.pod("q"))))
    assert "no list of nodes" in refusal("explain", pods, "Pod/shop/p") and jsonl("changes", pods, "--pods")
    assert "It holds: test" in refusal("replay", write("x", cluster().export()), "--cluster", "other")


def test_a_workload_whose_pod_has_gone_and_cannot_return_is_still_wrong(story):
    ingress = b.workload("Deployment", "ingress", selector={"pool": "edge"})
    timeline = cluster(edge := b.node("edge", {"pool": "edge"}), ingress, first := b.replica(ingress, "first", "edge"))
    timeline.delete(edge).wait(1).put(b.node("edge", uid="new")).wait(100).delete(first)
    timeline.put(b.replica(ingress, "second", created=iso(timeline.now))).wait(1000)
    assert sorted(story(timeline, "Deployment/shop/ingress")["Still wrong"]) == [
        "pod-fits-no-node: Pod/shop/second",
        "workload-disrupted: Deployment/shop/ingress",
    ]
