"""`check`, `why`, `whatif` and `evidence` never contradict each other, and their advice does no harm."""

import copy
import random
import re

import pytest

from tests import builders as b
from tests.dumps import Dump, rules_of, running
from tests.lab.processes import jsonl
from tests.timeline import Timeline

POOLS = ["general", "batch"]


def pooled(*pools):
    return [b.worker(f"w{number}", labels={"pool": pool}) for number, pool in enumerate(pools)]


def test_every_command_sees_that_a_runtime_class_was_retargeted():
    web = b.workload("Deployment", "web", replicas=1, runtimeClassName="sandbox")
    objects = [*pooled("general", "batch"), *running(web, "w0", selector={"pool": "general"})]
    stuck, moved = (Dump(*objects, b.runtime_class("sandbox", {"pool": pool})) for pool in ("none", "batch"))
    assert rules_of(stuck.check()) == ["workload-fits-no-node"] and stuck.why("Deployment", "web").answer().fits == []
    assert stuck.whatif(nodes=["w0"], drain=True).verdict == "unsafe"
    assert moved.check() == [] and moved.why("Deployment", "web").answer().fits == ["w1"]


def test_the_selector_of_a_namespace_replaces_the_one_that_it_had():
    objects = running(b.workload("Deployment", "web", replicas=1), "w0", selector={"pool": "general"})
    dump = Dump(*pooled("general", "batch"), b.namespace(upstream="pool=batch"), *objects)
    assert dump.why("Deployment", "web").answer().fits == ["w1"]
    assert [each.to for each in dump.whatif(nodes=["w0"], drain=True).evictions] == ["w1"]


def test_a_default_selector_that_no_node_has_is_not_safe():
    dump = Dump(b.scheduler(), *pooled("general"))
    assert [dump.whatif(default_selector=f"pool={pool}").verdict for pool in ("typo", "general")] == ["unsafe", "safe"]


def test_a_daemonset_that_gains_a_small_node_fails_by_label_as_by_manifest():
    agent, small = b.daemonset(selector={"pool": "general"}, cpu="2"), b.worker("small", room={"cpu": "1"})
    dump = Dump(*pooled("general"), small, agent, b.daemon_pod(agent, "w0", cpu="2"))
    by_label = dump.whatif(nodes=["small"], labels=["pool=general"])
    assert rules_of(by_label.opened) == rules_of(dump.whatif(b.daemonset(cpu="2")).opened) == ["pod-fits-no-node"]


def test_why_gives_a_daemonset_a_fix_for_each_node_that_it_misses():
    dump = Dump(b.worker(), b.gpu(), b.worker("small", room={"cpu": "1"}), b.daemonset(cpu="2"))
    fixes = {fix.nodes[0]: fix.mend for fix in dump.why("DaemonSet", "agent").fixes}
    assert fixes.keys() == {"gpu-0", "small"} and "tolerate" in fixes["gpu-0"] and "less than" in fixes["small"]


def test_a_stray_taint_is_mended_before_an_anti_affinity_is_loosened():
    monitors = running(b.workload("Deployment", "mon", replicas=3, apart="mon"), "w0", "w1", None)
    dump = Dump(*pooled("a", "a"), b.worker("w2", ["left-over:NoSchedule"]), *monitors)
    assert dump.why("Pod", "mon-2").answer().nearest == "w2"


def test_the_smallest_max_skew_that_works_is_given():
    nodes = [b.worker(zone, ["closed:NoSchedule"] * (zone == "c"), {b.ZONE: zone, b.WORKER: ""}) for zone in "ab"]
    nodes.append(b.master("c", labels={b.ZONE: "c"}))
    pods = running(b.workload("Deployment", "web", spread=("web", b.ZONE)), "a", "a", "b", None)
    assert "maxSkew to 2" in Dump(*nodes, *pods).why("Pod", "web-3").answer().mend


def random_cluster(chance):
    nodes = [b.master(), b.pci(room={"cpu": "4"}), b.worker("gpu-0", [b.GPU_GUARD], {"pool": "gpu"})]
    for number in range(chance.randint(1, 3)):
        labels = {"pool": chance.choice(POOLS), b.ZONE: chance.choice("ab")}
        nodes.append(
            b.worker(f"w{number}", labels=labels, room={"cpu": chance.choice("24")}, cordoned=chance.random() < 0.3)
        )
    return nodes


