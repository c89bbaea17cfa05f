"""`whatif` is not content that a pod has a node: it must be made, and be able to start there."""

import copy

import pytest

from tests import builders as b
from tests.dumps import Dump, rules_of, running
from tests.lab.processes import streamer

NODES = [b.worker(name, labels={b.ZONE: name}, room={"cpu": "4"}) for name in "abc"]
ONE_ZONE = [b.worker(name, labels={b.ZONE: "a"}, room={"cpu": "4"}) for name in "abc"]
FULL = running(b.workload("Deployment", "filler", replicas=3, cpu="3500m"), *"abc")
ONE_IN_EACH_ZONE = {"podAntiAffinity": {b.REQUIRED: [b.pod_term("web", b.ZONE)]}}


def web(replicas=1, **more):
    return b.workload("Deployment", "web", replicas=replicas, **more)


def released(workload):
    changed = copy.deepcopy(workload)
    changed["spec"]["template"]["spec"]["containers"][0]["image"] = "example.test/app:2"
    return changed


def disk(mode):
    volume, claim = b.disk("data", "a")
    claim["spec"]["accessModes"] = [mode]
    return volume, claim


def pool(*zones):
    return b.node_pool("default", requirements=[f"{b.ZONE} In {' '.join(zones)}"])


def with_one_unready(objects, number):
    workload, *pods = objects
    pods[number] = b.unready(pods[number])
    return [workload, *pods]


def said(forecast):
    """The verdict, and all that the answer gives as its reason."""
    return f"{forecast.verdict}: {' '.join(each.message + each.remedy for each in forecast.opened)}"


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (b.quota({"limits.memory": "10Gi"}), "must specify limits.memory"),
        (b.quota({"cpu": "3"}), "exceeded quota"),
        (b.limit_range(default={"cpu": "1"}), "requests more cpu than the limit"),
        (b.quota({"cpu": "4"}), None),
    ],
)
def test_new_limits_are_held_against_the_workloads_that_run(change, refusal):
    today = running(web(2, cpu="2"), "a", "b")
    opened = Dump(*NODES, *today).whatif(change).opened
    assert [(each.rule, refusal in each.message) for each in opened] == [("pods-not-created", True)] * bool(refusal)


def test_limits_fail_nothing_that_was_refused_already_or_that_shrinks_with_them():
    today = running(web(2, cpu="2"), "a", "b")
    strict = b.quota({"limits.memory": "10Gi"})
    assert Dump(*NODES, *today, strict).whatif(strict).verdict == "safe"
    assert Dump(*NODES, *today).whatif(b.quota({"cpu": "3"}), web(1, cpu="2")).verdict == "safe"


def test_nothing_new_gets_into_a_namespace_that_is_being_deleted():
    dying = b.namespace()
    dying["metadata"]["deletionTimestamp"] = b.OLD
    for manifests in ([web()], [b.namespace(), web()]):
        assert "shop is being terminated" in said(Dump(*NODES, dying).whatif(*manifests))


def test_a_workload_needs_its_companion_to_come_back():
    def cache(replicas):
        return b.workload("Deployment", "cache", replicas=replicas)

    dump = Dump(*NODES, *running(cache(2), "a", "b"), *running(web(near="cache"), "a"))
    (found,) = dump.whatif(cache(0)).opened
    assert (found.rule, found.subject.name) == ("pod-fits-no-node", "web") and "app=cache" in found.message
    assert dump.whatif(cache(1)).verdict == dump.whatif(released(cache(2))).verdict == "safe"


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("spec", "verdict", "reason"),
    [
        ({"claims": ["data"]}, "unsafe", "its volume data is in"),
        ({"claims": ["absent"]}, "not-proved", "if its volume can be made"),
        ({"near": "nobody"}, "unsafe", "app=nobody"),
        ({"schedulerName": "batch"}, "not-proved", "its own scheduler"),
        ({"cpu": "1"}, "safe", ""),
    ],
)
def test_a_daemonsets_pods_are_judged_as_any_others(exists, spec, verdict, reason):
    agent = b.daemonset()
    today = [agent, *(b.daemon_pod(agent, node) for node in "abc")] if exists else []
    forecast = Dump(*NODES, *b.disk("data", "a"), *today).whatif(b.daemonset(**spec))
    assert forecast.verdict == verdict and reason in said(forecast)


