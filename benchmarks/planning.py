"""`why` and `whatif` at full size, against `check`; and placing pods, against the real scheduler."""

import time

import orjson

from benchmarks.cluster import REPLICAS, Cluster
from benchmarks.files import dump
from benchmarks.measure import cpu, ratio, report, side_by_side, streamer
from streamer.analysis.whatif.play import Disruption, Move, Order, Play
from streamer.engine.scan import state_of
from streamer.model.settings import Settings
from streamer.sources.dumps import read_dumps
from tests import builders as b
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import wait_for
from tests.timeline import trimmed

_NEVER = ("--fail-on", "never")


def planning(folder):
    path, pod = dump(folder / "dump.json"), Cluster().replica(0)
    check, why, lose, each, upgrade = side_by_side(
        streamer("check", path),
        streamer("why", path, f"Pod/{pod.namespace.decode()}/{pod.name.decode()}"),
        streamer("whatif", path, "-l", f"{b.ZONE}=zone-0", "--lose", *_NEVER),
        streamer("whatif", path, "--each", b.HOSTNAME, "--drain", *_NEVER),
        streamer("whatif", path, "--upgrade", *_NEVER),
        rounds=1,
    )
    ratio("why for one pod: CPU against check", why.cpu, check.cpu, at_most=1.2)
    ratio("whatif --lose of one zone in three: CPU against check", lose.cpu, check.cpu, at_most=3)
    report("whatif --lose of one zone in three: peak memory", lose.peak, "MiB", at_most=600)
    ratio("whatif --each node --drain: CPU against check", each.cpu, check.cpu, at_most=10)
    ratio("whatif --upgrade: CPU against check", upgrade.cpu, check.cpu, at_most=10)


def placing(folder):
    """At a tenth of full size, each side places one more pod for each of 3,200 replicas of Deployments."""
    cluster = Cluster(500, 15_000)
    waiting = [orjson.loads(cluster.replica(cluster.replicas + n, bound=False).body) for n in range(100 * REPLICAS)]
    for pod in waiting:
        pod["status"] = {"phase": "Pending"}
    state = state_of(read_dumps([str(dump(folder / "dump.json", 500, 15_000))], lambda _: None, False), Settings())
    pods, began = list(map(trimmed, waiting)), time.process_time()
    play = Play(state, Disruption(), Order(list, lambda scores: max(scores, key=scores.get)))
    placed = sum(not play.start(Move(pod.workload_key, "rolled out", None, pod)).stuck for pod in pods)
    ours = placed / (time.process_time() - began)

    with ControlPlane(folder / "plane", controllers=False) as plane:
        plane.store(obj for obj in map(orjson.loads, cluster.everything()) if obj["kind"] != "Scheduler")
        scheduler = plane.scheduler().start()
        plane.create(b.pod("marker", namespace="agents"))
        wait_for(lambda: "nodeName" in plane.call("GET", "/api/v1/namespaces/agents/pods/marker")["spec"], timeout=300)
        before = cpu(scheduler.child.pid)
        plane.store(waiting)
        bound, spent, fewest, last_progress = 0, 0.0, len(waiting), time.monotonic()
        # Only the time until its last binding counts, so that a pod which it keeps retrying does not flatter us.
        while fewest and time.monotonic() - last_progress < 20:
            time.sleep(3)
            if (left := len(plane.items("/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName%3D"))) < fewest:
                fewest, last_progress = left, time.monotonic()
                bound, spent = len(waiting) - left, cpu(scheduler.child.pid) - before
        scheduler.kill()
    assert placed == len(waiting) and bound >= 0.9 * placed, (placed, bound)
    report("pods that kube-scheduler bound", bound, "", f"of {placed:,}")
    ratio("pods placed per CPU second, against kube-scheduler", ours, bound / spent, "pods", at_least=10)
