"""The HTML report, in real Chromium."""

import json
import re

from playwright.sync_api import expect

from streamer.model.events import Gap
from tests import builders as b
from tests.lab.browser import PHONE, assert_accessible, browse, fits_the_screen
from tests.lab.processes import streamer, wait_for
from tests.timeline import AUDIT, CAPTURE, START, Timeline


def report(timeline, write):
    source = write("source", timeline.export())
    streamer("report", source, "--out", out := source.with_name("report.html"))
    return out


def test_the_demos_incident_has_its_author_ids_dates_and_fix(tmp_path):
    streamer("report", CAPTURE, "--audit-log", AUDIT, "--out", out := tmp_path / "report.html")
    with browse(out.as_uri(), viewport=PHONE) as page:
        card = page.locator("article", has_text="master-taint-missing")
        assert all(words in card.inner_text() for words in ("node-tuner", "on-call", "rollout restart"))
        assert re.search(r"2026-\d\d-\d\d \d\d:\d\d:\d\d", card.inner_text())
        link = card.locator("a.id").last
        link.click()
        assert page.url.endswith(f"#violation-{link.inner_text()}") and fits_the_screen(page)
        assert_accessible(page)


def test_close_gaps_filters_zoom_escape_and_print(write):
    timeline = Timeline(b.master(), b.worker()).wait(3600)
    for seconds, author in ((1.5, "tuner"), (580, "deployer")):
        timeline.put(b.master(taints=[])).audit(author, "master-0").wait(seconds).put(b.master()).wait(5)
    timeline.wait(9000).put(b.pod("pinned", "master-0")).wait(9000)
    with browse(report(timeline, write).as_uri()) as page:
        pinned, gaps = page.locator("#incidents article").all()
        assert "no guard for 1.5 s" in gaps.inner_text() and "no guard for 9 min 40 s" in gaps.inner_text()
        assert min(rect.bounding_box()["width"] for rect in gaps.locator("rect").all()) > 3

        page.get_by_text("Filters").click()
        page.get_by_label("Author").fill("Deployer")
        page.get_by_label("Text").fill("REMOVED")
        page.reload()
        expect(page.locator("#found article")).to_have_count(1)
        assert (
            pinned.is_hidden() and "deployer" in page.inner_text("#found") and "tuner" not in page.inner_text("#found")
        )
        assert page.locator("#overview li:visible").count() == 1 and "actor = Deployer" in page.inner_text("#filtered")

        page.get_by_role("button", name="Zoom to it").click()
        wait_for(lambda: page.locator("#overview rect:visible").bounding_box()["width"] > 900)
        page.get_by_label("Author").focus()
        page.keyboard.press("Escape")
        assert page.get_by_label("Author").is_hidden()

        page.locator("#overview a:visible").click()
        gaps.get_by_text("Timeline").click()
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert gaps.get_by_text("9 min 40 s").first.is_visible()


def test_ten_thousand_violations_a_gap_and_hostile_names(write):
    hostile = "</script><img src=x onerror=alert(1)>"
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.pod(hostile, "master-0"))
    timeline.put(*(b.pod(f"p{n}", "master-0") for n in range(10_000))).wait(5)
    out = report(timeline.add(Gap, kinds=("Pod",), since=START + 8000, reason=hostile).wait(5), write)
    assert out.stat().st_size < 1_000_000
    with browse(out.as_uri()) as page:
        assert "10,001 still open" in page.inner_text("header") and "did not fit this page" in page.inner_text(
            "article"
        )
        assert hostile in page.inner_text("#blind") and page.locator("img").count() == 0
        page.get_by_text("Filters", exact=True).click()
        page.get_by_label("Text").fill("p9876")
        expect(page.locator("#found")).to_contain_text("1 of 10001 violations match")
        assert "p9876" in page.inner_text("#found pre")
        link = page.locator("#found h3 a").get_attribute("href")
        page.get_by_label("Text").fill("onerror")
        expect(page.locator("#found h3")).to_contain_text(hostile)
        assert page.locator("img").count() == 0
    with browse(out.as_uri()) as page:
        page.goto(out.as_uri() + link)
        expect(page.locator("#found h3")).to_contain_text("p9876")
        assert_accessible(page)


def test_back_follows_the_address_an_incident_is_found_by_its_id_and_the_totals_follow(write):
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[])).wait(5).put(b.master()).wait(600)
    *_, pinned = timeline.put(b.pod("pinned", "master-0")).wait(5).records()
    with browse(report(timeline, write).as_uri()) as page:
        page.get_by_text("Filters", exact=True).click()
        page.get_by_label("Text").fill(pinned.incident)
        expect(page.locator("#found h3")).to_contain_text("pinned")
        expect(page.locator("#matching")).to_contain_text("leave 1, 1 open")
        page.locator("#found h3 a").click()
        expect(page.locator("#found")).to_be_hidden()
        page.go_back()
        expect(page.locator("#found")).to_be_visible()
        assert page.get_by_label("Text").input_value() == pinned.incident


def test_a_report_says_what_was_not_read_and_what_was_excepted(write):
    nodes = [b.master(), b.master("master-1", taints=[]), b.worker()]
    capture = write("capture", "\n".join(json.dumps({"type": "ADDED", "object": node}) for node in nodes))
    config = write("policy.yaml", {"exceptions": [{"node": "master-1", "reason": "it is being rebuilt"}]})
    page = streamer("report", capture, "--config", config, "--out", "-").stdout
    assert "0 still open" in page and "1 finding excepted" in page and re.search("No [^.]*Pod[^.]* was read", page)