@pytest.mark.parametrize(
    ("zones", "replicas", "verdict"),
    [("abc", 3, "safe"), ("abc", 4, "unsafe"), ("ab", 3, "unsafe"), ("abcd", 4, "safe"), ("abcd", 5, "not-proved")],
)
def test_pods_on_karpenters_new_nodes_use_up_their_zones(zones, replicas, verdict):
    forecast = Dump(*NODES, *FULL, pool(*zones)).whatif(web(replicas, cpu="1", affinity=ONE_IN_EACH_ZONE))
    assert forecast.verdict == verdict


def test_karpenter_spreads_many_pods_over_the_zones_that_it_has():
    spread = web(9, cpu="1", spread=("web", b.ZONE))
    assert Dump(*NODES, *FULL, pool(*"abc")).whatif(spread).verdict == "safe"
    assert Dump(*NODES, *FULL, pool(*"ab")).whatif(spread).verdict == "unsafe"


def test_a_new_node_frees_neither_a_daemonsets_port_nor_a_claim():
    agent = b.daemonset(port=9100)
    agents = [agent, *(b.daemon_pod(agent, node, port=9100) for node in "abc")]
    assert "holds its host port" in said(Dump(*NODES, *agents, pool("a")).whatif(web(port=9100)))
    guarded = b.node_pool("batch", taints=["batch:NoSchedule"])
    tolerant = web(port=9100, tolerations=[{"key": "batch", "operator": "Exists"}])
    assert Dump(*NODES, *agents, guarded).whatif(tolerant).verdict == "safe"
    user = web(claims=["data"])
    dump = Dump(*NODES, *disk("ReadWriteOncePod"), *running(user, "a"), pool("a"))
    assert rules_of(dump.whatif(released(user)).opened) == ["pod-fits-no-node"]


@pytest.mark.parametrize(
    ("nodes", "mode", "strategy", "verdict"),
    [
        (ONE_ZONE, "ReadWriteOnce", "RollingUpdate", "not-proved"),
        (ONE_ZONE, "ReadWriteOnce", "Recreate", "safe"),
        (ONE_ZONE, "ReadWriteMany", "RollingUpdate", "safe"),
        (NODES, "ReadWriteOnce", "RollingUpdate", "safe"),  # the volume's zone has that one node
    ],
)
def test_a_disk_may_not_serve_the_old_pod_and_the_new(nodes, mode, strategy, verdict):
    user = web(claims=["data"], own={"strategy": {"type": strategy}})
    forecast = Dump(*nodes, *disk(mode), *running(user, "a")).whatif(released(user))
    assert forecast.verdict == verdict
    assert ("claim shop/data serving two nodes" in said(forecast)) == (verdict != "safe")


def test_a_claim_that_serves_two_nodes_today_is_not_doubted():
    dump = Dump(*ONE_ZONE, *disk("ReadWriteOnce"), *running(web(2, claims=["data"]), "a", "b"))
    assert dump.whatif(web(3, claims=["data"])).verdict == "safe"


@pytest.mark.parametrize(("mode", "verdict"), [("ReadWriteOncePod", "unsafe"), ("ReadWriteOnce", "safe")])
def test_a_pod_on_a_lost_node_keeps_a_claim_that_only_one_may_use(mode, verdict):
    dump = Dump(*ONE_ZONE, *disk(mode), *running(web(claims=["data"]), "a"))
    assert dump.whatif(nodes=["a"], lose=True).verdict == verdict


@pytest.mark.parametrize(("allowed", "verdict"), [(1, "not-proved"), (2, "safe")])
def test_an_upgrade_does_not_count_on_a_broken_pod_to_mend_by_moving(allowed, verdict):
    broken = with_one_unready(running(web(3), *"abc"), 0)
    dump = Dump(*NODES, *broken, b.budget("web", maxUnavailable=allowed))
    assert dump.whatif(upgrade=True).verdict == verdict
    assert dump.whatif(nodes=["a"], drain=True).verdict == "safe"


