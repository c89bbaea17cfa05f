"""An incident at 3 a.m., in real Chromium: from the alert's link to the fix, a silence, and the map."""

import gzip
import json
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from streamer.model.events import Gap
from tests import builders as b
from tests.lab.browser import PHONE, assert_accessible, browse
from tests.lab.processes import free_port, wait_for
from tests.lab.standins import TOKEN, Receiver
from tests.timeline import CAPTURE, Timeline
from tests.unit.web.test_api import get

SOON = {"timeout": 60_000}


@pytest.fixture
def served(start, write):
    def serve(source, **settings):
        address = f"127.0.0.1:{free_port()}"
        source = write("source", source.export()) if isinstance(source, Timeline) else source
        start("serve", source, "--web", address, "--config", write(f"{address}.yaml", settings)).wait_logged("serving")
        return f"http://{address}"

    return serve


def test_the_alert_its_page_and_the_api_agree_through_a_flap_on_two_masters(plane, start, tmp_path, write, cleanup):
    chat, url = cleanup.enter_context(closing(Receiver())), f"http://127.0.0.1:{free_port()}"
    sinks = [{"name": "chat", "type": "slack", "url": chat.url}]
    config = write("config.yaml", {"sinks": sinks, "external_url": url, "web": {"allow_silences": True}})
    flags = ("--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db", "--audit-log", plane.audit_log)
    run = start("run", *flags, "--config", config, "--web", url.removeprefix("http://")).ready().wait_logged("serving")
    plane.shell(f"kubectl taint node master-0 master-1 {b.MASTER}-")
    plane.create(*(b.pod(f"web-{n}", selector={b.HOSTNAME: f"master-{n}"}) for n in range(2)))
    run.wait_records(4, state="open")
    plane.set_taints("master-1", b.GUARD, user="on-call")
    plane.set_taints("master-1", user="node-tuner")
    run.wait_records(5, state="open")
    link = wait_for(lambda: re.search(rf"{url}/incidents/\w+", str(chat.accepted)))[0]

    def agree(still_open, total):
        expect(page.locator("#state")).to_contain_text(f"{still_open} of {total} open", **SOON)
        answer = get(link.replace("/incidents", "/api/v1/incidents")).body
        assert (answer["state"], answer["open"], answer["total"]) == ("open", still_open, total)

    with browse(link) as page:
        agree(4, 5)
        expect(page.locator("#summary")).to_contain_text("node-tuner", **SOON)
        page.get_by_text("Silence this incident").click()
        page.get_by_label("Reason").fill("<b>half typed")
        page.evaluate("getSelection().selectAllChildren(document.querySelector('#summary dt'))")
        plane.set_taints("master-0", b.GUARD)
        agree(3, 5)
        assert page.evaluate("getSelection().toString()") == "What"
        assert page.get_by_label("Reason").input_value() == "<b>half typed"
        assert page.evaluate("document.activeElement.name") in ("reason", None)
        wait_for(lambda: "3 of 5 violations still open" in str(chat.accepted[-1]), lambda: chat.accepted[-1], 120)

        mended = next(r for r in run.records(state="resolved") if r["node"] == "master-0")
        page.goto(f"{url}/violations/{mended['id'][:8]}")
        expect(page.locator("#incident")).to_contain_text("Its incident is not over. 3 of 5 open")
        assert page.locator("main .good").count() == 0
        page.get_by_role("link", name="See the whole incident").click()

        page.get_by_text("Silence this incident").click()
        page.get_by_label("Reason").fill("<b>on it")
        page.get_by_label("Your name").fill("on-call")
        page.get_by_label("For", exact=True).fill("1h")
        page.evaluate(
            "f = document.querySelector('#mute form'); fetch(f.action, {method: 'POST', body: new FormData(f)})"
        )
        page.get_by_role("button", name="Silence", exact=True).click()
        expect(page.locator("#silences li .tag")).to_have_text(["muted"])
        expect(page.locator("#silences")).to_contain_text("by on-call (self-declared): <b>on it")
        assert_accessible(page)
        fix = page.inner_text("#summary pre")
        assert "taint node master-1" in fix and "taint node master-0" not in fix
        plane.shell(fix)
        expect(page.locator("#state")).to_contain_text("resolved", **SOON)
        expect(page.locator("#silences li .tag")).to_have_text("covers nothing that is open")
        page.get_by_text("End it").click()
        page.locator("#silences li").get_by_label("Your name").fill("on-call")
        page.get_by_role("button", name="End the silence").click()
        expect(page.locator("#silences li")).to_contain_text(re.compile("Ended at .* by on-call"))


