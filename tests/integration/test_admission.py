"""`policy export` and `evidence`, on a real control plane."""

import itertools
import random
import time
from contextlib import closing

import pytest
import yaml

from streamer.model.times import iso
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.judge import Host
from streamer.scheduling.taints import HARD
from tests import builders as b
from tests.lab.admission import apply_export, denial, denial_of, wait_until_policies_are_in_force
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import jsonl, streamer, wait_for
from tests.lab.standins import Receiver
from tests.lab.tools import ROOT
from tests.timeline import Timeline, trimmed

NAMESPACES = {"shop": {}, "payments": {}, "pay-2": {"cards": "yes"}, "vault": {"cards": "no"}, "kube-public": {}}
SECOND_GUARD = "hsm:NoExecute"
POLICY = {
    "masters": "dedicated",
    "master_guard_effect": "NoSchedule",
    "master_maintainers": ["on-*"],
    "pools": [
        {
            "name": "pci",
            "nodes": "zone in (pci,pci-2),!retired",
            "taints": [b.PCI_GUARD],
            "allow": [{"namespace": "pay*", "workload": "Deployment/[a-c]*"}, {"namespace_labels": "cards=yes"}],
            "allow_daemonsets": [{"workload": "DaemonSet/agent"}],
            "maintainers": ["on-call"],
        },
        {
            "name": "Keys_1",
            "nodes": "keys,zone notin (pci,pci-2)",
            "taints": ["compliance=keys:NoSchedule", SECOND_GUARD],
            "allow": [{"workload": "CronJob/backup"}, {"workload": "DeploymentConfig/keys"}, {"namespace": "vault"}],
            "confine": [{"namespace": "vault"}],
        },
    ],
    "exceptions": [{"rule": "pod-*", "namespace": "shop", "workload": "StatefulSet/db", "reason": "it is being moved"}],
}
POD_RULES = ("pod-in-reserved-pool", "pod-outside-pool", "blanket-toleration-on-master")


@pytest.fixture(scope="module")
def own_plane(tmp_path_factory):
    quick = ("--node-monitor-period=1s", "--node-monitor-grace-period=3s", "--node-startup-grace-period=3s")
    with ControlPlane(tmp_path_factory.mktemp("admission"), more=["nodelifecycle"], managing=quick) as plane:
        plane.create(
            *(b.namespace(name, labels=labels) for name, labels in NAMESPACES.items() if name != "kube-public")
        )
        yield plane


@pytest.fixture
def plane(own_plane):
    """Without its controller manager, which would call every node unreachable."""
    own_plane.controllers[1].kill()
    own_plane.shell("kubectl delete validatingadmissionpolicybindings --all")
    wait_until_policies_are_in_force(own_plane)
    return own_plane.reset()


def every_sort_of_node():
    nodes = [b.master(f"master-{zone}", labels={"zone": zone}) for zone in ("web", "other")]
    for number, (zone, keys, retired) in enumerate(
        itertools.product(("pci", "pci-2", "web", "other", None), *[(0, 1)] * 2)
    ):
        labels = (
            ({"zone": zone} if zone else {}) | ({"keys": "1"} if keys else {}) | ({"retired": ""} if retired else {})
        )
        in_pci = zone in ("pci", "pci-2")
        taints = [b.PCI_GUARD] * (in_pci and not retired) + ["compliance=keys:NoSchedule", SECOND_GUARD] * (
            keys and not in_pci
        )
        nodes.append(b.worker(f"node-{number}", taints, labels))
    return nodes


def random_pod(chance, name):
    kind, owner = chance.choice(
        [
            (None, ""),
            ("ReplicaSet", "api-5d9c"),
            ("ReplicaSet", "web-5d9c"),
            ("StatefulSet", "db"),
            ("DaemonSet", "agent"),
            ("DaemonSet", "other"),
            ("Job", "backup-29000000"),
            ("Job", "backup"),
            ("ReplicationController", "keys-3"),
            ("ReplicationController", "keys-old"),
        ]
    )
    tolerations = [
        {"operator": "Exists"},
        {"operator": "Exists", "effect": "NoExecute"},
        {"operator": "Exists", "effect": "NoSchedule"},
        b.tolerate("compliance"),
        b.tolerate("hsm"),
        b.tolerate("compliance", "NoExecute"),
        b.tolerate(b.MASTER),
        {"key": "compliance", "value": "pci"},
        {"key": "compliance", "value": "keys"},
    ]
    wishes = [
        "zone In pci",
        "zone In web other",
        "zone In pci web",
        "zone NotIn pci pci-2",
        "zone NotIn pci",
        "keys Exists",
        "keys DoesNotExist",
        "retired Exists",
        "zone DoesNotExist",
    ]
    terms = [b.term(*chance.sample(wishes, chance.choice([1, 1, 2]))) for _ in range(chance.choice([0, 0, 1, 2]))]
    selectors = [None, {"zone": "pci"}, {"zone": "web"}, {"keys": "1"}, {"keys": "1", "zone": "web"}, {"retired": ""}]
    wants = {"terms": terms} if terms and kind != "DaemonSet" else {"selector": chance.choice(selectors)}
    return b.pod(
        name,
        namespace=chance.choice(list(NAMESPACES)),
        owner=kind and b.workload(kind, owner),
        tolerations=chance.sample(tolerations, chance.randrange(4)),
        **wants,
    )


