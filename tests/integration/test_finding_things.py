"""The search box, the tabs and the pages of objects, in real Chromium."""

from playwright.sync_api import expect

from streamer.clock import wall_clock
from streamer.model.events import Gap, Started, Tick
from streamer.model.kinds import KINDS
from streamer.model.times import iso
from streamer.model.vitals import Vitals
from tests import builders as b
from tests.integration.test_incident_page import served  # noqa: F401
from tests.integration.test_kafka import feed
from tests.lab.browser import PHONE, assert_accessible, browse
from tests.lab.processes import free_port, wait_for
from tests.lab.standins import TOKEN
from tests.timeline import START, Timeline
from tests.unit.web.test_api import get


def history(start=START):
    web = b.workload("Deployment", "storefront", replicas=2)
    pods = [b.replica(web, f"storefront-{letter}", "worker-0") for letter in "ab"]
    timeline = Timeline(b.master(), b.master("master-1"), b.worker(), b.daemonset(), web, *pods, start=start)
    timeline.wait(600)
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


def test_an_overview_names_workloads_and_ages_and_tells_each_gap_once_with_its_reason(served):  # noqa: F811
    timeline = history(wall_clock() - 3_600_000).add(Started, run="first", cluster_uid="u").wait(5).wait(10)
    timeline.now += 40_000
    timeline.add(Started, run="first", cluster_uid="u").wait(5).wait(20)
    for kind in KINDS:
        timeline.add(Gap, kinds=(kind,), since=timeline.now - 9000, reason="the server no longer has the changes")
    cluster = f"{served(timeline.wait(5))}/clusters/test"
    with browse(cluster) as page:
        assert "Deployment shop/storefront (1 pod)" in page.inner_text("#incidents")
        moment = page.locator("#incidents time").first
        assert moment.inner_text().endswith(" ago") and moment.get_attribute("title").endswith(" UTC")
        page.goto(f"{cluster}/changes")
        rows = page.locator("#gaps li").all_inner_texts()
        assert len(rows) == 3 and "was stopped" in rows[0] and "could not write to its log" in rows[1]
        assert "any kind may be missing: the server no longer has the changes" in rows[2]
        page.goto(cluster.replace("clusters/test", "incidents/abc"))
        assert "too short for an id" in page.inner_text("main")
        page.trouble.clear()  # the 404


def test_the_fleet_sorts_and_a_dead_zone_is_not_green(broker, prefix, write, start):
    for name, down in (("calm", 0), ("dark", 5), ("dim", 1)):
        timeline = Timeline(b.master(), b.worker(), start=wall_clock())
        feed(broker, prefix, name, timeline.add(Tick, vitals=Vitals(60, down, 0, 0)))
    config = write("config.yaml", {"log": {"kafka": {"prefix": prefix}}, "unwatched_seconds": 3600})
    address = f"127.0.0.1:{free_port()}"
    start("serve", broker.url, "--web", address, "--config", config).wait_logged("serving")
    wait_for(lambda: get(f"http://{address}/api/v1/violations").status == 200)
    with browse(f"http://{address}/") as page:
        expect(page.locator("tbody tr")).to_have_class(["warning", "good", "good"], timeout=60_000)
        for column, order in (("Nodes down", ["dark", "dim", "calm"]), ("Cluster", ["calm", "dark", "dim"])):
            page.get_by_role("link", name=column, exact=True).click()
            expect(page.locator("tbody th")).to_have_text(order)
        assert page.locator("svg.spark").count() == 3
        assert_accessible(page)


def test_the_demo_has_something_on_every_page(start):
    address = f"127.0.0.1:{free_port()}"
    start("demo", "--web", address).wait_logged("serving")
    pages = {
        "": "Deployment shop/checkout (2 pods)",
        "/nodes": "north-1a",
        "/workloads": "Pod/shop/search",
        "/changes": "node-tuner",
        "/policy": "house/reports-away-from-payments",
        "/silences": "It is being rebuilt",
        "/Deployment/shop/checkout": "6 of 6 pods ready",
        "/Node/master-1": "shop/checkout",
        "/why": "disk=ssd",
    }
    with browse(f"http://{address}/") as page:
        for path, words in pages.items():
            page.goto(f"http://{address}/clusters/default{path}")
            assert words in page.inner_text("main"), path
