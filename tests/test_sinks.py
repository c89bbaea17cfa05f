"""One kit for every sink, then each format against a real receiver or an independent validator."""

import json
import os
import ssl
import time

import jsonschema
import msgspec
import pytest
import standardwebhooks
import trustme
from msgspec.structs import replace
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from streamer.model.events import Change, Gap
from streamer.model.secrets import Secret
from streamer.model.times import iso
from streamer.sinks import courier, make_sink
from streamer.sinks.api import Item, Verdict
from streamer.sinks.incidents import Incident, overview
from streamer.sinks.settings import AnySink
from tests import builders as b
from tests.lab import receivers, standins
from tests.lab.processes import free_port, wait_for
from tests.lab.standins import SECRET_PATH, TOKEN
from tests.timeline import START, Timeline, trimmed

HOSTILE = (
    "<!channel> <at>all</at> [x](http://127.0.0.1:1) ``` {{DATE(0)}} |=\\\n<13>1 forged \x1b[2J\u202e " + "é" * 9000
)
TIMELINE = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[]), b.pod("p"), b.pod("p", "master-0"))
RECORDS = TIMELINE.audit("tuner", "master-0").wait(5).put(b.master()).records()
NASTY = replace(RECORDS[0], id="f" * 16, message=HOSTILE, problem=HOSTILE, remedy=HOSTILE[:200])
TRAIL = [
    Item(f"t{n}", "test", record, msgspec.json.encode(record))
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
    "alertmanager": (standins.Receiver, "", {"token": TOKEN}),
    "slack": (standins.Slack, SECRET_PATH, {}),
    "slack bot": (standins.Slack, "", {"token": TOKEN, "channel": "#ops"}),
    "teams": (standins.Teams, f"/invoke?sig=a%2F{TOKEN}", {}),
}


@pytest.fixture
async def sink():
    made = []

    def make(type_, **settings):
        settings |= {"name": "s", "type": type_.split()[0]}
        made.append(make_sink(msgspec.convert(settings, AnySink, dec_hook=lambda _, text: Secret(text))))
        return made[-1]

    yield make
    for each in made:
        await each.close()


@pytest.fixture(params=HTTP)
def pair(request, sink, cleanup):
    kind, path, settings = HTTP[request.param]
    receiver = kind()
    cleanup.callback(receiver.close)
    return sink(request.param, url=receiver.url + path, timeout_seconds=1, **settings), receiver


def one(sink, violation=RECORDS[0]):
    incident = Incident.of(violation)
    incident.add(violation)
    return [incident.first_message() if sink.audience == "chat" else Item.of(violation)]


async def send_all(sink, items):
    async def report(outcome, rejected):
        raise AssertionError(outcome)

    await courier.deliver(sink, items, report)


