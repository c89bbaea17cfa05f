"""House rules, by the recipes of the manual."""

import re

import pytest
import yaml

from tests import builders as b
from tests.generated import ROOT
from tests.lab.processes import jsonl, refusal, streamer
from tests.timeline import Timeline

RECIPES = re.search(r"```yaml\n(house_rules:.*?)```", (ROOT / "docs/policy.md").read_text(), re.DOTALL)[1]
NODES = [
    b.node("spot", {"karpenter.sh/capacity-type": "spot"}),
    b.node("gpu", {"nvidia.com/gpu.present": "true"}),
    b.node("eu", {"topology.kubernetes.io/region": "eu-west-1"}),
    b.node("plain"),
]
TEAMS = [b.namespace("shop"), b.namespace("a", labels={"team": "a"}), b.namespace("b", labels={"team": "b"})]


def pod(name, node, namespace="shop", labels=None, requests=None):
    made = b.pod(name, node, namespace)
    made["metadata"]["labels"] = labels or {}
    made["spec"]["containers"] = [{"name": "c", "resources": {"requests": requests or {}}}]
    return made


def listed(*objects):
    return {"kind": "List", "items": [*NODES, *TEAMS, *objects]}


@pytest.fixture
def config(write):
    return ["--config", write("streamer.yaml", RECIPES)]


@pytest.mark.parametrize(
    ("rule", "wrong", "right", "others"),
    [
        ("databases-off-spot", "spot", "plain", [{"labels": {"tier": "database"}}]),
        ("gpus-for-gpu-pods", "gpu", "plain", [{}, pod("trainer", "gpu", requests={"nvidia.com/gpu": "1"})]),
        ("customer-data-in-eu", "plain", "eu", [{"namespace": "customers-de"}]),
        ("teams-apart", "plain", "eu", [{"namespace": "a"}, pod("upload", "plain", "b")]),
        (
            "builds-away-from-ingress",
            "plain",
            "eu",
            [{"namespace": "ci"}, pod("in", "plain", labels={"app": "ingress"})],
        ),
    ],
)
def test_each_recipe_reports_the_pod_only_where_it_is_forbidden(write, config, rule, wrong, right, others):
    how, *beside = others
    for node, wanted in ((wrong, [(f"house/{rule}", "p", wrong)]), (right, [])):
        found = jsonl("check", write("dump.json", listed(pod("p", node, **how), *beside)), *config, exits=(0, 1))
        assert [(each["rule"], each["subject"]["name"], each["node"]) for each in found] == wanted


def test_a_replay_tries_new_rules_and_blames_the_change_that_broke_one(write, config):
    timeline = Timeline(*NODES, *TEAMS, pod("db", "plain", labels={"tier": "database"}), pod("mine", "eu", "a")).wait(
        60
    )
    timeline.put(b.node("plain", {"karpenter.sh/capacity-type": "spot"})).audit("tuner", "plain").wait(60)
    timeline.put(guest := pod("guest", "eu", "b")).wait(60).delete(guest).put(NODES[-1]).wait(60)
    records = jsonl("replay", write("export", timeline.export()), *config, exits=(0, 1))
    ended = {each["rule"]: each["cause"] for each in records if each["state"] == "resolved"}
    assert {rule: (cause["object"]["name"], cause["actor"]) for rule, cause in ended.items()} == {
        "house/databases-off-spot": ("plain", "tuner"),
        "house/teams-apart": ("guest", None),
    }


def test_whatif_judges_new_labels_and_knows_what_anti_affinity_prevents(write, config):
    dump = write("dump.json", listed(pod("upload", "plain", "b", {"app": "upload"})))
    beside = b.workload("Deployment", "web", replicas=1)
    beside["metadata"]["namespace"] = "a"
    opened = jsonl("whatif", dump, "-f", write("m.json", beside), *config, exits=(1,))
    assert "house/teams-apart" in {each.get("rule") for each in opened}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "namespaces": ["b"]}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    beside["spec"]["template"]["spec"]["affinity"] = apart
    opened = jsonl("whatif", dump, "-f", write("m.json", beside), *config, exits=(0, 1))
    assert "house/teams-apart" not in {each.get("rule") for each in opened}


def test_exceptions_go_by_labels_and_what_is_idle_or_wrong_is_named(write, config):
    dump = write("dump.json", listed(pod("p", "spot", labels={"tier": "database", "replica": "cache"})))
    accepted = {"rule": "house/*", "pod_labels": "replica=cache", "reason": "it can be lost"}
    excepting = write("excepting.yaml", yaml.safe_load(RECIPES) | {"exceptions": [accepted]})
    said = " ".join(streamer("check", dump, "--config", excepting).stdout.split())
    assert "1 finding excepted" in said and "In house rule teams-apart, `pods` matches no pod" in said
    assert "house/teams-apart" in {each["rule"] for each in jsonl("rules", *config)}
    assert "leaves the house rules out" in streamer("policy", "export", "--config", write(
        "masters.yaml", f"masters: dedicated\n{RECIPES}"
    )).stderr  # fmt: skip
    wrong = write("wrong.yaml", RECIPES.replace("tier=database", "tier in database"))
    assert "line 3, at `house_rules[0].pods[0].pod_labels`" in " ".join(refusal("rules", "--config", wrong).split())
