"""The console's API and its guards, on a recording."""

import json
import re
import urllib.error
import urllib.request
from types import SimpleNamespace

import jsonschema
import pytest

from tests import builders as b
from tests.lab.processes import ForkedStreamer, free_port, jsonl
from tests.lab.standins import TOKEN
from tests.timeline import Timeline

PODS = [b.pod(f"p{n}", "master-0", "ml" if n % 2 else "shop") for n in range(30)]


def get(url, data=None, **headers):
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, data, headers), timeout=30)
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


def every(console, path):
    """All the pages, each held against the description."""
    described, items, after = console.get("/openapi.json").body, [], ""
    schema = described["paths"][path.partition("?")[0]]["get"]["responses"]["200"]["content"]["application/json"]
    while after is not None:
        page = console.get(f"{path}{'&' if '?' in path else '?'}limit=3&after={after}").body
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
        *(("severity=info", 0), ("rule=pod-on-master&node=master-0", 30), ("cluster=x", 0)),
        ("since=2026-06-01T10:00:12Z", 29),
    ],
)
def test_filters(console, query, number):
    assert len(every(console, f"/api/v1/violations?{query}")) == number
    assert {console.get(f"{page}?{query}").status for page in ("/", "/clusters/test")} == {200}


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
        "x=1",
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
    tones = [re.findall(r'<section id="cluster-\w+" class="card (\w+)"', str(page)) for page in pages]
    assert tones == [["critical"]] * 2 and "0 of them shown" in str(pages[1])
