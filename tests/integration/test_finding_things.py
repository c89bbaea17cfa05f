"""The search box, the tabs and the pages of objects, in real Chromium."""

from playwright.sync_api import expect

from streamer.model.times import iso
from tests import builders as b
from tests.integration.test_incident_page import served  # noqa: F401
from tests.lab.browser import PHONE, assert_accessible, browse
from tests.lab.standins import TOKEN
from tests.timeline import START, Timeline
from tests.unit.web.test_api import get


def history():
    web = b.workload("Deployment", "storefront", replicas=2)
    pods = [b.replica(web, f"storefront-{letter}", "worker-0") for letter in "ab"]
    timeline = Timeline(b.master(), b.master("master-1"), b.worker(), b.daemonset(), web, *pods).wait(600)
    timeline.delete(pods[0]).wait(60).put(b.master(taints=[]), b.master("master-1", taints=[]))
    timeline.audit("node-tuner", "master-0").audit("node-tuner", "master-1").wait(1)
    return timeline.put(b.replica(web, "storefront-c"), b.replica(web, "storefront-c", "master-0")).wait(600)


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_a_search_leads_to_a_pod_that_has_gone_its_workload_and_a_node(served):  # noqa: F811
    with browse(served(history())) as page:
        search(page, "storfront")
        expect(page.locator("#names")).to_contain_text("Deployment shop/storefront")
        search(page, "TUNER")
        expect(page.locator("#names")).to_contain_text("User node-tuner")
        search(page, "front-a")
        page.get_by_role("link", name="Pod shop/storefront-a").click()
        expect(page.locator("#live")).to_contain_text("It no longer exists")
        page.get_by_role("link", name="Deployment shop/storefront").click()
        expect(page.locator("#chart h2")).to_have_text("2 of 2 pods ready")
        assert page.locator("#chart line.critical").count() == 1
        assert_accessible(page)
        page.locator("#pods").get_by_role("link", name="master-0").click()
        expect(page.locator("#agents")).to_contain_text("has no pod here")
        assert "taint node master-0" in page.inner_text("#fix")
        search(
            page,
            get(page.url.partition("/clusters")[0] + "/api/v1/incidents?node=master-1").body["items"][0]["id"].upper(),
        )
        assert "/incidents/" in page.url


def test_every_tab_is_accessible_and_plain_and_a_past_moment_is_as_it_was(served):  # noqa: F811
    cluster = f"{served(history())}/clusters/test"
    with browse(cluster) as page:
        page.get_by_role("link", name="2 masters lost their guard").click()
        expect(page.locator("#summary")).to_contain_text("Deployment shop/storefront (1 pod)")
        assert page.locator(".lane").count() == 3
        for tab in ("", "/workloads", "/policy"):
            page.goto(cluster + tab)
            assert "`" not in page.inner_text("main")
            assert_accessible(page)
        page.goto(f"{cluster}/nodes?until={iso(START + 500)}")
        assert [cell.inner_text() for cell in page.locator("a.cell").all()] == [""] * 3
        page.goto(f"{cluster}/changes?namespace=shpo")
        assert "did you mean shop?" in page.inner_text("#live") and "The filters hide all" in page.inner_text(
            "#changes"
        )
        page.set_viewport_size(PHONE)
        assert min(each.bounding_box()["height"] for each in page.locator(".tabs a, .top button, summary").all()) >= 44


def test_signing_in_keeps_the_whole_link_and_shows_a_stranger_no_cluster(served):  # noqa: F811
    url = served(history(), web={"token": TOKEN})
    assert not any("/clusters/" in get(url + path).body for path in ("/", "/login", "/static/none"))
    with browse(f"{url}/clusters/test/changes#gaps") as page:
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#gaps")).to_be_visible()
        assert page.url.endswith("/changes#gaps")
        page.goto(f"{url}/login?wrong=1")
        expect(page.locator("h1")).to_have_text("Fleet")
        page.trouble.clear()  # the 401
