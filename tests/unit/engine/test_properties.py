"""Seeded random histories: incremental equals from scratch, and no restart changes any output."""

import asyncio
from zlib import crc32

import pytest
from msgspec.structs import replace

from streamer.engine.core import Engine
from streamer.engine.judging.subjects import Subjects, enabled_checks, target_of
from streamer.engine.judging.view import View
from streamer.engine.scan import state_of
from streamer.formats import checkpoints as stored_checkpoints
from streamer.formats import events as stored_events
from streamer.log import open_log, stored
from streamer.log.settings import LogSettings
from streamer.model.checkpoint import MASTERS
from streamer.model.events import KeyframeEnd, KeyframeStart
from streamer.model.kinds import KINDS
from streamer.model.objects import Placement
from streamer.model.settings import Settings
from streamer.model.snapshot import Snapshot
from streamer.rules import all_rules
from streamer.rules.api import Check, Cluster, Finding, Rule, Scope
from streamer.runtime.detect import DetectJob
from streamer.runtime.supervisor import Progress
from tests import builders as b
from tests.histories import POLICY, random_timeline, settings_for
from tests.timeline import START, Timeline, trimmed


def fresh_judgement(engine, rules):
    """Of a state that is built from the objects alone, by rules that have never been asked."""
    snapshot = Snapshot(kinds=engine.visibility.listed)
    for kind in KINDS:
        for obj in engine.state.objects[kind].values():
            snapshot.add(obj)
    fresh = state_of(snapshot, engine.state.settings)
    fresh.recall(engine.memory())
    fresh.infer_guards(whole=True)
    subjects, view = (
        Subjects(fresh, rules, lambda rule, error: pytest.fail(f"{rule}: {error!r}")),
        View(fresh, engine.history),
    )
    subjects.use(snapshot.kinds)
    view.now = engine.now
    holding = {
        (target, check.rule): check.may_open(view, subject)
        for target in subjects.take_stale()
        for checks, subject in [subjects.find(target)]
        for check in checks
        if check.holds(view, subject) and not engine.state.exceptions(engine.now, check.rule, target)
    }
    lingering = {
        (target_of(violation), violation.rule)
        for violation in engine.open_violations()
        for checks, subject in [subjects.find(target_of(violation))]
        if any(check.rule == violation.rule and check.lingers(view, subject, violation) for check in checks)
    }
    return subjects, dict.fromkeys(lingering, False) | holding


def assert_incremental_equals_fresh(rules, seeds, steps=100):
    """Returns each rule that fired, with the kind of its subject."""
    fired = set()
    for seed in seeds:
        engine = Engine("test", rules, settings_for(seed))
        for event in random_timeline(seed, steps, upsets=False).events:
            engine.feed(event)
            assert engine.take_failures() == []
            subjects, holding = fresh_judgement(engine, rules)
            held = {(hold.target, hold.rule) for hold in engine._ledger.held() if not hold.witnessed}
            witnessed = {(hold.target, hold.rule) for hold in engine._ledger.held() if hold.witnessed}
            opened = {(target_of(violation), violation.rule) for violation in engine.open_violations()}
            assert {key for key, may_open in holding.items() if may_open} - held - witnessed - opened == set(), seed
            assert [key for key in held if not holding.get(key)] == [], seed
            assert [key for key in opened if key not in holding and not subjects.undecided(key[0])] == [], seed
            fired |= {(rule, target.kind) for target, rule in opened}
    return fired


def test_every_rule_agrees_with_a_fresh_judgement_after_each_event():
    checks = enabled_checks(all_rules(), POLICY)
    wanted = {(check.rule, kind) for check in checks for kind, _ in check.shapes}
    assert assert_incremental_equals_fresh(all_rules(), [*range(40), 60]) == wanted


def is_ready_with(label, node):
    return label in node.node.labels and node.node.ready


