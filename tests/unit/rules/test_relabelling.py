"""Advice puts a lost label back only where that is true, and opens nothing."""

import random

import pytest

from tests import builders as b
from tests.dumps import running
from tests.timeline import Timeline

PLAIN = b.worker("n")
IN_THE_POOL = b.worker("n", [b.PCI_GUARD], {"zone": "pci"})


def labelled(**labels):
    return b.worker("n", labels=labels)


def story(old, new, wanted, *others, namespace="shop"):
    """The only node that takes a workload changes from `old` to `new`, and then `others` come."""
    web = b.workload("Deployment", "web", namespace, 1, selector=wanted, tolerations=b.EVERYTHING)
    timeline = Timeline(b.master(), b.worker(), old, *running(web, "worker-0")).wait(5)
    return timeline.put(new).wait(5).put(*others).wait(120)


def commands(timeline, **policy):
    records = timeline.records(**{"pools": [b.PCI]} | policy)
    (found,) = (each for each in records if (each.rule, each.subject.name) == ("workload-fits-no-node", "web"))
    return [line.split()[1:] for line in found.remedy.splitlines() if line.startswith("kubectl")]


def relabels(timeline, **policy):
    return any(command[0] == "label" for command in commands(timeline, **policy))


def test_a_label_that_was_lost_is_put_back():
    for wanted in ({"pool": "batch"}, {b.ZONE: "a"}):
        assert relabels(story(labelled(**wanted), PLAIN, wanted))


@pytest.mark.parametrize("pools", [[], [{"name": "eu", "nodes": f"{b.ZONE}=eu", "taints": ["eu:NoSchedule"]}]])
def test_a_node_is_never_given_another_zone(pools):
    assert not relabels(story(labelled(**{b.ZONE: "a"}), labelled(**{b.ZONE: "b"}), {b.ZONE: "a"}), pools=pools)


def test_a_node_is_not_taken_from_its_pool_or_from_the_pods_that_now_want_it():
    assert not relabels(story(labelled(zone="dmz"), IN_THE_POOL, {"zone": "dmz"}))
    moved = labelled(team="a"), labelled(team="b"), {"team": "a"}
    assert relabels(story(*moved)) and not relabels(story(*moved, b.pod("theirs", "n", selector={"team": "b"})))


def test_a_node_goes_back_into_its_pool_with_its_guard_and_with_no_stranger_on_it():
    left = IN_THE_POOL, PLAIN, {"zone": "pci"}
    assert [command[0] for command in commands(story(*left, namespace="payments"))] == ["taint", "label"]
    for timeline in (
        story(*left, b.pod("stranger", "n", tolerations=b.EVERYTHING), namespace="payments"),
        story(*left),
    ):
        assert not relabels(timeline)
        assert relabels(timeline, exceptions=[{"rule": "pod-in-*", "namespace": "shop", "reason": "r"}])


def test_a_node_becomes_a_master_again_only_behind_its_guard():
    wanted = {b.CONTROL_PLANE: "", "disk": "ssd"}
    master = b.master("n", labels={"disk": "ssd"})
    assert relabels(story(master, b.node("n", taints=[b.GUARD], labels={"disk": "ssd"}), wanted))
    assert not relabels(story(master, b.node("n", labels={"disk": "ssd"}), wanted))


def test_a_node_is_not_given_a_label_that_requires_a_daemonset_which_cannot_run_there():
    required = [{"namespace": "shop", "name": "agent", "nodes": "tier=edge"}]
    for selector, expected in ((None, True), ({"agent": "on"}, False)):
        timeline = story(labelled(tier="edge"), PLAIN, {"tier": "edge"}, b.daemonset(selector=selector))
        assert relabels(timeline, required_daemonsets=required) == expected


def random_node(chance):
    choices = {"zone": ["pci", "dmz", None], "team": ["a", "b", None], b.ZONE: ["a", "b", None]}
    labels = {key: value for key, values in choices.items() if (value := chance.choice(values))}
    return labels, [b.PCI_GUARD] * (chance.random() < 0.3)


def test_following_the_commands_of_check_opens_nothing():
    followed = 0
    for seed in range(300):
        chance = random.Random(seed)
        (had, had_taints), (labels, taints) = random_node(chance), random_node(chance)
        wanted = dict(chance.sample(sorted(had.items()), min(len(had), 1)))
        if wanted.items() <= labels.items():
            continue
        theirs = dict(chance.sample(sorted(labels.items()), min(len(labels), chance.randint(0, 1))))
        other = b.workload("Deployment", "other", chance.choice(["shop", "payments"]), 1, selector=theirs)
        newcomers = running(other, "n") * (not taints and chance.random() < 0.6)
        nodes = b.worker("n", had_taints, had), b.worker("n", taints, labels)
        timeline = story(*nodes, wanted, *newcomers, namespace=chance.choice(["shop", "payments"]))
        if not relabels(timeline):
            continue
        so_far = len(timeline.records(pools=[b.PCI]))
        for verb, _, _, edit, _ in commands(timeline):
            taints = [*taints, edit] if verb == "taint" else taints
            labels = labels | dict([edit.split("=")]) if verb == "label" else labels
            timeline.put(b.worker("n", taints, labels)).wait(5)
        then = [(each.state, each.rule) for each in timeline.wait(120).records(pools=[b.PCI])[so_far:]]
        assert ("resolved", "workload-fits-no-node") in then and "open" not in dict(then), seed
        followed += 1
    assert followed > 40
