"""The console on a live log: it is green only when that is true, and it can store silences."""

import asyncio
import json
import re
from contextlib import aclosing
from types import SimpleNamespace

import pytest

from streamer.clock import wall_clock
from streamer.log import open_log
from streamer.log.settings import LogSettings
from streamer.model.events import NOT_LISTED, Gap, Started, Tick
from streamer.model.kinds import KINDS
from streamer.model.times import HOUR
from streamer.query.live.fleet import Fleet
from streamer.query.recording.watched_periods import Covered, Period
from streamer.web.answers import Answers, NotYet
from tests import builders as b
from tests.lab.processes import free_port, jsonl, refusal, streamer, wait_for
from tests.timeline import START, Timeline
from tests.unit.web.test_api import every, get


def store(path, timeline, start=0, name="lab"):
    async def write():
        async with aclosing(await open_log(str(path), LogSettings(), create=True)) as log:
            await timeline.write(log.cluster(name), start)

    asyncio.run(write())
    return path


def recent(*objects, ago=30_000):
    return Timeline(b.master(), b.worker(), *objects, start=wall_clock() - ago)


def text_of(page, section):
    found = re.search(rf'<section id="{section}"[^>]*>(.*?)</section>', page, re.DOTALL)
    return " ".join(re.sub("<[^>]+>", "", found[1]).split())


@pytest.fixture
def serve(start, write, tmp_path):
    def served(timeline, judge=True, **settings):
        log, address = store(tmp_path / "log.db", timeline), f"127.0.0.1:{free_port()}"
        flags = ("--config", write("config.yaml", settings))
        detector = start("detect", "--log", log, *flags).ready() if judge else None
        start("serve", log, "--web", address, *flags).wait_logged("serving")
        url = f"http://{address}"
        wait_for(lambda: get(f"{url}/api/v1/violations").status == 200)
        return SimpleNamespace(url=url, log=log, detector=detector, get=lambda path: get(url + path))

    return served


def test_an_all_clear_says_what_it_covers(serve):
    agent = b.daemonset()
    timeline = recent(agent, b.unready(b.daemon_pod(agent, "worker-0"))).wait(30)
    console = serve(timeline, rules={"pod-on-master": {"enabled": False}})
    wait_for(lambda: 'id="clear"' in console.get("/clusters/lab?since=7d").body)
    page = "".join(console.get(f"/clusters/lab/{tab}?since=7d").body for tab in ("policy", "changes", "workloads"))
    assert "2 Nodes" in text_of(page, "checked") and "Switched off in the configuration: pod-on-master" in page
    assert "This covers only" in text_of(page, "changes") and "(30.0 s)" in text_of(page, "gaps")
    assert "Ready on 0" in text_of(page, "daemonsets")
    assert "no cluster named lob" in refusal("serve", console.log, "--cluster", "lob")


def test_a_watcher_that_has_been_dead_for_days_leaves_nothing_green(serve):
    console = serve(recent(ago=72 * HOUR).wait(5))
    page = console.get("/clusters/lab").body + console.get("/clusters/lab/changes").body
    assert re.search(r"7[12] h \d+ min so far", text_of(page, "gaps")) and "covers none of this period" in page
    assert "judging unknown" in page and "good" not in page


def test_a_replaced_log_is_opened_again_and_stays_so(serve, tmp_path):
    console = serve(recent(b.pod("stray", "master-0")).wait(30))
    wait_for(lambda: console.get("/api/v1/violations").body["items"])
    console.detector.kill()
    for file in tmp_path.glob("log.db*"):
        file.unlink()
    wait_for(lambda: console.get("/api/v1/violations").status == 503)
    assert console.get("/").headers["Refresh"] == "3"
    store(console.log, recent().wait(30), name="other")
    wait_for(lambda: [each["cluster"] for each in console.get("/api/v1/clusters").body.get("items", ())] == ["other"])
    assert console.get("/api/v1/violations").body["items"] == []


