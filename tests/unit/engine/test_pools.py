"""Pools and policy over time: gaps, inferred guards, exceptions that end, and a change of policy."""

import asyncio

import msgspec
import pytest

from streamer.engine.core import Engine
from streamer.log import open_log, stored
from streamer.log.settings import LogSettings
from streamer.model.checkpoint import PolicyChange
from streamer.model.events import NOT_LISTED, KeyframeEnd, KeyframeStart, Listed, Tick
from streamer.model.kinds import KINDS
from streamer.model.settings import Settings
from streamer.model.times import iso
from streamer.rules import all_rules
from streamer.runtime.detect import DetectJob
from streamer.runtime.supervisor import Progress
from tests import builders as b
from tests.builders import PCI, gpu, pci, pod
from tests.histories import POLICY, random_timeline
from tests.lab.processes import jsonl, streamer
from tests.timeline import START, Timeline, trimmed
from tests.unit.delivery.test_chat import channel

W, TRAINER = b.worker(), b.workload("Deployment", "trainer", tolerations=[b.tolerate("gpu")])
MISSING, INTRUDER = "pool-taint-missing", "pod-in-reserved-pool"


def gap(guarded, unguarded):
    timeline = Timeline(guarded, gpu("gpu-1"), TRAINER, W, b.namespace()).wait(5).put(unguarded).wait(0.5)
    name = guarded["metadata"]["name"]
    return timeline.put(pod("p"), pod("p", name)).audit("tuner", name, ago=0.52).wait(0.5).put(guarded).wait(100)


def test_a_gap_of_one_second_in_a_declared_pool_is_one_story():
    timeline = gap(pci(), pci(taints=[]))
    told = [line for line in timeline.told(pools=[PCI]) if line[1] != "attributed"]
    assert told == [(7, "open", MISSING, "pci-0"), (7, "resolved", MISSING, "pci-0"), (7.5, "open", INTRUDER, "p")]
    last = {record.rule: record.cause for record in timeline.records(pools=[PCI]) if record.state != "resolved"}
    assert {(cause.summary, cause.actor) for cause in last.values()} == {
        (f"taint {b.PCI_GUARD} removed from pci-0", "tuner")
    }
    (message,) = channel(timeline, pools=[PCI])
    assert "pci" in message.title


def test_in_an_inferred_pool_only_the_pod_that_stays_is_reported():
    (found,) = gap(gpu(), gpu(taints=[])).records()
    assert (found.rule, found.severity, found.cause.actor) == (INTRUDER, "warning", "tuner")


def test_a_taint_that_all_once_carried_stays_a_guard_down_to_the_last_carrier():
    nodes = [f"gpu-{n}" for n in range(4)]
    timeline = Timeline(*map(gpu, nodes), TRAINER, W).wait(5).put(*(gpu(name, []) for name in nodes[1:])).wait(100)
    assert [name for _, _, _, name in timeline.told()] == nodes[1:]


def test_tainting_a_pool_does_not_make_intruders_of_its_pods():
    timeline = Timeline(gpu(taints=[]), gpu("gpu-1", []), TRAINER, W).wait(1).put(pod("p"), pod("p", "gpu-1"))
    assert timeline.wait(5).put(gpu(), gpu("gpu-1")).wait(100).told() == []


def test_a_namespace_that_loses_its_label_is_the_cause():
    timeline = Timeline(pci(), W, b.namespace(labels={"team": "pay"}), pod("p", "pci-0")).wait(5).put(b.namespace())
    (found,) = timeline.wait(5).records(pools=[PCI | {"allow": [{"namespace_labels": "team=pay"}]}])
    assert found.cause.summary == "label team removed from namespace shop"


def test_a_required_daemonset_that_is_deleted_names_its_deletion():
    sensor = b.daemonset("sensor")
    timeline = Timeline(W, sensor, b.daemon_pod(sensor, "worker-0")).wait(5).delete(sensor).wait(100)
    timeline.put(sensor).wait(5)
    opened, resolved = timeline.records(required_daemonsets=[{"namespace": "shop", "name": "sensor"}])
    assert (opened.node, opened.cause.summary, resolved.reason) == (None, "DaemonSet shop/sensor deleted", "fixed")


def test_an_exception_ends_by_the_logs_time():
    accepted = [{"rule": MISSING, "reason": "r", "until": iso(START + 600_000)}]
    assert Timeline(pci(taints=[]), W).wait(3600).told(pools=[PCI], exceptions=accepted) == [
        (602, "open", MISSING, "pci-0")
    ]


async def detect_in_stages(path, timeline, stages):
    """A detector is started on each stage's settings, and stopped after that many events."""
    cluster, start = (await open_log(str(path), LogSettings(), create=True)).cluster("test"), 0
    for end, settings in stages:
        job = DetectJob(cluster.name, all_rules(), msgspec.convert(settings, Settings, from_attributes=True))
        await timeline.write(cluster, start, end)
        detector = asyncio.create_task(job.run(cluster, Progress()))
        while await cluster.position("detect") != (start := end):
            assert not (await asyncio.wait([detector], timeout=0.002))[0], detector.exception()
        detector.cancel()
        await asyncio.wait([detector])
    return [record async for batch in stored.violations(cluster, "violations") for record in batch]


