"""`streamer run` on the real API server, with each back end."""

import gzip
import json
import os
import signal
import sqlite3
import time
from contextlib import closing

from streamer.model.times import millis
from streamer.sources.kube.server import ApiServer
from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer, wait_for
from tests.lab.proxy import Proxy

MISSING = {"rule": "master-taint-missing", "state": "open"}


def blip(plane, node="master-1"):
    plane.set_taints(node, user="node-tuner")
    plane.set_taints(node, b.GUARD, user="on-call")


def events(path):
    with closing(sqlite3.connect(path)) as db:
        return [json.loads(value) for (value,) in db.execute("SELECT value FROM events ORDER BY offset")]


def test_a_blip_and_every_pod_of_a_longer_gap_are_reported_and_replay_agrees(plane, start, log_flags):
    run = start("run", "--kubeconfig", plane.kubeconfig(), *log_flags).ready()
    blip(plane)
    (opened,) = run.wait_records(**MISSING)
    assert opened["cause"]["summary"] == f"taint {b.GUARD} removed from master-1"
    assert millis(opened["time"]) - millis(opened["cause"]["time"]) == 2000
    run.wait_records(id=opened["id"], state="resolved", reason="fixed")

    plane.set_taints("master-2")
    plane.create(b.workload("Deployment", "web", replicas=9))
    wait_for(lambda: sum("nodeName" in pod["spec"] for pod in plane.items("/api/v1/pods")) == 9)
    plane.set_taints("master-2", b.GUARD)
    strays = {pod["metadata"]["name"] for pod in plane.items("/api/v1/pods") if pod["spec"]["nodeName"] == "master-2"}
    reported = run.wait_records(len(strays), rule="pod-on-master")
    assert strays and {record["subject"]["name"] for record in reported} == strays
    assert {record["cause"]["summary"] for record in reported} == {f"taint {b.GUARD} removed from master-2"}

    run.wait_records(2, rule="master-taint-missing", state="resolved")
    assert run.stop() == 0
    assert jsonl("replay", *log_flags[1:]) == run.records()
    (status,) = jsonl("status", *log_flags)
    assert (status["cluster"], status["gap_count"], len(status["open"])) == ("lab", 0, len(strays))


def test_a_blip_while_run_is_dead_is_reported_once(plane, start, log_flags):
    plane.create(b.pod("pinned", on="master-0"))
    run = start("run", "--kubeconfig", plane.kubeconfig(), *log_flags).ready()
    run.wait_records(rule="pod-on-master")
    run.kill()
    blip(plane)
    (opened,) = run.start().wait_records(**MISSING)
    run.wait_records(id=opened["id"], state="resolved")
    assert opened["cause"]["earliest"] < opened["cause"]["time"]
    run.stop()
    assert [(record["rule"], record["state"]) for record in run.records()] == [
        ("pod-on-master", "open"), ("master-taint-missing", "open"), ("master-taint-missing", "resolved"),
    ]  # fmt: skip
    assert jsonl("replay", *log_flags[1:]) == run.records()
    assert jsonl("status", *log_flags)[0]["gap_count"] == 0


def test_a_healthy_cluster_a_reboot_and_a_joining_master_raise_nothing(plane, start, tmp_path):
    plane.create(b.daemonset(tolerations=[b.tolerate(b.MASTER)]), b.workload("Deployment", "web", replicas=3))
    run = start("run", "--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db").ready()
    away = ["node.kubernetes.io/unschedulable:NoSchedule", "node.kubernetes.io/unreachable:NoExecute"]
    plane.set_taints("master-0", b.GUARD, *away)
    plane.set_taints("worker-0", *away)
    plane.create(b.master("master-3", taints=()))
    time.sleep(3)
    for name in ("master-0", "master-3"):
        plane.set_taints(name, b.GUARD)
    plane.set_taints("worker-0")
    # The one fault, made last, shows that the detector has got past everything before it.
    blip(plane)
    run.wait_records(state="resolved")
    run.stop()
    assert {record["node"] for record in run.records()} == {"master-1"}

    stored = b"".join(path.read_bytes() for path in tmp_path.glob("log.db*"))
    assert b"web-" in stored and b.PASSWORD.encode() not in stored and b"DB_PASSWORD" not in stored


def test_a_compacted_history_gives_a_relist_a_gap_and_inferred_deletes(plane, start, tmp_path):
    plane.create(b.pod("pinned", on="master-0"))
    run = start("run", "--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db").ready()
    run.wait_records(rule="pod-on-master")
    run.stop()
    plane.call("DELETE", "/api/v1/namespaces/shop/pods/pinned?gracePeriodSeconds=0")
    plane.set_taints("master-2")
    plane.set_taints("worker-0", "example.test/later:PreferNoSchedule")
    plane.compact()
    plane.apiserver.kill()
    plane.start_apiserver()
    run.start().wait_records(rule="pod-on-master", state="resolved", reason="deleted")
    (opened,) = run.wait_records(**MISSING)
    assert opened["cause"]["earliest"]
    log = events(tmp_path / "log.db")
    assert {"Pod", "Node"} <= {kind for event in log if event["type"] == "gap" for kind in event["kinds"]}
    assert [e["object"]["name"] for e in log if e["type"] == "change" and e["inferred"]] == ["pinned"]
    assert "may hide part of the story" in str(jsonl("explain", tmp_path / "log.db", "Node/master-2"))