def test_nothing_is_said_to_be_missing_while_the_log_is_being_read():
    answers = Answers(Fleet(None, 60, None))
    assert answers.fleet.loading
    for lookup in (answers.case, answers.incident):
        with pytest.raises(NotYet, match="still being read"):
            lookup("0123456789abcdef", 1)


def test_any_page_size_gives_the_same_changes(serve):
    timeline = recent(ago=HOUR).wait(10).put(b.worker(labels={"a": "1"})).wait(60)
    timeline.add(Tick, complete={"Node": timeline.now}).wait(1, blind=["Node"])
    timeline.audit("one", "master-0").audit("other", "master-0").wait(120, blind=["Node"])
    timeline.add(Gap, kinds=("Node",), since=timeline.now - 150_000, reason="it expired")
    timeline.objects |= {("Node", "", "master-0"): Timeline(b.master(taints=[])).objects["Node", "", "master-0"]}
    timeline.keyframe().wait(5)
    for number in range(4):
        timeline.put(b.worker(labels={"a": f"{number + 2}"})).audit("one", "worker-0").wait(100).keyframe()
    console = serve(timeline.wait(10))
    wait_for(lambda: jsonl("status", "--log", console.log)[0]["detector_lag"] == 0)
    for query in ("", "&actor=other"):
        whole = console.get(f"/api/v1/changes?limit=1000{query}").body["items"]
        assert ["one", "other"] in [each["candidates"] for each in whole]
        for limit in (1, 2):
            assert every(console, f"/api/v1/changes?cluster=lab{query}", limit) == whole


def test_a_restart_is_no_longer_than_its_bounds_and_two_stay_apart():
    timeline, covered = Timeline(b.master()).wait(100), Covered(None, Period())
    for _ in range(2):
        timeline.now += 8000
        timeline.add(Started, run="r", cluster_uid="u")
        timeline.add(Tick, blind=dict.fromkeys(KINDS, NOT_LISTED), complete=dict.fromkeys(KINDS, START + 60_000))
        timeline.wait(0.2).wait(10)
    covered.see(timeline.events)
    assert [period.length for period in covered.blind()] == ["at most 8.2 s"] * 2


def post(console, body, **headers):
    return get(f"{console.url}/api/v1/silences", json.dumps(body).encode(), Content_Type="application/json", **headers)


def test_silences_by_the_api_are_safe_against_other_sites(serve):
    console, wanted = serve(recent().wait(30), web={"allow_silences": True}), {"reason": "r", "for": "1h", "by": "me"}
    foreign = [
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "a.test"},
    ]
    assert {post(console, wanted, **headers).status for headers in foreign} == {403}
    assert get(f"{console.url}/silences", b"reason=r&for=1h", Origin="https://a.test").status == 403
    assert get(f"{console.url}/api/v1/silences", json.dumps(wanted).encode(), Content_Type="text/plain").status == 400
    for mistake in ({"for": "soon"}, {"rule": "nope"}, {"node": ""}, {"incident": "0" * 16}, {"for": "999d"}, {"x": 1}):
        assert post(console, wanted | mistake).status == 400
    assert console.get("/api/v1/silences").body["items"] == []

    added = post(console, wanted, Origin=console.url).body
    assert added["by"] == {"name": "me", "self_declared": True}
    assert every(console, "/api/v1/silences") == jsonl("silence", "list", "--log", console.log) == [added]
    assert "1 silence in force" in streamer("status", "--log", console.log).stdout
    assert get(f"{console.url}/api/v1/silences/{added['id']}", method="DELETE").body["state"] == "ended"
    assert jsonl("silence", "list", "--log", console.log) == []


def test_a_proxy_names_the_author(serve):
    console = serve(recent().wait(30), web={"allow_silences": True, "user_header": "X-Forwarded-User"})
    wanted = {"reason": "r", "for": "1h", "by": "somebody else"}
    assert post(console, wanted).status == 403
    assert post(console, wanted, X_Forwarded_User="on-call").body["by"] == {"name": "on-call", "self_declared": False}
