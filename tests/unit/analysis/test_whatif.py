"""`whatif`, on dumps."""

from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer


def test_whatif(write):
    agent, patient = b.daemonset(), [b.tolerate("drain", "NoExecute") | {"tolerationSeconds": 30}]
    objects = [
        b.scheduler(),
        b.namespace(),
        b.master(),
        b.worker(),
        agent,
        b.daemon_pod(agent, "worker-0"),
        b.pod("slow", "worker-0", tolerations=patient),
    ]
    dump = write("dump.json", b.as_list(objects))

    def forecast(*flags, exits):
        return [
            (row.get("rule") or row["type"], row.get("after_seconds"))
            for row in jsonl("whatif", dump, *flags, exits=(exits,))
        ]

    assert forecast("--node", "worker-0", "--taint", "drain:NoExecute", exits=0) == [
        ("coverage", None),
        ("eviction", 0),
        ("eviction", 30),
    ]
    assert [rule for rule, _ in forecast("-l", b.MASTER, "--taint", f"{b.MASTER}-", exits=1)] == [
        "master-taint-missing",
        "pod-on-master",
        "coverage",
    ]
    manifest = write("new.yaml", b.daemonset("new"))
    assert forecast("-f", manifest, exits=0) == [("coverage", None)]
    assert forecast("-f", manifest, "--default-node-selector", "disk=ssd", exits=1)[0][0] == "default-selector-conflict"
    assert (
        "It would evict 2 pods" in streamer("whatif", dump, "--node", "worker-0", "--taint", "drain:NoExecute").stdout
    )
    for flags, cause in [
        ([], "Propose a change"),
        (["--taint", "a:NoSchedule"], "which nodes"),
        (["--node", "master0", "--label", "a=b"], "master-0"),
        (["--node", "master-0", "--taint", "a:Never"], "no taint"),
        (["--node", "master-0", "--label", "tpyo-"], "nothing to remove"),
        (["--default-node-selector", "a in (b)"], "refuse every new pod"),
    ]:
        assert cause in refusal("whatif", dump, *flags)
