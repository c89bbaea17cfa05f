"""Faults of room, volumes and budgets, and their remedies, with the real controllers."""

import json
import re
import threading
import time
import urllib.error
from contextlib import contextmanager, suppress

import pytest

from streamer.model.times import HOUR, iso, millis
from tests import builders as b
from tests.campaign.drains import real_plane
from tests.lab.processes import jsonl, streamer, wait_for
from tests.lab.record_demo import capture

PODS = "/api/v1/namespaces/shop/pods"


@pytest.fixture(scope="module")
def own_plane(tmp_path_factory):
    with real_plane(tmp_path_factory.mktemp("stuck")) as plane:
        yield plane


@pytest.fixture
def plane(own_plane):
    return own_plane


def worker(name, zone="a", **more):
    return b.worker(name, labels={b.ZONE: zone}, room={"cpu": "4"}, **more)


def ready(plane):
    pods = plane.items(PODS)
    return [pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]]


def settle(plane, number):
    wait_for(lambda: len(ready(plane)) == len(plane.items(PODS)) == number)
    for budget in plane.items("/apis/policy/v1/poddisruptionbudgets"):
        path = f"/apis/policy/v1/namespaces/shop/poddisruptionbudgets/{budget['metadata']['name']}"
        wait_for(lambda path=path: plane.call("GET", path)["status"]["currentHealthy"] == number)


def age(plane):
    """Makes every pod and workload old, as if hours had passed."""
    for path, kind in (
        (PODS, "Pod"),
        ("/apis/apps/v1/deployments", "Deployment"),
        ("/apis/apps/v1/statefulsets", "StatefulSet"),
    ):
        for obj in plane.items(path):
            del obj["metadata"]["resourceVersion"]
            text = re.sub(r'"20\d\d-\d\d-\d\dT[\d:]{8}Z"', f'"{b.OLD}"', json.dumps(obj))
            plane.store([json.loads(text) | {"kind": kind, "apiVersion": "v1" if kind == "Pod" else "apps/v1"}])


def found(plane, *flags):
    age(plane)
    return jsonl("check", "--kubeconfig", plane.kubeconfig(), *flags, exits=(0, 1))


@contextmanager
def never_fewer_ready_than(plane, least):
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            seen.append(len(ready(plane)))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert min(seen) >= least


def _in_a_pool(plane):
    plane.reset([b.pci(taints=())])
    return lambda: plane.store([worker("w0"), worker("w1")]), {"pools": [b.PCI]}


def _on_a_master(plane):
    plane.reset([b.master(taints=())])
    return lambda: plane.store([worker("w0"), worker("w1")]), {"masters": "dedicated"}


def _outside_its_pool(plane):
    plane.reset([worker("w0"), worker("w1")])
    pool = b.PCI | {"allow": [{"namespace": "shop"}], "confine": [{"namespace": "shop"}]}
    return lambda: plane.store([b.pci(), b.pci("pci-1")]), {"pools": [pool]}


def _all_on_one_node(plane):
    plane.reset([worker("w0")])
    return lambda: plane.store([worker("w1"), worker("w2")]), {"masters": "auto"}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(
    ("rule", "arrange"),
    [
        ("pod-in-reserved-pool", _in_a_pool),
        ("pod-on-master", _on_a_master),
        ("pod-outside-pool", _outside_its_pool),
        ("replicas-not-spread", _all_on_one_node),
    ],
)
def test_a_pasted_remedy_resolves_its_violation_and_keeps_to_the_budget(plane, write, rule, arrange, kind):
    add_nodes, policy = arrange(plane)
    time.sleep(0.5)
    plane.create(b.workload(kind, "web", replicas=3, cpu="500m"), b.budget("web", minAvailable=2))
    settle(plane, 3)
    add_nodes()
    flags = ("--config", write("policy.yaml", policy))
    remedies = [each["remedy"] for each in found(plane, *flags) if each["rule"] == rule]
    assert remedies
    with never_fewer_ready_than(plane, 2):
        plane.shell("\n".join(dict.fromkeys(line for remedy in remedies for line in remedy.splitlines())))
        plane.shell(f"kubectl -n shop rollout status {kind}/web --timeout 60s")
        settle(plane, 3)
    assert rule not in {each["rule"] for each in found(plane, *flags)}