def random_wishes(chance):
    selectors = [
        {"zone": "pci"},
        {"pool": "genral"},
        {"pool": "gpu"},
        {"pool": "batch"},
        {b.ZONE: "c"},
        {"disk": "ssd"},
    ]
    return {
        "selector": chance.choice([None, {b.HOSTNAME: "gone"}, *selectors]),
        "tolerations": chance.choice([[], [], [b.tolerate("compliance")], [b.tolerate("gpu")]]),
        "cpu": chance.choice(["1", "1", "3", "100"]),
        "namespace": chance.choice(["shop", "payments"]),
    }


def follow(advice, node, pod, nodes):
    """Does what the sentence says, taking its first choice each time but for new nodes."""
    spec = pod["spec"]
    for clause in advice.split("; and "):
        if "must not go there" in clause:
            return False
        if found := re.search(r"orrect (\S+)=\S+ in its manifest: did you mean (\S+)\?", clause):
            spec["nodeSelector"][found[1]] = found[2]
        elif found := re.search(r"abel it (\S+)=(\S+),", clause):
            assert found[1] not in (b.ZONE, b.HOSTNAME, "zone", "pool")
            node["metadata"]["labels"][found[1]] = found[2]
        elif found := re.search(r"ake (\S+)=\S+ out of its manifest", clause):
            del spec["nodeSelector"][found[1]]
        elif found := re.search(r"make it tolerate ([^=:]+)", clause):
            spec["tolerations"] = [*spec.get("tolerations", ()), b.tolerate(found[1])]
        elif found := re.search(r"sk for less than its (\d+) of cpu", clause):
            spec["containers"][0]["resources"]["requests"]["cpu"] = found[1]
        else:
            assert "ncordon it" in clause, clause
            node["spec"]["unschedulable"] = False
    return True


def test_following_the_advice_makes_the_pod_fit_and_opens_nothing():
    followed = set()
    for seed in range(250):
        chance = random.Random(seed)
        nodes, wishes = random_cluster(chance), random_wishes(chance)
        pod, policy = copy.deepcopy(b.pod("p", **wishes)), {"pools": [b.PCI]}
        answer = Dump(*nodes, pod, **policy).why("Pod", "p", wishes["namespace"]).answer()
        if answer.fits:
            continue
        (node,) = [each for each in nodes if each["metadata"]["name"] == answer.nearest]
        assert follow(answer.mend, node, pod, nodes), seed
        assert answer.nearest in Dump(*nodes, pod, **policy).why("Pod", "p", wishes["namespace"]).answer().fits, seed
        pod["spec"]["nodeName"] = answer.nearest
        pod["status"] = {"phase": "Running"}
        assert rules_of(Dump(*nodes, pod, **policy).check()) == [], seed
        followed.add(answer.mend.split()[0])
    assert followed >= {"Correct", "Label", "Add", "Take", "If", "Ask", "Uncordon"}


@pytest.mark.parametrize("seeds", [range(start, start + 30) for start in (0, 30)], ids=str)
def test_the_commands_agree_on_random_clusters(seeds, write):
    seen = set()
    for seed in seeds:
        chance = random.Random(seed)
        nodes, wishes = random_cluster(chance), random_wishes(chance)
        for node in nodes:
            node["spec"]["unschedulable"] = False
        host = chance.choice(nodes[1:])["metadata"]["name"]
        web = b.workload("Deployment", "web", replicas=1, runtimeClassName="r", **wishes)
        namespace = b.namespace(wishes["namespace"], upstream=chance.choice([None, None, f"{b.ZONE}=a"]))
        objects = [
            *nodes,
            namespace,
            b.runtime_class("r", chance.choice([{}, {}, {"pool": "batch"}])),
            *running(web, host),
        ]
        excepted = [{"workload": "Deployment/web", "rule": "pod-in-*", "reason": "r"}] * (chance.random() < 0.3)
        policy = {"pools": [b.PCI], "exceptions": excepted}
        dump = Dump(*objects, **policy)
        found = rules_of(dump.check())
        without_it = Dump(*objects[:-1], **policy).why("Deployment", "web", wishes["namespace"]).answer().fits
        doomed = bool({"workload-fits-no-node", "default-selector-conflict"} & set(found))
        assert doomed == (not without_it), seed
        drain = dump.whatif(nodes=[host], drain=True)
        assert drain.evictions[0].returns == bool(set(without_it) - {host}), seed
        assert drain.evictions[0].returns or drain.verdict == "unsafe", seed
        intrudes = "pod-in-reserved-pool" in found
        if host == "pci-0":
            source = write("export", Timeline(*objects).wait(10).export())
            rows = jsonl("evidence", source, "--pool", "pci", "--config", write("p.yaml", policy), exits=(0, 1))
            assert (rows[0]["verdict"] == "breached") == intrudes, seed
        seen |= {("doomed", doomed), ("intrudes", intrudes)}
    assert len(seen) == 4


