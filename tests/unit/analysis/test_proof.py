"""`whatif` says Safe only of what it has proved."""

import copy
from pathlib import Path

import pytest

from streamer.analysis.whatif.templates import same_template
from streamer.model.errors import StreamerError
from streamer.model.field_classes import not_modelled
from tests import builders as b
from tests.dumps import Dump, rules_of, running
from tests.lab.processes import streamer

NODES = [b.worker(name, labels={b.ZONE: name}, room={"cpu": "4"}) for name in "ab"]


def web(replicas=2, **more):
    return b.workload("Deployment", "web", replicas=replicas, **more)


def with_another_value(workload):
    changed = copy.deepcopy(workload)
    changed["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "REGION", "value": "north"}]
    return changed


def owned(obj, kind, controller=True):
    owners = [{"kind": kind, "name": "orders", "uid": "u", "controller": controller}]
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": owners}}


def drained(*objects):
    return Dump(*NODES, *objects).whatif(nodes=["a"], drain=True)


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "devices"),
        ({"schedulerName": "batch"}, "its own scheduler"),
        ({"workloadRef": {"name": "gang"}}, "workloadRef"),
        ({"fieldOfTheNextRelease": "x"}, "fieldOfTheNextRelease"),
    ],
)
def test_what_is_not_modelled_is_not_proved(spec, named):
    for forecast in (drained(*running(web(1, **spec), "a")), Dump(*NODES).whatif(web(**spec))):
        assert forecast.verdict == "not-proved" and named in forecast.doubts[0]
        assert [(each.rule, each.severity) for each in forecast.opened] == [("not-proved", "info")]


def test_the_first_line_names_the_doubt_and_only_a_strict_gate_fails(write):
    dump = write("dump.json", b.as_list([*NODES, b.namespace(), b.pod("x", "b", "other"), *running(web(1), "a")]))
    said = streamer("whatif", dump, "--node", "a", "--drain").stdout
    assert said.startswith("Not proved: it depends on the disruption budgets of shop")
    streamer("whatif", dump, "--node", "a", "--drain", "--fail-on", "info", exits=(1,))
    assert streamer("whatif", dump, "-f", write("web.json", web(1, cpu="1"))).stdout.startswith(
        "Safe as far as placement"
    )


def test_the_manual_lists_each_reason_for_doubt():
    manual = " ".join((Path(__file__).parents[3] / "docs/limits.md").read_text().split())
    assert [what for what in not_modelled() if what not in manual] == []


def test_a_lack_of_room_fails_unless_a_node_can_come():
    (found,) = Dump(*NODES).whatif(web(40, cpu="1")).opened
    assert found.severity == "warning" and 'autoscaled: ["kubernetes.io/hostname=a"]' in found.message
    assert Dump(*NODES, autoscaled=["kubernetes.io/hostname=a"]).whatif(web(40, cpu="1")).verdict == "safe"
    with pytest.raises(StreamerError, match="150,000"):
        Dump(*NODES).whatif(web(1_000_000))


@pytest.mark.parametrize(
    ("objects", "change", "said"),
    [
        ([b.quota({"cpu": "2"}, {"cpu": "2"})], web(cpu="1", port=1), "exceeded quota: compute"),
        ([b.quota({"pods": "3"}, {"pods": "2"})], web(cpu="1", port=1), None),
        ([b.quota({"pods": "2"}, {"pods": "2"})], web(cpu="2", own={"strategy": {"type": "Recreate"}}), None),
        ([b.quota({"limits.memory": "1Gi"})], web(cpu="2"), "must specify limits.memory"),
        ([b.limit_range(min={"cpu": "2"})], web(cpu="1500m"), "minimum cpu usage"),
        ([b.limit_range(defaultRequest={"memory": "1Ti"})], web(cpu="2"), "memory"),
        ([], web(cpu="1", priorityClassName="absent"), "no PriorityClass"),
    ],
)
def test_admission(objects, change, said):
    opened = Dump(*NODES, *running(web(cpu="1"), "a", "b"), *objects).whatif(change).opened
    assert [said in each.message for each in opened] == [True] * bool(said)


def test_a_drain_under_a_full_quota_goes_through_and_one_under_an_exceeded_quota_does_not():
    for used, verdict in (("1", "safe"), ("2", "unsafe")):
        assert drained(*running(web(1), "a"), b.quota({"pods": "1"}, {"pods": used})).verdict == verdict


@pytest.mark.parametrize(("most", "verdict"), [("5", "safe"), ("4", "tight")])
def test_a_rollout_that_its_quota_refuses_on_the_way_is_tight(most, verdict):
    """A real ReplicaSet stayed a pod short for over a minute, backing off, after the quota had room again."""
    dump = Dump(*NODES, *running(web(4), *"abab"), b.quota({"pods": most}, {"pods": "4"}))
    assert dump.whatif(with_another_value(web(4))).verdict == verdict


