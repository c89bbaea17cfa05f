"""Which violations are one incident, and that no wording decides it."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from streamer.model import violations
from streamer.model.objects import ZONE
from streamer.rules import all_rules
from streamer.rules.house import HouseCheck
from streamer.rules.remedies import note
from tests import builders as b
from tests.histories import random_timeline, settings_for
from tests.timeline import Timeline


def incidents(timeline):
    return [record.incident for record in timeline.records() if record.state == "open"]


def test_nodes_that_died_before_the_log_began_are_one_incident_for_each_zone():
    web = b.workload("Deployment", "web", tolerations=b.EVERYTHING)
    objects = [b.worker("alive"), web]
    for n in range(310):
        zone = {ZONE: "a" if n < 300 else "b"}
        objects.append(b.worker(f"dead-{n}", [b.UNREACHABLE], zone, ready=False, since=b.OLD))
        objects.append(b.replica(web, f"web-{n}", f"dead-{n}"))
    found = incidents(Timeline(*objects).wait(5))
    assert sorted(map(found.count, set(found))) == [10, 300]


def test_one_action_is_one_incident_until_it_has_been_over_for_half_an_hour():
    timeline = Timeline(b.master(), b.master("master-1"), b.worker())
    for pause, name in ((5, "master-0"), (1700, "master-0"), (5, "master-1"), (1900, "master-0")):
        timeline.wait(pause).put(b.master(name, [])).wait(5).put(b.master(name))
    first, again, elsewhere, later = incidents(timeline)
    assert first == again and len({first, elsewhere, later}) == 3


def test_different_taints_are_different_actions():
    nodes = [b.master(f"m{n}", [f"{b.MASTER}={n}:NoSchedule"]) for n in range(2)]
    timeline = Timeline(*nodes, b.worker()).wait(5).put(b.master("m0", []), b.master("m1", [])).wait(5)
    assert len(set(incidents(timeline))) == 2


def cases_that_outlast_their_words():
    agent, lone = b.daemonset(), b.daemonset("lone", selector={"disk": "ssd"})
    nodes = [b.worker(labels={"disk": "ssd"}), b.worker("starting", [b.STARTING]), b.worker("closed", cordoned=True)]
    timeline = Timeline(*nodes, agent, lone, pod := b.daemon_pod(agent, "worker-0")).wait(10)
    timeline.put(b.worker(taints=["team:NoSchedule"])).wait(100).delete(pod).wait(90_000)
    return timeline.put(
        b.worker("starting", [b.STARTING], ready=False), b.worker("closed", [], {"a": "b"}, cordoned=True)
    )


@pytest.mark.parametrize("seed", range(8))
def test_rewording_every_text_changes_no_id_state_or_incident(seed, monkeypatch):
    timeline = random_timeline(seed, 200, upsets=True) if seed else cases_that_outlast_their_words().wait(100)
    settings, rng = msgspec.to_builtins(settings_for(seed)), random.Random(seed)

    def facts(records):
        return [(r.id, r.state, r.time, r.incident, r.reason, r.cause and r.cause.author) for r in records]

    def reworded(describe):
        return lambda *asked: replace(describe(*asked), problem=words(), message=words(), remedy=note(words()))

    def words(*_):
        return f"other words {rng.random()}"

    before = timeline.records(**settings)
    for check in (check for rule in all_rules().values() for check in rule.checks):
        monkeypatch.setattr(check, "describe", reworded(check.describe))
    for sort in HouseCheck.__subclasses__():  # their checks are made for each policy
        monkeypatch.setattr(sort, "describe", reworded(sort.describe))
    monkeypatch.setattr(violations, "summarize", words)
    after = timeline.records(**settings)
    assert before and facts(after) == facts(before)
    assert all("other words" in r.message and (not r.cause or "other words" in r.cause.summary) for r in after)
    assert seed or {r.case for r in before} >= {"pod-still-there", "lost-its-last-node", "cordon", "start-up"}
