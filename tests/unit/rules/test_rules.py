"""Every rule: cases that must fire, and near misses that must not."""

import shlex
import textwrap

import msgspec
import pytest

from streamer.engine.scan import scan, state_of
from streamer.model.kinds import KINDS
from streamer.model.settings import Settings
from streamer.model.snapshot import Snapshot
from streamer.rules import all_rules
from tests.builders import (
    EVERYTHING,
    MASTER,
    PCI_GUARD,
    WORKER,
    daemonset,
    master,
    namespace,
    pci,
    pod,
    term,
    workload,
)
from tests.timeline import START, Timeline, trimmed
from tests.unit.rules import (
    departure_cases,
    latent_cases,
    master_cases,
    openshift_cases,
    pool_cases,
    stall_cases,
    stuck_cases,
)
from tests.unit.rules.master_cases import BARE, DNS, FOREIGN, OPENSHIFT, REPELLED, M, W


def check(*objects, **settings):
    """A case that needs a history is one Timeline."""
    if objects and isinstance(objects[0], Timeline):
        return [record for record in objects[0].records(**settings) if record.state == "open"]
    snapshot = Snapshot(kinds=set(KINDS))
    for raw in (namespace(), *objects):
        snapshot.add(trimmed(raw))
    found = scan("test", all_rules(), state_of(snapshot, msgspec.convert(settings, Settings)), snapshot, START)
    for error in found.failures.values():
        raise error
    return found.violations


CASES = {rule: {} for rule in all_rules()}
for _family in (master_cases, pool_cases, latent_cases, stuck_cases, stall_cases, departure_cases, openshift_cases):
    for _rule, _cases in _family.CASES.items():
        CASES[_rule] |= _cases


@pytest.mark.parametrize(("rule", "case"), [(rule, case) for rule in CASES for case in CASES[rule]])
def test_rule(rule, case):
    severity, cluster, *settings = CASES[rule][case]
    found = [violation for violation in check(*cluster, **dict(*settings)) if violation.rule == rule]
    assert [violation.severity for violation in found] == [severity] * bool(severity)
    for violation in found:
        assert violation.subject.name in violation.message and "None" not in violation.message.replace("None of", "")
        assert "kubectl " in violation.remedy and all(
            line.startswith(("kubectl ", "# ")) for line in violation.remedy.splitlines()
        )


def snapshot(rule):
    """What the user is told in each case. `make generate` writes it to `snapshots/`, and a test fails if it differs."""
    told = [
        f"== {case}\n{found.severity.upper()}  {found.problem}\n{textwrap.fill(found.message, 120)}\n\n{found.remedy}\n"
        for case, (_, cluster, *settings) in CASES[rule].items()
        for found in check(*cluster, **dict(*settings))
        if found.rule == rule
    ]
    return "\n".join(told)


def test_every_rule_has_cases_of_both_kinds_and_a_manual():
    for name, rule in all_rules().items():
        assert {bool(severity) for severity, *_ in CASES[name].values()} == {True, False}
        assert "Severity:" in rule.manual and "Remedy:" in rule.manual


def test_settings():
    def rules(*objects, **settings):
        return [(violation.rule, violation.severity) for violation in check(*objects, **settings)]

    assert rules(BARE, W, masters="dedicated") == [("master-taint-missing", "critical")]
    assert rules(M, BARE, W, masters="schedulable") == []
    assert rules(M, BARE, W, rules={"master-taint-missing": {"enabled": False}}) == []
    assert rules(M, BARE, W, rules={"master-taint-missing": {"severity": "info"}}) == [("master-taint-missing", "info")]
    assert rules(OPENSHIFT, master(taints=["ours:NoSchedule"]), guard_keys=["ours"]) == []
    assert rules(OPENSHIFT, FOREIGN, transient_taints=["te*"]) == []
    assert rules(M, W, pod("p", "master-0", tolerations=EVERYTHING), platform_namespaces=["sh*"]) == []


def test_messages_settle_the_question():
    (guess,) = check(M, BARE, W)
    assert "set `masters: schedulable`" in guess.message
    (repelled,) = check(BARE, REPELLED)
    assert f"{MASTER} DoesNotExist" in repelled.message and "0 of 1 node" in repelled.message
    assert "shop/dns" in check(FOREIGN, DNS)[0].message
    assert '"Insufficient cpu"' in check(*CASES["daemonset-pod-missing"]["Pending"][1])[0].message


def test_a_remedy_says_when_an_operator_will_undo_it():
    managed = daemonset(namespace="openshift-nfd", terms=[term(f"{MASTER} DoesNotExist")])
    assert "will undo a manual edit" in check(BARE, managed)[0].remedy


def test_a_name_stays_one_word_in_a_remedy():
    name = "x; rm -rf ~ $(id)\nreboot"
    (found,) = check(M, W, pod(name, "master-0"))
    command, advice = found.remedy.splitlines()
    assert shlex.split(command) == ["kubectl", "-n", "shop", "delete", "pod", name.replace("\n", " ")]
    assert advice.startswith("# ")


def test_a_snapshot_tells_from_the_template_that_a_pod_will_come_back():
    pinned = pod("web-5d9c-x", "master-0")
    pinned["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web-5d9c", "uid": "u", "controller": True}]
    (found,) = check(M, pinned, workload("Deployment", "web", nodeName="master-0"))
    assert "Take nodeName out" in found.remedy


def test_ibm_clouds_workers_are_no_masters():
    labels = {WORKER: "", "ibm-cloud.kubernetes.io/worker-id": "w"}
    assert check(OPENSHIFT, master(taints=[], labels=labels), pod("p", "master-0")) == []


def test_a_required_daemonset_is_reported_once():
    critical = daemonset("sensor", priorityClassName="system-node-critical")
    found = check(W, pci(), critical, **pool_cases.required())
    assert [(v.rule, v.node) for v in found] == [("required-daemonset-missing", node) for node in ("pci-0", "worker-0")]


def test_remedies_do_no_harm():
    critical = daemonset(priorityClassName="system-node-critical")
    for closed in (pci(), pool_cases.FARGATE):
        (blocked,) = check(closed, critical, **pool_cases.pool())
        assert "tolerations" not in blocked.remedy
    assert all("kubectl taint" not in v.remedy for v in check(pci(taints=[]), **pool_cases.pool()))
    assert all("kubectl taint" not in v.remedy for v in check(OPENSHIFT, BARE))
    in_a_pool = master(taints=[PCI_GUARD], labels={"zone": "pci"})
    assert all(
        "NoSchedule-" not in v.remedy
        for v in check(in_a_pool, pod("p"), **pool_cases.pool())
        if v.rule == "pod-fits-no-node"
    )
    for cases in CASES.values():
        for _, cluster, *settings in cases.values():
            for found in check(*cluster, **dict(*settings)):
                assert found.severity != "critical" or not found.message.endswith("`).")
