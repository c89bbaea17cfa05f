"""What a silence matches, and when."""

import msgspec
import pytest

from streamer.model.silences import Silence
from streamer.model.times import millis
from tests import builders as b
from tests.timeline import Timeline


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
