"""`whatif --upgrade`: each batch of nodes comes back before the next goes."""

import json

import yaml

from streamer.sources.audit.events import AuditReader
from tests import builders as b
from tests.dumps import Dump, rules_of, running
from tests.lab.processes import jsonl, streamer

WORKERS = [b.worker(f"w{number}", room={"cpu": "4"}) for number in range(3)]
ONE_EACH = b.workload("Deployment", "api", replicas=3, apart="api")
SPREAD_OUT = [*WORKERS, *running(ONE_EACH, "w0", "w1", "w2")]


def test_a_pod_may_wait_for_its_own_node_unless_a_budget_then_holds_the_drain():
    dump = Dump(*SPREAD_OUT, b.budget("api", maxUnavailable=1))
    assert dump.whatif(nodes=["w0"], drain=True).verdict == "unsafe"
    for batch in (1, 2):  # the second node of a batch goes once the first is back
        forecast = dump.whatif(upgrade=True, max_unavailable=batch)
        assert (forecast.verdict, forecast.upgrade.steps) == ("safe", 3)
    stuck = dump.whatif(b.budget("api", minAvailable=3), upgrade=True)
    assert rules_of(stuck.opened) == ["drain-blocked"] and (stuck.upgrade.steps, stuck.upgrade.stops_at) == (1, ["w0"])


def test_the_answer_names_the_step_and_what_is_down_meanwhile(write):
    pinned = b.workload("Deployment", "db", replicas=1, selector={b.HOSTNAME: "w1"})
    objects = [*WORKERS, b.namespace(), b.pod("done", "w0", "other", "Succeeded"), *running(pinned, "w1")]
    said = streamer("whatif", write("a.json", b.as_list([*objects, b.budget("other")])), "--upgrade").stdout
    assert said.startswith("Safe, but 1 workload would be down") and "Deployment/shop/db, while w1 is out" in said
    held = write("b.json", b.as_list([*objects, b.budget("db", minAvailable=1)]))
    assert "stop at step 2, in the drain of w1" in streamer("whatif", held, "--upgrade", exits=(1,)).stdout
    streamer("whatif", held, "--upgrade", "--node", "w0")


def test_machine_config_pools_give_the_batches():
    masters = [b.master(f"m{number}") for number in range(3)]
    guard = b.pod("guard", "m0", "openshift-etcd", tolerations=b.EVERYTHING)
    cluster = [b.scheduler(), b.namespace("openshift-etcd"), *masters, guard, b.machine_config_pool("master")]
    side_by_side = Dump(*cluster, *WORKERS, b.machine_config_pool("worker")).whatif(upgrade=True)
    assert (side_by_side.opened, side_by_side.upgrade.nodes, side_by_side.upgrade.steps) == ([], 6, 3)
    paused = Dump(*cluster, *WORKERS, b.machine_config_pool("worker", paused=True)).whatif(upgrade=True)
    assert paused.upgrade.left_out == ["the paused pool worker is left out"]
    forgotten = [*WORKERS, b.worker("forgotten", cordoned=True)]
    (found,) = Dump(*cluster, *forgotten, b.machine_config_pool("worker")).whatif(upgrade=True).opened
    assert found.rule == "upgrade-stalled" and "forgotten" in found.message
    assert (
        Dump(*cluster, *forgotten, b.machine_config_pool("worker", maxUnavailable="50%")).whatif(upgrade=True).opened
        == []
    )


def test_suggest_offers_a_pool_for_infra_nodes_that_have_no_taint(write):
    infra = b.worker("infra-0", labels={"node-role.kubernetes.io/infra": ""})
    pods = [b.pod("router", "infra-0", "openshift-ingress"), b.pod("web", "w0")]
    dump = write("dump.json", b.as_list([*WORKERS, infra, *pods, b.workload("Deployment", "web")]))
    (pool,) = yaml.safe_load(streamer("policy", "suggest", dump).stdout)["pools"]
    assert (pool["name"], pool["allow"]) == ("infra", [{"namespace": "openshift-ingress"}])


def test_managed_fields_settle_a_removal_that_the_operator_undid_at_once(write):
    def version(second, taints, *managers):
        fields = [{"manager": name, "operation": "Update", "time": b.OLD} for name in ("kubelet", *managers)]
        node = b.master(taints=taints, managedFields=fields)
        return {"time": f"2026-06-01T10:00:{second:06.3f}Z", "type": "MODIFIED" if second else "ADDED", "object": node}

    def sent(second, user, query, agent):
        stamp, about = f"2026-06-01T10:00:{second:06.3f}Z", {"resource": "nodes", "name": "master-0"}
        event = {"stage": "ResponseComplete", "verb": "patch", "objectRef": about, "user": {"username": user}}
        event |= {"requestURI": f"/api/v1/nodes/master-0{query}", "userAgent": agent, "responseStatus": {"code": 200}}
        return json.dumps(event | {"requestReceivedTimestamp": stamp, "stageTimestamp": stamp})

    versions = [
        version(0, [b.GUARD]),
        version(10.01, []),
        version(10.37, [b.GUARD], "mco"),
        version(30, [b.GUARD], "mco"),
    ]
    writes = [sent(10, "on-call", "?fieldManager=kubectl-taint", "kubectl/v1"), sent(10.36, "operator", "", "mco/v4")]
    assert [each.manager for each in AuditReader().lines("\n".join(writes).encode())] == ["kubectl-taint", "mco"]
    capture, audit = write("capture", "\n".join(map(json.dumps, versions))), write("audit", "\n".join(writes))
    assert [row["actor"] for row in jsonl("changes", capture, "--audit-log", audit)] == ["on-call", "operator"]
