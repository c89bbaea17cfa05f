"""Latent faults and the gate, against the real scheduler and controllers."""

import pytest

from tests import builders as b
from tests.campaign import precision
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import streamer, wait_for


@pytest.fixture(scope="module")
def evicting(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("evicting"), evicts=True) as plane:
        yield plane


def test_whatif_agrees_with_the_controllers(evicting):
    disagreements, counts = precision.compare(evicting, range(6))
    assert disagreements == [] and counts["with an effect"] >= 3


def test_latent_faults_open_and_their_remedies_resolve_them(evicting, start, tmp_path):
    plane, pods = evicting, "/api/v1/namespaces/shop/pods"
    plane.reset([b.node("edge-0", {"pool": "edge"}), b.node("spot-0", {"pool": "spot"}, ["spot:NoExecute"])])
    plane.create(b.workload("Deployment", "ingress", selector={"pool": "edge"}))
    wait_for(lambda: any("nodeName" in pod["spec"] for pod in plane.items(pods)))
    flags = ("--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db", "--audit-log", plane.audit_log)
    run = start("run", *flags).ready()
    plane.call("PATCH", "/api/v1/nodes/edge-0", {"metadata": {"labels": {"pool": None}}}, "node-tuner")
    brief = [b.tolerate("spot", "NoExecute", 3)]
    plane.create(b.workload("Deployment", "basket", selector={"pool": "spot"}, tolerations=brief), user="on-call")
    seen = set()
    wait_for(lambda: seen.update(pod["metadata"]["name"] for pod in plane.items(pods)) or len(seen) > 3, "evictions")

    loop, latent = run.wait_records(2, state="open", timeout=90)
    assert (loop["rule"], latent["rule"]) == ("eviction-loop", "workload-fits-no-node")
    assert latent["cause"]["actor"] == "node-tuner"
    plane.shell(f"{loop['remedy']}\n{latent['remedy']}")
    assert {record["id"] for record in run.wait_records(2, state="resolved")} == {loop["id"], latent["id"]}


def test_the_recipes_of_the_manual(evicting, write):
    """With a token that may only read, and before the move from one role key to the other."""
    plane, old = evicting, b.MASTER
    plane.reset([b.master(), b.worker()])
    plane.create(b.workload("Deployment", "backup", selector={old: ""}, tolerations=[b.tolerate(old)]))
    wait_for(lambda: any("nodeName" in pod["spec"] for pod in plane.items("/api/v1/namespaces/shop/pods")))
    kinds = "nodes,namespaces,pods,daemonsets.apps,deployments.apps,statefulsets.apps"
    plane.shell(
        f"kubectl create clusterrole streamer-gate --verb=list --resource={kinds}\n"
        "kubectl create clusterrolebinding streamer-gate --clusterrole=streamer-gate --user=reader"
    )
    reader = ("--kubeconfig", plane.kubeconfig("reader"))
    write("overlay/web.yaml", b.workload("Deployment", "web", selector={"disk": "sdd"}))
    rendered = plane.shell(f"kubectl kustomize {write('overlay/kustomization.yaml', 'resources: [web.yaml]').parent}")
    gate = streamer("whatif", *reader, "-f", "-", "-o", "github", stdin=rendered.encode(), exits=(1,))
    assert gate.stdout.startswith("::error title=pod-fits-no-node Deployment/shop/web::")
    nightly = write("cluster.json", plane.shell(f"kubectl get {kinds} -A -o json"))
    move = ("--taint", f"{old}:NoSchedule-", "--taint", f"{b.CONTROL_PLANE}:NoSchedule", "--label", f"{old}-")
    assert "shop/backup will not come back" in streamer("whatif", nightly, "-l", old, *move, exits=(1,)).stdout
