"""One kit for every sink, and formats against independent validators."""

import json
import os
import ssl

import jsonschema
import pytest
import standardwebhooks
import trustme
from msgspec.structs import replace
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from streamer.delivery import retry
from streamer.delivery.announcements import Announcement, overview
from streamer.formats import events
from streamer.formats.changes import ChangeRecord, Departure
from streamer.model.events import Change, Gap
from streamer.model.times import iso
from streamer.sinks.api import NO_LINKS, Item, Links, Page, SendResult
from streamer.sinks.documents import render
from tests import builders as b
from tests.lab import standins
from tests.lab.standins import SECRET_PATH, TOKEN
from tests.lab.tools import ROOT
from tests.timeline import START, Timeline, trimmed

HOSTILE = (
    "<!channel> <at>all</at> [x](http://127.0.0.1:1) ``` {{DATE(0)}} |=\\\n<13>1 forged \x1b[2J\u202e " + "é" * 9000
)
TIMELINE = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[]), b.pod("p"), b.pod("p", "master-0"))
RECORDS = TIMELINE.audit("tuner", "master-0").wait(5).put(b.master()).records()
NASTY = replace(RECORDS[0], id="f" * 16, message=HOSTILE, problem=HOSTILE, remedy=HOSTILE[:200])
TOLD = ChangeRecord(
    time=iso(START),
    cluster="test",
    verb="update",
    object=None,
    summary="label app=a set on worker-0",
    new=("label app=a",),
    actor="tuner",
    source_ip="192.0.2.10",
)
TRAIL = [
    Item(f"t{n}", "test", record, events.encode(record), None if n else TOLD)
    for n, record in enumerate(
        [
            Change(
                time=START, verb="update", object=trimmed(b.worker(labels={"app": "a", "app.kubernetes.io/name": "b"}))
            ),
            Gap(time=START, since=START, kinds=("Pod",), reason="compacted"),
        ]
    )
]
HTTP = {
    "splunk": (standins.Splunk, "", {"token": TOKEN}),
    "elasticsearch": (standins.Bulk, "", {"api_key": TOKEN}),
    "webhook": (standins.Receiver, SECRET_PATH, {"token": TOKEN}),
    "otlp": (standins.Otlp, "", {"headers": {"Authorization": f"Bearer {TOKEN}"}}),
    "alertmanager": (standins.Receiver, "", {"token": TOKEN}),
    "pagerduty": (standins.PagerDuty, "", {"routing_key": TOKEN}),
    "slack": (standins.Slack, SECRET_PATH, {}),
    "slack bot": (standins.Slack, "", {"token": TOKEN, "channel": "#ops"}),
    "teams": (standins.Teams, f"/invoke?sig=a%2F{TOKEN}", {}),
}


@pytest.fixture(params=HTTP)
def pair(request, sink, cleanup):
    kind, path, settings = HTTP[request.param]
    receiver = kind()
    cleanup.callback(receiver.close)
    return sink(request.param, url=receiver.url + path, timeout_seconds=1, **settings), receiver


def one(sink, violation=RECORDS[0]):
    incident = Announcement.of(violation)
    incident.add(violation)
    forms = {"chat": incident.first_message(sink.links), "incident pager": Page("incident", violation)}
    return [forms.get(sink.audience) or Item.of(violation)]


async def send_all(sink, items):
    async def report(outcome, rejected):
        raise AssertionError(outcome)

    await retry.deliver(sink, items, report)


async def test_answers_are_classified_and_no_secret_is_repeated(pair):
    sink, receiver = pair
    table = {
        (429, (("Retry-After", "7"),)): SendResult.RETRY, (503, ()): SendResult.RETRY, (408, ()): SendResult.RETRY,
        (401, ()): SendResult.PAUSE, (404, ()): SendResult.PAUSE,
        (302, (("Location", "/elsewhere"),)): SendResult.PAUSE,
        (413, ()): SendResult.SPLIT, "drop": SendResult.RETRY, "hang": SendResult.RETRY,
    }  # fmt: skip
    for answer, verdict in table.items():
        receiver.failing = answer if isinstance(answer, str) else (answer[0], dict(answer[1]))
        outcome = await sink.send(one(sink))
        assert (outcome.verdict, outcome.retry_after) == (verdict, 7 * (answer[0] == 429)), answer
        assert "s3cr3t" not in sink.scrub(outcome.reason)
    assert {request.path for request in receiver.requests} == {receiver.requests[0].path}, "no redirect was followed"


