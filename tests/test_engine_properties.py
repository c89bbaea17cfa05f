"""Seeded random histories: incremental equals from scratch, and no restart changes any output."""

import asyncio
import random

import msgspec
import pytest

from streamer.engine.checks import enabled_checks
from streamer.engine.core import Engine
from streamer.engine.scan import findings, state_of
from streamer.log import open_log
from streamer.log.settings import LogSettings
from streamer.model.events import KeyframeEnd, KeyframeStart, Listed, Started, decode_event
from streamer.model.objects import KINDS
from streamer.model.settings import Settings
from streamer.model.snapshot import Snapshot
from streamer.rules import all_rules
from streamer.runtime import stored
from streamer.runtime.detect import DetectJob
from streamer.runtime.supervisor import Progress
from tests import builders as b
from tests.timeline import Timeline

NODES, SPACES = ["n0", "n1", "n2", "n3"], ["shop", "kube-system"]
LABELS = [{b.MASTER: ""}, {b.CONTROL_PLANE: "true"}, {b.WORKER: ""}, {"disk": "ssd"}, {"zone": "a"}]
TAINTS = [
    b.GUARD,
    f"{b.CONTROL_PLANE}:NoSchedule",
    "team:NoSchedule",
    "CriticalAddonsOnly:NoExecute",
    "node.kubernetes.io/not-ready:NoSchedule",
]
TOLERATIONS = [b.tolerate(b.MASTER), b.tolerate("team", "NoExecute"), b.tolerate(b.CONTROL_PLANE), *b.EVERYTHING]


def random_object(rng):
    def few(options, chance):
        return [option for option in options if rng.random() < chance]

    def merged(pairs):
        return {key: value for pair in pairs for key, value in pair.items()}

    spec = {
        "selector": merged(few(LABELS, 0.15)),
        "terms": rng.choice([None, None, [b.term(f"{b.MASTER} DoesNotExist")], [b.term("disk NotIn ssd")]]),
        "tolerations": few(TOLERATIONS, 0.2),
    }
    uid, space, on = rng.choice([None] * 9 + ["again"]), rng.choice(SPACES), rng.choice(NODES)
    return rng.choices(
        [
            lambda: b.node(
                on, merged(few(LABELS, 0.4)), few(TAINTS, 0.2), rng.random() < 0.9, rng.random() < 0.1, uid=uid
            ),
            lambda: b.pod(
                f"p{rng.randrange(5)}",
                rng.choice([None, on]),
                space,
                rng.choice([None] * 9 + ["Failed"]),
                uid=uid,
                **spec,
            ),
            lambda: b.daemonset(f"d{rng.randrange(2)}", namespace=space, uid=uid, **spec),
            lambda: b.daemon_pod(b.daemonset(f"d{rng.randrange(2)}", namespace=space), on, bound=rng.random() < 0.8),
            lambda: b.workload(
                rng.choice(["Deployment", "StatefulSet"]), "w", space, selector={"disk": rng.choice(["ssd", "hdd"])}
            ),
            lambda: b.namespace(space, rng.choice([None, "", "disk=ssd"]), rng.choice([None, None, "zone=a"])),
            lambda: b.scheduler(rng.random() < 0.5, rng.choice(["", "disk=ssd"])),
            lambda: b.mirror_apiserver(on),
        ],
        [8, 8, 3, 3, 1, 2, 1, 1],
    )[0]()