def test_a_held_drain_gets_the_advice_that_frees_it():
    pods, budget = running(web(3), *"abc"), b.budget("web", maxUnavailable=1)
    for objects, advice in (
        ([*with_one_unready(pods, 1), budget], "Mend its pods that are not Ready"),
        ([*pods, budget, b.budget("web", name="second", maxUnavailable=1)], "each pod has one budget"),
        ([*pods, b.budget("web", minAvailable=3)], "--replicas=4"),
    ):
        (found,) = Dump(*NODES, *objects).whatif(nodes=["a"], drain=True).opened
        assert found.rule == "drain-blocked" and advice in found.remedy


@pytest.mark.parametrize(
    ("policy", "unready", "verdict"),
    [("OrderedReady", 0, "not-proved"), ("OrderedReady", 2, "safe"), ("Parallel", 0, "safe")],
)
def test_a_statefulset_waits_for_its_earlier_pods(policy, unready, verdict):
    def database(replicas):
        return b.workload("StatefulSet", "db", replicas=replicas, own={"podManagementPolicy": policy})

    dump = Dump(*NODES, *with_one_unready(running(database(3), *"abc"), unready))
    assert dump.whatif(nodes=["b"], drain=True).verdict == verdict
    assert dump.whatif(database(4)).verdict == ("safe" if policy == "Parallel" else "not-proved")


def test_limits_on_storage_put_only_new_claims_in_doubt():
    sizes = b.limit_range(type="PersistentVolumeClaim", max={"storage": "500Mi"})
    today = [*NODES, b.storage_class(*"abc"), *running(b.database(), "a"), *b.disk("data-db-0", "a")]
    assert Dump(*today).whatif(b.database(replicas=2)).verdict == "safe"
    for limit in (sizes, b.quota({"requests.storage": "1Gi"}), b.quota({"count/persistentvolumeclaims": "1"})):
        assert "allows of new claims" in said(Dump(*today, limit).whatif(b.database(replicas=2)))
        assert Dump(*today, limit).whatif(released(b.database())).verdict == "safe"


def test_a_change_that_shuts_a_budget_is_told():
    pods = running(web(3), *"abc")
    (found,) = Dump(*NODES, *pods, b.budget("web", minAvailable=2)).whatif(web(2)).opened
    assert found.severity == "info" and "can never allow one to go" in found.message
    second = b.budget("web", name="second", maxUnavailable=1)
    (found,) = Dump(*NODES, *pods, b.budget("web", maxUnavailable=1)).whatif(second).opened
    assert found.severity == "info" and "cover the same pod" in found.message
    assert Dump(*NODES, *pods, b.budget("web", minAvailable=3)).whatif(released(web(3))).opened == []


def test_a_pod_that_was_resized_may_come_back_at_the_size_of_its_template():
    shrunk = running(web(cpu="3"), "a", cpu="500m")
    crowd = running(b.workload("Deployment", "filler", replicas=2, cpu="3"), "b", "c")
    assert "less than its template" in said(Dump(*NODES, *shrunk, *crowd).whatif(nodes=["a"], drain=True))
    assert Dump(*NODES, *shrunk).whatif(nodes=["a"], drain=True).verdict == "safe"


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (web(schedulingGates=[{"name": "example.test/wait"}]), "scheduling gate example.test/wait"),
        (released(web(own={"paused": True})), "being resumed"),
    ],
)
def test_what_waits_for_somebody_else_is_not_proved(change, doubt):
    forecast = Dump(*NODES, *running(web(), "a")).whatif(change)
    assert forecast.verdict == "not-proved" and doubt in said(forecast)