async def test_hostile_text_stays_within_the_receivers_limits(pair):
    sink, receiver = pair
    await send_all(sink, one(sink, NASTY))
    assert receiver.accepted and not receiver.breaches
    if sink.audience != "siem":
        assert not any(bad in receiver.requests[0].body.decode() for bad in ("\\u001b", "\u202e", "\\u202e"))


@pytest.mark.parametrize("name", ["slack", "teams"])
async def test_the_largest_overview_fits(sink, cleanup, name):
    receiver = HTTP[name][0]()
    cleanup.callback(receiver.close)
    incident = Announcement.of(replace(NASTY, cause=replace(NASTY.cause, summary="&" * 5000)))
    await send_all(sink(name, url=receiver.url + HTTP[name][1]), [overview([incident] * 80, NO_LINKS)])
    assert receiver.requests[0].path == HTTP[name][1] and not receiver.breaches


async def test_a_private_ca_and_a_proxy(sink, cleanup, write):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    secure, proxy = standins.Receiver(context), standins.Receiver()
    cleanup.callback(secure.close)
    cleanup.callback(proxy.close)
    item = [Item.of(RECORDS[0])]
    assert "certificate verify failed" in (await sink("webhook", url=secure.url).send(item)).reason
    await send_all(
        sink("webhook", url=secure.url, tls={"ca_file": str(write("ca.pem", authority.cert_pem.bytes()))}), item
    )
    await send_all(sink("webhook", url="http://127.0.0.1:1/behind", proxy=proxy.url), item)
    assert secure.accepted == proxy.accepted and proxy.requests[0].path == "http://127.0.0.1:1/behind"


async def test_webhook_signatures_and_ocsf_pass_independent_validators(sink, cleanup):
    receiver, secret = standins.Receiver(), "whsec_c3RyZWFtZXItdGVzdC1rZXktMzItYnl0ZXMtbG9uZw=="
    cleanup.callback(receiver.close)
    await send_all(sink("webhook", url=receiver.url, secret=secret, format="ocsf"), list(map(Item.of, RECORDS)))
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0")).get_class_schema(
        "detection_finding", profiles=["security_control"]
    )
    for request, record in zip(receiver.requests, RECORDS, strict=True):
        finding = standardwebhooks.Webhook(secret).verify(request.body, dict(request.headers))
        jsonschema.Draft202012Validator(schema).validate(finding)
        assert finding["type_uid"] == {"open": 200401, "attributed": 200402, "resolved": 200403}[record.state]
        assert finding["finding_info"]["uid"] == record.id


async def test_a_file_survives_a_torn_line_and_an_absent_folder_is_retried(sink, write, tmp_path):
    path = write("out.jsonl", '{"torn')
    await send_all(sink("file", path=str(path)), [Item.of(RECORDS[0]), *TRAIL])
    assert [json.loads(line)["id"] for line in path.read_text().splitlines()[1:]] == [RECORDS[0].id, "t0", "t1"]
    assert (await sink("file", path=str(tmp_path / "absent/out")).send(TRAIL)).verdict is SendResult.RETRY


async def test_a_file_can_be_a_pipe(sink):
    out, into = os.pipe()
    await send_all(sink("file", path=f"/dev/fd/{into}"), [Item.of(RECORDS[0])])
    os.close(into)
    with open(out) as pipe:
        assert json.load(pipe)["id"] == RECORDS[0].id


async def test_every_sink_links_to_the_console(pair):
    sink, receiver = pair
    sink.links = Links("https://streamer.example.test/")
    await send_all(sink, one(sink))
    page = f"violations/{RECORDS[0].id}" if sink.audience == "siem" else f"incidents/{RECORDS[0].incident}"
    assert f"https://streamer.example.test/{page}" in receiver.requests[0].body.decode()
    assert not receiver.breaches


@pytest.mark.parametrize(
    ("name", "answer", "said"),
    [
        ("teams", (400, {"error": {"code": "WorkflowTriggerIsNotEnabled"}}), "switched off"),
        ("slack", (410, "channel_is_archived"), "is archived"),
        ("slack bot", (200, {"ok": False, "error": "is_archived"}), "#ops is archived"),
        ("pagerduty", (400, {"errors": ["Invalid routing key"]}), "routing key"),
    ],
)
async def test_a_receiver_that_is_switched_off_pauses_its_sink(sink, cleanup, name, answer, said):
    receiver = standins.Receiver()
    receiver.take = lambda request, half: answer
    cleanup.callback(receiver.close)
    target = sink(name, url=receiver.url + HTTP[name][1], **HTTP[name][2])
    outcome = await target.send(one(target))
    assert outcome.verdict is SendResult.PAUSE and said in outcome.reason


