"""What a silence matches, and when."""

import msgspec
import pytest

from streamer.delivery.digest import Digest
from streamer.delivery.dispatchers import Chat
from streamer.delivery.paging import Paging
from streamer.log.packed import Packed
from streamer.model.silences import Silence
from streamer.model.times import millis
from streamer.model.violations import track_open
from streamer.sinks.api import NO_LINKS, Item
from tests import builders as b
from tests.timeline import START, Timeline


def silence(**keys):
    return msgspec.convert({"reason": "r", "until": "2027-01-02"} | keys, Silence)


@pytest.mark.parametrize(
    ("matcher", "names"),
    [
        ({"pool": "masters"}, {"on-master"}),
        ({"pool": "pc*"}, {"intruder", "stray"}),
        ({"node_labels": "zone=pci"}, {"intruder"}),
        ({"node_labels": "zone!=pci"}, {"on-master", "stray"}),
        ({"pool": "pci", "node": "worker-*"}, {"stray"}),
        ({"incident": "0"}, set()),
    ],
)
def test_it_matches_pools_and_the_labels_of_nodes(matcher, names):
    pods = [b.pod("on-master", "master-0"), b.pod("intruder", "pci-0"), b.pod("stray", "worker-0", "payments")]
    timeline = Timeline(b.master(), b.worker(), b.pci(), *pods).wait(5)
    records = timeline.records(pools=[b.PCI | {"confine": [{"namespace": "payments"}]}])
    assert {record.subject.name for record in records if silence(**matcher).covers(record)} == names


def test_it_can_start_later():
    later = silence(**{"from": "2027-01-01"})
    assert [later.in_force(millis(day)) for day in ("2026-12-31", "2027-01-01", "2027-01-02")] == [False, True, False]


def one_replaces_another():
    """Three records of one incident: a pod opens a violation, so does a second, and the first goes."""
    miner = b.workload("Deployment", "miner")
    first, second = (b.replica(miner, name, "pci-0") for name in ("first", "second"))
    timeline = (
        Timeline(b.pci(), b.worker(), miner).wait(10).put(first).wait(10).put(second).wait(10).delete(first).wait(5)
    )
    return timeline.records(pools=[b.PCI])


def chat_that_has_told(record):
    chat = Chat(Digest(), NO_LINKS)
    chat.take([Item.of(record)], START)
    chat.sent(*chat.due(START + 5000), START + 5000)
    return chat


def test_chat_names_what_opened_under_a_silence_although_the_count_is_as_before():
    told, *hidden = one_replaces_another()
    chat, still_open = chat_that_has_told(told), Packed()
    chat.silences = [silence()]
    chat.take([Item.of(record) for record in hidden], START + 30_000)
    chat.silences = []
    track_open(still_open, [told, *hidden])
    chat.recall(still_open, still_open.values(), START + 60_000)
    (message,) = chat.due(START + 90_000)
    assert "second" in message.parts[0][1] and "rollout restart" in message.fix


@pytest.mark.parametrize(("matcher", "kept_back"), [({}, True), ({"name": "first"}, False), ({"incident": "0"}, False)])
def test_news_that_is_waiting_is_kept_back_by_a_silence_of_its_whole_incident(matcher, kept_back):
    first, second, _ = one_replaces_another()
    chat, pager, still_open = chat_that_has_told(first), Paging({}, {}), Packed()
    chat.take([Item.of(second)], START + 6000)
    pager.take([Item.of(first), Item.of(second)], START + 6000)
    track_open(still_open, [first, second])
    for dispatcher in (chat, pager):
        dispatcher.silences = [silence(**matcher)]
        assert len(dispatcher.due(START + 60_000)) == (0 if kept_back else 1)
        if kept_back:
            dispatcher.silences = []
            dispatcher.recall(still_open, still_open.values(), START + 60_000)
            assert len(dispatcher.due(START + 90_000)) == 1
