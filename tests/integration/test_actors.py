"""Who did it, from the real API server's audit file and its webhook."""

import contextlib
import json
import ssl
import time
import urllib.error
import urllib.request

import pytest
import trustme

from tests import builders as b
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import free_port, jsonl, wait_for
from tests.lab.standins import TOKEN, Receiver


def incident(plane):
    """Three requests that changed no taint, the removal, and at once the repair."""
    removal = {"spec": {"taints": []}}
    with contextlib.suppress(urllib.error.HTTPError):
        plane.call("PATCH", "/api/v1/nodes/master-1", removal, "nobody")
    plane.call("PATCH", "/api/v1/nodes/master-1?dryRun=All", removal, "admin")
    plane.call("PATCH", "/api/v1/nodes/master-1/status", {"status": {"phase": "Running"}}, "lab-kubelet")
    plane.set_taints(
        "master-1", user="node-tuner", headers={"Impersonate-User": "root", "Impersonate-Group": "system:masters"}
    )
    time.sleep(1.2)
    plane.set_taints("master-1", b.GUARD, user="on-call")


def assert_named(run):
    (named,) = run.wait_records(state="attributed")
    assert (named["cause"]["actor"], named["cause"]["impersonated"]) == ("node-tuner", "root")
    assert [record["state"] for record in run.records()] == ["open", "resolved", "attributed"]
    assert run.records()[0]["cause"]["actor"] is None, "the alert did not wait"


def test_from_the_audit_file_and_on_to_a_sink(plane, start, tmp_path, write, cleanup):
    hook = Receiver()
    cleanup.callback(hook.close)
    config = write("config.yaml", {"sinks": [{"name": "hook", "type": "webhook", "url": hook.url}]})
    log = tmp_path / "log.db"
    run = start(
        "run", "--kubeconfig", plane.kubeconfig(), "--log", log, "--audit-log", plane.audit_log, "--config", config
    )
    run.ready()
    incident(plane)
    assert_named(run)
    wait_for(lambda: hook.as_stored() == run.records())
    assert jsonl("replay", log) == run.records()
    assert jsonl("replay", log, "--audit-log", plane.audit_log)[0]["cause"]["actor"] == "node-tuner"


def test_from_the_webhook(start, tmp_path, write):
    port, authority = free_port(), trustme.CA()
    served = write("hook.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes())
    ca = write("ca.pem", authority.cert_pem.bytes())
    target = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "hook",
        "clusters": [
            {"name": "hook", "cluster": {"server": f"https://127.0.0.1:{port}/", "certificate-authority": str(ca)}}
        ],
        "users": [{"name": "hook", "user": {"token": TOKEN}}],
        "contexts": [{"name": "hook", "context": {"cluster": "hook", "user": "hook"}}],
    }
    everything = write(
        "policy.json",
        {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "rules": [
                {
                    "level": "Metadata",
                    "userGroups": ["system:authenticated"],
                    "resources": [{"group": "", "resources": ["nodes", "nodes/status"]}],
                }
            ],
        },
    )
    flags = [f"--audit-webhook-config-file={write('target.json', target)}", "--audit-webhook-batch-max-wait=1s"]
    hook = {"listen": f"127.0.0.1:{port}", "token": TOKEN, "tls": {"cert_file": str(served)}, "batch_seconds": 1}
    with ControlPlane(tmp_path / "plane", controllers=False, flags=flags, audit_policy=everything) as plane:
        plane.store([b.master("master-1"), b.worker()])
        config = write("config.yaml", {"audit": {"webhook": hook}})
        run = start("run", "--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db", "--config", config).ready()
        incident(plane)
        assert_named(run)

    def status(body, token=TOKEN, **headers):
        request = urllib.request.Request(
            f"https://127.0.0.1:{port}/", body, {"Authorization": f"Bearer {token}"} | headers
        )
        with pytest.raises(urllib.error.HTTPError) as refused:
            urllib.request.urlopen(request, context=ssl.create_default_context(cafile=ca), timeout=20)
        return refused.value.code

    assert status(json.dumps({"items": []}).encode(), token="wrong") == 401
    assert status(b"not json") == 400
    assert status(b"{", **{"Content-Length": str(33 * 2**20)}) == 413
    assert TOKEN not in run.logged()