def test_a_change_has_its_author_in_each_format_and_keeps_its_fields(sink):
    native, ecs, ocsf = (json.loads(render(TRAIL[0], form, NO_LINKS)) for form in ("native", "ecs", "ocsf"))
    assert (native["actor"], ecs["user"]["name"], ocsf["actor"]["user"]["name"]) == ("tuner",) * 3
    assert native["source_ip"] == ecs["source"]["ip"] == ocsf["src_endpoint"]["ip"] == "192.0.2.10"
    own = json.loads(TRAIL[0].json)
    assert own.items() <= native.items() and own.items() <= ocsf.items()
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0")).get_class_schema("api_activity")
    jsonschema.validate({key: value for key, value in ocsf.items() if key in schema["properties"]}, schema)
    line = sink("syslog", host="h", framing="newline").frame(TRAIL[0]).decode()
    assert line.startswith("<") and line.count("\n") == 1 and "suser=tuner src=192.0.2.10" in line


def test_a_departure_is_a_deletion_in_each_formats_own_terms(sink):
    change = Change(time=START, verb="update", object=trimmed(b.going(b.pod("p", "worker-0"), iso(START))))
    went = Departure(how="tainted", summary="was evicted by a taint", node="worker-0", actor="tuner", via="controller")
    item = Item("t", "test", change, events.encode(change), replace(TOLD, departure=went))
    native, ecs, ocsf = (json.loads(render(item, form, NO_LINKS)) for form in ("native", "ecs", "ocsf"))
    assert (native["departure"]["how"], native["departure"]["actor"]) == ("tainted", "tuner")
    assert (ecs["event"]["type"], ecs["event"]["action"]) == (["deletion"], "pod-tainted")
    assert (ecs["user"]["name"], ecs["host"]["name"]) == ("tuner", "worker-0")
    assert (ocsf["type_uid"], ocsf["api"]["operation"], ocsf["actor"]["user"]["name"]) == (600304, "tainted", "tuner")
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0")).get_class_schema("api_activity")
    known = {key: value for key, value in ocsf.items() if key in schema["properties"]}
    jsonschema.validate(known, schema)
    line = sink("syslog", host="h", framing="newline").frame(item).decode()
    assert all(part in line for part in ("|pod-tainted|", "dhost=worker-0", "sproc=controller", "suser=tuner"))


async def test_own_headers_go_out_and_stay_secret(sink, cleanup):
    receiver = standins.Receiver()
    cleanup.callback(receiver.close)
    made = sink("webhook", url=receiver.url, headers={"X-Scope-OrgID": "tenant-seven"})
    await send_all(made, one(made))
    assert receiver.requests[0].headers["X-Scope-OrgID"] == "tenant-seven"
    assert made.scrub("no such tenant-seven") == "no such [secret]"
    for headers, url in (
        ({"A": "b\r\nC: d"}, receiver.url),
        ({"A b": "c"}, receiver.url),
        ({"A": "b"}, "http://x.test"),
    ):
        with pytest.raises(ValueError, match="header"):
            sink("webhook", url=url, headers=headers)


async def test_otlp_follows_the_conventions_and_does_not_repeat_a_partial_success(sink, cleanup):
    receiver = standins.Otlp()
    cleanup.callback(receiver.close)
    made = sink("otlp", url=receiver.url)
    await send_all(made, [Item.of(RECORDS[0]), *TRAIL])
    violation, change, gap = receiver.accepted
    assert receiver.requests[0].path == "/v1/logs"
    assert (violation.severity_number, change.event_name, gap.time_unix_nano) == (17, "streamer.change", START * 10**6)
    assert {each.key: each.value.string_value for each in change.attributes}["k8s.node.name"] == "worker-0"
    receiver.partial = {"rejectedLogRecords": "1", "errorMessage": "too old"}
    outcome = await made.send(TRAIL)
    assert outcome.verdict is SendResult.REJECTED and "1 of a batch of 2" in outcome.reason


def test_each_native_record_has_a_type_a_timestamp_and_a_schema():
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/sink-record.v1.json").read_text()))
    records = [json.loads(render(item, "native", NO_LINKS)) for item in [Item.of(RECORDS[0]), *TRAIL]]
    assert [record["type"] for record in records] == ["violation", "change", "gap"]
    assert [record["timestamp"] for record in records] == [RECORDS[0].time, iso(START), iso(START)]
    for record in records:
        schema.validate(record)
        assert not schema.is_valid({key: value for key, value in record.items() if key != "timestamp"})
