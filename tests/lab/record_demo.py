"""Records the incident that `streamer demo` plays: python -m tests.lab.record_demo"""

import contextlib
import gzip
import http.client
import json
import ssl
import tempfile
import threading
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime

from streamer.model.kinds import RESOURCES
from tests import builders as b
from tests.lab.control_plane import ControlPlane, token_of
from tests.lab.processes import wait_for
from tests.lab.tools import ROOT


def _stamp(event):
    return {"time": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")} | event


def capture(plane, events):
    """What `kubectl get --watch` would show of every kind, with the time of each event."""

    def follow(kind, resource):
        try:
            listed = plane.call("GET", resource.path)
        except urllib.error.HTTPError:
            return  # the cluster has no such kind
        for item in listed["items"]:
            events.append(
                _stamp({"type": "ADDED", "object": {"kind": kind, "apiVersion": listed["apiVersion"]} | item})
            )
        url = f"https://127.0.0.1:{plane.port}{resource.path}?watch=true&resourceVersion={listed['metadata']['resourceVersion']}"
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token_of('admin')}"})
        with contextlib.suppress(OSError, http.client.HTTPException):
            for line in urllib.request.urlopen(
                request, context=ssl.create_default_context(cafile=plane.folder / "ca.pem")
            ):
                events.append(_stamp(json.loads(line)))

    for item in RESOURCES.items():
        threading.Thread(target=follow, args=item, daemon=True).start()


def _save(plane, events, capture_name, audit_name):
    events.append(_stamp({"type": "BOOKMARK", "object": {"kind": "Node", "apiVersion": "v1", "metadata": {}}}))
    lines = "".join(
        json.dumps(event, separators=(",", ":")) + "\n" for event in sorted(events, key=lambda e: e["time"])
    )
    (ROOT / "streamer/demo" / capture_name).write_bytes(gzip.compress(lines.encode(), mtime=0))
    (ROOT / "streamer/demo" / audit_name).write_bytes(gzip.compress(plane.audit_log.read_bytes(), mtime=0))


def main():
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder, readies=True) as plane:
        zoned = [{b.ZONE: f"north-1{letter}"} for letter in "abc"]
        masters = [b.master(f"master-{n}", labels=zoned[n]) for n in range(3)]
        workers = [b.worker(f"worker-{n}", labels=zoned[n]) for n in range(2)]
        plane.reset([*masters, *workers, b.node("pci-0", {"zone": "pci"} | zoned[2], [b.PCI_GUARD])])
        plane.make_openshift(b.scheduler())
        plane.create(
            b.daemonset("dns", tolerations=[b.tolerate(b.MASTER), b.tolerate("compliance")]),
            b.workload("Deployment", "checkout", replicas=2),
        )
        wait_for(lambda: [pod["status"]["phase"] for pod in plane.items("/api/v1/pods")] == ["Running"] * 8)
        time.sleep(1)  # for the workloads' status
        events = []
        capture(plane, events)
        time.sleep(8)
        plane.set_taints("master-1", user="node-tuner")
        time.sleep(0.8)
        plane.call("PATCH", "/apis/apps/v1/namespaces/shop/deployments/checkout", {"spec": {"replicas": 6}})
        time.sleep(0.7)
        plane.set_taints("master-1", b.GUARD, user="on-call")
        time.sleep(8)
        plane.set_taints("pci-0", user="node-tuner")
        time.sleep(0.3)
        plane.create(b.workload("Deployment", "reports", replicas=3))
        time.sleep(0.7)
        plane.set_taints("pci-0", b.PCI_GUARD, user="on-call")
        time.sleep(6)
        # For the console: a departure on a workload's chart, and a pod that waits.
        on_worker = plane.items("/api/v1/pods?labelSelector=app%3Dcheckout&fieldSelector=spec.nodeName%3Dworker-0")
        plane.call("DELETE", f"/api/v1/namespaces/shop/pods/{on_worker[0]['metadata']['name']}", user="on-call")
        plane.create(b.workload("Deployment", "search", replicas=1, selector={"disk": "ssd"}), user="ci-deployer")
        time.sleep(8)
        _save(plane, events, "capture.jsonl.gz", "audit.log.gz")


def record_stuck_pod():
    """A database's volume is in one zone, and the only node there has no room for it."""
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder, more=["statefulset"], readies=True) as plane:
        zones = {"worker-0": "north-1a", "worker-1": "north-1b", "worker-2": "north-1b"}
        plane.reset(
            [b.master(), *(b.worker(name, labels={b.ZONE: zone}, room={"cpu": "4"}) for name, zone in zones.items())]
        )
        plane.create(*b.disk("data-db-0", "north-1a"), b.pod("reports", "worker-0", cpu="3"), b.database(cpu="2"))
        wait_for(lambda: plane.call("GET", "/api/v1/namespaces/shop/pods/db-0")["status"].get("conditions"))
        kinds = "nodes,namespaces,pods,ds,deploy,sts,pv,pvc"
        dump = json.loads(plane.shell(f"kubectl get {kinds} -A -o json"))
        (ROOT / "streamer/demo/stuck.json.gz").write_bytes(gzip.compress(json.dumps(dump).encode(), mtime=0))


def record_gone_pod():
    """Somebody's NoExecute taint takes a pod, whose replacement waits for a cordoned node."""
    options = {"evicts": True, "readies": True, "managing": ["--use-service-account-credentials"]}
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder, **options) as plane:
        plane.reset([b.master(), b.worker("worker-0"), b.worker("worker-1", cordoned=True)])
        plane.create(b.workload("Deployment", "cart", replicas=1))
        wait_for(lambda: [pod["status"]["phase"] for pod in plane.items("/api/v1/pods")] == ["Running"])
        events = []
        capture(plane, events)
        time.sleep(4)
        plane.set_taints("worker-0", "maintenance:NoExecute", user="node-tuner")
        time.sleep(12)
        plane.call("PATCH", "/api/v1/nodes/worker-1", {"spec": {"unschedulable": False}}, "on-call")
        time.sleep(5)
        _save(plane, events, "gone.jsonl.gz", "gone-audit.log.gz")


if __name__ == "__main__":
    main()
    record_gone_pod()
    record_stuck_pod()
