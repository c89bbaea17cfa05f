"""A policy says what it does: `add`, `policy show`, the notes of `check`, and what `policy export` will not guess."""

import pytest
import yaml

from tests import builders as b
from tests.lab.processes import refusal, streamer

GPU = {"name": "gpu", "nodes": "pool=gpu"}
FLEET = {"pools": [b.PCI], "clusters": {"eks-*": {"add": {"pools": [GPU]}}, "gke-*": {"pools": [GPU]}}}


def test_add_appends_and_what_is_shown_loads_as_the_same(write):
    shown = streamer("policy", "show", "--config", write("fleet.yaml", FLEET), "--cluster", "eks-1")
    assert (yaml.safe_load(shown.stdout)["pools"], shown.stderr) == ([b.PCI, GPU], "")
    assert streamer("policy", "show", "--config", write("again.yaml", shown.stdout)).stdout == shown.stdout


def test_a_pool_that_an_override_drops_is_named(write):
    flags = ("--config", write("fleet.yaml", FLEET), "--cluster", "gke-1")
    assert "drops pool pci for gke-1" in streamer("policy", "show", *flags).stderr
    assert "drops pool pci for gke-1" in streamer("check", write("dump.json", b.as_list([b.worker()])), *flags).stdout
    assert "Give --cluster" in refusal("policy", "export", *flags[:2])


def test_add_does_not_replace(write):
    config = write("twice.yaml", {"pools": [b.PCI], "clusters": {"*": {"add": {"pools": [b.PCI]}}}})
    assert "clusters.*.add.pools[0].name" in refusal("policy", "show", "--config", config)


def test_check_names_entries_that_match_nothing_and_counts_unlisted_daemonsets(write):
    agent = b.daemonset(tolerations=b.EVERYTHING)
    dump = write("dump.json", b.as_list([b.pci(), b.namespace(), agent, b.daemon_pod(agent, "pci-0")]))
    config = write("policy.yaml", {"pools": [b.PCI | {"confine": [{"namespace": "payments,billing"}]}]})
    said = " ".join(streamer("check", dump, "--config", config, "--all").stdout.split())
    assert "{namespace: payments,billing} of `confine` can match no namespace" in said
    assert "{namespace: payments} of `allow` matches no namespace" in said
    assert "has 1 DaemonSet: shop/agent" in said


def test_suggest_does_not_guess_from_pods_that_it_did_not_read(write):
    nodes = [b.node(f"gpu-{n}", {"accelerator": "a100"}, [b.GPU_GUARD]) for n in range(3)]
    policy = streamer("policy", "suggest", write("dump.json", b.as_list([*nodes, b.worker()]))).stdout
    assert "quarantine" not in policy
    assert yaml.safe_load(policy)["pools"] == [{"name": "a100", "nodes": "accelerator=a100", "taints": [b.GPU_GUARD]}]


@pytest.mark.parametrize(
    ("policy", "key"),
    [
        ({"pools": [b.PCI | {"nodes": "tier>3"}]}, "`nodes` of pool pci"),
        (
            {"pools": [b.PCI], "exceptions": [{"namespace": "a", "reason": "r", "until": "2199-01-01"}]},
            "exceptions[0].until",
        ),
        ({"pools": [b.PCI], "exceptions": [{"node": "a", "reason": "r"}]}, "exceptions[0]"),
        ({"pools": [b.PCI | {"maintainers": ["[é]*"]}]}, "`maintainers` of pool pci"),
        ({"masters": "auto"}, "nothing to enforce"),
    ],
)
def test_what_cel_cannot_say_is_an_error(write, policy, key):
    assert key in refusal("policy", "export", "--config", write("policy.yaml", policy))
