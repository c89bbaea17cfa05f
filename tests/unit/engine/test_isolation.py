"""A declared pool has no blind spot: not for brief pods, new nodes or DaemonSets."""

import pytest

from streamer.model.times import iso
from tests import builders as b
from tests.timeline import START, Timeline

POLICY = {"pools": [b.PCI | {"confine": [{"namespace": "payments"}]}]}
TOLERANT = {"tolerations": [b.tolerate("compliance")]}


def cluster(*more):
    return Timeline(b.pci(), b.worker(), b.master(), *more).wait(100)


@pytest.mark.parametrize("ending", ["deleted", "finished", "its node goes"])
@pytest.mark.parametrize(
    ("make", "namespace", "rule"),
    [
        (b.pci, "shop", "pod-in-reserved-pool"),
        (b.worker, "payments", "pod-outside-pool"),
        (b.master, "shop", "pod-on-master"),
    ],
)
def test_a_pod_of_half_a_second_on_a_new_node_opens_and_resolves(make, namespace, rule, ending):
    node, pod = make("new", created=iso(START + 100_000)), b.pod("brief", "new", namespace, **TOLERANT)
    timeline = cluster().put(node, pod).wait(0.5)
    if ending == "finished":
        timeline.put(pod | {"status": {"phase": "Succeeded"}})
    else:
        timeline.delete(pod if ending == "deleted" else node)
    assert timeline.wait(90).told(**POLICY) == [(102, "open", rule, "brief"), (102, "resolved", rule, "brief")]


def test_a_normal_scale_up_is_quiet():
    agent = b.daemonset(tolerations=b.EVERYTHING)
    timeline = cluster(agent, *(b.daemon_pod(agent, node) for node in ("pci-0", "worker-0", "master-0")))
    born = {"name": "new", "created": iso(START + 100_000)}
    timeline.put(b.pci(taints=(b.PCI_GUARD, b.STARTING), ready=False, **born), b.daemon_pod(agent, "new")).wait(20)
    timeline.put(b.pci(**born), b.pod("ledger", "new", "payments", **TOLERANT)).wait(300)
    assert timeline.told(pools=[b.PCI | {"allow_daemonsets": [{"workload": "DaemonSet/agent"}]}]) == []


def test_a_late_label_of_the_node_excuses_a_confined_pod():
    timeline = cluster().put(b.pod("ledger", "worker-0", "payments", **TOLERANT)).wait(1).put(b.pci("worker-0"))
    assert timeline.wait(90).told(**POLICY) == []


def test_daemonsets_are_judged_by_both_lists_once_there_is_one_for_them():
    agents = [
        b.daemonset(name, namespace=space, **TOLERANT)
        for name, space in (("a", "shop"), ("b", "shop"), ("c", "payments"))
    ]
    timeline = Timeline(b.pci(), *agents, *(b.daemon_pod(agent, "pci-0") for agent in agents)).wait(9)
    assert timeline.told(pools=[b.PCI]) == []
    listed = b.PCI | {"allow_daemonsets": [{"workload": "DaemonSet/a"}]}
    assert timeline.told(pools=[listed]) == [(2, "open", "pod-in-reserved-pool", "b-pci-0")]


def test_the_runs_of_a_cron_job_are_one_incident_and_can_be_allowed_by_its_name():
    timeline = cluster()
    for minute in range(29_000_000, 29_000_020, 5):
        pod = b.pod(f"run-{minute}", "worker-0", "payments", owner=b.workload("Job", f"clearing-{minute}"))
        timeline.put(pod).wait(10).delete(pod).wait(290)
    opened = [record for record in timeline.records(**POLICY) if record.state == "open"]
    assert (len(opened), len({record.incident for record in opened})) == (4, 1)
    assert len(timeline.told(pools=[b.PCI | {"confine": [{"workload": "CronJob/clearing"}]}])) == 8
