"""Weeks of churn, with every feature of the policy on, leave each of the engine's tables as large as it was."""

import random
from collections import deque

import msgspec

from streamer.engine.core import Engine
from streamer.engine.history import authorship, causes
from streamer.engine.state import inferred_guards, node_search
from streamer.model.events import Tick
from streamer.model.settings import Settings
from streamer.model.times import iso
from streamer.rules import all_rules
from tests import builders as b
from tests.timeline import START, Timeline

POLICY = {
    "pools": [b.PCI | {"confine": [{"namespace_labels": "pci"}]}],
    "required_daemonsets": [{"namespace": "shop", "name": "agent"}],
    "exceptions": [
        {"rule": "pod-on-master", "reason": "r", "until": "2099-01-01"},
        {"name": "job-1*", "reason": "r"},
    ],
}


def table_sizes(value, path, sizes, seen):
    """The number of members of every collection that is reachable from the engine's own objects, by attribute."""
    if id(value) in seen:
        return sizes
    seen.add(id(value))
    if isinstance(value, dict | list | set | deque):
        sizes[path] = sizes.get(path, 0) + len(value)
        for member in value.values() if isinstance(value, dict) else value:
            table_sizes(member, f"{path}[]", sizes, seen)
    elif type(value).__module__.startswith(("streamer.engine", "streamer.model.checkpoint")):
        for name in getattr(value, "__struct_fields__", None) or getattr(value, "__dict__", ()):
            table_sizes(getattr(value, name), f"{path}.{name}", sizes, seen)
    return sizes


def one_life(timeline, number, rng):
    """A namespace, a node and their workloads come, go wrong in several ways, and go."""
    space, name = f"space-{number}", f"node-{number}"
    labels = rng.choice([{"zone": "pci"}, {b.NODEGROUP: f"group-{number}"}, {b.MASTER: ""}])
    taints = [b.PCI_GUARD, f"own-{number}:NoSchedule", b.GUARD]
    web = b.workload("Deployment", "web", space, selector={"rack": name}, tolerations=[b.tolerate(f"own-{number}")])
    objects = [
        b.namespace(space, labels={"pci": "yes"}),
        b.node(name, labels | {"rack": name}, taints),
        b.node(f"{name}-twin", labels, taints),
        web,
        b.replica(web, "web-1", name),
        b.mirror_apiserver(name),
        b.daemonset(f"agent-{number}", namespace=space),
        b.pod(f"job-{number}", "master-0", space),
        b.pod(f"stray-{number}", name, space),
        b.pod(f"waiting-{number}", None, space, selector={"rack": "none"}, created=iso(timeline.now)),
    ]
    timeline.put(*objects).audit("creator", f"job-{number}", kind="Pod", verb="create", namespace=space).wait(100)
    timeline.put(b.node(name, labels, cordoned=True)).audit(f"user-{number}", name).wait(rng.choice([5, 1000]))
    for obj in rng.sample(objects, len(objects)):
        timeline.delete(obj)
    timeline.wait(rng.choice([60, 3000, 6000]))


def test_no_table_grows_with_uptime(monkeypatch):
    # The bounds are lowered so that the first week reaches them.
    for module, bound in (
        (causes, "BINDINGS"),
        (causes, "_DELETIONS"),
        (causes, "_FORMER_NODES"),
        (authorship, "_SPARE_NAMES"),
        (inferred_guards, "_POOLS_REMEMBERED"),
        (node_search, "_SPARE"),
    ):
        monkeypatch.setattr(module, bound, 10)
    rng, timeline = random.Random(1), Timeline(b.master(), b.worker(), b.namespace(), b.daemonset())
    engine = Engine("test", all_rules(), msgspec.convert(POLICY, Settings))
    weeks, rules = [{}, {}, {}, {}], set()
    for number in range(100_000):
        week = (timeline.now - START) // (7 * 86_400_000)
        if week == len(weeks):
            break
        one_life(timeline, number, rng)
        # There are no ticks in a capture, and nothing may wait for one.
        events, timeline.events = [each for each in timeline.events if not isinstance(each, Tick)], []
        rules.update(record.rule for event in events for record in engine.feed(event))
        if number % 7:  # counting costs more than living
            continue
        for table, size in table_sizes(engine, "engine", {}, set()).items():
            weeks[week][table] = max(weeks[week].get(table, 0), size)
    assert len(rules) >= 6 and number > 500 and not engine.take_failures()
    grown = {table: (weeks[0].get(table, 0), size) for table, size in weeks[-1].items()}
    assert {table: sizes for table, sizes in grown.items() if sizes[1] > 1.5 * sizes[0] + 20} == {}


def test_the_detector_soon_forgets_the_departures_that_it_cannot_blame():
    timeline, engine = Timeline(b.worker()).wait(5), Engine("test", all_rules(), Settings())
    for number in range(1200):
        timeline.put(pod := b.pod(f"p{number}", "worker-0")).delete(pod).wait(1)
    for event in timeline.events:
        engine.feed(event)
    assert 60 < len(engine.authors.memory(()).versions) < 130


def test_an_audit_event_that_each_restart_of_the_watcher_logs_again_is_kept_once():
    timeline, engine = Timeline(b.worker()).wait(5), Engine("test", all_rules(), Settings())
    for restart in range(20):
        timeline.audit("tuner", "worker-0", ago=restart).wait(1)
    for event in timeline.events:
        engine.feed(event)
    assert len(engine.authors.memory(()).writes) == 1