def test_why_tells_of_the_replica_that_is_stalled_before_it_says_where_a_new_one_fits():
    database = b.with_status(b.workload("StatefulSet", "db", replicas=1), replicas=1)
    nodes = [b.worker("up"), b.worker("down", ready=False)]
    for pod, said in (
        (b.replica(database, "db-0", "up", deleted=b.OLD), "makes no new pod until db-0 has gone"),
        (b.replica(database, "db-0", None, why="has unbound claims"), "has unbound claims"),
        (b.unready(b.replica(database, "db-0", "down")), "is on down, which is not Ready"),
    ):
        assert said in Dump(*nodes, database, pod).why("StatefulSet", "db").stalled


def test_a_pod_that_has_lost_its_sandbox_still_counts_for_its_budget():
    workload, first, second = running(b.workload("Deployment", "web", replicas=2), "a", "b")
    lost = b.unready(first)
    lost["status"]["conditions"].append({"type": "PodReadyToStartContainers", "status": "False"})
    lost["status"]["conditions"][-1]["lastTransitionTime"] = b.OLD
    dump = Dump(b.worker("a"), b.worker("b"), workload, lost, second, b.budget("web", minAvailable=2))
    assert dump.why("Pod", "web-0").stage == "not started"
    assert dump.whatif(nodes=["a"], drain=True).verdict == "unsafe"


def test_a_manifest_breaks_the_policy_exactly_if_its_pod_would_on_a_node_that_takes_it():
    nodes, seen = [b.worker(), b.pci()], set()
    for seed in range(120):
        chance = random.Random(seed)
        namespace = chance.choice(["shop", "payments"])
        wishes = {
            "selector": chance.choice([None, {"zone": "pci"}, {b.HOSTNAME: "worker-0"}]),
            "tolerations": chance.choice([[], [b.tolerate("compliance")]]),
        }
        manifest, owner, name = chance.choice(
            [
                (b.workload("Deployment", "web", namespace, 1, **wishes), ("ReplicaSet", "web-5d9c"), "Deployment/web"),
                (
                    b.cron_job("web", namespace, **wishes),
                    ("Job", "web-29123456"),
                    chance.choice(["CronJob/*", "Job/*"]),
                ),
            ]
        )
        pool = b.PCI | {"confine": chance.choice([[], [{"namespace": "payments", "workload": name}]])}
        policy = {"pools": [pool], "exceptions": [{"workload": name, "reason": "r"}] * (chance.random() < 0.3)}
        cluster, made = [*nodes, b.namespace(namespace)], {"owner": b.workload(*owner), **wishes}
        waiting = Dump(*cluster, b.pod("p", None, namespace, **made), **policy)
        fits = waiting.why("Pod", "p", namespace).answer().fits
        running_there = (Dump(*cluster, b.pod("p", node, namespace, **made), **policy) for node in fits)
        by_check = {rule for dump in running_there for rule in rules_of(dump.check())}
        foreseen = set(rules_of(Dump(*cluster, **policy).whatif(manifest).opened))
        assert foreseen - {"pod-fits-no-node"} == by_check, seed
        assert policy["exceptions"] or ("pod-fits-no-node" in foreseen) == (not fits), seed
        seen |= foreseen
    assert seen == {"pod-fits-no-node", "pod-in-reserved-pool", "pod-outside-pool"}
