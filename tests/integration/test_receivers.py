"""Each sink against its real receiver."""

import json
import time

import pytest
from msgspec.structs import replace

from streamer.model.times import iso
from streamer.sinks.api import Item, SendResult
from tests.lab import receivers
from tests.lab.processes import free_port, wait_for
from tests.lab.tools import ROOT
from tests.timeline import START
from tests.unit.sinks.test_sinks import NASTY, RECORDS, TRAIL, send_all

SIEM = ROOT / "deploy/siem"


@pytest.mark.parametrize(("tls", "framing"), [(False, "newline"), (True, "octet-counting")], ids=["TCP", "TLS"])
async def test_real_rsyslog_holds_one_line_per_record(sink, tmp_path, tls, framing):
    assert (await sink("syslog", host="127.0.0.1", port=free_port()).send(TRAIL)).verdict is SendResult.RETRY
    with receivers.rsyslog(tmp_path, tls) as rsyslog:
        settings = {"tls": {"ca_file": str(rsyslog.ca)}} if tls else {}
        items = [Item.of(NASTY), *map(Item.of, RECORDS), *TRAIL]
        await send_all(sink("syslog", host="127.0.0.1", port=rsyslog.port, framing=framing, **settings), items)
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
        assert (await target.send([clash, items[0]])).each == [SendResult.REJECTED, SendResult.ACCEPTED]
        await send_all(
            sink("elasticsearch", url=opensearch.url, index="ocsf", format="ocsf", timeout_seconds=60), items
        )
        assert len(opensearch.documents("ocsf")) == len(items)

        template = json.loads((SIEM / "index-template.json").read_text())
        receivers.get_json(f"{opensearch.url}/_index_template/streamer", "PUT", template | {"data_stream": {}})
        for form in ("ecs", "ocsf"):
            stream = sink(
                "elasticsearch", url=opensearch.url, index=f"streamer-{form}", format=form, timeout_seconds=60
            )
            await send_all(stream, items)
            assert len(opensearch.documents(f"streamer-{form}")) == len(items)
        panels = [obj for obj in map(json.loads, (SIEM / "dashboard.ndjson").open()) if obj["type"] == "visualization"]
        for panel in panels:
            found = receivers.get_json(f"{opensearch.url}/streamer-ecs/_search", "POST", search_of(panel["attributes"]))
            assert all(each["buckets"] for each in found["aggregations"].values()), panel["id"]
        assert len(panels) == 5


def search_of(panel):
    """What Dashboards would ask for it."""
    query = json.loads(panel["kibanaSavedObjectMeta"]["searchSourceJSON"])["query"]["query"]
    more = {"terms": {}, "date_histogram": {"calendar_interval": "1d"}}
    aggregations = {
        each["id"]: {each["type"]: {"field": each["params"]["field"]} | more[each["type"]]}
        for each in json.loads(panel["visState"])["aggs"][1:]
    }
    return {"query": {"query_string": {"query": query}}, "aggs": aggregations}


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


async def test_every_peer_of_alertmanager_gets_each_alert_and_a_dead_one_holds_up_none(sink, tmp_path):
    (other := tmp_path / "other").mkdir()
    with receivers.alertmanager(tmp_path) as first, receivers.alertmanager(other) as second:
        target = sink("alertmanager", urls=[f"http://127.0.0.1:{free_port()}", first.url, second.url])
        outcome = await target.send([Item.of(RECORDS[0])])
        assert outcome.verdict is SendResult.ACCEPTED and outcome.reason.startswith("peer 1 of 3")
        assert len(first.alerts()) == len(second.alerts()) == 1
