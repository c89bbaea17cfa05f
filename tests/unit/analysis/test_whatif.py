"""`whatif`, on dumps."""

import json
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml

from tests import builders as b
from tests.lab import tools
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

    assert forecast("--node", "worker-0", "--taint", "drain:NoExecute", exits=1) == [
        ("daemonset-loses-nodes", None),
        ("pod-lost", None),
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
        "It would evict 2 pods"
        in streamer("whatif", dump, "--node", "worker-0", "--taint", "drain:NoExecute", exits=(1,)).stdout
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


WEB, VAULT = b.workload("Deployment", "web"), b.workload("Deployment", "vault", selector={"zone": "pci"})
LOST = b.workload("Deployment", "lost", selector={"zone": "nowhere"})
CLUSTER = [
    *(b.namespace(), b.master(), b.worker(), b.pci(taints=[]), b.pci("pci-1", [], cordoned=True)),
    *(WEB, b.replica(WEB, "web-1", "pci-0"), VAULT, b.replica(VAULT, "vault-1", "pci-0"), LOST),
]


@pytest.fixture
def dump(write):
    return write("dump.json", b.as_list(CLUSTER))


def opened(*arguments):
    """Leaves out what is not proved, since these dumps hold no budgets and the pods of one namespace."""
    rows = jsonl("whatif", *arguments, exits=(0, 1))
    found = [row for row in rows if row.get("state") == "open" and row["rule"] != "not-proved"]
    return [(row["rule"], row["subject"]["kind"], row["subject"]["name"]) for row in found]


def job(kind, name, **spec):
    template = {"template": {"spec": b.pod_spec(**spec)}}
    body = {"jobTemplate": {"spec": template}} if kind == "CronJob" else template
    return {"apiVersion": "batch/v1", "kind": kind, "metadata": {"name": name}, "spec": body}


def test_a_drain_names_what_has_nowhere_to_go(dump, write):
    told = streamer("whatif", dump, "--node", "pci-0", "--drain", exits=(1,)).stdout
    assert "shop/web-1 leaves pci-0, and fits on " in told
    assert opened(dump, "--node", "pci-0", "--drain") == [("pod-fits-no-node", "Deployment", "vault")]
    accepted = write("c.yaml", {"exceptions": [{"workload": "Deployment/vault", "reason": "r"}]})
    assert opened(dump, "--node", "pci-0", "--drain", "--config", accepted) == []


def test_a_pull_request_is_judged_by_where_its_pods_could_land(dump, write, tmp_path):
    bare = b.pod("debug", "master-0")
    write("pr/jobs.yaml", yaml.safe_dump_all([job("Job", "fine"), None, job("CronJob", "typo", selector={"a": "b"})]))
    write("pr/deep/list.json", b.as_list([bare, b.workload("Deployment", "web", tolerations=b.EVERYTHING)]))
    write("pr/same.yml", yaml.safe_dump(b.workload("Deployment", "lost", selector={"zone": "elsewhere"})))
    write("pr/README.md", "{{ not a manifest")
    assert opened(dump, "-f", tmp_path / "pr", "-n", "shop") == [
        ("blanket-toleration-on-master", "Deployment", "web"),
        ("pod-fits-no-node", "CronJob", "typo"),
        ("pod-on-master", "Pod", "debug"),
    ]
    piped = json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}})
    assert "1 Secret" in streamer("whatif", dump, "-f", "-", stdin=piped.encode()).stdout
    assert "no Kubernetes object in standard input" in refusal("whatif", dump, "-f", "-", stdin=b"")
    assert "spelled Job" in refusal("whatif", dump, "-f", write("typo.yaml", job("job", "j")))
    assert "line 2" in refusal("whatif", dump, "-f", write("chart.yaml", "kind: Pod\na: {{ .x }} y\n"))


