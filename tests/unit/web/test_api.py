"""The console's API and its guards, on a recording."""

import json
import re
import urllib.error
import urllib.request
from types import SimpleNamespace

import jsonschema
import pytest

from streamer.model.times import iso
from tests import builders as b
from tests.lab.processes import ForkedStreamer, free_port, jsonl, streamer
from tests.lab.standins import TOKEN
from tests.timeline import START, Timeline

PODS = [b.pod(f"p{n}", "master-0", "ml" if n % 2 else "shop") for n in range(30)]


def get(url, data=None, method=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    text = response.read().decode()
    body = json.loads(text) if "json" in response.headers["Content-Type"] else text
    return SimpleNamespace(status=response.status, body=body, headers=response.headers)


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("console"), f"127.0.0.1:{free_port()}"
    timeline = Timeline(b.master(), b.worker(), b.daemonset(selector={"a": "b"})).wait(5)
    timeline.put(b.master(taints=[]), *PODS, *(b.node(f"n{n}") for n in range(7))).audit("tuner", "master-0").wait(5)
    (source := folder / "export").write_bytes(timeline.put(b.master()).delete(PODS[0]).wait(5).export())
    (folder / "config.yaml").write_text(json.dumps({"web": {"token": TOKEN}}))
    serve = ForkedStreamer(folder / "serve", "serve", source, "--web", address, "--config", folder / "config.yaml")
    serve.start().wait_logged("serving")
    url = f"http://{address}"
    yield SimpleNamespace(url=url, source=source, get=lambda path: get(url + path, Authorization=f"Bearer {TOKEN}"))
    serve.kill()


def every(console, path, limit=3):
    """All the pages, each held against the description."""
    described, items, after = console.get("/openapi.json").body, [], ""
    schema = described["paths"][path.partition("?")[0]]["get"]["responses"]["200"]["content"]["application/json"]
    while after is not None:
        page = console.get(f"{path}{'&' if '?' in path else '?'}limit={limit}&after={after}").body
        jsonschema.validate(page, schema["schema"] | {"components": described["components"]})
        items, after = items + page["items"], page["next"]
    return items


def test_lists_are_what_the_commands_print(console):
    assert every(console, "/api/v1/changes?cluster=test") == jsonl("changes", console.source)
    assert every(console, "/api/v1/coverage?cluster=test") == jsonl("coverage", console.source)
    replayed = {
        record["id"]: record["state"] for record in jsonl("replay", console.source) if record["state"] != "attributed"
    }
    listed = every(console, "/api/v1/violations")
    assert {record["id"]: record["state"] for record in listed} == replayed and len(listed) == 31
    assert [(each["cluster"], each["healthy"]) for each in every(console, "/api/v1/clusters")] == [("test", False)]


@pytest.mark.parametrize(
    ("query", "number"),
    [
        *(("state=resolved", 2), ("namespace=ml&state=open", 15), ("actor=TUNER", 1), ("q=p29", 1), ("q=%25", 0)),
        *(("severity=info", 0), ("rule=pod-on-master&node=master-0", 30), ("node=worker-0", 0)),
        *(("severity=warning&severity=critical", 31), ("namespace=ml&namespace=shop", 30)),
        ("since=2026-06-01T10:00:12Z", 29),
    ],
)
def test_filters(console, query, number):
    assert len(every(console, f"/api/v1/violations?{query}")) == number
    assert {console.get(f"{page}?{query}").status for page in ("/", "/clusters/test")} == {200}


def test_incidents_are_filtered_and_paged_like_violations(console):
    listed = every(console, "/api/v1/incidents")
    assert sorted((each["state"], each["open"], each["total"]) for each in listed) == [
        ("open", 29, 30),
        ("resolved", 0, 1),
    ]
    (narrowed,) = every(console, "/api/v1/incidents?q=p29&state=open")
    whole = console.get(f"/api/v1/incidents/{narrowed['id'][:8]}").body
    assert narrowed.items() <= whole.items() and len(whole["violations"]) == whole["total"] == 30
    assert any("p29" in line for line in whole["fix"]) and not any("p0" in line for line in whole["fix"])
    assert "29 of 30 open" in console.get("/?q=p29").body and "(1 matching)" in console.get("/?q=p29").body


def test_why_and_what_is_checked_are_what_the_commands_say(console):
    target = "DaemonSet/shop/agent"
    assert console.get(f"/api/v1/why?target={target}").body["items"] == jsonl("why", console.source, target)
    assert console.get("/api/v1/why?target=Pod/shop/nobody").body["parameter"] == "target"
    said = " ".join(streamer("check", console.source, "--all", exits=(1,)).stdout.split())
    scope = console.get("/api/v1/checked").body
    assert all(line in said for line in (*scope["checked"], *scope["not_checked"], scope["not_modelled"]))


def test_a_bad_filter_keeps_its_form(console):
    reply = console.get("/clusters/test?rule=pod-on-mastr&q=p2")
    assert reply.status == 400 and "did you mean pod-on-master" in reply.body and 'value="p2"' in reply.body


def test_a_console_writes_nothing_unless_it_is_allowed_to(console):
    headers = {"Authorization": f"bearer {TOKEN}", "Content_Type": "application/json"}
    reply = get(f"{console.url}/api/v1/silences", b'{"reason":"r","for":"1h"}', **headers)
    assert reply.status == 403 and "web.allow_silences" in reply.body["error"]
    assert get(f"{console.url}/login").status == 200


def test_one_violation_has_its_story(console):
    (taint,) = every(console, "/api/v1/violations?actor=tuner")
    one, described = console.get(f"/api/v1/violations/{taint['id']}").body, console.get("/openapi.json").body
    jsonschema.validate(one, {"$ref": "#/components/schemas/ViolationWithStory", "components": described["components"]})
    assert one == taint | {"story": jsonl("explain", console.source, taint["id"])[0]}
    assert {console.get(path).status for path in ("/api/v1/violations/0", "/violations/0", "/clusters/x")} == {404}


@pytest.mark.parametrize(
    "query",
    [
        "limit=0",
        "limit=%C2%B2",
        "after=%00",
        "after=e30",
        "state=x",
        "since=soon",
        "q=%00",
        "until=9999999999-01-01",
        *("x=1", "cluster=tset", "rule=pod-on-mastr", "node=mastr-0", "q=a&q=b"),
    ],
)
def test_a_bad_parameter_is_named(console, query):
    reply = console.get(f"/api/v1/violations?{query}")
    assert (reply.status, reply.body["parameter"]) == (400, query.partition("=")[0])


def test_guards(console):
    url, bearer = console.url, {"Authorization": f"Bearer {TOKEN}"}
    refused = [get(f"{url}{path}") for path in ("/", "/api/v1/clusters", "/openapi.json", f"/?token={TOKEN}")]
    refused += [
        get(url, Authorization="Bearer no"),
        get(url, Cookie="streamer=99999999999.00"),
        get(f"{url}/login", b"token=no"),
    ]
    assert {reply.status for reply in refused} == {401}
    assert get(url, Host="rebound.example.test", **bearer).status == 403 and get(url, b"", **bearer).status == 405
    assert "default-src 'none'" in get(url, **bearer).headers["Content-Security-Policy"]


def test_a_filter_turns_no_cluster_green(console):
    pages = [console.get(path).body for path in ("/", "/?namespace=elsewhere")]
    tones = [re.findall(r'<tr id="cluster-\w+" class="(\w+)"', str(page)) for page in pages]
    assert tones == [["critical"]] * 2 and "0 of them shown" in str(pages[1])


def test_explain_and_why_at_answer_as_the_commands_do(console):
    assert [console.get("/api/v1/explain?target=pod/ml/p1").body] == jsonl("explain", console.source, "Pod/ml/p1")
    assert console.get("/api/v1/explain?target=pod/ml/none").body["parameter"] == "target"
    asked, early = "/api/v1/why?target=pod/shop/p0", iso(START + 8000)
    assert console.get(asked).status == 400, "it has been deleted since"
    assert console.get(f"{asked}&at={early}").body["items"] == jsonl(
        "why", console.source, "pod/shop/p0", "--at", early
    )
    assert console.get(f"{asked}&at=soon").status == 400