def test_a_drain_that_a_budget_blocks(plane):
    plane.reset([worker("w0")])
    time.sleep(0.5)
    plane.create(b.workload("Deployment", "web", replicas=1), b.budget("web", minAvailable=1))
    settle(plane, 1)
    plane.store(
        [worker("w1"), worker("w0", taints=[f"node.kubernetes.io/unschedulable:NoSchedule {b.OLD}"], cordoned=True)]
    )
    (blocked,) = (each for each in found(plane) if each["rule"] == "drain-blocked")
    with never_fewer_ready_than(plane, 1):
        plane.shell(blocked["remedy"])
        settle(plane, 2)
        plane.shell("kubectl drain w0 --timeout 60s")
    assert "drain-blocked" not in {each["rule"] for each in found(plane)}


def test_a_pod_that_its_volume_strands_is_explained_then_and_later(plane, start, tmp_path):
    plane.reset([worker("w0"), worker("w1", "b")])
    plane.create(*b.disk("data-db-0", "a"), b.database())
    settle(plane, 1)
    live, log = ("--kubeconfig", plane.kubeconfig()), tmp_path / "log.db"
    run = start("run", *live, "--log", log, "--audit-log", plane.audit_log).ready()
    plane.call("DELETE", "/api/v1/nodes/w0", user="node-tuner")
    plane.call("DELETE", f"{PODS}/db-0?gracePeriodSeconds=0")
    wait_for(lambda: plane.call("GET", f"{PODS}/db-0")["status"].get("conditions"))
    age(plane)
    (opened,) = run.wait_records(state="open", rule="pod-fits-no-node", timeout=200)
    assert "volume" in opened["message"] and opened["cause"]["actor"] == "node-tuner"
    plane.create(worker("w2"))
    run.wait_records(state="resolved", rule="pod-fits-no-node")
    (then,) = jsonl("why", log, "po/db-0", "-n", "shop", "--at", opened["time"])
    assert then["fits"] == [] and f"data-db-0 is in {b.ZONE}=a" in str(then["refused"])

    plane.create(b.budget("db", minAvailable=1), user="on-call")
    container = b.pod_spec(cpu="2")["containers"]
    plane.call(
        "PATCH",
        "/apis/apps/v1/namespaces/shop/statefulsets/db",
        {"spec": {"template": {"spec": {"containers": container}}}},
        "on-call",
    )
    wait_for(
        lambda: len(changes := jsonl("changes", log, "--actor", "on-call")) == 2 and "cpu" in changes[1]["summary"]
    )


