"""Ages, and the faults that only a history shows."""

from streamer.formats import events
from streamer.model.times import iso
from tests import builders as b
from tests.timeline import START, Timeline

W, EDGE, BARE = b.worker(), b.node("edge-0", {"pool": "edge"}), b.node("edge-0")
INGRESS = b.workload("Deployment", "ingress", selector={"pool": "edge"})
ROUTER = b.daemonset("router", selector={"pool": "edge"})


def only(timeline, rule):
    return [record for record in timeline.records() if record.rule == rule]


def test_a_lost_label_is_the_cause_and_its_author_is_named():
    timeline = Timeline(W, EDGE, INGRESS, b.replica(INGRESS, "p", "edge-0")).wait(10).put(BARE)
    timeline.audit("pool-manager", "edge-0").wait(70).put(EDGE)
    opened, resolved = timeline.records()
    assert (opened.rule, opened.opened, resolved.reason) == ("workload-fits-no-node", iso(START + 70_000), "fixed")
    assert (opened.cause.summary, opened.cause.actor) == ("label pool removed from edge-0", "pool-manager")
    assert opened.remedy.startswith("kubectl label node edge-0 pool=edge")


def test_a_node_that_is_deleted_or_comes_back_without_its_label_is_a_cause():
    def cause(*returned):
        timeline = Timeline(W, EDGE, INGRESS).wait(10).delete(EDGE).wait(100).put(*returned)
        (found,) = timeline.wait(5).put(b.replica(INGRESS, "p")).wait(1000).records()
        assert found.rule == "pod-fits-no-node" and found.opened == iso(START + (115 + 960) * 1000)
        return found.cause.summary, found.remedy.splitlines()[0]

    assert cause() == ("Node edge-0 deleted", "kubectl get nodes --show-labels")
    assert cause(b.node("edge-0", uid="new")) == (
        "Node edge-0 came back without the label pool=edge",
        "kubectl label node edge-0 pool=edge --overwrite",
    )


def test_a_daemonset_that_loses_its_last_node_stays_reported_unless_its_pool_scaled_to_zero():
    def told(change):
        timeline = change(Timeline(W, EDGE, ROUTER, b.daemon_pod(ROUTER, "edge-0")).wait(10))
        return [(r.state, r.cause.summary) for r in only(timeline.wait(7200), "daemonset-runs-nowhere")]

    typo = b.daemonset("router", selector={"pool": "egde"})
    assert told(lambda t: t.put(BARE)) == [("open", "label pool removed from edge-0")]
    assert [state for state, _ in told(lambda t: t.put(typo).wait(3600).put(ROUTER))] == ["open", "resolved"]
    assert told(lambda t: t.delete(EDGE)) == []
    assert len(told(lambda t: t.delete(EDGE).wait(30).put(b.node("edge-0", uid="new")))) == 1
    assert len(told(lambda t: t.put(typo).wait(20).put(b.daemonset("router", selector={"pool": "x"})))) == 1
    assert told(lambda t: t.delete(EDGE).wait(30).put(typo, b.node("edge-1", {"pool": "edge"}))) == []
    other = b.node("egde-0", {"pool": "egde"})
    assert told(lambda t: t.put(other, typo).wait(30).delete(other)) == []


def test_a_blocked_daemonset_stays_reported_when_its_pod_goes():
    agent = b.daemonset()
    pod, tainted = b.daemon_pod(agent, "worker-0"), b.worker(taints=["old:NoSchedule"])
    timeline = Timeline(W, agent, pod).wait(10).put(tainted).wait(10).delete(pod).wait(10).put(W)
    assert [told[:2] for told in timeline.told()] == [(12, "open"), (30, "resolved")]


def test_an_age_counts_from_the_change_or_the_stamp_or_the_start_of_the_log():
    def opens(first, *later):
        timeline = Timeline(W, first).wait(100).put(*later).wait(2 * 86400)
        return [seconds for seconds, *_ in timeline.told()]

    stuck = b.node("n", taints=[b.STARTING])
    assert opens(b.node("n"), stuck) == [100 + 902]
    assert opens(b.node("n", taints=[b.STARTING], ready=False, created=iso(START - 3_600_000)), stuck) == [100 + 302]
    assert opens(b.node("n", taints=[f"{b.STARTING} {iso(START - 600_000)}"])) == [302]
    assert opens(b.node("n", cordoned=True)) == [86402]
    assert opens(b.node("n", taints=[f"{b.STARTING} {iso(START)}"]), b.node("n")) == []


def test_a_reboot_neither_opens_nor_resolves_anything():
    uplink = b.workload("Deployment", "uplink", tolerations=b.EVERYTHING)
    up, down = b.node("n", cordoned=True), b.node("n", taints=[b.UNREACHABLE], ready=False, cordoned=True)
    timeline = Timeline(W, up, uplink, b.replica(uplink, "p", "n")).wait(90_000).put(down).wait(840).put(up).wait(3600)
    assert [told[1:3] for told in timeline.told()] == [("open", "node-stuck-tainted")]


def test_only_the_fact_that_a_pull_fails_is_kept():
    timeline = Timeline().put(b.failing_pull(b.pod("p", "n")))
    stored = events.encode(timeline.events[-1]).decode()
    assert '"pull_fails":true' in stored and not any(word in stored for word in ("example.test", b.PASSWORD))


def test_a_cordon_does_not_hide_a_start_up_taint():
    timeline = Timeline(W, b.node("n", cordoned=True)).wait(90_000).put(b.node("n", taints=[b.STARTING], cordoned=True))
    told = [(record.state, record.severity) for record in timeline.wait(1000).records()]
    assert told == [("open", "info"), ("resolved", "info"), ("open", "warning")]


def test_a_pull_that_then_fails_everywhere_is_not_the_platforms_fault():
    agent, nodes = b.daemonset(), [b.node(name, {b.OS: name}) for name in ("linux", "windows")]
    starting, failing = b.daemon_pod(agent, "linux"), b.failing_pull(b.daemon_pod(agent, "windows"))
    timeline = Timeline(*nodes, agent, starting, failing).wait(70).put(b.failing_pull(starting)).wait(5)
    assert [state for _, state, rule, _ in timeline.told() if rule == "pod-on-wrong-platform"] == ["open", "resolved"]
