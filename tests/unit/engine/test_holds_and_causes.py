"""Holds, causes, blindness and attribution."""

from streamer.engine.core import Engine
from streamer.engine.history import causes
from streamer.model.events import Started
from streamer.model.settings import Settings
from streamer.model.times import iso
from streamer.rules import all_rules
from tests import builders as b
from tests.builders import (
    CONTROL_PLANE,
    MASTER,
    WORKER,
    daemon_pod,
    daemonset,
    master,
    namespace,
    node,
    pod,
    scheduler,
    term,
    worker,
)
from tests.timeline import START, Timeline

M, OPEN, W = master(), master(taints=[]), worker()
LOST = f"taint {MASTER}:NoSchedule removed from master-0"


def cluster(*more):
    return Timeline(M, W, namespace(), *more).wait(10)


def test_a_finding_settles_and_one_that_clears_meanwhile_leaves_nothing():
    stray = pod("p", "master-0")
    assert cluster().put(stray).wait(1.9).told() == []
    assert cluster().put(stray).wait(30).told() == [(12, "open", "pod-on-master", "p")]
    blanket = pod("p", "master-0", tolerations=[{"operator": "Exists"}])
    assert len(cluster().put(blanket).wait(30).told()) == 1
    assert cluster().put(blanket).wait(1.9).delete(blanket).wait(30).told() == []


def test_a_lost_guard_is_reported_however_briefly():
    opened, resolved = cluster().put(OPEN).wait(0.05).put(M).wait(5).records()
    assert (opened.time, resolved.time, resolved.id) == (iso(START + 12_000), opened.time, opened.id)
    assert opened.cause.summary == LOST and "back after 50 ms" in opened.message


def test_a_lost_guard_is_excused_when_the_policy_change_follows():
    timeline = cluster(scheduler()).put(master(taints=[], labels={WORKER: ""})).wait(1).put(scheduler(True))
    assert timeline.wait(100).told() == []


def test_a_joining_master_gets_its_grace_unless_it_is_seen_to_lose_its_guard():
    def joined(**how):
        return master("new", created=iso(START + 10_000), **how)

    (late,) = cluster().put(joined(taints=[])).wait(100).records()
    assert (late.time, late.cause.summary) == (iso(START + 70_000), "Node new created")
    assert cluster().put(joined()).wait(5).put(joined(taints=[])).wait(3).told()[0][0] == 17
    rejoined = master(taints=[], uid="second", created=iso(START + 10_000))
    assert cluster().delete(M).put(rejoined).wait(30).put(rejoined | {"spec": M["spec"]}).wait(100).told() == []


def test_pods_left_behind_by_a_policy_change_are_warnings_after_its_grace():
    timeline = Timeline(master(taints=[], labels={WORKER: ""}), scheduler(True), pod("p", "master-0")).wait(10)
    (left,) = timeline.put(scheduler(False)).wait(1).put(M).wait(100).records()
    assert (left.time, left.severity, left.cause.summary) == (
        iso(START + 70_000),
        "warning",
        "mastersSchedulable set to false",
    )


def test_a_pods_cause_is_the_lost_guard_even_if_its_own_event_comes_first():
    records = cluster().put(pod("p"), pod("p", "master-0")).wait(0.3).put(OPEN).wait(0.3).put(M).wait(5).records()
    assert [r.cause.summary for r in records if r.rule == "pod-on-master"] == [LOST]


def test_a_preset_pod_is_its_own_cause_even_while_the_guard_is_gone():
    records = cluster().put(OPEN).wait(5).put(pod("p", "master-0")).wait(5).records()
    assert records[-1].cause.summary == "Pod shop/p created with nodeName master-0"


def test_what_was_wrong_from_the_start_has_no_cause():
    records = Timeline(OPEN, scheduler()).wait(10).put(pod("p"), pod("p", "master-0")).wait(5).records()
    assert [record.cause for record in records] == [None, None]
    assert "already so" in records[0].message and "cause is older than the log" in records[1].message


def test_a_daemonsets_cause_is_the_change_that_shut_it_out_and_not_the_latest():
    repelling = daemonset(terms=[term(f"{MASTER} DoesNotExist")])
    timeline = Timeline(OPEN, daemonset(), daemon_pod(daemonset(), "master-0")).wait(10).put(repelling).wait(1)
    (found,) = timeline.put(master(taints=[], labels={"zone": "a"})).wait(5).records()
    assert found.cause.summary.startswith("template of DaemonSet shop/agent changed: node affinity set to")


def test_a_pod_bound_to_a_cordoned_master_is_reported_unless_the_uncordon_was_just_behind():
    def bound():
        return Timeline(master(taints=[], cordoned=True)).wait(10).put(pod("p"), pod("p", "master-0"))

    assert bound().wait(5).put(OPEN).wait(5).told() == [(12, "open", "pod-on-master", "p")]
    assert bound().wait(0.1).put(OPEN).wait(5).told() == []


def test_steadiness_gates_only_the_opening():
    away = worker(ready=False, taints=["node.kubernetes.io/unreachable:NoSchedule"])
    timeline = Timeline(W, daemonset()).wait(50).put(away).wait(100).put(W).wait(100).put(away).wait(100)
    assert timeline.told() == [(210, "open", "daemonset-pod-missing", "agent")]


def test_while_a_kind_is_blind_nothing_opens_or_resolves_and_holds_restart():
    timeline = Timeline(W, daemonset()).wait(50, blind=["Pod"]).wait(100).wait(100)
    assert timeline.told() == [(210, "open", "daemonset-pod-missing", "agent")]
    assert timeline.wait(1, blind=["Pod"]).put(worker(taints=["x:NoSchedule"])).wait(9).told()[1][:2] == (
        260,
        "resolved",
    )