def _week(plane):
    """Yields after each ordinary event. Every day has a scale-up and down, a lost spot node and a rolling upgrade.

    The days take turns with a rollout, a rolling reboot and a fresh installation.
    """

    def scale(replicas):
        plane.call("PATCH", "/apis/apps/v1/namespaces/shop/deployments/web", {"spec": {"replicas": replicas}})

    def join(name, zone):
        plane.create(worker(name, zone, taints=[b.STARTING], ready=False))
        plane.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": worker(name)["status"]})
        plane.set_taints(name)

    def leave(name):
        plane.call("DELETE", f"/api/v1/nodes/{name}")
        plane.call("DELETE", f"{PODS}?gracePeriodSeconds=0&fieldSelector=spec.nodeName%3D{name}")

    def drain(name):
        while pods := [pod for pod in ready(plane) if pod["spec"]["nodeName"] == name]:
            for pod in pods:
                eviction = {
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": pod["metadata"]["name"]},
                }
                with suppress(urllib.error.HTTPError):
                    plane.call("POST", f"{PODS}/{pod['metadata']['name']}/eviction", eviction)

    def roll_out(day):
        plane.shell(f"kubectl -n shop set env deploy/web DAY={day}; kubectl -n shop rollout status deploy/web")

    def reboot(day):
        for name in ("steady", f"spot-{day + 1}"):
            plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
            drain(name)
            for is_ready, taints in ((False, [b.UNREACHABLE]), (True, [])):
                plane.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": worker(name, ready=is_ready)["status"]})
                plane.set_taints(name, *taints)
            plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": False}})

    def install(day):
        """The application comes before the claim that it needs."""
        plane.create(b.daemonset(f"agent-{day}"), b.workload("Deployment", f"app-{day}", claims=[f"files-{day}"]))
        time.sleep(0.5)
        plane.create(*b.disk(f"files-{day}", "b"))
        wait_for(lambda: len(ready(plane)) == 9)
        plane.shell(f"kubectl -n shop delete ds/agent-{day} deploy/app-{day}")

    for day in range(7):
        scale(14)
        wait_for(lambda: "Unschedulable" in str(plane.items(PODS)))
        join(f"extra-{day}", "a")
        join(f"spare-{day}", "b")
        wait_for(lambda: len(ready(plane)) == 15)
        yield
        scale(4)
        for name in (f"extra-{day}", f"spare-{day}"):
            plane.set_taints(name, "ToBeDeletedByClusterAutoscaler:NoSchedule")
            drain(name)
            leave(name)
        plane.set_taints(f"spot-{day}", b.UNREACHABLE)
        join(f"spot-{day + 1}", "b")
        leave(f"spot-{day}")
        wait_for(lambda: len(ready(plane)) == 5)
        yield
        join(f"base-{day + 1}", "a")
        plane.call("PATCH", f"/api/v1/nodes/base-{day}", {"spec": {"unschedulable": True}})
        drain(f"base-{day}")
        leave(f"base-{day}")
        wait_for(lambda: len(ready(plane)) == 5)
        (roll_out, reboot, install)[day % 3](day)
        wait_for(lambda: len(ready(plane)) == len(plane.items(PODS)) == 5)
        yield


def test_a_week_of_autoscaling_spot_loss_and_upgrades_is_quiet(plane, write):
    """It is recorded in under a minute. Its times are then stretched tenfold, with eight hours after each event."""
    plane.reset([b.master(), worker("base-0"), worker("spot-0", "b"), worker("steady", "b")])
    time.sleep(0.5)
    plane.create(
        b.workload("Deployment", "web", replicas=4, cpu="1", spread=("web", b.ZONE)), b.budget("web", maxUnavailable=1)
    )
    plane.create(*b.disk("data-db-0", "a"), b.database())
    wait_for(lambda: len(ready(plane)) == 5)
    events, pauses, began = [], [], time.time() * 1000
    capture(plane, events)
    time.sleep(1)
    for _ in _week(plane):
        time.sleep(0.2)
        pauses.append((time.time() // 1 + 1) * 1000)  # on a whole second, as the objects' own times are
        time.sleep(pauses[-1] / 1000 - time.time())

    def stretched(stamp):
        moment = millis(stamp[0])
        later = began + 10 * (moment - began) + 8 * HOUR * sum(pause <= moment for pause in pauses)
        return iso(round(later)) if moment > began - 60_000 else stamp[0]

    lines = (json.dumps(event) + "\n" for event in sorted(events[:], key=lambda event: event["time"]))
    week = write("week", re.sub(r"20\d\d-\d\d-\d\dT[\d:.]+Z", stretched, "".join(lines)))
    assert [record for record in jsonl("replay", week) if record["severity"] != "info"] == []
    first, last = re.findall(r"20\S+Z", streamer("replay", week).stdout)[-2:]
    assert millis(last) - millis(first) > 6.5 * 24 * HOUR and len(events) > 500