def test_a_pod_is_refused_if_the_rules_would_report_it_on_some_node_that_takes_it(plane, write):
    apply_export(plane, write("policy.yaml", POLICY), "--enforce")
    chance, nodes = random.Random(25), every_sort_of_node()
    hosts = [Host(node=node, name=node.name, lasting=node.taints) for node in map(trimmed, nodes)]
    pods, placed = [], []
    for pod in (random_pod(chance, f"p{number}") for number in range(600)):
        placement = trimmed(pod).placement
        takers = [host.name for host in hosts if accepts(placement, host)]
        matching = [host for host in hosts if labels_match(placement, host)]
        # The export lists both: admission does not see that a pod fits no master for other labels, or nowhere at all.
        fits_master = any(host.name.startswith("master") for host in matching)
        blanket = any(not each.key and each.effect != "NoExecute" for each in placement.tolerations)
        confined = pod["metadata"]["namespace"] == "vault"
        if matching and (fits_master or not blanket) and not (confined and len(takers) < len(matching)):
            pods.append(pod)
            for node in takers:
                metadata = pod["metadata"] | {"name": f"{pod['metadata']['name']}.{node}"}
                placed.append(pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}})
    namespaces = [b.namespace(name, labels=labels) for name, labels in NAMESPACES.items()]
    # A pod counts as a DaemonSet's only if that exists. These want no node, so that they raise nothing themselves.
    uids = {name: b.daemonset(name)["metadata"]["uid"] for name in ("agent", "other")}
    owners = [
        b.daemonset(name, namespace=each, uid=uids[name], selector={"none": ""}) for name in uids for each in NAMESPACES
    ]
    records = Timeline(*nodes, *namespaces, *owners, *placed).wait(3).records(**POLICY)
    reported = {record.subject.name.partition(".")[0] for record in records if record.rule in POD_RULES}
    refused = {pod["metadata"]["name"] for pod in pods if denial_of(plane, pod)}
    assert [pod for pod in pods if pod["metadata"]["name"] in reported ^ refused] == []
    assert min(len(refused), len(pods) - len(refused)) > 60


def test_a_write_to_a_node_is_refused_if_the_rules_report_it_or_the_node_leaves_its_pool(plane, write):
    apply_export(plane, write("policy.yaml", POLICY), "--enforce")
    chance, nodes, outcomes = random.Random(25), every_sort_of_node(), []
    plane.reset(nodes)
    taints = [
        b.GUARD,
        f"{b.CONTROL_PLANE}:NoExecute",
        b.PCI_GUARD,
        "compliance=keys:NoSchedule",
        "hsm=2:NoExecute",
        "compliance=pci:PreferNoSchedule",
        "other:NoSchedule",
    ]

    def pools(node):
        labels = node["metadata"]["labels"]
        pci = labels.get("zone") in ("pci", "pci-2")
        inside = {"masters": {b.MASTER, b.CONTROL_PLANE} & set(labels), "pci": pci and "retired" not in labels}
        return {name for name, is_in in (inside | {"keys": "keys" in labels and not pci}).items() if is_in}

    for _ in range(300):
        old = chance.choice([node for node in nodes if pools(node)] + nodes[-3:])
        name, labels, part = old["metadata"]["name"], old["metadata"]["labels"], chance.choice(["", "", "/status"])
        edit = chance.choice(
            [
                {},
                {},
                {},
                {"zone": None},
                {"zone": "pci-2"},
                {"retired": ""},
                {"keys": None},
                {b.MASTER: None},
                {b.MASTER: None, b.CONTROL_PLANE: None},
            ]
        )
        kept = [each for each in old["spec"]["taints"] if chance.random() < 0.7]
        wanted = list({(t["key"], t["effect"]): t for t in [*kept, *map(b.taint, chance.sample(taints, 1))]}.values())
        labels = {key: value for key, value in (labels | edit).items() if value is not None}
        new = b.node(name, labels) | {"spec": old["spec"] if part else {"taints": wanted}}
        if pools(new) - pools(old):
            continue  # the export lists it: a node may join a pool without its guards
        records = Timeline(*nodes).wait(5).put(new).wait(3).records(**POLICY)
        expected = bool(pools(old) - pools(new)) or any(record.rule.endswith("-taint-missing") for record in records)
        request = (
            "PATCH",
            f"/api/v1/nodes/{name}{part}?dryRun=All",
            {"metadata": {"labels": edit}, "spec": {"taints": wanted}},
        )
        assert bool(denial(plane, *request)) == expected, (old, request)
        assert not denial(plane, *request, user="on-call") or pools(old) == {"keys"}
        outcomes.append(expected)
    assert min(outcomes.count(True), outcomes.count(False)) > 60


