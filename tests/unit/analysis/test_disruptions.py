"""`whatif` on drains, losses and rollouts, one feature at a time."""

import pytest

from streamer.model.errors import StreamerError
from tests import builders as b
from tests.dumps import Dump, rules_of, running
from tests.lab.processes import jsonl


def zoned(*zones, cpu="4"):
    return [b.worker(f"{zone}{number}", labels={b.ZONE: zone}, room={"cpu": cpu}) for number, zone in enumerate(zones)]


def web(replicas=2, **more):
    return b.workload("Deployment", "web", replicas=replicas, **more)


def test_each_zone_is_tried_alone_and_a_volume_cannot_follow():
    dump = Dump(*zoned("a", "a", "b"), b.node("bare"), *running(b.database(), "b2"), *b.disk("data-db-0", "b"))
    for how in ("drain", "lose"):
        assert dump.each(b.ZONE, **{how: True}) == {"a": "safe", "b": "unsafe", None: None}


def test_a_loss_heeds_no_budget_and_strands_a_pod_that_tolerates_a_dead_node():
    guarded = Dump(*zoned("a", "b"), *running(web(1), "a0"), b.budget("web", minAvailable=1))
    assert rules_of(guarded.whatif(nodes=["a0"], drain=True).opened) == ["drain-blocked"]
    lost = guarded.whatif(nodes=["a0"], lose=True)
    assert rules_of(lost.opened) == [] and [each.workload for each in lost.outages] == ["Deployment/shop/web"]
    clinging = Dump(*zoned("a", "b"), *running(web(1, tolerations=b.EVERYTHING), "a0"))
    assert rules_of(clinging.whatif(nodes=["a0"], lose=True).opened) == ["pod-stuck-on-dead-node"]


def masters(*zones, **more):
    return [b.master(f"m{number}", labels={b.ZONE: zone}, **more) for number, zone in enumerate(zones)]


ETCD_POD = b.pod("etcd-m0", "m0", "kube-system", annotations={"kubernetes.io/config.mirror": "1"})
ETCD_NODES = [b.node(f"e{n}", {"node-role.kubernetes.io/etcd": "true", b.ZONE: zone}) for n, zone in enumerate("aab")]
ARBITER = b.node("arbiter", {"node-role.kubernetes.io/arbiter": "", b.ZONE: "b"})


@pytest.mark.parametrize(
    ("objects", "verdict"),
    [
        ([*masters("a", "b", "c"), ETCD_POD], "safe"),
        ([*masters("a", "a", "b"), ETCD_POD], "unsafe"),
        ([*masters("a", "b"), ETCD_POD], "unsafe"),
        ([*masters("a", "b"), b.master("down", ready=False), ETCD_POD], "unsafe"),
        ([*masters("a", "a", "b"), b.scheduler()], "unsafe"),
        ([*masters("a", "b"), ARBITER, b.scheduler()], "safe"),
        ([*masters("a", "b"), b.scheduler()], "not-proved"),
        (masters("a", "a", "b"), "not-proved"),
        (masters("a", "a", "a"), "unsafe"),
        (masters("a"), "not-proved"),
        (masters("b"), "safe"),
        ([*masters("b", "c"), *ETCD_NODES], "unsafe"),
    ],
)
def test_a_zone_that_takes_the_control_plane_with_it_is_never_safe_to_lose(objects, verdict):
    dump = Dump(*zoned("a", "b"), *objects)
    lost = dump.whatif(selector=f"{b.ZONE}=a", lose=True)
    assert lost.verdict == dump.each(b.ZONE, lose=True)["a"] == verdict
    assert rules_of(lost.opened) == ["control-plane-lost"] * (verdict == "unsafe")
    assert dump.whatif(selector=f"{b.ZONE}=a", drain=True).verdict == "safe"


@pytest.mark.parametrize(
    ("zones", "etcd", "flags", "status", "verdicts"),
    [
        ("abc", [ETCD_POD], [], 0, ["safe", "safe", "safe"]),
        ("abb", [ETCD_POD], [], 1, ["safe", "unsafe"]),
        ("abb", [], [], 0, ["safe", "not-proved"]),
        ("abb", [], ["--fail-on", "info"], 1, ["safe", "not-proved"]),
    ],
)
def test_the_loss_of_each_zone_exits_by_its_worst_verdict(zones, etcd, flags, status, verdicts, write):
    dns = b.workload("Deployment", "dns", namespace="kube-system", replicas=1)  # or the dump looks like one namespace's
    pods = [*running(web(), "a0", "b1"), *running(dns, "b1"), *etcd]
    dump = write("dump.json", b.as_list([*zoned("a", "b"), *masters(*zones), *pods]))
    rows = jsonl("whatif", dump, "--each", b.ZONE, "--lose", *flags, exits=(status,))
    assert [row["verdict"] for row in rows if "verdict" in row] == verdicts


