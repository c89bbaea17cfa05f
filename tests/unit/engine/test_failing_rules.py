"""A rule that raises is set aside, and stops nothing else. Two checks that collide are refused."""

import pytest

from streamer.engine.core import Engine
from streamer.engine.scan import scan, state_of
from streamer.model.kinds import KINDS
from streamer.model.settings import Settings
from streamer.model.snapshot import Snapshot
from streamer.rules import all_rules
from streamer.rules.api import Check, Finding, Rule, Scope
from streamer.rules.registry import Collision, register
from tests import builders as b
from tests.timeline import START, Timeline, trimmed

STEPS = ["applies_to", "holds", "any_node", "cause", "describe"]


class Fragile(Check):
    """Holds for a node with the label `odd`, and raises in one step once any node has the label `boom`."""

    scope = Scope.NODE
    needs = ("Node",)

    def __init__(self, step):
        super().__init__("fragile")
        self.step = step

    def trip(self, step, node):
        if step == self.step and "boom" in node.node.labels:
            raise ZeroDivisionError

    def applies_to(self, node):
        return not self.trip("applies_to", node)

    def holds(self, cluster, node):
        cluster.any_node(self.trip, "any_node")
        return not self.trip("holds", node) and "odd" in node.node.labels

    def cause(self, cluster, node):
        return self.trip("cause", node)

    def describe(self, cluster, node):
        return self.trip("describe", node) or Finding("warning", "p", "m", ())


def history():
    timeline = Timeline(b.master(), b.worker(labels={"odd": ""})).wait(5)
    timeline.put(b.worker("worker-1", labels={"odd": "", "boom": ""})).wait(5)
    return timeline.put(b.worker(), b.master(taints=[])).wait(5)


def engine_with(step):
    return Engine("test", all_rules() | {"fragile": Rule("fragile", "", (Fragile(step),))}, Settings())


def told(records):
    return [(record.state, record.rule, record.subject.name) for record in records]


@pytest.mark.parametrize("step", STEPS)
def test_the_others_go_on_and_nothing_of_its_own_is_resolved(step):
    engine = engine_with(step)
    assert told(record for event in history().events for record in engine.feed(event)) == [
        ("open", "fragile", "worker-0"),
        ("open", "rule-set-aside", "fragile"),
        ("open", "master-taint-missing", "master-0"),
    ]
    assert [(rule, type(error)) for rule, error in engine.take_failures()] == [("fragile", ZeroDivisionError)]


@pytest.mark.parametrize("mended", [False, True])
def test_a_restart_tries_it_again_and_announces_nothing_twice(mended):
    timeline, old = history(), engine_with("holds")
    new, replayed = engine_with("nothing" if mended else "holds"), len(timeline.events)
    for event in timeline.events:
        old.feed(event)
        new.feed(event)
    records = new.adopt({violation.id: violation for violation in old.open_violations()})
    records += [record for event in timeline.wait(200).events[replayed:] for record in new.feed(event)]
    assert (("resolved", "rule-set-aside", "fragile") in told(records)) == mended
    assert ("open", "rule-set-aside", "fragile") not in told(records)
    assert not mended or ("resolved", "fragile", "worker-0") in told(records)


def test_a_check_of_one_moment_says_so_too():
    snapshot = Snapshot(kinds=set(KINDS))
    for raw in (b.master(), b.master("master-1", [], {"boom": ""}), b.worker()):
        snapshot.add(trimmed(raw))
    rules = all_rules() | {"fragile": Rule("fragile", "", (Fragile("holds"),))}
    found = scan("test", rules, state_of(snapshot, Settings()), snapshot, START)
    assert [each.rule for each in found.violations] == ["master-taint-missing", "rule-set-aside"]


def test_two_checks_that_could_report_the_same_violation_are_refused():
    class OnAnyPod(Fragile):
        scope = Scope.BOUND_POD

    class OnPodWithoutImage(Fragile):
        scope = Scope.STARTING_POD

    assert register([Rule("r", "", (Fragile(""), OnAnyPod("")))])
    with pytest.raises(Collision, match="same Pod"):
        register([Rule("r", "", (OnAnyPod(""), OnPodWithoutImage("")))])
    with pytest.raises(Collision, match="named r"):
        register([Rule("r", ""), Rule("r", "")])


def test_a_rule_resolves_nothing_in_the_review_in_which_it_raises():
    """The targets of one review are asked in any order, so nothing may depend on which came before the failure."""
    names = [f"worker-{number}" for number in range(20)]
    timeline = Timeline(*(b.worker(name, labels={"odd": ""}) for name in names), b.worker("last")).wait(5)
    engine = engine_with("holds")
    assert len([record for event in timeline.events for record in engine.feed(event)]) == len(names)
    for raw in (*map(b.worker, names), b.worker("last", labels={"boom": ""})):
        engine.state.put("Node", ("", raw["metadata"]["name"]), trimmed(raw))
    assert told(engine.feed(timeline.wait(1).events[-1])) == [("open", "rule-set-aside", "fragile")]