def test_the_map_leads_to_a_nodes_changes_and_a_waiting_pod_to_why(served):
    def node(name, zone, **more):
        return b.worker(name, labels={b.ZONE: zone}, room={"cpu": "2"}, **more)

    timeline = Timeline(b.master(), node("down", "a", ready=False), node("full", "a"), node("well", "b"))
    timeline.put(b.pod("big", "full", cpu="2"), b.pod("huge", cpu="3"), b.master(taints=[], room={"cpu": "2"}))
    for number in range(130):
        timeline.wait(1).put(node("closed", "b", cordoned=not number % 2 or number > 128))
    with browse(f"{served(timeline.wait(5))}/clusters/test/nodes") as page:
        cells = {cell.get_attribute("title"): cell.inner_text() for cell in page.locator("a.cell").all()}
        assert cells == {"master-0": "UH", "down": "D", "full": "F", "well": "", "closed": "C"}
        assert_accessible(page)
        assert page.locator(".zone h3").first.inner_text() == "a down"
        page.get_by_label("closed, cordoned").click()
        page.get_by_role("link", name="All its changes").click()
        page.wait_for_url("**/changes?node=closed")
        assert page.locator("#changes li").count() == 100 and "master-0" not in page.inner_text("#changes")
        page.get_by_role("link", name="Older changes").click()
        assert page.locator("#changes li").count() == 29
        assert "master-taint-missing" in page.locator("#values-rule").inner_html()
        page.locator(".tabs").get_by_text("Workloads").click()
        page.get_by_role("link", name="Pod/shop/huge", exact=True).click()
        expect(page.locator("#live")).to_contain_text("fits none of 5 nodes")
        assert_accessible(page)


def test_the_map_of_five_thousand_nodes_that_are_all_down_is_small(served):
    names = (f"ip-10-{n // 250}-{n % 250}-17.eu-central-1.compute.internal" for n in range(5000))
    nodes = [
        b.worker(name, labels={b.ZONE: "abc"[n % 3], b.NODEGROUP: f"p{n % 20}"}, ready=False)
        for n, name in enumerate(names)
    ]
    page = get(f"{served(Timeline(*nodes).wait(5))}/clusters/test/nodes").body
    assert len(page.encode()) < 500_000 and sum(map(int, re.findall(r"<b>(\d+) down", page.replace(",", "")))) == 5000


def test_times_that_are_bounds_or_estimates_say_so_and_an_open_timeline_goes_on(served, write):
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[])).put(b.pod("p", "master-0")).wait(60)
    timeline.now += 600_000
    timeline.add(Gap, kinds=("Node",), since=timeline.now - 600_000, reason="it expired").put(b.master()).wait(7200)
    page = get(f"{served(timeline)}/clusters/test").body
    assert "fixed after between 60.0 s and 11 min" in page
    assert re.findall(r"<span>(\d h[^<]*)</span>", page) == ["2 h 11 min"]
    lines = [json.loads(line) for line in gzip.decompress(CAPTURE.read_bytes()).splitlines()]
    untimed = write("untimed", "\n".join(json.dumps({key: line[key] for key in ("type", "object")}) for line in lines))
    assert "<time>about " in get(f"{served(untimed)}/clusters/default").body


def test_signing_in_and_out_of_two_consoles_on_one_host(served):
    timeline = Timeline(b.master(taints=[]), b.master("master-1"), b.worker()).wait(5)
    first, second = (served(timeline, web={"token": token}) for token in (TOKEN, TOKEN[::-1]))
    with browse(f"{first}/login", viewport=PHONE) as page:
        for url, token in ((first, "wrong"), (first, TOKEN), (second, TOKEN[::-1])):
            page.goto(f"{url}/login")
            page.get_by_label("Token").fill(token)
            with page.expect_navigation() as arrived:
                page.keyboard.press("Enter")
            assert arrived.value.request.method == "GET", "so that Back sends no form"
        page.goto(f"{first}/clusters/test")
        page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined})")  # as over plain HTTP
        button = page.get_by_role("button", name="Copy")
        assert button.bounding_box()["y"] < page.locator(".fix pre").bounding_box()["y"]
        button.click()
        expect(page.locator(".copy")).to_have_text("Copied")
        page.evaluate("document.execCommand = () => false")
        page.locator(".copy").click()
        expect(page.locator(".copy")).to_contain_text("Not copied")
        page.get_by_role("button", name="Sign out").click()
        page.goto(first)
        expect(page.locator("h1")).to_have_text("Sign in")
        page.trouble.clear()  # the 401s, and the other console