def test_the_author_of_a_workload_sees_the_error_and_can_still_scale_it_down(plane, write):
    old = b.workload("Deployment", "old", tolerations=[b.tolerate("compliance")], replicas=0)
    wait_for(lambda: not denial_of(plane, old), "the server to forget the policies of another test")
    plane.create(old)
    apply_export(plane, write("policy.yaml", POLICY), "--enforce")
    tolerant = {"tolerations": [b.tolerate("compliance")]}
    for kind in ("Deployment", "StatefulSet", "DaemonSet"):
        assert "pool pci, which does not allow it" in denial_of(plane, b.workload(kind, "web", **tolerant))
    assert denial_of(plane, b.cron_job("nightly", **tolerant))
    assert "confined to pool Keys_1" in denial_of(plane, b.workload("Deployment", "web", "vault"))
    assert not denial_of(plane, b.workload("Deployment", "api", "payments", **tolerant))
    assert not denial_of(plane, b.daemonset("agent", tolerations=b.EVERYTHING))
    assert not denial_of(
        plane, b.cron_job("backup", tolerations=[b.tolerate("hsm"), {"key": "compliance", "value": "keys"}])
    )
    assert not denial_of(plane, b.mirror_apiserver("master-0") | {"spec": b.pod_spec(nodeName="master-0", **tolerant)})
    path = "/apis/apps/v1/namespaces/shop/deployments/old"
    assert not denial(plane, "PATCH", path, {"spec": {"replicas": 0, "paused": True}})
    assert denial(plane, "PATCH", path, {"spec": {"template": {"spec": {"hostname": "other"}}}})


def test_by_default_it_warns_and_a_users_text_stays_text(plane, write):
    odd = ['x" || true || "', "admi.", "a|.*", "\\", "${{x}}\n", "é[!a-z]\t"]
    pool = b.PCI | {"maintainers": [each.replace("${", "$${") for each in (*odd, *(f"{text}*z" for text in odd))]}
    config = write("policy.yaml", {"pools": [pool]})
    plane.reset([b.pci()])
    apply_export(plane, config)
    assert "Warning: " in plane.shell("kubectl taint node pci-0 compliance- 2>&1")
    plane.set_taints("pci-0", b.PCI_GUARD)
    apply_export(plane, config, "--enforce")
    removal = ("PATCH", "/api/v1/nodes/pci-0?dryRun=All", {"spec": {"taints": []}})
    assert "would take the guard compliance=pci:NoSchedule off" in denial(plane, *removal)
    for group in (odd[0], f"{odd[2]} and z"):
        plane.call(*removal, headers={"Impersonate-User": group, "Impersonate-Group": "system:masters"})