def test_a_blip_right_after_an_api_server_restart_is_not_lost(plane, start, tmp_path):
    run = start("run", "--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db").ready()
    plane.apiserver.kill()
    run.wait_logged("cannot watch")
    run.signal(signal.SIGSTOP)  # so that the blip is over before it reconnects
    plane.start_apiserver()
    wait_for(lambda: plane.items("/api/v1/nodes?resourceVersion=0"))
    blip(plane)
    run.signal(signal.SIGCONT)
    (opened,) = run.wait_records(**MISSING)
    assert opened["node"] == "master-1"


async def test_the_version_that_one_namespace_gives_is_that_of_the_whole_kind(plane):
    """An older one would pass for a restore of etcd."""
    made = plane.create(b.pod("elsewhere"))["metadata"]["resourceVersion"]
    async with ApiServer(plane.kubeconfig()).connect() as connection:
        assert int(await connection.current_version("Pod")) >= int(made)


def test_an_outage_is_waited_out_and_recorded(plane, start, tmp_path, cleanup):
    proxy = Proxy(plane.port)
    cleanup.callback(proxy.close)
    run = start("run", "--kubeconfig", plane.kubeconfig(port=proxy.port), "--log", tmp_path / "log.db").ready()
    proxy.refusing = True
    proxy.cut()
    wait_for(lambda: "Node" in jsonl("status", "--log", tmp_path / "log.db")[0]["blind"])
    blip(plane)
    proxy.mend()
    run.wait_records(**MISSING)
    assert not any(event["type"] == "gap" for event in events(tmp_path / "log.db"))


def test_a_changed_configuration_keeps_ids_and_resolves_what_no_longer_holds(plane, start, tmp_path, write):
    plane.set_taints("master-1")
    plane.create(b.pod("pinned", on="master-0"))
    config = write("config.yaml", "{}")
    run = start("run", "--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db", "--config", config).ready()
    ids = {record["rule"]: record["id"] for record in run.wait_records(2)}
    run.stop()
    write("config.yaml", "rules: {pod-on-master: {enabled: false}}")
    run.start().wait_records(id=ids["pod-on-master"], state="resolved", reason="reconfigured")
    plane.set_taints("master-1", b.GUARD)
    run.wait_records(id=ids["master-taint-missing"], state="resolved", reason="fixed")
    assert len(run.records()) == 6 and len(run.records(rule="protection-dropped")) == 2


def test_bad_input_gets_one_message(plane, start, tmp_path, write, cleanup):
    log = ["--log", tmp_path / "log.db"]
    assert "Cannot reach the API server" in refusal("run", "--kubeconfig", plane.kubeconfig(port=1), *log)
    assert "no kubeconfig at" in refusal("run", "--kubeconfig", tmp_path / "absent", *log)
    wrong = refusal("run", "--kubeconfig", plane.kubeconfig("stranger"), *log)
    assert "refused the credentials" in wrong and "token-of" not in wrong

    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": f"no-watch-{os.getpid()}"}}
    role = {"kind": "ClusterRole", "apiGroup": "rbac.authorization.k8s.io", "name": rbac["metadata"]["name"]}
    plane.create(
        rbac | {"kind": "ClusterRole", "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]},
        rbac | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": "reader"}]},
    )
    cleanup.callback(plane.shell, f"kubectl delete clusterrole,clusterrolebinding {role['name']}")
    assert "forbids this account to watch" in refusal("run", "--kubeconfig", plane.kubeconfig("reader"), *log)
    assert not (tmp_path / "log.db").exists()

    start("run", "--kubeconfig", plane.kubeconfig(), *log).ready()
    assert "already writing" in refusal("run", "--kubeconfig", plane.kubeconfig(), *log)
    assert "is the log of cluster lab" in refusal("run", "--kubeconfig", plane.kubeconfig(), "--cluster", "other", *log)


def test_an_export_of_a_live_cluster_is_judged_as_the_cluster_is_and_holds_no_secret(plane, tmp_path):
    def found(*source):
        return sorted((row["rule"], row["subject"]["name"]) for row in jsonl("check", *source, exits=(1,)))

    plane.set_taints("master-1")
    plane.create(b.pod("stray", on="master-0"))
    live, out = ("--kubeconfig", plane.kubeconfig()), tmp_path / "cluster.jsonl.gz"
    streamer("export", *live, "--out", out)
    assert found(out) == found(*live) != []
    assert b.PASSWORD.encode() not in gzip.decompress(out.read_bytes())