def test_a_priority_class_lets_a_new_pod_preempt():
    full = [b.pod(f"hog-{name}", name, cpu="4", priority=1) for name in "ab"]
    forecast = Dump(*NODES, *full, b.priority_class("urgent", 9)).whatif(web(1, cpu="1", priorityClassName="urgent"))
    assert [each.reason for each in forecast.evictions] == ["preempted"]


def test_a_namespace_adds_and_forbids_tolerations():
    def namespace(key):
        made = b.namespace()
        made["metadata"]["annotations"] = {
            f"scheduler.alpha.kubernetes.io/{key}": '[{"key": "infra", "operator": "Exists"}]'
        }
        return made

    infra = b.worker(taints=["infra:NoSchedule"])
    assert Dump(infra).whatif(web()).verdict == "unsafe"
    assert Dump(infra, namespace("defaultTolerations")).whatif(web()).verdict == "safe"
    refused = Dump(*NODES, namespace("tolerationsWhitelist")).whatif(web(tolerations=[b.tolerate("gpu")]))
    assert rules_of(refused.opened) == ["pods-not-created"]


def test_any_change_of_a_template_is_a_rollout_and_the_same_one_is_none():
    dump = Dump(*NODES, *running(web(apart="web"), "a", "b"))
    assert dump.whatif(web(apart="web")).verdict == "safe"
    assert dump.whatif(with_another_value(web(apart="web"))).verdict == "unsafe"
    given = b'{"spec": {"containers": [{"image": "a:1", "resources": {"limits": {"cpu": "0.5"}}}]}}'
    served = b"""{"metadata": {"creationTimestamp": null}, "spec": {"dnsPolicy": "ClusterFirst", "securityContext": {},
        "containers": [{"image": "a:1", "imagePullPolicy": "IfNotPresent",
        "resources": {"limits": {"cpu": "500m"}}}]}}"""
    assert same_template(served, given) and not same_template(served.replace(b"IfNotPresent", b"Always"), given)


def test_a_daemonsets_surge_pod_needs_its_port_beside_the_old_one():
    for surge, verdict in ((1, "unsafe"), (0, "safe")):
        agent = b.daemonset(port=80, own={"updateStrategy": {"rollingUpdate": {"maxSurge": surge}}})
        dump = Dump(*NODES, agent, *(b.daemon_pod(agent, name, port=80) for name in "ab"))
        assert dump.whatif(with_another_value(agent)).verdict == verdict


def test_a_new_volume_follows_its_storage_class():
    db = b.database(selector={b.ZONE: "a"})
    verdicts = [
        Dump(*NODES, *classes).whatif(db).verdict for classes in ([], [b.storage_class("a")], [b.storage_class("b")])
    ]
    assert verdicts == ["not-proved", "safe", "unsafe"]


def test_budgets_as_the_controller_has_them():
    pods, job = running(web(), "a", "b"), b.workload("Job", "migrate")
    finished = b.pod("done", "b", phase="Succeeded", owner=job, labels={"app": "web"})
    assert drained(*pods, b.budget("web", maxUnavailable=1)).verdict == "safe"
    assert drained(*pods, finished, b.budget("web", maxUnavailable=1)).verdict == "unsafe"
    assert drained(*pods, b.budget("web")).verdict == "unsafe"
    assert (
        drained(web(1), b.without_sandbox(b.replica(web(1), "p", "a")), b.budget("web", minAvailable=1)).verdict
        == "safe"
    )
    by_an_operator = drained(*running(web(1), "a"), owned(b.budget("web", minAvailable=1), "Cluster"))
    assert by_an_operator.doubts == ["whether Cluster orders opens its budget shop/web"]
    (added,) = Dump(*NODES, *pods).whatif(b.budget("web", minAvailable=2)).opened
    assert (added.rule, added.severity) == ("drain-blocked", "info")


def test_the_flags_that_a_drain_needs_and_the_pods_that_a_loss_strands():
    scratch = b.pod("cache", "a", volumes=[{"name": "tmp", "emptyDir": {}}])
    forecast = drained(owned(scratch, "CatalogSource", controller=False))
    assert (forecast.verdict, forecast.flags) == ("safe", ["--force", "--delete-emptydir-data"])
    db = b.workload("StatefulSet", "db", replicas=1)
    assert Dump(*NODES, *running(db, "a")).whatif(nodes=["a"], lose=True).stranded == ["shop/db-0"]


@pytest.mark.parametrize(
    ("selector", "more", "verdict"),
    [
        ({"kubernetes.io/arch": "arm64"}, {}, "safe"),
        ({"size": "4"}, {}, "safe"),
        ({"size": "3"}, {}, "unsafe"),
        ({b.NODEGROUP: "system"}, {}, "unsafe"),
        ({"topology.topolvm.io/node": "a"}, {}, "unsafe"),
        ({"size": "4"}, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "unsafe"),
    ],
)
def test_what_karpenter_makes(selector, more, verdict):
    pool = b.node_pool("default", requirements=["size Gte 4"]) | more
    assert Dump(*NODES, pool).whatif(web(selector=selector)).verdict == verdict