def test_a_template_for_a_node_that_does_not_exist_is_not_pointed_at_a_master():
    (stuck,) = Dump(b.master(), b.worker()).whatif(web(nodeName="gone")).opened
    assert "Nearest: worker-0. Take nodeName out" in stuck.remedy


def test_a_negative_number_of_replicas_is_refused():
    with pytest.raises(StreamerError, match="-1 replicas"):
        Dump(b.worker()).whatif(web(-1))


def test_an_autoscaled_group_gives_a_new_node_but_none_in_a_lost_zone():
    objects = [*zoned("a", "b"), *running(web(cpu="3"), "a0", "b1")]
    assert Dump(*objects).whatif(nodes=["a0"], drain=True).verdict == "unsafe"
    grows = Dump(*objects, autoscaled=[f"{b.ZONE}=a"])
    assert [each.pods for each in grows.whatif(nodes=["a0"], drain=True).new_nodes] == [1]
    assert grows.whatif(selector=f"{b.ZONE}=a", lose=True).verdict == "unsafe"


@pytest.mark.parametrize(("surge", "unavailable", "stuck"), [(1, 0, True), (0, 1, False), ("50%", "50%", False)])
def test_max_surge_needs_a_place_for_one_more_pod(surge, unavailable, stuck):
    own = {"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}
    dump = Dump(*zoned("a", "b"), *running(web(apart="web", own=own), "a0", "b1"))
    opened = dump.whatif(web(apart="web", own=own, cpu="1")).opened
    assert ["deadlocked" in each.message for each in opened] == [True] * stuck


@pytest.mark.parametrize(("policy", "verdict"), [("IfHealthyBudget", "unsafe"), ("AlwaysAllow", "safe")])
def test_the_unhealthy_pod_eviction_policy_decides_for_a_pod_that_is_not_ready(policy, verdict):
    workload, *pods = running(web(), "a0", "b1")
    budget = b.budget("web", minAvailable=1, unhealthyPodEvictionPolicy=policy)
    dump = Dump(*zoned("a", "b"), workload, *map(b.unready, pods), budget)
    assert dump.whatif(nodes=["a0"], drain=True).verdict == verdict


@pytest.mark.parametrize(
    ("more", "fits"),
    [
        ({}, ["a0"]),
        ({"namespaceSelector": {"matchLabels": {"team": "x"}}}, ["b1"]),
        ({"namespaceSelector": {}}, []),
        ({"namespaceSelector": {}, "matchLabelKeys": ["version"]}, ["b1"]),
        ({"namespaceSelector": {}, "mismatchLabelKeys": ["version"]}, ["a0"]),
    ],
)
def test_which_pods_an_anti_affinity_is_about(more, fits):
    pod = b.pod("new", labels={"app": "web", "version": "1"}, apart="web")
    pod["spec"]["affinity"]["podAntiAffinity"][b.REQUIRED][0] |= more
    theirs = b.pod("theirs", "a0", "other", labels={"app": "web", "version": "1"})
    ours = b.pod("ours", "b1", labels={"app": "web", "version": "2"})
    dump = Dump(*zoned("a", "b"), b.namespace("other", labels={"team": "x"}), theirs, ours, pod)
    assert dump.why("Pod", "new").answer().fits == fits


def test_the_nodes_to_add_are_counted_with_their_agents_and_without_splitting_a_pod():
    agent = b.daemonset(cpu="1")
    objects = [*zoned("a", "a", cpu="6"), *running(web(4, cpu="2"), "a0", "a0", "a1", "a1")]
    agents = [b.daemon_pod(agent, node, cpu="1") for node in ("a0", "a1")]
    bigger = Dump(*objects, agent, *agents).whatif(web(7, cpu="2"))
    assert "Add 2 nodes" in bigger.opened[0].remedy


def test_a_pod_on_a_new_node_is_not_drained_from_the_node_that_it_resembles():
    dump = Dump(*zoned("a", "b"), *running(web(cpu="3"), "a0", "b1"), autoscaled=[f"{b.ZONE}=a"])
    forecast = dump.whatif(web(3, cpu="3"), nodes=["a0"], drain=True)
    assert [each.name for each in forecast.evictions] == ["web-0"]
    assert [each.pods for each in forecast.new_nodes] == [2]


def test_scaling_to_zero_resolves_what_its_pods_did():
    intruder = web(1, tolerations=b.EVERYTHING, selector={"kubernetes.io/hostname": "worker-0"})
    dump = Dump(b.master("master-0"), b.worker("worker-0"), *running(intruder, "master-0"))
    open_now = {each.rule for each in dump.check()}
    stopped = web(0, tolerations=b.EVERYTHING, selector={"kubernetes.io/hostname": "worker-0"})
    assert open_now and {each.rule for each in dump.whatif(stopped).resolved} == open_now
