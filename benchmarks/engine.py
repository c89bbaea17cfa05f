"""What one event costs once the cluster is loaded, from its raw JSON to the verdict: in quiet times and in storms."""

import gc
import statistics
import time

import msgspec
import orjson

from benchmarks.cluster import GUARDED, MASTERS, POLICY, SECURE, Cluster
from benchmarks.measure import ratio, report
from streamer.engine.core import Engine
from streamer.model.events import Change, KeyframeEnd, KeyframeStart, Listed, Tick
from streamer.model.kinds import KINDS
from streamer.model.settings import Settings
from streamer.rules import all_rules
from streamer.sources.capture import VERBS
from streamer.sources.trim import DECODERS
from tests import builders as b
from tests.timeline import START


class Loaded:
    def __init__(self, cluster):
        self.cluster, self.engine, self.now = (
            cluster,
            Engine("bench", all_rules(), msgspec.convert(POLICY, Settings)),
            START,
        )
        objects = [DECODERS[obj["kind"]].decode(orjson.dumps(obj)).trim() for obj in cluster.all_but_pods()]
        objects += (DECODERS["Pod"].decode(pod.body).trim() for pod in cluster.pods())
        self.engine.feed(KeyframeStart(time=START, kinds=KINDS))
        self.engine.feed(Listed(time=START, objects=objects))
        self.engine.feed(KeyframeEnd(time=START, kinds=KINDS))
        assert self.play([]) and not self.opened, "the cluster is healthy"

    def play(self, events, then=61_000, collect=True):
        """(kind, type, JSON) each. Returns the CPU seconds of each, and last of the tick that ends every hold."""
        events, costs, self.opened = list(events), [], []
        if collect:
            gc.collect()
        for event in [*events, None]:
            began = time.thread_time()
            if event:
                self.now += 1
                record = Change(time=self.now, verb=VERBS[event[1]], object=DECODERS[event[0]].decode(event[2]).trim())
            else:
                self.now += then
                record = Tick(time=self.now)
            found = self.engine.feed(record)
            costs.append(time.thread_time() - began)
            self.opened += [violation for violation in found if violation.state == "open"]
        return costs

    def pod_event(self, events=12_000):
        return sum(self.play(("Pod", type_.decode(), pod.body) for type_, pod in self.cluster.churn(events))) / events


def pod_event(folder):
    small, large = Loaded(Cluster(83, 1500)), Loaded(Cluster())
    rounds = [(large.pod_event(), small.pod_event()) for _ in range(5)]
    medians = (statistics.median(costs) * 1e6 for costs in zip(*rounds, strict=True))
    ratio("one pod event, with 150,000 pods against 1,500", *medians, "µs", at_most=1.5)


def storms(folder):
    loaded = Loaded(cluster := Cluster())
    quiet, workers = loaded.pod_event(), range(len(cluster.workers))

    def nodes(objects):
        return [("Node", "MODIFIED", orjson.dumps(obj)) for obj in objects]

    def storm(what, events, opens, then=61_000, at_most=None):
        costs = loaded.play(events, then)
        assert len(loaded.opened) == opens, len(loaded.opened)
        detail = f"{len(events):,} events in {sum(costs):.2f} s; the longest step {max(costs) * 1000:,.0f} ms"
        report(f"storm, per event against a quiet one: {what}", sum(costs) / len(events) / quiet, "x", detail, at_most)
        return max(costs)

    down = {"taints": ["node.kubernetes.io/unreachable:NoExecute"], "ready": False}
    storm("reboots", nodes(cluster.worker(n, **how) for n in workers for how in (down, {})), 0, at_most=5)
    storm("a new label", nodes(cluster.worker(n, {"release": "next"}) for n in workers), 0, at_most=5)
    secure = [n for n in workers if n % cluster.pools < SECURE]
    blip = nodes(cluster.worker(n, secured=secured) for secured in (False, True) for n in secure)
    storm(f"a pool of {len(secure):,} nodes loses its taint", blip, len(secure))
    stuck = [
        ("Pod", "ADDED", orjson.dumps(b.replica(cluster.workload(n), f"big-{n}-{i}", cpu="15", why="no room")))
        for n in range(500)
        for i in range(10)
    ]
    longest = storm("5,000 pods of 500 workloads find no room", stuck, 5000, then=20 * 60_000)
    report("that storm: the longest step of the engine", longest, "s", at_most=0.5)
    loaded.play((kind, "DELETED", pod) for kind, _, pod in stuck)
    strays = [
        ("Pod", type_, cluster.replica(10 * cluster.replicas + n, node=MASTERS[n % 3], bound=type_ != "ADDED").body)
        for n in range(5000)
        for type_ in ("ADDED", "MODIFIED")
    ]
    unguarded, guarded = (nodes(cluster.master(name, guard) for name in MASTERS) for guard in (False, True))
    confined = sum(int(orjson.loads(pod)["metadata"]["namespace"][5:]) < GUARDED for _, _, pod in strays[::2])
    storm("5,000 pods on masters", unguarded + strays + guarded, 5003 + confined)
