"""Ways in which a pool was breached, or not seen, although nothing looks wrong in any one object or source."""

import gzip
import json

import msgspec
import pytest

from streamer.engine.core import Engine
from streamer.formats import checkpoints
from streamer.model.events import Gap, Started
from streamer.model.settings import Settings
from streamer.rules.registry import all_rules
from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer
from tests.timeline import START, Timeline
from tests.unit.query import test_evidence
from tests.unit.query.test_evidence import LEDGER, MINER, at, quiet, spans

ask = test_evidence.ask
BARE, SHOP = b.node("pci-0"), b.pod("web", "pci-0")


def states(timeline, **pool):
    return [(state, rule) for _, state, rule, _ in timeline.told(pools=[b.PCI | pool])]


@pytest.mark.parametrize("registers_again", [False, True])
def test_a_node_that_loses_its_label_stays_in_the_pool_until_its_tenants_have_gone(ask, registers_again):
    timeline = quiet().wait(5)
    if registers_again:
        timeline.delete(b.pci()).wait(1)
    timeline.put(BARE).wait(5).put(SHOP).wait(5)
    opened = [("open", "pool-taint-missing"), ("open", "pod-in-reserved-pool")]
    assert states(timeline) == opened
    assert ("open", "pod-outside-pool") in states(timeline, confine=[{"namespace": "payments"}])
    timeline.delete(LEDGER).wait(5)
    assert states(timeline)[2:] == [("resolved", rule) for _, rule in opened]
    found = ask(timeline)
    assert found["verdict"] == "breached" and found["node"][-1]["until"] == at(15 + registers_again)


def test_a_node_that_was_emptied_first_leaves_quietly(ask):
    timeline = quiet(b.pci("pci-1")).wait(5).delete(LEDGER).put(BARE).wait(5).put(SHOP).wait(5)
    assert states(timeline) == [] and ask(timeline)["verdict"] == "held"


def test_a_restart_remembers_the_pool_of_an_unlabelled_node():
    timeline, settings = quiet().wait(5).put(BARE).wait(5), msgspec.convert({"pools": [b.PCI]}, Settings)
    engine, start = Engine("test", all_rules(), settings), len(timeline.events)
    for event in timeline.keyframe().events:
        engine.feed(event)
    engine = Engine("test", all_rules(), settings, checkpoints.decode(checkpoints.encode(engine.checkpoint())))
    records = [record for event in timeline.put(SHOP).wait(5).events[start:] for record in engine.feed(event)]
    assert [record.rule for record in records] == ["pod-in-reserved-pool"]


def test_whatif_sees_that_a_node_would_slip_out_of_its_pool(write):
    dump = write("cluster.json", b.as_list([b.pci(), b.worker(), LEDGER]))
    change = ("--node", "pci-0", "--label", "zone-", "--taint", "compliance-")
    rows = jsonl("whatif", dump, *change, "--config", write("policy.yaml", {"pools": [b.PCI]}), exits=(1,))
    assert "pool-taint-missing" in [row.get("rule") for row in rows]


@pytest.mark.parametrize("guard", [b.PCI_GUARD, "compliance:NoSchedule"])
@pytest.mark.parametrize(("value", "told"), [("pci", []), ("gpu", [("open", "pod-in-reserved-pool")])])
def test_a_declared_pool_compares_the_values_of_tolerations(guard, value, told):
    pod = b.pod("trainer", "pci-0", tolerations=[{"key": "compliance", "value": value}])
    assert states(Timeline(b.pci(), pod).wait(5), allow=None, taints=[guard]) == told


def test_a_pod_that_names_a_daemonset_which_does_not_exist_is_an_ordinary_one(ask):
    timeline = quiet().wait(5).put(b.pod("miner", "pci-0", owner=b.daemonset())).wait(5)
    assert states(timeline) == [("open", "pod-in-reserved-pool")] and ask(timeline)["verdict"] == "breached"