D0, P0 = trimmed(b.daemonset("d0")), trimmed(b.pod("p0", "n1", owner=b.workload("StatefulSet", "w")))
W = trimmed(b.workload("StatefulSet", "w"))
HUNGRY = trimmed(b.pod("hungry", cpu="40", claims=["data"], labels={"app": "w"}, apart="w", spread=("w", "zone")))
# One question for each thing that a rule may ask, about something other than its own subject.
QUESTIONS = {
    "lacked_at_landing": lambda cluster: [cluster.lacked_at_landing(pod) for pod in cluster.pods_on("n1")],
    "last_event": lambda cluster: cluster.last_event(W, "FailedCreate"),
    "newest_bound_by": lambda cluster: cluster.newest_bound_by(""),
    "rejections": lambda cluster: cluster.rejections("n1"),
    "short_since": lambda cluster: cluster.short_since(W),
    "departures": lambda cluster: list(cluster.departures(W)),
    "settings": lambda cluster: cluster.settings.masters,
    "policy": lambda cluster: list(cluster.policy.pools),
    "deletion": lambda cluster: cluster.deletion("DaemonSet", "shop", "d0"),
    "scheduler": lambda cluster: cluster.scheduler,
    "guard_keys": lambda cluster: sorted(cluster.guard_keys),
    "all_nodes_known": lambda cluster: cluster.all_nodes_known,
    "has_history": lambda cluster: cluster.has_history,
    "masters_only": lambda cluster: cluster.masters_only,
    "node": lambda cluster: cluster.node("n1"),
    "node_of": lambda cluster: cluster.any_node(is_named, "n1") and cluster.node_of(P0),
    "nodes": lambda cluster: sorted(map(repr, cluster.nodes())),
    "any_node": lambda cluster: cluster.any_node(is_ready_with, "disk"),
    "pool": lambda cluster: cluster.pool(MASTERS),
    "masters": lambda cluster: cluster.masters(),
    "guards_seen": lambda cluster: cluster.guards_seen(),
    "pods_on": lambda cluster: sorted(map(repr, cluster.pods_on("n1"))),
    "daemons": lambda cluster: sorted(map(repr, cluster.daemons())),
    "daemon_pods": lambda cluster: cluster.daemon_pods(D0, "n1"),
    "workload_of": lambda cluster: cluster.workload_of(P0),
    "survey": lambda cluster: cluster.survey(look_over, "disk"),
    "replicas": lambda cluster: sorted(map(repr, cluster.replicas(P0))),
    "hosts": lambda cluster: cluster.hosts(P0),
    "last_node": lambda cluster: cluster.last_node(Placement((("disk", "ssd"),))),
    "since": lambda cluster: cluster.since(trimmed(b.node("n1")), "cordon", 0),
    "passed": lambda cluster: [cluster.passed(START + seconds * 1000) for seconds in (5, 100, 1000, 2000)],
    "pods_of": lambda cluster: sorted(map(repr, cluster.pods_of(W))),
    "terminating_pods_of": lambda cluster: sorted(map(repr, cluster.terminating_pods_of(W))),
    "spread_over": lambda cluster: [cluster.spread_over(W, label) for label in ("", "zone")],
    "get": lambda cluster: cluster.get("PersistentVolumeClaim", "shop", "data"),
    "knows": lambda cluster: cluster.knows("NodePool", ""),
    "every": lambda cluster: cluster.every("NodePool", ""),
    "allowances": lambda cluster: cluster.allowances(replace(P0, labels=W.labels)),
    "node_sets": lambda cluster: cluster.node_sets().hosts,
    "why": lambda cluster: cluster.why(HUNGRY).conclusion,
    "fits_without": lambda cluster: cluster.fits_without(replace(HUNGRY, demands=None), list(cluster.pods_on("n1"))),
    "former_node": lambda cluster: cluster.former_node(Placement((("disk", "ssd"),))),
    "stamped": lambda cluster: cluster.stamped(START),
    "namespace": lambda cluster: cluster.namespace("shop"),
    "imposed": lambda cluster: cluster.imposed("shop"),
    "change": lambda cluster: [cluster.change(obj, "template") for obj in (D0, P0, trimmed(b.node("n1")))],
    "arrival": lambda cluster: cluster.any_node(is_named, "n1") and cluster.arrival(P0, MASTERS),
    "unguarded_periods": lambda cluster: cluster.unguarded_periods("n1", MASTERS),
}


def look_over(cluster, label):
    return sorted(node.name for node in cluster.nodes() if label in node.node.labels)


