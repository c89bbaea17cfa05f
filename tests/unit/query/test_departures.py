"""Why a pod went and who did it, as `changes`, `explain`, `why`, an alert and a SIEM tell it."""

import json

import pytest

from streamer.log import open_log
from streamer.log.protocol import scan
from streamer.log.settings import LogSettings
from streamer.model.times import iso
from streamer.query.changes.siem_trail import Trail
from streamer.query.story.of_workload import past_of_workload
from streamer.sources.audit.events import AuditReader
from tests import builders as b
from tests.lab.processes import jsonl, streamer
from tests.timeline import Timeline
from tests.unit.query.test_trail import judged
from tests.unit.rules.departure_cases import EVICTED, TAINTED, serving, take, web

REPLICA_SETS = "system:serviceaccount:kube-system:replicaset-controller"
TAINT = "maintenance:NoExecute"


def sent(timeline, user, name="p0", verb="delete", ago=0.02):
    return timeline.audit(user, name, kind="Pod", namespace="shop", verb=verb, ago=ago)


def goes(timeline, user, reason=None, verb="delete"):
    return sent(timeline.put(b.going(b.replica(web(1), "p0", "worker-0"), iso(timeline.now), reason)), user, verb=verb)


def edited(timeline, workload, user):
    return timeline.put(workload).audit(user, "web", kind="Deployment", namespace="shop").wait(0.1)


def tainted(timeline=None):
    return (timeline or serving(1)).put(b.worker(taints=[TAINT])).audit("node-tuner", "worker-0").wait(0.1)


def preempted():
    timeline, urgent = serving(1), b.pod("urgent", namespace="batch", priority=9)
    timeline.put(urgent).audit("ci-deployer", "urgent", kind="Pod", namespace="batch", verb="create")
    related = {"kind": "Pod", "namespace": "batch", "name": "urgent"}
    event = b.event(b.replica(web(1), "p0"), "Preempted", "Preempted by pod u", related=related)
    return goes(timeline, "system:kube-scheduler", "PreemptionByScheduler").wait(0.5).put(event)


NEW = b.workload("Deployment", "web", replicas=1, cpu="2")
STORIES = {
    "deleted": (lambda: goes(serving(1), "on-call"), "deleted", "on-call"),
    "deleted twice": (lambda: sent(goes(serving(1), "on-call").wait(3), "cost-bot"), "deleted", "on-call"),
    "deleted by two at once": (lambda: sent(goes(serving(1), "on-call"), "cost-bot"), "deleted", None),
    "evicted": (lambda: goes(sent(serving(1), "cost-bot"), "on-call", EVICTED, "evict"), "evicted", "on-call"),
    "tainted": (lambda: goes(tainted(), "system:kube-controller-manager", TAINTED), "tainted", "node-tuner"),
    "its taint comes late": (lambda: tainted(goes(serving(1), REPLICA_SETS, TAINTED)), "tainted", "node-tuner"),
    "preempted": (preempted, "preempted", "ci-deployer"),
    "rolled out": (lambda: goes(edited(serving(1), NEW, "ci"), REPLICA_SETS), "rollout", "ci"),
    "deleted in a rollout": (lambda: goes(edited(serving(1), NEW, "ci"), "on-call"), "deleted", "on-call"),
    "scaled down": (lambda: goes(edited(serving(1), web(0), "cost-bot"), REPLICA_SETS), "scaled-down", "cost-bot"),
    "a controller, for no known reason": (lambda: goes(serving(1), REPLICA_SETS), "unknown", None),
    "no audit log": (lambda: take(serving(1), "p0"), "unknown", None),
    "by its kubelet": (
        lambda: serving(1).put(b.failed(b.replica(web(1), "p0", "worker-0"), "Evicted")),
        "kubelet",
        None,
    ),
}


@pytest.mark.parametrize("story", STORIES)
async def test_changes_and_the_siem_agree_on_how_and_who(story, write, tmp_path):
    make, how, actor = STORIES[story]
    timeline = make().wait(30)
    rows = jsonl("changes", write("export", timeline.export()), "deploy/web", "-n", "shop", "--pods")
    (row,) = [each for each in rows if each["departure"]]
    assert (row["departure"]["how"], row["departure"]["actor"], row["actor"]) == (how, actor, actor)

    cluster = (await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)).cluster("test")
    await timeline.write(cluster)
    trail = Trail(cluster)
    told = [record async for entries in scan(cluster, "events", 0) for *_, record in trail.ripe(entries)]
    departure = [record.departure for record in told if record and record.departure][-1]
    assert (departure.how, departure.actor) == (how, actor)


def test_a_pod_that_ran_to_its_end_is_no_departure_and_a_namespace_narrows_the_list(write):
    done = b.pod("job", "worker-0", "batch", phase="Succeeded")
    timeline = take(serving(1, b.pod("job", "worker-0", "batch")), "p0").put(done).delete(done).wait(5)
    rows = jsonl("changes", write("export", timeline.export()), "--pods", "-n", "batch")
    assert [(row["object"]["name"], row["departure"]) for row in rows] == [("job", None)] * 2