def test_a_real_daemonset_may_come_after_its_pod_and_go_before_it(ask):
    agent = b.daemonset(tolerations=b.EVERYTHING, selector={"zone": "pci"})
    pod = b.daemon_pod(agent, "pci-0")
    timeline = quiet().wait(5).put(pod).wait(0.5).put(agent).wait(5).delete(agent).wait(30).delete(pod).wait(5)
    assert states(timeline) == [] and ask(timeline)["verdict"] == "held"


@pytest.mark.parametrize(
    ("effect", "rule"), [("NoExecute", "blanket-toleration-on-master"), ("NoSchedule", "pod-on-master")]
)
def test_a_toleration_without_a_key_is_matched_against_the_effect_of_the_guard(effect, rule):
    server = b.master(taints=["CriticalAddonsOnly=true:NoExecute"])
    pod = b.pod("web", "master-0", tolerations=[{"operator": "Exists", "effect": effect}])
    assert [each.rule for each in Timeline(server, b.worker(), pod).wait(5).records()] == [rule]


def blind_from_10_to_40():
    return quiet().wait(10).wait(0, blind=["Pod"]).wait(30).add(Gap, kinds=("Pod",), since=START + 10_000, reason="r")


def test_a_breach_in_either_of_two_sources_is_one_breach(ask):
    seeing = quiet(start=5).wait(15).put(MINER).wait(10).delete(MINER).wait(70)
    for other in (blind_from_10_to_40().wait(20), blind_from_10_to_40().wait(200), seeing):
        found = ask(other, seeing)
        assert found["verdict"] == "breached"
        assert spans(row for row in found["pod"] if not row["allowed"]) == [(at(20), at(30))]


def test_a_second_source_fills_only_that_part_of_a_gap_which_it_saw(ask):
    first = blind_from_10_to_40().wait(20)
    assert ask(first, quiet(start=5).wait(100))["verdict"] == "held"
    assert spans(ask(first, quiet(start=25).wait(100))["gap"]) == [(at(10), at(25))]


def test_sources_that_share_no_node_are_refused(write):
    sources = [
        write("a", quiet().wait(10).export()),
        write("b", Timeline(b.pci("other"), start=START + 5000).wait(20).export()),
    ]
    assert "share no node" in refusal("evidence", *sources, "--pool", "masters")


def test_lines_that_are_missing_from_an_export_show(ask, write, tmp_path):
    timeline = quiet().add(Started, run="1", cluster_uid="c")
    for _ in range(12):
        timeline.wait(10)
    streamer("export", write("whole", timeline.export()), "--out", tmp_path / "counted.gz")
    lines = gzip.decompress((tmp_path / "counted.gz").read_bytes()).splitlines(keepends=True)
    assert "was written with" in refusal("replay", write("cut", b"".join(lines[:8] + lines[9:])))
    assert ask(timeline)["verdict"] == "held"
    del timeline.events[8:12]
    assert ask(timeline)["verdict"] == "unknown"


def test_a_capture_that_was_started_again_has_a_gap_and_loses_what_went_meanwhile(write):
    def listed(seconds, *objects):
        return "".join(json.dumps({"time": at(seconds), "type": "ADDED", "object": each}) + "\n" for each in objects)

    new = b.pod("new", "pci-0", "payments", tolerations=b.EVERYTHING)
    text = listed(0, b.pci(), LEDGER, b.pod("old", "pci-0", "payments")) + listed(200_000, b.pci(), new, LEDGER)
    capture = write("capture.jsonl", text + listed(200_010, b.worker()))
    rows = jsonl("evidence", capture, "--pool", "pci", "--config", write("p.yaml", {"pools": [b.PCI]}), exits=(1,))
    assert rows[0]["verdict"] == "unknown" and rows[0]["seen"] < 0.01
    ends = {row["name"]: row["until"] for row in rows if row["type"] == "pod"}
    assert ends == {"old": at(200_000), "new": at(200_010), "ledger": at(200_010)}