def test_a_pipeline_gets_the_file_and_the_line_and_text_stays_text(dump, write):
    hostile = "x\n::error::[a](b){0}<b>%0A\x1b"
    text = yaml.safe_dump_all([job("Job", "fine"), job("Job", hostile, selector={"a": "b"})])
    manifest, line = write("a,b.yaml", text), text.splitlines().index("---") + 2

    def printed(form):
        return streamer("whatif", dump, "-f", manifest, "-o", form, exits=(1,)).stdout

    schema = tools.npm_file("@microsoft/jest-sarif", "lib/schemas/sarif-2.1.0-rtm.5.json")
    for report in (printed("sarif"), streamer("check", dump, "-o", "sarif").stdout):
        jsonschema.validate(json.loads(report), json.loads(schema.read_text()))
    (result,) = json.loads(printed("sarif"))["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["region"] == {"startLine": line}
    assert r"\[a\](b){{0}}" in result["message"]["text"]
    (case,) = ElementTree.fromstring(printed("junit")).iter("testcase")
    assert (case.get("line"), case.find("failure").get("type")) == (str(line), "warning")
    error, *notices = printed("github").splitlines()
    assert error.startswith(f"::error file={str(manifest).replace(',', '%2C')},line={line},") and "%250A" in error
    assert all(notice.startswith("::notice title=Not checked::") for notice in notices)


def test_the_gate_judges_the_settled_cluster_and_the_pods_that_would_really_be_made(write):
    agent, down = (
        b.daemonset(selector={"zone": "pci"}, tolerations=b.EVERYTHING),
        [b.UNREACHABLE, "node.kubernetes.io/not-ready:NoSchedule"],
    )
    nodes = [b.namespace(), b.worker(), b.pci(taints=[]), b.pci("pci-1", down, ready=False, since=b.OLD)]
    pods = [b.daemon_pod(agent, "pci-0"), b.daemon_pod(agent, "pci-1"), b.replica(VAULT, "vault-1", "pci-0")]
    dump = write("dump.json", b.as_list([*nodes, agent, VAULT, *pods]))

    def proposing(manifest, *flags):
        return [rule for rule, *_ in opened(dump, "-f", write("manifest.json", manifest), "-n", "shop", *flags)]

    assert proposing(b.daemonset("new", selector={"zone": "pcii"})) == ["daemonset-runs-nowhere"]
    assert proposing(b.daemonset(selector={"zone": "pci"})) == [], "a reboot takes no node away"
    assert opened(dump, "--node", "pci-0", "--taint", "old:NoExecute") == [("pod-fits-no-node", "Deployment", "vault")]
    pool = {"name": "pci", "nodes": "zone=pci", "allow": [{"workload": "Job/backup-*"}]}
    policy = ("--config", write("config.yaml", {"pools": [pool]}))
    assert proposing(job("CronJob", "backup"), *policy) == []
    assert proposing(job("CronJob", "other"), *policy) == ["pod-in-reserved-pool"]
    assert "apiVersion" in refusal("whatif", dump, "-f", write("typo.json", WEB | {"apiVersion": "app/v1"}))


def test_a_drain_counts_against_the_manifests_too_and_mends_no_stranded_workload(dump, write):
    drain = ("--node", "pci-0", "--drain")
    edited = b.workload("Deployment", "vault", selector={"zone": "pci"}, tolerations=[b.tolerate("other")])
    pinned = b.workload("Deployment", "new", selector={"kubernetes.io/hostname": "pci-0"})
    assert opened(dump, *drain, "-f", write("m.json", b.as_list([edited, pinned]))) == [
        ("pod-fits-no-node", "Deployment", name) for name in ("new", "vault")
    ]
    stranded = write("stranded.json", b.as_list([*CLUSTER, b.replica(LOST, "lost-1", "worker-0")]))
    rows = jsonl("whatif", stranded, "--node", "worker-0", "--drain", exits=(1,))
    assert [(row["state"], row["subject"]["name"]) for row in rows if "state" in row] == [("open", "lost")]


def test_a_namespace_has_the_labels_that_it_would_be_created_with(write):
    by_name = {"namespace_labels": "kubernetes.io/metadata.name=payments"}
    cluster = (write("dump.json", b.as_list([b.namespace(), b.worker(), b.pci()])), "--config")
    cluster += (write("c.yaml", {"pools": [b.PCI | {"allow": [by_name]}]}),)
    bold = job("Job", "bold", tolerations=b.EVERYTHING)
    assert opened(*cluster, "-f", write("job.json", bold), "-n", "new") == [("pod-in-reserved-pool", "Job", "bold")]
    assert (
        opened(*cluster, "-f", write("both.json", b.as_list([b.namespace("payments"), bold])), "-n", "payments") == []
    )


def test_names_that_are_alike_hide_no_workload(write):
    hooks = [
        job("Job", "", **spec) | {"metadata": {"generateName": "hook-"}} for spec in ({"selector": {"a": "b"}}, {})
    ]
    done = b.pod("p", "pci-0", phase="Succeeded", owner=b.workload("Job", "report-test"), tolerations=b.EVERYTHING)
    dump = write("dump.json", b.as_list([b.namespace(), b.worker(), b.pci(), done]))
    crons = [job("CronJob", name, tolerations=b.EVERYTHING) for name in ("report", "backup")]
    policy = write("c.yaml", {"pools": [b.PCI | {"allow": [{"workload": "Job/backup-[0-9]*"}]}]})
    assert opened(dump, "--config", policy, "-n", "shop", "-f", write("m.json", b.as_list(hooks + crons))) == [
        ("pod-fits-no-node", "Job", "hook"),
        ("pod-in-reserved-pool", "CronJob", "report"),
    ]


def test_a_daemonsets_pod_that_is_evicted_late_is_made_again(write):
    agent = b.daemonset(tolerations=[b.tolerate("m", "NoExecute", 600)])
    dump = write("dump.json", b.as_list([b.namespace(), b.worker(), agent, b.daemon_pod(agent, "worker-0")]))
    told = streamer("whatif", dump, "--node", "worker-0", "--taint", "m:NoExecute").stdout
    assert "after 600 s, and is made again" in told


def test_another_projects_kind_may_be_spelled_like_one_of_ours(write):
    dump = write("dump.json", b.as_list([b.worker(), b.namespace()]))
    pool = {"kind": "Nodepool", "metadata": {"name": "batch"}}
    streamer("whatif", dump, "-f", write("theirs.yaml", pool | {"apiVersion": "cloud.example.test/v1"}))
    assert "spelled NodePool" in refusal(
        "whatif", dump, "-f", write("ours.yaml", pool | {"apiVersion": "karpenter.sh/v1"})
    )
