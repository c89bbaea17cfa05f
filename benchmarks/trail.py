"""Questions to a log of two million records, each against a full replay of it."""

import asyncio

from msgspec.structs import replace

from benchmarks.cluster import MASTERS, Cluster, policy_file
from benchmarks.logs import prepared
from benchmarks.measure import cost, ratio, report, streamer
from streamer.model.times import iso
from streamer.sources.trim import DECODERS
from tests.lab.broker import Broker
from tests.lab.processes import Streamer, jsonl
from tests.timeline import START, Timeline

_KEYFRAMES, _ROUNDS, _PODS = 56, 2160, 5  # two weeks; every 10 s a tick, and five pods replaced: 16 records


async def _write(log):
    """A master's guard blips in the middle of the second week. Returns the last offset."""
    cluster = Cluster(50, 2500)
    timeline = Timeline(*cluster.all_but_pods())
    pods = [DECODERS["Pod"].decode(pod.body).trim() for pod in cluster.pods()]
    replicas = [pod for pod in pods if pod.owner.kind == "ReplicaSet"]
    timeline.events.clear()
    timeline.objects |= {("Pod", pod.namespace, pod.name): pod for pod in pods}
    for keyframe in range(_KEYFRAMES):
        timeline.keyframe()
        for step in range(_ROUNDS):
            for pod in (replicas[(step * _PODS + n) % 1000] for n in range(_PODS)):
                timeline.remove(pod).put_trimmed(replace(pod, node=""), pod)
            if (keyframe, step) == (42, _ROUNDS // 2):
                timeline.put(cluster.master(MASTERS[0], False), cluster.master(MASTERS[0]))
            timeline.wait(10)
        last = (await timeline.write(log))[-1]
        timeline.events.clear()
    return last


def _questions(folder, name, location):
    async def write_and_judge():
        async with prepared(location, "test") as log:
            last = await _write(log)
            detect = Streamer(folder / f"detect-{name}", "detect", "--log", location).start()
            while (await log.position("detect") or 0) <= last:
                assert detect.alive, detect.logged()
                await asyncio.sleep(1)
        detect.kill()
        return last

    records, blip = asyncio.run(write_and_judge()), iso(START + (42 * _ROUNDS + _ROUNDS // 2) * 10_000)
    (opened, _) = jsonl("replay", location, "--since", blip, "--until", iso(START + 43 * _ROUNDS * 10_000))
    whole = cost(*streamer("replay", location)).cpu
    report(f"{name}: a full replay", whole, "s", f"{records:,} records")
    ratio(f"{name}: explain ID", cost(*streamer("explain", location, opened["id"])).cpu, whole, at_most=0.1)
    ratio(f"{name}: check --at", cost(*streamer("check", location, "--at", blip)).cpu, whole, at_most=0.1)
    evidence, its_quarter = (
        cost(
            *streamer("evidence", location, "--pool", "secure", "--config", policy_file(folder), "--since", t), exits=1
        )
        for t in (iso(START), blip)
    )
    ratio(f"{name}: evidence", evidence.cpu, whole, at_most=1.2)
    ratio(f"{name}: its memory, against a quarter of the log", evidence.peak, its_quarter.peak, "MiB", at_most=1.2)
    one, quarter = (
        cost(*streamer("changes", location, f"Node/{MASTERS[0]}", "--since", t)) for t in (iso(START), blip)
    )
    ratio(f"{name}: changes of one node", one.cpu, whole, at_most=0.33)
    ratio(f"{name}: its memory, against a quarter of the log", one.peak, quarter.peak, "MiB", at_most=1.1)


def trail(folder):
    _questions(folder, "SQLite", folder / "log.db")


def trail_on_kafka(folder):
    with Broker(folder / "broker") as broker:
        _questions(folder, "Kafka", broker.url)