async def test_answers_are_classified_and_no_secret_is_repeated(pair):
    sink, receiver = pair
    table = {
        (429, (("Retry-After", "7"),)): Verdict.RETRY, (503, ()): Verdict.RETRY, (408, ()): Verdict.RETRY,
        (401, ()): Verdict.PAUSE, (404, ()): Verdict.PAUSE, (302, (("Location", "/elsewhere"),)): Verdict.PAUSE,
        (413, ()): Verdict.SPLIT, "drop": Verdict.RETRY, "hang": Verdict.RETRY,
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
    incident = Incident.of(replace(NASTY, cause=replace(NASTY.cause, summary="&" * 5000)))
    await send_all(sink(name, url=receiver.url + HTTP[name][1]), [overview([incident] * 80)])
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
        jsonschema.validate(finding, schema)
        assert finding["type_uid"] == {"open": 200401, "attributed": 200402, "resolved": 200403}[record.state]
        assert finding["finding_info"]["uid"] == record.id


async def test_a_file_survives_a_torn_line_and_an_absent_folder_is_retried(sink, write, tmp_path):
    path = write("out.jsonl", '{"torn')
    await send_all(sink("file", path=str(path)), [Item.of(RECORDS[0]), *TRAIL])
    assert [json.loads(line)["id"] for line in path.read_text().splitlines()[1:]] == [RECORDS[0].id, "t0", "t1"]
    assert (await sink("file", path=str(tmp_path / "absent/out")).send(TRAIL)).verdict is Verdict.RETRY


async def test_a_file_can_be_a_pipe(sink):
    out, into = os.pipe()
    await send_all(sink("file", path=f"/dev/fd/{into}"), [Item.of(RECORDS[0])])
    os.close(into)
    with open(out) as pipe:
        assert json.load(pipe)["id"] == RECORDS[0].id


@pytest.mark.parametrize("tls", [False, True], ids=["TCP", "TLS"])
async def test_real_rsyslog_holds_one_line_per_record(sink, tmp_path, tls):
    assert (await sink("syslog", host="127.0.0.1", port=free_port()).send(TRAIL)).verdict is Verdict.RETRY
    with receivers.rsyslog(tmp_path, tls) as rsyslog:
        settings = {"tls": {"ca_file": str(rsyslog.ca)}} if tls else {}
        items = [Item.of(NASTY), *map(Item.of, RECORDS), *TRAIL]
        await send_all(sink("syslog", host="127.0.0.1", port=rsyslog.port, **settings), items)
        wait_for(lambda: rsyslog.messages()[-1:] and rsyslog.messages()[-1]["msgid"] == "gap")
        messages = rsyslog.messages()
    assert len(messages) == len(items) and all(message["msg"].startswith("CEF:0|Streamer|") for message in messages)
    assert (messages[1]["hostname"], messages[1]["syslogseverity-text"]) == ("test", "crit")
    assert f"externalId={RECORDS[0].id} act=open" in messages[1]["msg"] and "\\|=\\\\" in messages[0]["msg"]


async def test_real_opensearch_keeps_one_document_per_record_and_a_bad_one_is_rejected_alone(sink, tmp_path):
    with receivers.opensearch(tmp_path) as opensearch:
        items, target = (
            [*map(Item.of, [*RECORDS, NASTY]), *TRAIL],
            sink("elasticsearch", url=opensearch.url, timeout_seconds=60),
        )
        for _ in range(2):
            await send_all(target, items)
        documents = {hit["_id"]: hit["_source"] for hit in opensearch.documents("streamer")}
        assert documents.keys() == {item.id for item in items}
        assert documents[f"{RECORDS[0].id}-attributed"]["user"] == {"name": "tuner"}
        clash = Item("clash", "test", RECORDS[0], b'{"subject": "no longer an object"}')
        assert (await target.send([clash, items[0]])).each == [Verdict.REJECTED, Verdict.ACCEPTED]
        await send_all(
            sink("elasticsearch", url=opensearch.url, index="ocsf", format="ocsf", timeout_seconds=60), items[:-2]
        )
        assert len(opensearch.documents("ocsf")) == len(items) - 2


async def test_real_alertmanager_fires_and_resolves(sink, tmp_path):
    with receivers.alertmanager(tmp_path) as alertmanager:
        target, opened = sink("alertmanager", url=alertmanager.url), RECORDS[0]
        await send_all(target, [Item.of(opened), Item.of(NASTY)])
        alerts = {alert["labels"]["violation_id"]: alert for alert in alertmanager.alerts()}
        assert alerts[opened.id]["labels"]["alertname"] == opened.rule and "<" not in str(
            alerts[NASTY.id]["annotations"]
        )
        blip, lasting = replace(RECORDS[-1], id=NASTY.id), replace(RECORDS[-1], time=iso(START + 600_000))
        await send_all(target, [Item.of(lasting), Item.of(blip)])
        time.sleep(0.01)
        assert [alert["labels"]["violation_id"] for alert in alertmanager.alerts()] == [blip.id], "a blip lingers"