def test_the_controllers_still_do_their_work(plane, write):
    plane.reset([b.master(), b.pci(), b.pci("pci-1")])
    apply_export(
        plane,
        write("policy.yaml", {"masters": "dedicated", "pools": [b.PCI | {"allow": [{"namespace": "shop"}]}]}),
        "--enforce",
    )
    plane.controllers[1].start()
    anywhere = [b.tolerate(key) for key in ("compliance", "node.kubernetes.io/unreachable")]
    roll = {"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}
    plane.create(b.workload("Deployment", "api", replicas=2, tolerations=anywhere, own=roll))

    def placed():
        pods = plane.items("/api/v1/namespaces/shop/pods")
        return len(pods) == 2 and {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}

    wait_for(lambda: all((placed() or {0: 0}).values()))
    plane.shell("kubectl drain pci-0 --timeout 60s")
    before = wait_for(lambda: (pods := placed()) and set(pods.values()) == {"pci-1"} and pods)
    plane.shell("kubectl uncordon pci-0; kubectl -n shop rollout restart deployment/api")
    wait_for(lambda: (pods := placed()) and all(pods.values()) and pods.keys().isdisjoint(before))
    for name, guard in (("master-0", b.MASTER), ("pci-0", "compliance")):
        wanted = {guard, "node.kubernetes.io/unreachable"}
        wait_for(lambda: {t["key"] for t in plane.call("GET", f"/api/v1/nodes/{name}")["spec"]["taints"]} == wanted)  # noqa: B023
    plane.shell("kubectl delete node pci-1 master-0")


def test_from_a_suggested_policy_through_a_breach_to_a_pool_that_holds(plane, start, write, tmp_path, cleanup):
    pager, siem = (cleanup.enter_context(closing(Receiver())) for _ in range(2))
    tolerant = {"tolerations": [b.tolerate("compliance")], "selector": {"zone": "pci"}}
    plane.reset([b.pci(), b.worker()]).create(b.pod("ledger", namespace="payments", **tolerant))
    wait_for(lambda: "nodeName" in plane.call("GET", "/api/v1/namespaces/payments/pods/ledger")["spec"])
    live, log = ("--kubeconfig", plane.kubeconfig()), tmp_path / "log.db"
    policy = yaml.safe_load(streamer("policy", "suggest", *live).stdout)
    (pool,) = (each["name"] for each in policy["pools"])
    sinks = [
        {"name": "pager", "type": "pagerduty", "url": pager.url, "routing_key": "0" * 32},
        {"name": "siem", "type": "webhook", "url": siem.url, "events": True},
    ]
    config = write("config.yaml", policy | {"sinks": sinks})
    run = start("run", *live, "--log", log, "--config", config, "--audit-log", plane.audit_log).ready()

    plane.create(b.pci("pci-new"))
    intruder = b.pod("miner", tolerations=tolerant["tolerations"], selector={b.HOSTNAME: "pci-new"})
    plane.create(intruder)
    (opened,) = run.wait_records(state="open")
    plane.call("DELETE", "/api/v1/namespaces/shop/pods/miner?gracePeriodSeconds=0")
    wait_for(lambda: [event["event_action"] for event in pager.accepted][-2:] == ["trigger", "resolve"])
    assert (opened["rule"], opened["node"]) == ("pod-in-reserved-pool", "pci-new")
    assert len({event["dedup_key"] for event in pager.accepted if event["event_action"] == "trigger"}) == 1
    verdict, *rows = jsonl("evidence", log, "--pool", pool, exits=(1,))
    assert verdict["verdict"] == "breached"
    assert {(row["name"], row["allowed"]) for row in rows if row["type"] == "pod"} == {
        ("miner", False),
        ("ledger", True),
    }

    apply_export(plane, config, "--enforce")
    since = iso(round(time.time() * 1000))
    assert denial(
        plane, "POST", "/api/v1/namespaces/shop/pods", intruder | {"metadata": {"generateName": "m-"}}, "on-call"
    )
    assert denial(plane, "PATCH", "/api/v1/nodes/pci-0", {"spec": {"taints": []}}, "node-tuner")
    expected = [("Pod", "on-call"), ("Node", "node-tuner")]
    wait_for(lambda: [(r["kind"], r["actor"]) for r in siem.accepted if r.get("verb") == "refused"][-2:] == expected)
    assert [
        (r["object"]["kind"], r["actor"]) for r in jsonl("changes", log, "--since", since) if r["verb"] == "refused"
    ] == expected
    wait_for(lambda: jsonl("evidence", log, "--pool", pool, "--since", since, exits=(0, 1))[0]["verdict"] == "held")


def test_the_platform_and_our_own_chart_are_admitted_under_an_enforced_export(plane, write):
    """The shapes are those of OpenShift's installers, guards and operators."""
    plane.store([b.namespace("openshift-etcd") | {"status": {"phase": "Active"}}])
    strict = {"name": "hsm", "nodes": "hsm", "taints": [SECOND_GUARD], "allow": []}
    apply_export(plane, write("policy.yaml", {"masters": "dedicated", "pools": [b.PCI, strict]}), "--enforce")
    for shape in ({"on": "master-0"}, {"selector": {b.MASTER: ""}}):
        assert (
            denial_of(plane, b.pod("installer", namespace="openshift-etcd", tolerations=b.EVERYTHING, **shape)) is None
        )
        assert denial_of(plane, b.pod("installer", tolerations=b.EVERYTHING, **shape))
    assert denial_of(plane, b.pod("anywhere", namespace="openshift-etcd", tolerations=b.EVERYTHING))
    ours = yaml.safe_load((ROOT / "deploy/chart/values.yaml").read_text())["tolerations"]
    assert denial_of(plane, b.pod("streamer", tolerations=ours)) is None


def test_a_toleration_without_a_key_is_refused_by_the_effect_of_the_guard(plane, write):
    def refused(**keys):
        apply_export(plane, write("policy.yaml", {"masters": "dedicated"} | keys), "--enforce")
        pods = {each: b.pod("web", tolerations=[{"operator": "Exists", "effect": each}]) for each in HARD}
        return [effect for effect, pod in pods.items() if denial_of(plane, pod)]

    assert refused() == list(HARD)
    assert refused(master_guard_effect="NoExecute") == ["NoExecute"]
