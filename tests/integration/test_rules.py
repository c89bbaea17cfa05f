"""Placement, remedies and forecasts, against the real controllers."""

import json
import random
import time

import pytest

from streamer.rules.api import Reporter
from streamer.rules.registry import reported_by
from tests import builders as b
from tests.lab.control_plane import SCHEDULER
from tests.lab.processes import jsonl, wait_for

KEYS = [b.MASTER, b.WORKER, "zone", "size", "node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable"]
VALUES = ["", "true", "4", "12"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
DNS = b.daemonset("dns", tolerations=[b.tolerate(b.MASTER)])


def random_node(rng, name):
    labels = {key: rng.choice(VALUES) for key in rng.sample(KEYS[:4], rng.randint(0, 4))}
    taints = [f"{key}={rng.choice(VALUES)}:{rng.choice(EFFECTS)}" for key in rng.sample(KEYS, rng.randint(0, 2))]
    return b.node(name, labels, taints, cordoned=rng.random() < 0.1)


def random_daemonset(rng, name):
    def requirement():
        operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        values = {"In": rng.sample(VALUES, 2), "NotIn": rng.sample(VALUES, 1), "Gt": ["5"], "Lt": ["12"]}.get(operator)
        return {"key": rng.choice(KEYS[:4]), "operator": operator} | ({"values": values} if values else {})

    def term():
        by_name = {"key": "metadata.name", "operator": rng.choice(["In", "NotIn"]), "values": [f"n{rng.randrange(12)}"]}
        return {
            "matchExpressions": [requirement() for _ in range(rng.randint(0, 2))],
            "matchFields": [by_name] * (rng.random() < 0.2),
        }

    def toleration():
        how = rng.choice(
            [
                {"operator": "Exists"},
                {"key": rng.choice(KEYS), "value": rng.choice(VALUES)},
                b.tolerate(rng.choice(KEYS)),
            ]
        )
        return how | {"effect": rng.choice([*EFFECTS, ""])}

    return b.daemonset(
        name,
        selector={rng.choice(KEYS[:4]): rng.choice(VALUES)} if rng.random() < 0.25 else None,
        terms=[term() for _ in range(rng.randint(1, 2))] if rng.random() < 0.6 else None,
        tolerations=[toleration() for _ in range(rng.randint(0, 3))],
        hostNetwork=rng.random() < 0.3,
    )


def daemon_pods(plane):
    """(DaemonSet, node) for each pod that the controller has made."""

    def target(pod):
        (term,) = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
            "nodeSelectorTerms"
        ]
        return term["matchFields"][0]["values"][0]

    pods = [pod for pod in plane.items("/api/v1/pods") if "affinity" in pod["spec"]]
    return {(pod["metadata"]["ownerReferences"][0]["name"], target(pod)) for pod in pods}


def settled(plane):
    def quiet():
        sets = plane.items("/apis/apps/v1/daemonsets")
        return all(
            ds["status"].get("observedGeneration") == ds["metadata"]["generation"]
            and ds["status"]["currentNumberScheduled"] == ds["status"]["desiredNumberScheduled"]
            for ds in sets
        ) and not any("deletionTimestamp" in pod["metadata"] for pod in plane.items("/api/v1/pods"))

    time.sleep(1)
    wait_for(quiet, "the DaemonSet controller", 120)


