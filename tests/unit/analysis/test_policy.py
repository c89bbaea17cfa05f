"""Writing a policy: `policy suggest`, the exceptions that `check` offers, and what it says of a policy."""

import yaml

from tests import builders as b
from tests.builders import PCI, gpu, pci, pod
from tests.lab.processes import jsonl, streamer

TRAINER = b.workload("Deployment", "trainer", "ml", tolerations=[b.tolerate("gpu")], selector={b.NODEGROUP: "gpu"})
SENSOR, LOGS = b.daemonset("sensor", tolerations=b.EVERYTHING), b.daemonset("logs")
NODES = [b.master(), b.worker(), gpu(), gpu("gpu-1"), pci(), b.node("old", {"batch": "1"}, ["retired:NoSchedule"])]
HEALTHY = [
    *NODES,
    *(TRAINER, b.replica(TRAINER, "trainer-x", "gpu-0"), SENSOR, LOGS, b.daemon_pod(LOGS, "worker-0")),
    *(b.daemon_pod(SENSOR, node["metadata"]["name"]) for node in NODES),
    pod("ledger", "pci-0", "payments", tolerations=[b.tolerate("compliance")]),
    pod("operator", "master-0", tolerations=b.EVERYTHING),
]


def test_a_suggested_policy_passes_today_and_guards_tomorrow(write):
    dump = write("dump.json", b.as_list(HEALTHY))
    text = streamer("policy", "suggest", dump).stdout
    policy, config = yaml.safe_load(text), write("policy.yaml", text)
    assert [(pool["nodes"], pool["taints"], pool["allow"]) for pool in policy["pools"]] == [
        (f"{b.NODEGROUP}=gpu", [b.GPU_GUARD], [{"namespace": "ml"}]),
        ("zone=pci", [b.PCI_GUARD], [{"namespace": "payments"}]),
    ]
    assert policy["required_daemonsets"] == [{"namespace": "shop", "name": "sensor"}]
    assert "# - {namespace: shop, name: logs" in text and '#   taints: ["retired:NoSchedule"]' in text
    streamer("check", dump, exits=(1,))
    streamer("check", dump, "--config", config)
    broken = write("broken.json", b.as_list([*HEALTHY, pci("pci-1", []), pod("stray", "gpu-1")]))
    found = {record["rule"] for record in jsonl("check", broken, "--config", config, exits=(1,))}
    assert found - {"daemonset-pod-missing"} == {
        "pool-taint-missing",
        "pod-in-reserved-pool",
        "required-daemonset-missing",
    }


def test_a_cluster_with_nothing_to_guard_gets_a_policy_that_loads(write):
    dump = write("dump.json", b.worker())
    streamer("check", dump, "--config", write("policy.yaml", streamer("policy", "suggest", dump).stdout))


def test_names_from_a_cluster_stay_names(write):
    odd = 'x"}\nsinks: [${HOME}] *'
    objects = [b.master(), b.worker(), pci(), pod(odd, "master-0", odd, tolerations=b.EVERYTHING)]
    dump = write("dump.json", b.as_list([*objects, pod(odd, "pci-0", "no", tolerations=[b.tolerate("compliance")])]))
    text = streamer("policy", "suggest", dump).stdout
    assert yaml.safe_load(text).keys() == {"pools", "required_daemonsets", "exceptions"}
    assert "1 finding excepted" in streamer("check", dump, "--config", write("policy.yaml", text)).stdout


def test_the_exception_that_check_offers_accepts_its_finding(write):
    dump = write("dump.json", b.as_list(HEALTHY))
    (offer,) = [line for line in streamer("check", dump, exits=(1,)).stdout.splitlines() if "- {rule:" in line]
    assert jsonl("check", dump, "--config", write("policy.yaml", f"exceptions:\n{offer}")) == []


def test_check_names_what_in_a_policy_does_nothing(write):
    exceptions = [{"name": "operator", "reason": "over", "until": "2020-01-01"}, {"name": "nobody", "reason": "typo"}]
    config = write("policy.yaml", {"pools": [PCI | {"nodes": "zone=pic"}], "exceptions": exceptions})
    done = streamer("check", write("dump.json", b.as_list(HEALTHY)), "--config", config, exits=(1,))
    text = " ".join(done.stdout.split())
    assert all(words in text for words in ("pci matches no node", "(over) ended on 2020", "(typo) matches nothing"))


def test_clusters_replace_keys_whole_in_the_order_of_the_file(write):
    dump = write("dump.json", b.as_list([pci(taints=[]), b.worker()]))
    clusters = {"staging-*": {"pools": []}, "*-eu": {"pools": [PCI | {"severity": "warning"}]}}
    config = write("policy.yaml", {"pools": [PCI], "clusters": clusters})
    for name, severities in {"prod": ["critical"], "staging-us": [], "staging-eu": ["warning"]}.items():
        found = jsonl("check", dump, "--config", config, "--cluster", name, "--fail-on", "never")
        assert [record["severity"] for record in found] == severities


def test_coverage_and_whatif_know_pools(write):
    dump = write("dump.json", b.as_list(HEALTHY))
    config = write(
        "policy.yaml", {"pools": [PCI], "required_daemonsets": [{"namespace": "shop", "name": "logs", "nodes": "zone"}]}
    )
    logs, _ = jsonl("coverage", dump, "--config", config)
    assert (logs["pools"]["gpu"], logs["required_but_excluded"]) == ({"eligible": 0, "nodes": 2}, ["pci-0"])
    for node, taint in (("pci-0", "compliance-"), ("gpu-1", "gpu-")):
        opened = jsonl("whatif", dump, "--config", config, "--node", node, "--taint", taint, exits=(1,))
        assert ("pool-taint-missing", node) in [(row.get("rule"), row.get("node")) for row in opened]


def test_a_label_whose_nodes_are_not_all_tainted_is_only_a_guess(write):
    train = b.workload("Deployment", "train", tolerations=[b.tolerate("gpu")], selector={"team": "ml"})
    nodes = [b.node("with", {"team": "ml"}, [b.GPU_GUARD]), b.node("without", {"team": "ml"}), b.worker()]
    dump = write("dump.json", b.as_list([*nodes, train]))
    policy = streamer("policy", "suggest", dump).stdout
    assert '#   nodes: "team=ml"' in policy and jsonl("check", dump, "--config", write("policy.yaml", policy)) == []
