"""A SQLite log on a real volume that is too small."""

import shutil
import sqlite3
from contextlib import closing, suppress

from streamer.log import open_log
from streamer.log.protocol import Outgoing
from streamer.log.settings import LogSettings
from tests import builders as b
from tests.lab import standins
from tests.lab.processes import jsonl, streamer, wait_for
from tests.lab.volumes import fill, small_volume


def rules_told(receiver):
    return [(record["rule"], record["state"]) for record in list(receiver.accepted)]


def test_it_drops_its_oldest_history_says_so_and_still_alerts(plane, start, write, tmp_path, cleanup):
    log = cleanup.enter_context(small_volume(tmp_path / "volume", 8)) / "log.db"
    hook = cleanup.enter_context(closing(standins.Receiver()))
    config = write("config.yaml", {"sinks": [{"name": "hook", "type": "webhook", "url": hook.url}]})
    flags = ("--kubeconfig", plane.kubeconfig(), "--log", log, "--config", config)
    run = start("run", *flags).ready()
    plane.set_taints("master-0")
    (first,) = run.wait_records(rule="master-taint-missing")
    bulk = {f"example.test/label-{number}": "x" * 60 for number in range(200)}
    plane.create(b.pod("busy", "worker-0", labels=bulk))
    for turn in range(600):  # more than the volume holds
        plane.call("PATCH", "/api/v1/namespaces/shop/pods/busy", {"metadata": {"labels": {"turn": str(turn)}}})
    plane.create(b.pod("late", on="master-1"))
    wanted = {("retention-cut-short", "open"), ("pod-on-master", "open")}
    wait_for(lambda: wanted <= set(rules_told(hook)), run.logged)
    assert "records-lost" not in str(hook.accepted)
    (disk,) = [each for each in jsonl("doctor", *flags, exits=(1,)) if each["check"] == "disk"]
    assert disk["result"] == "found"

    run.kill()
    again = start("run", *flags).ready()
    plane.set_taints("master-0", b.GUARD)
    assert again.wait_records(state="resolved")[0]["id"] == first["id"]


def test_a_start_on_a_full_volume_pages_and_the_page_is_resolved_after_a_death(plane, start, write, tmp_path, cleanup):
    folder = cleanup.enter_context(small_volume(tmp_path / "volume", 4))
    pager = cleanup.enter_context(closing(standins.PagerDuty()))
    sinks = [{"name": "pager", "type": "pagerduty", "url": pager.url, "routing_key": standins.TOKEN}]
    flags = ("--kubeconfig", plane.kubeconfig(), "--log", folder / "log.db")
    neighbour = fill(folder)
    run = start("run", *flags, "--config", write("hasty.yaml", {"sinks": sinks, "unwatched_seconds": 2}))
    page = wait_for(lambda: list(pager.accepted), run.logged)[0]
    assert "is full" in page["payload"]["custom_details"]["what"]
    assert "is full" in streamer("doctor", *flags, exits=(2,)).stdout
    run.kill()
    neighbour.unlink()
    start("run", *flags, "--config", write("config.yaml", {"sinks": sinks})).ready()
    wait_for(lambda: pager.accepted[-1]["event_action"] == "resolve")
    assert pager.accepted[-1]["dedup_key"] == page["dedup_key"]


def records(topic, number):
    return [Outgoing(topic, "k", b"x" * 10_000, "", "", "")] * number


async def test_a_log_with_history_opens_on_a_volume_that_a_neighbour_has_filled(tmp_path, cleanup):
    folder = cleanup.enter_context(small_volume(tmp_path / "volume", 16))
    log = await open_log(str(folder / "log.db"), LogSettings(), create=True)
    async with log.cluster("lab").writer("watch") as writer:
        for _ in range(20):
            await writer.commit(records("events", 30), 590)
    await log.aclose()
    fill(folder)
    cluster = (await open_log(str(folder / "log.db"), LogSettings(), create=True)).cluster("lab")
    async with cluster.writer("watch") as writer:
        await writer.commit(records("events", 30))
    first, end = await cluster.bounds("events")
    assert 0 < first <= 590 and end == 630


async def test_a_neighbour_that_leaves_some_room_does_not_cost_what_the_detector_has_yet_to_judge(tmp_path, cleanup):
    folder = cleanup.enter_context(small_volume(tmp_path / "volume", 16))
    log = await open_log(str(folder / "log.db"), LogSettings(), create=True)
    checkpoint = Outgoing("checkpoints", "k", b'{"part":0,"keyframe":40,"violations":0}', "", "", "")
    async with log.cluster("lab").writer("watch") as writer:
        await writer.commit([*records("events", 100), checkpoint], 90)
    await log.aclose()
    fill(folder)
    cluster = (await open_log(str(folder / "log.db"), LogSettings(), create=True)).cluster("lab")
    assert await cluster.bounds("events") == (40, 100)


async def test_max_size_never_takes_what_a_restart_needs(tmp_path):
    path = str(tmp_path / "log.db")
    async with (await open_log(path, LogSettings(), create=True)).cluster("lab").writer("watch") as writer:
        await writer.commit(records("events", 500), 300)
    for size, fewest, most in (("4Mi", 80, 150), ("1Mi", 300, 300)):
        cluster = (await open_log(path, LogSettings(max_size=size), create=True)).cluster("lab")
        assert fewest <= (await cluster.bounds("events"))[0] <= most


def test_a_plain_copy_of_a_log_in_use_soon_has_its_last_records_and_none_is_public(plane, start, write, tmp_path):
    log = write("old/log.db", b"")
    log.chmod(0o644)
    run = start("run", "--kubeconfig", plane.kubeconfig(), "--log", log).ready()
    plane.set_taints("master-0")
    run.wait_records()

    def copy_has_it():
        with closing(sqlite3.connect(shutil.copy(log, tmp_path / "copy.db"))) as db, suppress(sqlite3.DatabaseError):
            return db.execute("SELECT count(*) FROM violations").fetchone()[0]

    wait_for(copy_has_it, timeout=30)
    (report := write("old/report.html", "")).chmod(0o600)
    streamer("report", log, "--out", report)
    streamer("export", log, "--out", log.with_name("export.gz"))
    assert report.stat().st_mode & 0o777 == 0o600
    assert [file.name for file in log.parent.iterdir() if file.stat().st_mode & 0o007] == []
