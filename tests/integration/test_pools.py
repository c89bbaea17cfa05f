"""Pools, against the real scheduler."""

from contextlib import closing

from streamer.model.times import millis
from tests import builders as b
from tests.lab.processes import jsonl, streamer, wait_for
from tests.lab.standins import TOKEN, Receiver


def test_a_pod_that_the_scheduler_binds_in_a_gap_is_reported_with_the_author(plane, start, tmp_path, write, cleanup):
    hook, log = cleanup.enter_context(closing(Receiver())), tmp_path / "log.db"
    plane.reset([b.pci(), b.worker()])
    sinks = [{"name": "hook", "type": "webhook", "url": f"{hook.url}/{TOKEN}"}]
    config = write("config.yaml", {"pools": [b.PCI], "sinks": sinks})
    flags = ("--kubeconfig", plane.kubeconfig(), "--log", log, "--config", config)
    run = start("run", *flags, "--audit-log", plane.audit_log).ready()
    plane.create(b.pod("stray", selector={"zone": "pci"}))
    plane.set_taints("pci-0", user="node-tuner")
    wait_for(lambda: "nodeName" in plane.call("GET", "/api/v1/namespaces/shop/pods/stray")["spec"])
    plane.set_taints("pci-0", b.PCI_GUARD, user="on-call")

    named = run.wait_records(2, state="attributed")
    assert {(record["rule"], record["cause"]["actor"]) for record in named} == {
        ("pool-taint-missing", "node-tuner"),
        ("pod-in-reserved-pool", "node-tuner"),
    }
    assert {millis(record["opened"]) - millis(record["since"]) for record in named} == {2000}
    wait_for(lambda: hook.as_stored() == run.records())
    assert jsonl("replay", log) == run.records(), "with no --config"
    assert all(TOKEN.encode() not in file.read_bytes() for file in tmp_path.glob("log.db*"))

    plane.shell(next(record["remedy"] for record in named if record["rule"] == "pod-in-reserved-pool"))
    run.wait_records(2, state="resolved")


def test_from_nothing_to_a_guarded_pool(plane, write, tmp_path):
    plane.reset([b.gpu(), b.gpu("gpu-1"), b.worker()])
    plane.create(b.workload("Deployment", "trainer", tolerations=[b.tolerate("gpu")], selector={b.NODEGROUP: "gpu"}))
    live = ("--kubeconfig", plane.kubeconfig())
    policy = streamer("policy", "suggest", *live).stdout
    streamer("check", *live, "--config", config := write("policy.yaml", policy))
    plane.set_taints("gpu-1")
    (found,) = jsonl("check", *live, "--config", config, exits=(1,))
    assert (found["rule"], found["severity"]) == ("pool-taint-missing", "critical")
    typo = write("typo.yaml", policy.replace('=gpu"', '=gup"'))
    assert "matches no node" in streamer("doctor", *live, "--config", typo, "--log", tmp_path / "log.db").stdout