def is_named(name, node):
    return node.name == name


def test_whatever_a_future_rule_reads_it_is_asked_again_when_that_changes():
    """Each verdict is one bit of a hash of the answer and the subject, so most changes to either flip some verdict."""
    assert QUESTIONS.keys() == {name for name in dir(Cluster) if not name.startswith("_")}

    def rule(name, question, scope):
        class Probe(Check):
            needs = ("Node",)

            def holds(self, cluster, subject):
                return crc32(repr((question(cluster), subject)).encode()) % 2 == 0

            def describe(self, cluster, subject):
                return Finding("info", "", "", ())

        Probe.scope = scope
        return Rule(name, "", (Probe(name),))

    for seed, scope in enumerate(Scope):
        rules = {name: rule(name, question, scope) for name, question in QUESTIONS.items()}
        assert assert_incremental_equals_fresh(rules, [2 * seed + 1], 80)


def test_a_verdict_on_a_pod_follows_its_daemonset_although_that_read_is_not_noted():
    class Orphan(Check):
        scope, needs = Scope.BOUND_POD, ("Node", "Pod")

        def holds(self, cluster, pod):
            return cluster.workload_of(pod) is None

        def describe(self, cluster, pod):
            return Finding("info", "", "", ())

    agent = b.daemonset("agent")
    timeline = Timeline(b.worker("n1"), agent, b.pod("agent-1", "n1", owner=agent))
    timeline.wait(10).delete(agent).wait(10).put(agent).wait(10)
    engine = Engine("test", {"orphan": Rule("orphan", "", (Orphan("orphan"),))}, Settings())
    assert [record.state for event in timeline.events for record in engine.feed(event)] == ["open", "resolved"]
    assert not engine.state.reads.by_target


@pytest.mark.parametrize("seed", range(4))
def test_the_count_of_ready_pods_keeps_up_with_the_pods(seed):
    engine, counts = Engine("test", {}, Settings()), set()
    for event in random_timeline(seed, 150, upsets=False).events:
        engine.feed(event)
        index = engine.state.pods
        for key in {pod.workload_key for pod in engine.state.objects["Pod"].values()}:
            pods = index.of_workload(key)
            assert index.ready(key) == sum(pod.live and not pod.unready for pod in pods)
            counts.add((index.ready(key) > 0, index.ready(key) < len(pods)))
    assert any(ready for ready, _ in counts) and any(lacking for _, lacking in counts)


@pytest.mark.parametrize("seed", range(12))
def test_starting_from_any_checkpoint_gives_the_same_records(seed):
    events = [
        stored_events.decode(stored_events.encode(event)) for event in random_timeline(seed, 150, upsets=True).events
    ]
    engine, outputs, checkpoints = Engine("test", all_rules(), settings_for(seed)), [], []
    for index, event in enumerate(events):
        outputs.append(engine.feed(event))
        if isinstance(event, KeyframeStart):
            start = index
        elif isinstance(event, KeyframeEnd):
            checkpoints.append((start, index + 1, stored_checkpoints.encode(engine.checkpoint())))
    assert len(checkpoints) > 1 and any(outputs)
    for start, end, checkpoint in checkpoints:
        restarted = Engine("test", all_rules(), settings_for(seed), stored_checkpoints.decode(checkpoint))
        assert [restarted.feed(event) for event in events[start:]] == [[]] * (end - start) + outputs[end:]


@pytest.mark.parametrize("seed", range(2))
async def test_a_detector_restarted_after_every_record_writes_the_same_log(seed, tmp_path):
    timeline = random_timeline(100 + seed, 60, upsets=True)
    cluster = (await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)).cluster("test")
    for index in range(len(timeline.events)):
        await timeline.write(cluster, index, index + 1)
        detector = asyncio.create_task(DetectJob(cluster.name, all_rules(), Settings()).run(cluster, Progress()))
        while await cluster.position("detect") != index + 1:
            assert not (await asyncio.wait([detector], timeout=0.002))[0], detector.exception()
        detector.cancel()
        await asyncio.wait([detector])
    written = [record async for batch in stored.violations(cluster, "violations") for record in batch]
    assert written and written == timeline.records()