def random_timeline(seed, steps, upsets):
    rng = random.Random(seed)
    timeline = Timeline(*(random_object(rng) for _ in range(12)))
    for _ in range(steps):
        raw, roll = random_object(rng), rng.random()
        metadata = raw["metadata"]
        if (raw["kind"], metadata.get("namespace", ""), metadata["name"]) in timeline.objects and rng.random() < 0.3:
            timeline.delete(raw)
        else:
            timeline.put(raw)
        if roll < 0.6:
            timeline.wait(rng.choice([0.1, 1, 3, 70]), blind=[rng.choice(KINDS)] * (upsets and rng.random() < 0.1))
        elif upsets and roll < 0.8:
            timeline.audit(
                rng.choice("ab"), metadata["name"], kind=raw["kind"], namespace=metadata.get("namespace", "")
            )
        elif upsets and roll < 0.83:
            timeline.add(Started, run="r", cluster_uid="u")
        elif upsets and roll < 0.9:  # a keyframe in another order, with a change inside it
            timeline.add(KeyframeStart, kinds=KINDS, full=True).put(random_object(rng))
            timeline.add(Listed, objects=rng.sample(list(timeline.objects.values()), len(timeline.objects)))
            timeline.add(KeyframeEnd, kinds=KINDS, full=True)
    return timeline.wait(100)


def test_the_incremental_engine_agrees_with_every_rule_from_scratch():
    fired, settings = set(), Settings()
    for seed in range(40):
        engine = Engine("test", settings)
        for event in random_timeline(seed, 100, upsets=False).events:
            engine.feed(event)
            snapshot = Snapshot(kinds=engine.sight.listed)
            for kind in KINDS:
                for obj in engine.state.objects[kind].values():
                    snapshot.add(obj)
            fresh = state_of(snapshot, settings)
            fresh.history.memory = engine.state.history.memory
            fresh.refresh_policy()
            holding = {
                (target, rule): check.may_open(fresh, subject)
                for target, rule, check, subject in findings(fresh, snapshot)
            }
            held = {(hold.target, hold.rule) for hold in engine._ledger.holds() if not hold.witnessed}
            witnessed = {(hold.target, hold.rule) for hold in engine._ledger.holds() if hold.witnessed}
            opened = {
                ((v.subject.kind, v.subject.namespace or "", v.subject.name, v.node or ""), v.rule)
                for v in engine.open_violations()
            }
            assert {key for key, may_open in holding.items() if may_open} <= held | witnessed | opened, seed
            assert all(holding.get(key) for key in held), seed
            assert all(key in holding or fresh.undecided(key[0]) for key in opened), seed
            fired |= {(rule, target[0]) for target, rule in opened}
    assert fired == enabled_checks(settings).keys() and {rule for rule, _ in fired} == all_rules().keys()


@pytest.mark.parametrize("seed", range(25))
def test_starting_from_any_checkpoint_gives_the_same_records(seed):
    events = [decode_event(msgspec.json.encode(event)) for event in random_timeline(seed, 150, upsets=True).events]
    engine, outputs, checkpoints = Engine("test", Settings()), [], []
    for index, event in enumerate(events):
        outputs.append(engine.feed(event))
        if isinstance(event, KeyframeStart):
            start = index
        elif isinstance(event, KeyframeEnd):
            checkpoints.append((start, index + 1, engine.checkpoint()))
    assert len(checkpoints) > 1 and any(outputs)
    for start, end, checkpoint in checkpoints:
        restarted = Engine("test", Settings(), checkpoint)
        assert [restarted.feed(event) for event in events[start:]] == [[]] * (end - start) + outputs[end:]


@pytest.mark.parametrize("seed", range(3))
async def test_a_detector_restarted_after_every_record_writes_the_same_log(seed, tmp_path):
    timeline = random_timeline(100 + seed, 60, upsets=True)
    cluster = (await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)).cluster("test")
    for index in range(len(timeline.events)):
        await timeline.write(cluster, index, index + 1)
        detector = asyncio.create_task(DetectJob(cluster.name, Settings()).run(cluster, Progress()))
        while await cluster.position("detect") != index + 1:
            assert not (await asyncio.wait([detector], timeout=0.002))[0], detector.exception()
        detector.cancel()
        await asyncio.wait([detector])
    written = [record async for batch in stored.violations(cluster, "violations") for record in batch]
    assert written and written == timeline.records()