@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_a_parallel_job_may_queue_but_not_push_others_out_for_good(kind, write):
    def job(**spec):
        made = b.cron_job("train", cpu="3", **spec)
        made["spec"]["jobTemplate"]["spec"]["parallelism"] = 8
        return made if kind == "CronJob" else made | {"kind": "Job", "spec": made["spec"]["jobTemplate"]["spec"]}

    objects = [*NODES, b.namespace(), b.priority_class("high", 1000), *running(web(2, cpu="3"), "a", "b")]
    dump = write("dump.json", b.as_list([*objects, b.pod("other", "a", "elsewhere")]))
    assert streamer("whatif", dump, "-f", write("job.json", job())).stdout.startswith("Safe")
    urgent = streamer("whatif", dump, "-f", write("job.json", job(priorityClassName="high")), exits=(1,))
    assert "Pods of Deployment shop/web would have nowhere to go" in urgent.stdout


def test_the_first_line_counts_the_placeholders_that_would_wait(write):
    objects = [*NODES, *FULL, b.namespace(), b.priority_class("low", -1), b.pod("other", "a", "elsewhere")]
    change = write("web.json", web(2, cpu="1", priorityClassName="low"))
    first_line = streamer("whatif", write("dump.json", b.as_list(objects)), "-f", change).stdout.splitlines()[0]
    assert first_line.startswith("Safe") and "2 pods of negative priority would have nowhere to go" in first_line


def parallel(name, pods, completions=None, **spec):
    made = b.cron_job(name, **spec)
    made["spec"]["jobTemplate"]["spec"] |= {"parallelism": pods, "completions": completions}
    return made


def test_a_job_gives_its_room_back():
    dump = Dump(*NODES, b.priority_class("high", 1000), *running(web(2, cpu="3"), "a", "b"))
    night, noon = parallel("night", 20, cpu="1"), parallel("noon", 1, cpu="1")
    assert dump.whatif(night, noon, released(web(2, cpu="3"))).verdict == "safe"
    assert dump.whatif(parallel("once", 8, 1, cpu="3", priorityClassName="high")).verdict == "safe"


def test_new_limits_count_the_defaults_and_the_workloads_that_have_no_pod_just_now():
    defaults, small = b.limit_range(defaultRequest={"cpu": "500m"}), b.quota({"cpu": "400m"})
    assert "exceeded quota" in said(Dump(*NODES, *running(web(), "a")).whatif(defaults, small))
    nightly = b.cron_job("nightly", cpu="2")
    assert "exceeded quota" in said(Dump(*NODES, nightly).whatif(small))
    nightly["spec"]["suspend"] = True
    assert Dump(*NODES, nightly, b.daemonset(selector={b.OS: "windows"})).whatif(small).verdict == "safe"


def test_a_new_node_brings_no_companion():
    cache = running(b.workload("Deployment", "cache", replicas=1, cpu="4"), "a")
    forecast = Dump(*NODES, *cache, autoscaled=[f"{b.ZONE}=a"]).whatif(web(cpu="1", near="cache"))
    assert forecast.verdict == "unsafe" and "like a" not in said(forecast)


def test_only_the_companions_own_new_node_excuses_its_absence():
    def cache(replicas=1, **more):
        return b.workload("Deployment", "cache", replicas=replicas, **more)

    dump = Dump(*NODES, *running(cache(), "a"), *running(web(near="cache"), "a"), pool(*"abc"))
    assert dump.whatif(cache(cpu="16")).verdict == "safe"
    assert dump.whatif(cache(0), b.workload("Deployment", "large", replicas=1, cpu="16")).verdict == "unsafe"


def test_a_daemonset_cannot_count_on_one_disk_for_every_node():
    assert "serving two nodes" in said(Dump(*ONE_ZONE, *disk("ReadWriteOnce")).whatif(b.daemonset(claims=["data"])))


def test_no_doubt_comes_of_what_the_change_itself_settles():
    database = b.workload("StatefulSet", "db", replicas=3)
    smaller = released(b.workload("StatefulSet", "db", replicas=2))
    assert Dump(*NODES, *with_one_unready(running(database, *"abc"), 2)).whatif(smaller).verdict == "safe"
    shrunk = running(web(cpu="3"), "a", cpu="100m")
    assert Dump(*NODES, *shrunk, *FULL, pool(*"abc")).whatif(nodes=["a"], drain=True).doubts == []
    assert Dump(*NODES).whatif(b.daemonset(), b.budget("agent", minAvailable=5)).opened == []
