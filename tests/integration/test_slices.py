"""A period of either log."""

import asyncio
import gzip

from streamer.log import open_log
from streamer.log.settings import KafkaSettings, LogSettings
from streamer.model.times import iso
from tests import builders as b
from tests.lab.processes import jsonl, refusal, wait_for
from tests.timeline import START, Timeline


def test_a_slice_of_either_log_replays_and_exports_to_the_same_records(log_flags, prefix, start, tmp_path):
    timeline = Timeline(
        b.master(), b.worker(), b.pod("homeless", selector={b.MASTER: ""}, why="no node", created=iso(START))
    )
    for n in range(6):
        timeline.wait(20).put(b.master(taints=[]), b.pod(f"p{n}", "master-0")).wait(1).keyframe().wait(9).put(
            b.master()
        )

    async def write_log():
        log = await open_log(str(log_flags[1]), LogSettings(kafka=KafkaSettings(prefix=prefix)), create=True)
        await timeline.wait(5).write(log.cluster("test"))

    asyncio.run(write_log())
    start("detect", *log_flags)
    wait_for(lambda: len(jsonl("status", *log_flags)[0]["open"]) == 6)
    since, until, source = iso(START + 82_000), iso(START + 142_000), log_flags[1:]
    wanted = [record for record in jsonl("replay", *source) if since <= record["time"] <= until]
    assert len(wanted) == 8 and jsonl("replay", *source, "--since", since, "--until", until) == wanted
    (written,) = jsonl("export", *source, "--since", since, "--until", until, "--out", out := tmp_path / "slice.gz")
    assert written["records"] < len(timeline.events) / 2, "it began at the nearest keyframe"
    assert jsonl("replay", out) == wanted
    assert "does not tolerate" in str(jsonl("explain", source[0], "Pod/shop/homeless", *source[1:]))

    lines = gzip.decompress(out.read_bytes()).splitlines(keepends=True)
    out.write_bytes(b"".join(lines[:-3]))
    assert "cut off" in refusal("replay", out)
    out.write_bytes(b"".join(lines).replace(b'"schema":1', b'"schema":2', 1))
    assert "format version 2" in refusal("replay", out)


def test_evidence_under_another_policy_knows_how_a_pod_came_to_the_pool_before_the_period(start, write, tmp_path):
    agent, log = b.daemonset(tolerations=[]), tmp_path / "log.db"
    timeline = Timeline(b.pci(), b.master(), b.worker(), agent).wait(10).put(b.pci(taints=())).wait(5)
    timeline.put(b.daemon_pod(agent, "pci-0")).wait(5).put(b.pci()).wait(30).keyframe().wait(30)
    timeline.put(b.master(taints=[])).wait(5)  # once this is open, the checkpoint has been stored

    async def write_log():
        await timeline.write((await open_log(str(log), LogSettings(), create=True)).cluster("t"))

    asyncio.run(write_log())
    start("detect", "--log", log)
    wait_for(lambda: jsonl("status", "--log", log)[0]["open"])
    asked = ("--pool", "pci", "--config", write("policy.yaml", {"pools": [b.PCI]}), "--since", iso(START + 60_000))
    verdict, *rows = jsonl("evidence", log, *asked, exits=(1,))
    assert verdict["verdict"] == "breached" and [row["allowed"] for row in rows if row["type"] == "pod"] == [False]
