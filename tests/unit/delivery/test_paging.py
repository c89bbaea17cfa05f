"""One alert for each incident; and when a sink counts as failing."""

import pytest
from msgspec import Raw
from msgspec.structs import replace

from streamer.clock import wall_clock
from streamer.delivery.cursors import Cursor, retirements
from streamer.delivery.paging import Paging
from streamer.formats.deliveries import DELIVERY, Rejection
from streamer.model.times import iso, millis
from streamer.query.live.status import SinkStatus
from streamer.sinks.api import Item
from tests import builders as b
from tests.timeline import Timeline


def test_an_incident_pages_once_and_again_after_a_quiet_spell():
    timeline, pod = Timeline(b.master(), b.master("master-1"), b.worker()).wait(5), b.pod("p", "master-0")
    timeline.put(b.master(taints=[])).wait(1).put(b.pod("p"), pod, b.master()).wait(3 * 86400)
    timeline.put(b.master(taints=[])).wait(5).put(b.master()).delete(pod).wait(5)
    dispatcher, pages = Paging({}, {}), []
    for record in timeline.records():
        pages += [*dispatcher.due(millis(record.time)), *dispatcher.take([Item.of(record)], millis(record.time))]
    pages += dispatcher.due(timeline.now + 20_000)
    told = [page.lead and page.lead.subject.name for page in pages]
    assert told == ["master-0", "p", "master-0", None]  # the second only updates the alert, once the guard is back
    assert len({page.id for page in pages}) == 1


@pytest.mark.parametrize(("heard", "refused", "said"), [(0, 7200, ""), (0, 60, "refused"), (600, 7200, "no deliverer")])
def test_a_refusal_or_a_dead_deliverer_is_trouble(heard, refused, said):
    rejection = Rejection(sink="s", time=wall_clock() - refused * 1000, id="i", reason="r", record=Raw(b"{}"))
    trouble = SinkStatus("s", "ok", "", 0, [rejection], [], None, iso(wall_clock() - heard * 1000)).trouble(60)
    assert said in trouble and bool(trouble) == bool(said)


def test_a_sink_that_is_taken_out_is_retired_and_keeps_its_place():
    stored = {name: DELIVERY.decode(Cursor(sink=name, offsets={"violations": 7}).outgoing().value) for name in "ab"}
    (retired,) = (DELIVERY.decode(record.value) for record in retirements(stored, {"a"}))
    back = Cursor.resume("b", retired)
    assert (retired.sink, retired.retired, back.retired, back.offsets) == ("b", True, False, {"violations": 7})


def test_a_critical_overtakes_the_warnings_that_wait():
    (critical,) = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[])).wait(5).records()
    warnings = [replace(critical, id=f"w{n}", incident=f"i{n}", severity="warning") for n in range(300)]
    dispatcher = Paging({}, {})
    dispatcher.take(list(map(Item.of, warnings)), 0)
    assert len(dispatcher.due(0)) == 1
    dispatcher.take([Item.of(critical)], 0)
    assert [page.lead for page in dispatcher.due(0)] == [critical]


def test_an_alert_gains_the_author_that_is_found_later():
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[])).wait(5)
    dispatcher, pages = Paging({}, {}), []
    for record in timeline.audit("tuner", "master-0", ago=5.02).wait(9).records():
        dispatcher.take([Item.of(record)], 0)
        pages += dispatcher.due(0)
    assert [page.lead.cause.actor for page in pages] == [None, "tuner"] and pages[0].id == pages[1].id
