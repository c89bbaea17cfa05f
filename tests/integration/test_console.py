"""The console, in real Chromium, against a live fleet on Kafka."""

import os
import signal
import socket
from pathlib import Path

from playwright.sync_api import expect

from streamer.clock import wall_clock
from tests import builders as b
from tests.integration.test_kafka import feed
from tests.lab.broker import Broker
from tests.lab.browser import assert_accessible, browse
from tests.lab.processes import free_port, jsonl, refusal, streamer, wait_for
from tests.lab.standins import TOKEN
from tests.timeline import Timeline
from tests.unit.web.test_api import get

HOSTILE = "</script><img src=x onerror=alert(1)>"
SOON = {"timeout": 60_000}


def test_a_fault_appears_and_resolves_without_a_reload(plane, broker, prefix, write, start, tmp_path):
    stale = Timeline(b.master(), b.worker(), b.daemonset()).wait(5).put(b.pod(HOSTILE, "master-0")).wait(5)
    feed(broker, prefix, "stale", stale)
    feed(broker, prefix, "quiet", Timeline(b.master(), b.worker()).wait(5))
    settings = {
        "log": {"kafka": {"prefix": prefix}},
        "web": {"token": TOKEN},
        "sinks": [{"name": "siem", "type": "file", "path": str(tmp_path / "siem.jsonl")}],
        "rules": {"master-taint-missing": {"runbook_url": "https://wiki.example.test/masters"}},
    }
    flags, address = ("--config", write("config.yaml", settings)), f"127.0.0.1:{free_port()}"
    start(
        "watch", "--log", broker.url, *flags, "--kubeconfig", plane.kubeconfig(), "--audit-log", plane.audit_log
    ).ready()
    for role in ("detect", "deliver"):
        start(role, "--log", broker.url, *flags)
    serve = start("serve", broker.url, *flags, "--web", address).wait_logged("serving")

    with browse(f"http://{address}/") as page:
        page.trouble.clear()  # Chromium tells of the 401
        assert_accessible(page)
        page.keyboard.type(TOKEN)
        page.keyboard.press("Enter")
        lab = page.locator("#cluster-lab")
        expect(lab).to_have_class("good", **SOON)
        expect(page.locator("#cluster-stale")).to_contain_text("Ordinary pods run on", **SOON)
        expect(page.locator("#cluster-quiet")).to_contain_text("not watched")
        assert TOKEN not in page.url + str(page.context.cookies())

        page.evaluate("window.notReloaded = true")
        plane.set_taints("master-1", user="node-tuner")
        expect(lab).to_contain_text("by node-tuner", **SOON)
        assert_accessible(page)
        story = f"http://{address}{lab.locator('td p a').get_attribute('href')}"
        plane.set_taints("master-1", b.GUARD, user="on-call")
        expect(lab).to_contain_text("Nothing is open", **SOON)
        assert page.evaluate("window.notReloaded")

        page.goto(story)
        assert all(words in page.inner_text("main") for words in ("resolved", "node-tuner", "wiki.example.test"))
        assert_accessible(page)
        page.locator("#state").get_by_role("link", name="lab").click()
        page.locator(".tabs").get_by_text("Silences").click()
        expect(page.locator("#sinks")).to_contain_text("up to date", **SOON)
        page.locator(".tabs").get_by_text("Changes").click()
        expect(page.locator("#changes")).to_contain_text("on-call", **SOON)
        assert_accessible(page)
        page.get_by_text("Filters", exact=True).click()
        page.get_by_label("Author").fill("on-call")
        page.keyboard.press("Enter")
        expect(page.locator("#filtered")).to_contain_text("actor = on-call")
        assert "actor=on-call" in page.url and "node-tuner" not in page.inner_text("#changes")
        page.locator(".tabs").get_by_text("Overview").click()
        expect(page.locator("#incidents")).to_contain_text("Nothing matches")

        page.goto(f"http://{address}/clusters/stale")
        assert HOSTILE in page.inner_text("#incidents") and page.locator("img").count() == 0
        page.goto(f"http://{address}/clusters/stale/workloads")
        assert "does not tolerate" in page.inner_text("#daemonsets") and page.trouble == []
        serve.kill()
        expect(page.locator("#lost")).to_contain_text("cannot be reached", **SOON)
        page.goto("about:blank")
        page.trouble.clear()
    assert TOKEN not in serve.logged()

    assert len(streamer("status", "--log", broker.url, *flags).stdout.splitlines()) == 3
    assert [row["cluster"] for row in jsonl("changes", broker.url, *flags, "--pods")] == ["stale", "lab", "lab"]
    assert {record["cluster"] for record in jsonl("replay", broker.url, *flags)} == {"stale", "lab"}
    assert jsonl("report", broker.url, *flags, "--out", tmp_path / "report.html")[0]["violations"] == 2


def test_run_detects_while_its_console_is_frozen_and_takes_it_along(plane, start, tmp_path):
    port, flags = free_port(), ("--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db")
    assert "web.token" in refusal("run", *flags, "--web", f"0.0.0.0:{port}")
    run = start("run", *flags, "--web", f"127.0.0.1:{port}").ready().wait_logged("serving")
    console = int(Path(f"/proc/{run.child.pid}/task/{run.child.pid}/children").read_text())
    os.kill(console, signal.SIGSTOP)
    plane.set_taints("master-1")
    (opened,) = run.wait_records(state="open")
    assert opened["remedy"].endswith(" --context=lab")
    os.kill(console, signal.SIGKILL)
    wait_for(lambda: get(f"http://127.0.0.1:{port}/api/v1/violations/{opened['id']}").status == 200, run.logged)
    run.kill()
    wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)), "the console to end")


def test_the_fleet_page_through_a_brokers_outage_and_a_retired_cluster(start, tmp_path):
    timeline, address = Timeline(b.master(), b.worker(), start=wall_clock()).wait(1), f"127.0.0.1:{free_port()}"
    with Broker(tmp_path / "broker") as broker:
        for name in ("kept", "retired"):
            feed(broker, "streamer", name, timeline)
        (config := tmp_path / "config.yaml").write_text("unwatched_seconds: 3600")
        start("serve", broker.url, "--web", address, "--config", config).wait_logged("serving")
        with browse(f"http://{address}/") as page:
            expect(page.locator("tr.good")).to_have_count(2, **SOON)
            broker.process.kill()
            expect(page.locator("tr.good")).to_have_count(0, **SOON)
            assert get(f"http://{address}/api/v1/violations").status == 503
            broker.start()
            expect(page.locator("tr.good")).to_have_count(2, timeout=120_000)
            broker.delete_topic("streamer.events.retired")
            expect(page.locator("#totals")).to_contain_text("1 cluster.", **SOON)
            page.trouble.clear()  # Chromium tells of a 503
