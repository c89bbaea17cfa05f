"""`whatif` with workloads that make their pods through another owner, and with several changes at once."""

import copy

import pytest

from tests import builders as b
from tests.dumps import Dump, rules_of, running
from tests.lab.processes import jsonl, streamer

NODES = [b.worker(name, labels={b.ZONE: name}, room={"cpu": "4"}) for name in "ab"]
CLUSTER = [*NODES, b.namespace(), b.priority_class("high", 1000), b.pod("other", "a"), b.budget("other")]
OPENSHIFT = [b.scheduler(), b.machine_config_pool("worker")]


def manifest_of(kind, **spec):
    if kind == "CronJob":
        return b.cron_job("web", **spec)
    return b.pod("web", **spec) if kind == "Pod" else b.workload(kind, "web", replicas=1, **spec)


def opened(rows):
    return sorted(row["rule"] for row in rows if row.get("state") == "open" and row["severity"] != "info")


@pytest.mark.parametrize("kind", ["Deployment", "CronJob", "Job", "Rollout", "DeploymentConfig", "ReplicaSet", "Pod"])
def test_admission_refuses_the_pods_of_every_kind_of_manifest(kind, write):
    dump = write("dump.json", b.as_list(CLUSTER))
    for name, expected in (("high", []), ("hihg", ["pods-not-created"])):
        manifest = write("m.yaml", manifest_of(kind, priorityClassName=name))
        assert opened(jsonl("whatif", dump, "-f", manifest, exits=(0, 1))) == expected


@pytest.mark.parametrize(
    ("kind", "owner", "names"),
    [
        ("CronJob", ("Job", "web-29123456"), ["CronJob/web", "Job/web-*"]),
        ("Rollout", ("ReplicaSet", "web-5d9c"), ["Deployment/web"]),
        ("DeploymentConfig", ("ReplicationController", "web-3"), ["DeploymentConfig/web", "ReplicationController/*"]),
    ],
)
def test_an_exception_covers_a_manifest_exactly_if_it_covers_its_pods(kind, owner, names, write):
    wishes = {"selector": {"zone": "pci"}, "tolerations": [b.tolerate("compliance")]}
    cluster = [*CLUSTER, b.pci(room={"cpu": "4"})]
    pod = b.pod("p", "pci-0", owner=b.workload(*owner), **wishes)
    manifest = write("m.yaml", manifest_of(kind, **wishes))
    for name in [*names, "Rollout/web"]:
        policy = {"pools": [b.PCI], "exceptions": [{"workload": name, "reason": "r"}]}
        expected = [] if name in names else ["pod-in-reserved-pool"]
        assert rules_of(Dump(*cluster, pod, **policy).check()) == expected
        files = write("dump.json", b.as_list(cluster)), "--config", write("policy.yaml", policy)
        assert opened(jsonl("whatif", *files, "-f", manifest, exits=(0, 1))) == expected


def test_a_rollout_that_shrinks_shuts_its_budget(write):
    _, *pods = running(b.workload("Deployment", "web"), "a", "a", "b")
    dump = write("dump.json", b.as_list([*CLUSTER, *pods, b.budget("web", minAvailable=1)]))
    said = streamer("whatif", dump, "-f", write("m.yaml", manifest_of("Rollout")), exits=(0, 1)).stdout
    assert "drain-blocked" in said


@pytest.mark.parametrize("change", [["--taint", "k:NoExecute"], ["--taint", "k:NoSchedule"], ["--label", f"{b.ZONE}-"]])
def test_a_change_to_a_node_is_not_proved_without_the_pods(change, write):
    said = streamer("whatif", write("nodes.json", b.as_list(NODES)), "--node", "a", *change).stdout
    assert said.startswith("Not proved: it depends on the pods")


def test_choosing_nodes_for_a_manifest_is_refused(write):
    files = write("dump.json", b.as_list(CLUSTER)), "-f", write("m.yaml", manifest_of("Job"))
    assert "--node and --selector need" in streamer("whatif", *files, "--node", "a", exits=(2,)).stderr


def test_a_rollout_can_move_a_workload_out_of_a_zone_that_is_lost():
    here, there = (b.workload("Deployment", "web", replicas=2, selector={b.ZONE: zone}) for zone in "ab")
    dump = Dump(*NODES, *running(here, "a", "a"))
    assert dump.whatif(nodes=["a"], lose=True).verdict == "unsafe"
    assert dump.whatif(there, nodes=["a"], lose=True).verdict == "safe"


def test_an_upgrade_says_which_chosen_nodes_it_leaves_out():
    cordoned = b.worker("cordoned", cordoned=True)
    blocked = Dump(*OPENSHIFT, *NODES, cordoned).whatif(upgrade=True, nodes=["cordoned"])
    assert rules_of(blocked.opened) == ["upgrade-stalled"]
    forecast = Dump(*OPENSHIFT, *NODES, cordoned, b.node("stray")).whatif(upgrade=True, max_unavailable=2)
    assert [("(cordoned)" in each, "(stray)" in each) for each in forecast.upgrade.left_out] == [(1, 0), (0, 1)]


def test_an_upgrade_chooses_its_nodes_by_the_labels_that_they_have_today():
    forecast = Dump(*NODES).whatif(upgrade=True, selector=f"{b.ZONE}=a", labels=[f"{b.ZONE}=c"])
    assert forecast.upgrade.nodes == 1


def test_a_pod_that_nothing_controls_may_be_moved_many_times():
    pod = b.pod("loose", "w0", owner=b.workload("Widget", "w"))
    pod["metadata"]["ownerReferences"][0]["controller"] = False
    nodes = [b.worker(f"w{number}", room={"cpu": str(8 - number)}) for number in range(4)]
    assert {each.rule for each in Dump(*nodes, pod).whatif(upgrade=True).opened} == {"pod-lost"}


def test_a_daemonset_that_surges_and_gains_a_node_gets_one_pod_there():
    surge = {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    agent = b.daemonset(selector={b.ZONE: "a"}, cpu="1500m", own=surge)
    released = copy.deepcopy(agent)
    released["spec"]["template"]["spec"]["containers"][0]["image"] = "example.test/agent:2"
    pod = b.daemon_pod(agent, "a", cpu="1500m")
    dump = Dump(NODES[0], b.worker("small", room={"cpu": "2"}), agent, pod)
    assert dump.whatif(released, nodes=["small"], labels=[f"{b.ZONE}=a"]).verdict == "safe"


def test_the_best_order_is_chosen_after_the_exceptions():
    nodes = [b.worker("old", room={"cpu": "8"}), b.worker("new", room={"cpu": "3"})]
    small = running(b.workload("Deployment", "small", replicas=1, cpu="2"), "old")
    large = running(b.workload("Deployment", "large", replicas=1, cpu="3"), "old")
    for name in ("small", "large"):
        dump = Dump(*nodes, *small, *large, exceptions=[{"workload": f"Deployment/{name}", "reason": "r"}])
        assert dump.whatif(nodes=["old"], drain=True).verdict == "tight"


def test_a_new_template_of_a_cronjob_does_not_help_the_job_that_is_running():
    pod = b.pod("run", "a", owner=b.workload("Job", "web-29123456"), selector={b.ZONE: "a"})
    forecast = Dump(*NODES, pod).whatif(b.cron_job("web", selector={b.ZONE: "b"}), nodes=["a"], drain=True)
    assert forecast.verdict == "unsafe"
