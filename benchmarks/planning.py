"""`why` and `whatif` at full size, against `check`; and placing pods, against the real scheduler."""

import time

import orjson

from benchmarks.cluster import REPLICAS, Cluster
from benchmarks.inputs import dump
from benchmarks.measure import cost, cpu, ratio, report, side_by_side, streamer
from streamer.analysis.whatif.disruption import Disruption, Move
from streamer.analysis.whatif.play import Order, Play
from streamer.engine.scan import state_of
from streamer.model.settings import Settings
from streamer.sources.dumps import read_dumps
from tests import builders as b
from tests.dumps import Dump
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import wait_for
from tests.timeline import trimmed

_NEVER = ("--fail-on", "never")
_UNBOUND = "/api/v1/pods?fieldSelector=spec.nodeName%3D"


def planning(folder):
    path, pod = dump(), Cluster().replica(0)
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


def _zoned(count):
    return [b.worker(f"n{n}", labels={b.ZONE: f"zone-{n % 3}"}) for n in range(count)]


def _with_pods(workload, nodes, first=0):
    name, replicas = workload["metadata"]["name"], workload["spec"]["replicas"]
    return [workload, *(b.replica(workload, f"{name}-{n}", f"n{(first + n) % nodes}") for n in range(replicas))]


def _seconds(question):
    """The CPU of the quickest of three tries, in this process. Starting a command would flatter the ratios."""
    taken = []
    for _ in range(3):
        began = time.process_time()
        assert question() == {"safe"}
        taken.append(time.process_time() - began)
    return min(taken)


def _draining_a_zone(*objects):
    cluster = Dump(*objects)
    return _seconds(lambda: {cluster.whatif(selector=f"{b.ZONE}=zone-0", drain=True).verdict})


def budgets(folder):
    """How the cost of `whatif` grows. Each cluster has ten pods for each node."""
    one = [*_zoned(100), *_with_pods(b.workload("Deployment", "web", replicas=1000, cpu="100m"), 100)]
    with_budget, without = _draining_a_zone(*one, b.budget("web", maxUnavailable=1)), _draining_a_zone(*one)
    ratio("a zone's drain of 1,000 replicas, with a budget against without", with_budget, without, at_most=2)

    def deployments(count):
        made = (b.workload("Deployment", f"web-{n}", replicas=10, cpu="100m") for n in range(count))
        objects = [obj for n, each in enumerate(made) for obj in _with_pods(each, count, n * 10)]
        return _draining_a_zone(
            *_zoned(count), *objects, *(b.budget(f"web-{n}", maxUnavailable=1) for n in range(count))
        )

    ratio(
        "that drain with a budget for each Deployment: ten times the pods",
        deployments(1000),
        deployments(100),
        at_most=12,
    )

    def stateful_set(replicas):
        db = b.workload("StatefulSet", "db", replicas=replicas, cpu="100m")
        cluster = Dump(*_zoned(replicas // 10), *_with_pods(db, replicas // 10), b.budget("db", maxUnavailable=1))
        return _seconds(lambda: set(cluster.each(b.HOSTNAME, drain=True).values()))

    ratio("--each node over a StatefulSet of 2,000, against 200", stateful_set(2000), stateful_set(200), at_most=12)
    (nodes := folder / "nodes.json").write_bytes(
        orjson.dumps(b.as_list([b.namespace(), *_zoned(1000), b.pod("p", "n0")]))
    )
    (huge := folder / "huge.json").write_bytes(orjson.dumps(b.workload("Deployment", "web", replicas=10**6)))
    report(
        "a million replicas on 1,000 nodes are refused in",
        cost(*streamer("whatif", nodes, "-f", huge), exits=2).cpu,
        "s",
        at_most=2,
    )


def placing(folder):
    """At a tenth of full size, each side places one more pod for each of 3,200 replicas of Deployments."""
    cluster = Cluster(500, 15_000)
    waiting = [orjson.loads(cluster.replica(cluster.replicas + n, bound=False).body) for n in range(100 * REPLICAS)]
    for pod in waiting:
        pod["status"] = {"phase": "Pending"}
    state = state_of(read_dumps([str(dump(500, 15_000))], lambda _: None, False), Settings())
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
            if (left := len(plane.items(_UNBOUND))) < fewest:
                fewest, last_progress = left, time.monotonic()
                bound, spent = len(waiting) - left, cpu(scheduler.child.pid) - before
        scheduler.kill()
        unbound = [pod["status"].get("conditions") for pod in plane.items(_UNBOUND)]
    # Rates are comparable only for the same work. If the scheduler left some, this shows what it said of them.
    assert placed == bound == len(waiting), (placed, bound, unbound[:3], scheduler.logged()[-2000:])
    ratio("pods placed per CPU second, against kube-scheduler", ours, bound / spent, "pods", at_least=10)