async def test_a_change_of_policy_resolves_what_no_longer_holds_and_repeats_nothing(tmp_path, write):
    timeline = Timeline(pci(), W, pod("kept", "pci-0"), pod("accepted", "pci-0")).wait(5)
    first = len(timeline.events)
    timeline.wait(5).keyframe().wait(5)
    later = {"pools": [PCI], "exceptions": [{"name": "accepted", "reason": "r"}]}
    stages = [(first, {"pools": [PCI]}), (len(timeline.events), later)]
    written = await detect_in_stages(log := tmp_path / "log.db", timeline, stages)
    told = [(record.subject.name, record.state, record.reason) for record in written]
    assert told == [("accepted", "open", None), ("kept", "open", None), ("accepted", "resolved", "reconfigured")]
    assert jsonl("replay", log, "--config", write("sinks.yaml", {"unwatched_seconds": 5})) == jsonl("replay", log)
    assert [record["subject"]["name"] for record in jsonl("replay", log, "--config", write("p.yaml", later))] == [
        "kept"
    ]
    assert INTRUDER in streamer("explain", log, "Pod/shop/kept").stdout


@pytest.mark.parametrize(
    ("mended", "later", "reason"),
    [
        ("before", {"pools": [PCI], "guard_keys": ["other"]}, "fixed"),
        ("after", {"pools": [PCI], "guard_keys": ["other"]}, "fixed"),
        ("never", {"pools": [PCI], "exceptions": [{"name": "stray", "reason": "r"}]}, "reconfigured"),
    ],
)
def test_a_change_of_policy_while_blind_takes_the_credit_only_for_what_it_ended(mended, later, reason):
    stray = pod("stray", "pci-0")
    timeline = Timeline(pci(), W, stray).wait(5).wait(1, blind=["Node"])
    finished = stray | {"status": {"phase": "Succeeded"}}
    timeline.put(*[finished] * (mended == "before")).wait(1, blind=["Node"])
    change = PolicyChange(time=timeline.now + 1, settings=msgspec.convert(later, Settings))
    timeline.wait(1, blind=["Node"]).put(*[finished] * (mended == "after")).wait(5)
    engine = Engine("test", all_rules(), msgspec.convert({"pools": [PCI]}, Settings))
    engine.policies.append(change)
    records = [record for event in timeline.events for record in engine.feed(event)]
    assert [(record.state, record.reason) for record in records] == [("open", None), ("resolved", reason)]
    assert records[1].time == iso(timeline.now)


def test_a_violation_that_is_excepted_before_its_kind_is_listed_again_is_not_called_fixed():
    stray = pod("stray", "pci-0")
    before = Timeline(pci(), W, stray).wait(5)
    settings = msgspec.convert({"pools": [PCI]}, Settings)
    (opened,) = before.records(pools=[PCI])
    engine = Engine("test", all_rules(), settings)
    engine.adopt({opened.id: opened})
    now = before.now + 60_000
    excepting = {"pools": [PCI], "exceptions": [{"name": "stray", "reason": "r"}]}
    engine.policies.append(PolicyChange(time=now + 2000, settings=msgspec.convert(excepting, Settings)))

    def listed(time, kinds, *objects):
        part = Listed(time=time, objects=[trimmed(each) for each in objects])
        return [KeyframeStart(time=time, kinds=kinds), part, KeyframeEnd(time=time, kinds=kinds)]

    events = [
        Tick(time=now, blind=dict.fromkeys(KINDS, NOT_LISTED)),
        *listed(now, tuple(kind for kind in KINDS if kind != "Pod"), pci(), W),
        Tick(time=now + 1000, blind={"Pod": NOT_LISTED}),
        *listed(now + 3000, ("Pod",), stray),
        Tick(time=now + 4000),
    ]
    records = [record for event in events for record in engine.feed(event)]
    assert [(record.id, record.reason) for record in records] == [(opened.id, "reconfigured")]


@pytest.mark.parametrize("seed", range(3))
async def test_a_replay_judges_as_the_detector_did_through_every_change_of_policy(tmp_path, seed):
    timeline = random_timeline(200 + seed, 120, upsets=True)
    ends = [len(timeline.events) * step // 6 for step in range(1, 7)]
    written = await detect_in_stages(log := tmp_path / "log.db", timeline, zip(ends, [POLICY, {}] * 3, strict=True))
    expected = [(record.id, record.state, record.time, record.reason) for record in written]
    streamer("export", log, "--out", export := tmp_path / "export.gz")
    for source in (log, export):
        assert [(r["id"], r["state"], r["time"], r["reason"]) for r in jsonl("replay", source)] == expected
    assert "reconfigured" in {record.reason for record in written}
