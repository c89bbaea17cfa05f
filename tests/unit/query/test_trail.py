"""`changes`, `--at`, and `explain` from the nearest keyframe."""

import asyncio
import gzip

import pytest

from streamer.log import open_log
from streamer.log.settings import LogSettings
from streamer.model.events import Gap
from streamer.model.settings import Settings
from streamer.model.times import iso
from streamer.query.trail import Trail
from streamer.rules import all_rules
from streamer.runtime.detect import DetectJob
from streamer.runtime.supervisor import Progress
from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer
from tests.lab.tools import ROOT
from tests.timeline import START, Timeline

BARE = b.master(taints=[])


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