def test_a_daemonset_is_not_judged_by_a_namespace_that_may_be_out_of_date():
    agent = daemon_pod(daemonset(), "worker-0")
    timeline = cluster(scheduler(), daemonset(), agent).wait(1, blind=["Namespace"]).delete(agent)
    assert timeline.wait(70, blind=["Namespace"]).put(namespace(openshift="a=b")).wait(70).told() == []


def test_only_a_fault_that_was_there_at_the_start_is_said_to_be_older_than_the_log():
    agent = daemon_pod(daemonset(), "worker-0")
    (old,) = cluster(daemonset()).wait(70).records()
    (new,) = cluster(daemonset(), agent).delete(agent).wait(70).records()
    assert old.cause is new.cause is None
    assert "when the log begins" in old.message and "when the log begins" not in new.message


def test_what_was_never_announced_is_not_attributed():
    timeline, engine = cluster().put(OPEN).wait(5), Engine("test", all_rules(), Settings())
    replayed = len(timeline.events)
    for event in timeline.events:
        engine.feed(event)
    engine.adopt({})
    later = timeline.audit("tuner", "master-0", ago=5.02).wait(10).events[replayed:]
    assert [record.state for event in later for record in engine.feed(event)] == ["open"]


def test_no_hold_ends_while_no_watcher_runs():
    timeline = Timeline(W, daemonset()).wait(50)
    timeline.now += 600_000
    assert (
        timeline.add(Started, run="2", cluster_uid="u")
        .wait(0.1)
        .put(daemon_pod(daemonset(), "worker-0"))
        .wait(99)
        .told()
        == []
    )


def test_a_guard_seen_earlier_keeps_a_lone_kubeadm_master_dedicated():
    labels = {CONTROL_PLANE: ""}
    timeline = Timeline(node("m", labels, [f"{CONTROL_PLANE}:NoSchedule"]), W).wait(10).put(node("m", labels)).wait(5)
    assert timeline.records()[0].remedy == f"kubectl taint node m {CONTROL_PLANE}:NoSchedule --overwrite"


def test_a_violation_that_opens_again_has_a_new_id():
    assert len({r.id for r in cluster().put(OPEN).wait(5).put(M).wait(5).put(OPEN).wait(5).records()}) == 2


def test_a_late_audit_event_attributes_the_cause_and_later_victims_open_with_the_actor():
    timeline = cluster().put(OPEN).wait(25).audit("tuner", "master-0", ago=25.02).wait(5)
    records = timeline.put(pod("p"), pod("p", "master-0")).wait(5).records()
    assert [(r.state, r.cause.actor) for r in records] == [("open", None), ("attributed", "tuner"), ("open", "tuner")]


def test_two_users_who_fit_are_candidates_and_a_later_write_is_not():
    timeline = cluster().put(OPEN).audit("a", "master-0").audit("b", "master-0", ago=1).wait(0.6).audit("c", "master-0")
    cause = timeline.wait(10).records()[-1].cause
    assert (cause.actor, cause.candidates) == (None, ("a", "b"))


def test_a_change_that_arrives_late_gets_no_actor():
    timeline = cluster().wait(1, blind=["Node"]).wait(30).put(OPEN).audit("bystander", "master-0").wait(10)
    assert {record.cause.actor for record in timeline.records()} == {None}


def test_two_changes_in_one_millisecond_are_two_causes():
    (first, _, second) = cluster().put(OPEN, b.master(), OPEN).wait(3).put(b.master()).put(OPEN).wait(3).records()
    assert (first.cause.sequence, second.cause.sequence) == (0, 1) and "removed" in second.cause.summary


def test_a_verdict_waits_for_any_kind_that_it_has_read():
    dns = b.daemonset("dns", tolerations=[b.tolerate(b.MASTER)])
    timeline = Timeline(b.master(), b.worker(), dns, b.daemon_pod(dns, "master-0"), b.daemon_pod(dns, "worker-0"))
    timeline.wait(5, blind=["DaemonSet"]).put(b.master(taints=[b.GUARD, "team:NoSchedule"]))
    assert timeline.wait(10, blind=["DaemonSet"]).wait(1).wait(5).told() == [
        (18, "open", "master-taint-foreign", "master-0")
    ]


def test_only_the_stories_of_recent_pods_and_of_those_at_fault_are_kept():
    timeline, engine = cluster().put(b.pod("stray", "master-0")), Engine("test", all_rules(), Settings())
    for n in range(5000):
        timeline.wait(0.1).put(b.pod(f"p{n}", "worker-0"))
    for event in timeline.events:
        engine.feed(event)
    assert len(engine.history.memory.changes) <= 2001 and "Pod/shop/stray" in engine.history.memory.bindings


def test_a_workload_that_is_marked_for_deletion_resolves_as_deleted():
    converged, avoids = b.master(taints=[], labels={b.WORKER: ""}), [b.term(f"{b.MASTER} DoesNotExist")]
    timeline = Timeline(converged, b.worker(), b.daemonset(terms=avoids)).wait(5)
    records = timeline.put(b.daemonset(terms=avoids, deleted=b.OLD)).wait(1).records()
    assert [(record.state, record.reason) for record in records] == [("open", None), ("resolved", "deleted")]


def test_an_excepted_pod_keeps_its_cause_until_the_exception_ends(monkeypatch):
    monkeypatch.setattr(causes, "BINDINGS", 2)
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.pod("pinned", "master-0")).wait(10)
    timeline.put(*(b.pod(f"other-{n}", "worker-0") for n in range(20))).wait(120)
    (opened,) = timeline.records(exceptions=[{"reason": "r", "until": iso(START + 60_000)}])
    assert opened.cause.summary == "Pod shop/pinned created with nodeName master-0"