def check(plane, write):
    """Of a dump, so that nothing is left out for being young."""
    kinds = "nodes,namespaces,daemonsets,deployments,statefulsets,pods"
    kinds += ",schedulers.config.openshift.io" * bool(
        plane.items("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
    )
    dump = write("dump.json", plane.shell(f"kubectl get {kinds} -A -o json"))
    return jsonl("check", dump, exits=(0, 1))


def test_coverage_is_what_the_real_controller_does(plane):
    rng = random.Random(7)
    plane.reset([random_node(rng, f"n{n}") for n in range(12)])
    time.sleep(1)
    plane.create(*(random_daemonset(rng, f"ds{n}") for n in range(50)))
    settled(plane)
    rows = jsonl("coverage", "--kubeconfig", plane.kubeconfig())
    predicted = {(row["name"], node) for row in rows for node in row["eligible"]}
    assert 100 < len(predicted) < 500 and predicted == daemon_pods(plane)
    assert all(len(row["eligible"]) + len(row["excluded"]) == 12 for row in rows)


SHUNS_MASTERS = b.daemonset(terms=[b.term(f"{b.MASTER} DoesNotExist")])
REMEDIES = {
    "master-taint-missing": ([b.master("m", taints=[])], b.scheduler(), []),
    "master-taint-foreign": ([b.master("m", [b.GUARD, "team=infra:NoSchedule"])], b.scheduler(), [DNS]),
    "control-plane-label-missing": ([b.node("m", {b.MASTER: ""}, [b.GUARD])], None, []),
    "masters-schedulable-drift": ([b.master("m")], b.scheduler(True), [SHUNS_MASTERS]),
    "role-key-mismatch": (
        [b.node("m", {b.CONTROL_PLANE: "true"}, [f"{b.CONTROL_PLANE}:NoSchedule"])],
        None,
        [b.daemonset(selector={b.MASTER: ""}, tolerations=[b.tolerate(b.MASTER)])],
    ),
    "daemonset-misses-converged-node": (
        [b.master("m", [], {b.WORKER: ""})], b.scheduler(True), [SHUNS_MASTERS],
    ),
    "daemonset-blocked-by-taint": (
        [b.worker("gpu", ["gpu=yes:NoSchedule"])], None, [b.daemonset(tolerations=[b.tolerate("gpu", "NoExecute")])],
    ),
}  # fmt: skip


@pytest.mark.parametrize("rule", REMEDIES)
def test_the_printed_remedy_mends_it_and_breaks_nothing(plane, write, rule):
    nodes, scheduler, workloads = REMEDIES[rule]
    plane.reset([*nodes, b.worker()])
    if scheduler:
        plane.make_openshift(scheduler)
    for workload in workloads:
        plane.create(workload)
    settled(plane)
    (found,) = jsonl("check", "--kubeconfig", plane.kubeconfig(), exits=(0, 1))
    assert found["rule"] == rule
    plane.shell(found["remedy"])
    settled(plane)
    # No kubelet reports a pod as running, so a rollout is helped along.
    plane.call("DELETE", "/api/v1/namespaces/shop/pods?gracePeriodSeconds=0")
    settled(plane)
    wait_for(lambda: check(plane, write) == [], "a clean check", 30)


def test_two_remedies_for_one_daemonset_add_up(plane, write):
    plane.reset([b.worker("worker-0", taints=["ssd:NoSchedule"]), b.worker("worker-1", taints=["gpu:NoSchedule"])])
    plane.create(b.daemonset(priorityClassName="system-node-critical"))
    settled(plane)
    first, second = jsonl("check", "--kubeconfig", plane.kubeconfig())
    plane.shell(f"{first['remedy']}\n{second['remedy']}")
    assert jsonl("coverage", "--kubeconfig", plane.kubeconfig())[0]["eligible"] == ["worker-0", "worker-1"]


def make_schedulable(plane):
    plane.call("PATCH", SCHEDULER, {"spec": {"mastersSchedulable": True}})
    plane.shell(f"kubectl label nodes -l {b.MASTER} {b.WORKER}=; kubectl taint nodes -l {b.MASTER} {b.GUARD}-")


@pytest.mark.parametrize(
    ("flags", "change"),
    [
        (
            ["-l", b.MASTER, "--taint", "team=infra:NoSchedule"],
            f"kubectl taint nodes -l {b.MASTER} team=infra:NoSchedule",
        ),
        (["--node", "master-0", "--label", f"{b.CONTROL_PLANE}-"], f"kubectl label node master-0 {b.CONTROL_PLANE}-"),
        (["--masters-schedulable", "true"], None),
    ],
    ids=["foreign taint", "label removal", "mastersSchedulable"],
)
def test_whatif_predicts_what_check_then_finds(plane, write, flags, change):
    plane.make_openshift(b.scheduler())
    plane.create(
        DNS,
        b.daemonset("on-masters", selector={b.CONTROL_PLANE: ""}, tolerations=[b.tolerate(b.MASTER)]),
        b.daemonset("off-masters", terms=[b.term(f"{b.MASTER} DoesNotExist")]),
        b.daemonset("plain"),
        b.pod("pinned", on="master-2"),
    )
    settled(plane)

    def keys(records, state="open"):
        found = (r for r in records if r.get("state") == state and r["rule"] not in reported_by(Reporter.WHATIF))
        return {(r["rule"], r["subject"]["name"], r["node"], r["severity"]) for r in found}

    before, pods_before = keys(check(plane, write)), daemon_pods(plane)
    forecast = jsonl("whatif", "--kubeconfig", plane.kubeconfig(), *flags, exits=(1,))
    plane.shell(change) if change else make_schedulable(plane)
    settled(plane)
    predicted = (before - keys(forecast, "resolved")) | keys(forecast)
    wait_for(lambda: keys(check(plane, write)) == predicted, lambda: json.dumps(check(plane, write)), 30)
    gained = {(row["name"], node) for row in forecast if row.get("type") == "coverage" for node in row["gained"]}
    assert keys(forecast) and gained == daemon_pods(plane) - pods_before


def test_a_live_check_leaves_out_what_is_younger_than_its_grace(plane, write):
    plane.create(b.master("joining", taints=[]))
    assert jsonl("check", "--kubeconfig", plane.kubeconfig()) == []
    assert [found["node"] for found in check(plane, write)] == ["joining"]