def test_explain_tells_of_the_workload_and_of_the_pod_and_why_points_there(write):
    timeline = goes(tainted(), REPLICA_SETS, TAINTED).put(b.replica(web(1), "next")).wait(1)
    timeline.delete(b.replica(web(1), "p0")).wait(179).put(b.replica(web(1), "next", "worker-1")).wait(60)
    source = write("export", timeline.export())
    (story,) = jsonl("explain", source, "deploy/web", "-n", "shop")
    lost, back = story["sections"]["Pods ready"]
    assert "0 of 1" in lost and "node-tuner" in lost and "1 of 1" in back and "waiting 3 min" in back
    assert "none for 3 min" in story["sections"]["Outcome"][0]
    (story,) = jsonl("explain", source, "pod/p0", "-n", "shop")
    assert TAINT in story["headline"] and "node-tuner" in story["headline"] and "only stops new pods" not in str(story)
    assert story["sections"]["Replaced"] == ["By next, which waited 3 min 0 s for a node and is on worker-1."]
    assert TAINT in " ".join(streamer("why", source, "pod/p0", "-n", "shop").stdout.split())


@pytest.mark.parametrize("story", ["tainted", "preempted", "evicted"])
async def test_explain_tells_the_same_from_a_log_whose_other_namespaces_it_skips(story, write, tmp_path):
    timeline = STORIES[story][0]().wait(100).put(b.pod("other", "worker-0", "mail")).keyframe().wait(100).keyframe()
    cluster = await judged(timeline.wait(5), tmp_path / "log.db")
    for target in ("deploy/shop/web", "pod/shop/p0"):
        assert jsonl("explain", tmp_path / "log.db", target) == jsonl("explain", write("e", timeline.export()), target)
    past = await past_of_workload(cluster, "shop", "web")
    assert past.engine.history.creation_of_pod("Pod/mail/other").earliest  # only the last keyframe has shown it

    already = len(timeline.events)
    await timeline.wait(60).put(b.master(taints=[])).wait(60).write(cluster, already)
    assert await past_of_workload(cluster, "shop", "web") is None


def test_one_taint_that_takes_three_services_down_is_one_incident_with_its_author():
    names = ("cart", "pay", "web")
    timeline = Timeline(b.worker(), *(each for n in names for each in (web(2, n), b.replica(web(2, n), n, "worker-0"))))
    tainted(timeline.wait(5))
    for name in names:
        take(timeline, name, TAINTED, web(2, name))
    records = [each for each in timeline.wait(100).records() if each.rule == "workload-disrupted"]
    assert len(records) == 3 and {(each.incident, each.cause.actor) for each in records} == {
        (records[0].incident, "node-tuner")
    }


def test_an_alert_does_not_name_another_teams_preemptor():
    (record,) = [each for each in preempted().wait(100).records() if each.rule == "workload-disrupted"]
    assert "preempted" in record.message and "urgent" not in repr(record)


def test_a_violation_of_a_replacement_blames_whoever_took_the_pod_before_it():
    db = b.workload("StatefulSet", "db", replicas=1)
    timeline = tainted(
        Timeline(b.worker(), b.pci(taints=[]), b.namespace(), db, b.replica(db, "db-0", "worker-0")).wait(5)
    )
    take(timeline, "db-0", TAINTED, db).put(b.replica(db, "db-0", uid="2"), b.replica(db, "db-0", "pci-0", uid="2"))
    pool = {"name": "pci", "nodes": "zone=pci", "allow": [{"namespace": "payments"}]}
    (record,) = [each for each in timeline.wait(9).records(pools=[pool]) if each.rule == "pod-in-reserved-pool"]
    assert record.cause.actor == "node-tuner" and "It replaces db-0" in record.message


@pytest.mark.parametrize(
    ("verb", "query", "body", "user", "code", "kept"),
    [
        ("delete", "", None, "on-call", 200, ["delete"]),
        ("delete", "?dryRun=All", None, "on-call", 200, []),
        ("delete", "?dryRun=All", {"kind": "DeleteOptions"}, "on-call", 200, ["delete"]),
        ("delete", "", {"dryRun": ["All"]}, "on-call", 200, []),
        ("delete", "", None, "system:node:worker-0", 200, []),
        ("create", "", None, "on-call", 201, ["evict"]),
        ("create", "", None, "on-call", 429, []),
        ("create", "", {"deleteOptions": {"dryRun": ["All"]}}, "on-call", 201, []),
    ],
)
def test_only_a_request_that_took_effect_is_kept(verb, query, body, user, code, kept):
    about = {"resource": "pods", "namespace": "shop", "name": "p"} | (
        {"subresource": "eviction"} if verb == "create" else {}
    )
    event = {
        "stage": "ResponseComplete",
        "verb": verb,
        "objectRef": about,
        "requestURI": f"/p{query}",
        "requestObject": body,
    }
    event |= {"user": {"username": user}, "responseStatus": {"code": code}}
    event |= dict.fromkeys(["requestReceivedTimestamp", "stageTimestamp"], b.OLD)
    assert [write.verb for write in AuditReader().lines(json.dumps(event).encode())] == kept
