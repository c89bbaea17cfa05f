"""Two outages at full size, each of which must be one incident and must not hold the engine up."""

import asyncio
import json
import time
from contextlib import closing

import orjson

from benchmarks.cluster import REPLICAS, Cluster
from benchmarks.engine import Loaded
from benchmarks.logs import prepared
from benchmarks.measure import report
from streamer.log.records import outgoing_violation
from streamer.model.times import iso
from tests import builders as b
from tests.lab import standins
from tests.lab.processes import Streamer, wait_for

_WEBHOOK = 'admission webhook "pods.example.test" denied the request: no'


def _changed(objects, type_="MODIFIED"):
    return [(obj["kind"], type_, orjson.dumps(obj)) for obj in objects]


def _as_a_watcher_ticks(loaded, events, seconds):
    """Plays the events, and then lets that long pass, a second at a time. Returns the longest step and what opened."""
    longest, opened = 0, []
    for part in (events, *[()] * seconds):
        longest = max(longest, *loaded.play(part, then=1000, collect=bool(part)))
        opened += loaded.opened
    return longest, opened


def _messages_in_chat(folder, violations):
    async def store():
        async with prepared(folder / "log.db", "bench") as cluster, cluster.writer("detect") as writer:
            await writer.commit(map(outgoing_violation, violations))

    asyncio.run(store())
    with closing(standins.Slack()) as chat:
        (config := folder / "config.yaml").write_text(
            json.dumps({"sinks": [{"name": "chat", "type": "slack", "url": chat.url}]})
        )
        deliver = Streamer(folder / "deliver", "deliver", "--log", folder / "log.db", "--config", config).start()
        wait_for(lambda: chat.accepted, deliver.logged)
        time.sleep(10)
        deliver.stop()
        return len(chat.accepted)


def refusals(folder):
    """Every workload wants one more pod, and a webhook refuses it."""
    loaded = Loaded(cluster := Cluster())
    objects = []
    for workload in map(cluster.workload, range(cluster.services)):
        workload["spec"]["replicas"] += 1
        counts = dict.fromkeys(["replicas", "readyReplicas", "updatedReplicas"], REPLICAS)
        if workload["kind"] == "Deployment":
            objects.append(b.with_status(workload, refusal=_WEBHOOK, since=iso(loaded.now), **counts))
        else:
            objects += b.with_status(workload, **counts), b.event(workload, "FailedCreate", _WEBHOOK)
    longest, opened = _as_a_watcher_ticks(loaded, _changed(objects), 200)
    refused = [violation for violation in opened if violation.rule == "pods-not-created"]
    assert len(refused) == cluster.services, len(refused)
    what = f"a webhook refuses the pods of {cluster.services:,} workloads"
    report(f"{what}: messages in chat", _messages_in_chat(folder, refused), "", at_most=1)
    report("that outage: the longest step of the engine", longest, "s", at_most=1)


def dead_zone(folder):
    """A third of the nodes die. Five minutes later their pods are evicted, and no replacement has started."""
    loaded = Loaded(cluster := Cluster())
    down = {"taints": [b.UNREACHABLE], "ready": False}
    nodes = [
        node
        for n in range(len(cluster.workers))
        if (node := cluster.worker(n, **down))["metadata"]["labels"][b.ZONE] == "zone-0"
    ]
    names = {node["metadata"]["name"] for node in nodes}
    pods = [pod for pod in (orjson.loads(each.body) for each in cluster.pods()) if pod["spec"]["nodeName"] in names]
    dying, _ = _as_a_watcher_ticks(loaded, _changed([*nodes, *map(b.unready, pods)]), 240)
    ordinary = (pod for pod in pods if pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet")
    evictions = _changed(b.going(pod, iso(loaded.now), "DeletionByTaintManager") for pod in ordinary)
    evicting, opened = _as_a_watcher_ticks(loaded, evictions, 120)
    disrupted = [violation for violation in opened if violation.rule == "workload-disrupted"]
    assert len(disrupted) > 1000, len(disrupted)
    incidents = len({violation.incident for violation in disrupted})
    report(
        f"a zone dies with {len(pods):,} pods: incidents for {len(disrupted):,} disrupted workloads",
        incidents,
        "",
        at_most=1,
    )
    report("that outage: the longest step of the engine", max(dying, evicting), "s", at_most=1)
