"""Questions to a log of two million records, each against a full replay of it."""

import asyncio

from msgspec.structs import replace

from benchmarks.cluster import MASTERS, Cluster, policy_file
from benchmarks.inputs import kept
from benchmarks.logs import prepared
from benchmarks.measure import cost, python, ratio, report, streamer
from streamer.model.times import iso
from streamer.sources.trim import DECODERS
from tests.lab.broker import Broker
from tests.lab.processes import Streamer, jsonl
from tests.timeline import START, Timeline

_KEYFRAMES, _ROUNDS, _PODS = 56, 2160, 5  # two weeks; every 10 s a tick, and five pods replaced: 16 records
_BLIP = iso(START + (42 * _ROUNDS + _ROUNDS // 2) * 10_000)
_SOURCES = ("benchmarks/trail.py", "streamer/formats/*.py")
_BARE_READ = """
import sqlite3, sys, orjson
for (value,) in sqlite3.connect(sys.argv[1]).execute("SELECT value FROM events ORDER BY offset"): orjson.loads(value)
"""


async def _write(log):
    """One pod goes for good after a week, and a master's guard blips in the second. Returns the last offset."""
    cluster = Cluster(123, 2950)
    timeline = Timeline(*cluster.all_but_pods())
    pods = [DECODERS["Pod"].decode(pod.body).trim() for pod in cluster.pods()]
    replicas = [pod for pod in pods if pod.owner.kind == "ReplicaSet"]
    pods.append(goes := replace(replicas[0], name="long-gone", uid="long-gone"))
    timeline.events.clear()
    timeline.objects |= {("Pod", pod.namespace, pod.name): pod for pod in pods}
    for keyframe in range(_KEYFRAMES):
        timeline.keyframe()
        if keyframe == _KEYFRAMES // 2:
            timeline.remove(goes)
        for step in range(_ROUNDS):
            for number in ((step * _PODS + n) % 1000 for n in range(_PODS)):
                old = replicas[number]
                replicas[number] = new = replace(old, uid=f"{keyframe:08x}{step:05x}{old.uid[13:]}")
                timeline.remove(old).put_trimmed(replace(new, node="", unready=True), new)
            if (keyframe, step) == (42, _ROUNDS // 2):
                timeline.put(cluster.master(MASTERS[0], False), cluster.master(MASTERS[0]))
            timeline.wait(10)
        last = (await timeline.write(log))[-1]
        timeline.events.clear()
    return last


async def _write_and_judge(folder, location):
    (config := folder / "config.yaml").write_text("log: {retention_days: 36500}")
    async with prepared(location, "test", retention_days=36500) as log:
        last = await _write(log)
        detect = Streamer(folder / "detect", "detect", "--log", location, "--config", config).start()
        while (await log.position("detect") or 0) <= last:
            assert detect.alive, detect.logged()
            await asyncio.sleep(1)
    detect.stop()


def _questions(name, location):
    """Returns the CPU of a full replay."""
    (opened, _) = jsonl("replay", location, "--since", _BLIP, "--until", iso(START + 43 * _ROUNDS * 10_000))
    whole = cost(*streamer("replay", location)).cpu
    report(f"{name}: a full replay", whole, "s")
    ratio(f"{name}: explain ID", cost(*streamer("explain", location, opened["id"])).cpu, whole, at_most=0.1)
    ratio(f"{name}: check --at", cost(*streamer("check", location, "--at", _BLIP)).cpu, whole, at_most=0.1)
    targets = {"one workload": "deploy/team-7/service-7", "a pod that went a week ago": "pod/team-0/long-gone"}
    for what, target in targets.items():
        ratio(f"{name}: explain of {what}", cost(*streamer("explain", location, target)).cpu, whole, at_most=0.35)
    one, quarter = (
        cost(*streamer("changes", location, f"Node/{MASTERS[0]}", "--since", t)) for t in (iso(START), _BLIP)
    )
    ratio(f"{name}: changes of one node", one.cpu, whole, at_most=0.33)
    ratio(f"{name}: its memory, against a quarter of the log", one.peak, quarter.peak, "MiB", at_most=1.1)
    return whole


def trail(folder):
    log = kept("sqlite", lambda home: asyncio.run(_write_and_judge(home, home / "log.db")), *_SOURCES) / "log.db"
    whole = _questions("SQLite", log)
    ratio("SQLite: that replay, against reading it with orjson.loads", whole, cost(*python(_BARE_READ, log)).cpu)
    evidence, its_quarter = (
        cost(*streamer("evidence", log, "--pool", "secure", "--config", policy_file(folder), "--since", t), exits=1)
        for t in (iso(START), _BLIP)
    )
    ratio("SQLite: evidence", evidence.cpu, whole, at_most=1.2)
    ratio("SQLite: its memory, against a quarter of the log", evidence.peak, its_quarter.peak, "MiB", at_most=1.2)


def trail_on_kafka(folder):
    def build(home):
        with Broker(home) as broker:
            asyncio.run(_write_and_judge(home, broker.url))
            broker.process.stop()

    with Broker(kept("kafka", build, *_SOURCES)) as broker:
        _questions("Kafka", broker.url)
