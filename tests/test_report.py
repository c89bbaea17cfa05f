"""The HTML report, in real Chromium."""

import asyncio
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from streamer.log import open_log
from streamer.log.settings import LogSettings
from tests import builders as b
from tests.lab import tools
from tests.lab.processes import streamer
from tests.test_replay import AUDIT, CAPTURE
from tests.timeline import Timeline


@contextmanager
def browse(file):
    """Fails on any console message, error, dialog or request beyond the file itself."""
    trouble = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tools.debian("chromium"), args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 1240, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request))
        page.goto(file.as_uri())
        yield page
        browser.close()
    assert not trouble


def test_incidents_timeline_clicks_zoom_and_filters(tmp_path):
    streamer("report", CAPTURE, "--audit-log", AUDIT, "--out", out := tmp_path / "report.html")
    with browse(out) as page:
        assert page.locator("article").count() == 1 and "node-tuner" in page.inner_text("article")
        assert page.locator(".lane .name").all_inner_texts() == ["Node/master-1"]
        page.locator(".track .change").last.click()
        assert "on-call" in page.inner_text("#detail") and f"+ taint {b.GUARD}" in page.inner_text("#detail")
        width = page.locator(".track .gap").bounding_box()["width"]
        page.click("#zoom-in")
        assert page.locator(".track .gap").bounding_box()["width"] > 2 * width and page.locator(".track .pod").count()
        page.check("#only-open")
        assert page.locator(".track .bar").count() == 1
        page.fill("#search", "no such thing")
        assert page.locator(".lane").count() == 0


def test_ten_thousand_violations_a_blind_period_and_hostile_names(tmp_path):
    hostile = '</script><img src="//127.0.0.1:1/x" onerror="alert(1)">'
    timeline = Timeline(b.master(), b.worker()).wait(5, blind=["Pod"]).wait(5).put(b.pod(hostile, "master-0"))
    for n in range(10_000):
        timeline.now += 20
        timeline.put(b.pod(f"p{n}", "master-0"))

    async def write_log():
        await timeline.wait(5).write(
            (await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)).cluster("big")
        )

    asyncio.run(write_log())
    streamer("report", tmp_path / "log.db", "--out", out := tmp_path / "report.html")
    with browse(out) as page:
        assert "10,001 violations" in page.inner_text("header") and page.locator("*").count() < 1500
        assert page.locator(".track .blind").count() == 1
        page.fill("#search", "onerror")
        page.click(".track .bar")
        assert hostile in page.inner_text("#detail") and page.locator("img").count() == 0
