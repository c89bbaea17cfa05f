"""A healthy OpenShift cluster of any size, and the pod events of its ordinary life.

Ten DaemonSets run on every node, and forty on one pool each. The other pods belong to workloads of 32 replicas: at
full size, 3,000 of them. A fifth are StatefulSets with a zonal volume for each pod, a fifth have a spread or an
anti-affinity, and two thirds have a budget. The nodes are in three zones, and about half full.
The policy declares 20 pools, one of which spans a fifth of the nodes; ten required DaemonSets; and 200 exceptions.
"""

import itertools
from typing import NamedTuple

import orjson

from benchmarks import objects
from streamer.model.times import iso
from tests import builders as b
from tests.timeline import START

POOLS, EVERYWHERE, REPLICAS, NAMESPACES = 40, 10, 32, 200
MASTERS = ["master-0", "master-1", "master-2"]
GUARDED, SECURE = 19, 8  # the first so many pools have a taint of their own, and a shared one
POLICY = {
    "pools": [
        {"name": "secure", "nodes": "tier=secure", "taints": ["secure:NoSchedule"]},
        *(
            {"name": f"pool-{n}", "nodes": f"pool=pool-{n}", "taints": [f"dedicated=pool-{n}:NoSchedule"]}
            | {"allow": [{"namespace": "kube-*"}, {"namespace_labels": f"pool=pool-{n}"}]}
            | {"confine": [{"namespace": f"team-{n}"}]}
            for n in range(GUARDED)
        ),
    ],
    "required_daemonsets": [{"namespace": "agents", "name": f"agent-{n}"} for n in range(EVERYWHERE)],
    "exceptions": [{"rule": "pod-*", "namespace": f"team-{n}", "workload": "Job/*", "reason": "r"} for n in range(200)],
}


def policy_file(folder):
    (path := folder / "policy.yaml").write_bytes(orjson.dumps(POLICY))
    return path


class Pod(NamedTuple):
    namespace: bytes
    name: bytes
    body: bytes


class Cluster:
    def __init__(self, nodes=5000, pods=150_000, encode=objects.pod):
        self.workers = [f"worker-{n}.compute.example.test" for n in range(nodes - len(MASTERS))]
        self.pools = min(POOLS, len(self.workers))
        self.per_pool = len(self.workers) // self.pools
        self.services = max(pods - nodes * EVERYWHERE - len(self.workers), 0) // REPLICAS
        self.deployments = self.services - self.services * 21 // 100  # the rest are StatefulSets
        self.replicas = self.deployments * REPLICAS
        self._encode = encode
        self._replaced = 0

    def master(self, name, guarded=True):
        return objects.node(name, {b.MASTER: "", b.CONTROL_PLANE: ""}, [b.GUARD] * guarded)

    def worker(self, number, labels=None, taints=(), secured=True, **more):
        pool = number % self.pools
        own = {b.WORKER: "", "pool": f"pool-{pool}", "tier": "secure" if pool < SECURE else "open"}
        labels = {b.ZONE: self._zone(number)} | own | (labels or {})
        guards = [f"dedicated=pool-{pool}:NoSchedule"] * (pool < GUARDED)
        guards += ["secure:NoSchedule"] * (pool < SECURE and secured)
        return objects.node(self.workers[number], labels, [*guards, *taints], **more)

    def _zone(self, worker):
        return f"zone-{worker // self.pools % 3}"

    def _variant(self, service):
        """A pool of few nodes has no room to keep replicas apart."""
        if service % 10 == 0 and self.per_pool >= 3:
            return "spread"
        return "apart" if service % 10 == 1 and self.per_pool > 2 * REPLICAS else ""

    def _worker_of(self, service, ordinal):
        spread = (service // self.pools * REPLICAS + ordinal) % self.per_pool
        return service % NAMESPACES % self.pools + self.pools * spread

    def workload(self, service, **changes):
        name, namespace = f"service-{service}", f"team-{service % NAMESPACES}"
        spec = self._in_pool(service % NAMESPACES) | objects.wishes(self._variant(service), name) | changes
        if service < self.deployments:
            return b.workload("Deployment", name, namespace, REPLICAS, **spec)
        return b.database(name, REPLICAS, namespace=namespace, uid=objects.uid(service, 5).decode(), **spec)

    def _stateful(self):
        return itertools.product(range(self.deployments, self.services), range(REPLICAS))

    def all_but_pods(self):
        yield b.scheduler()
        yield b.namespace("agents")
        yield from (b.namespace(f"team-{n}", labels={"pool": f"pool-{n % self.pools}"}) for n in range(NAMESPACES))
        yield from map(self.master, MASTERS)
        yield from map(self.worker, range(len(self.workers)))
        for n in range(EVERYWHERE + POOLS):
            where = {"tolerations": b.EVERYTHING} if n < EVERYWHERE else self._in_pool(n - EVERYWHERE)
            yield b.daemonset(f"agent-{n}", namespace="agents", uid=objects.uid(n, 1).decode(), **where)
        for n in range(self.services):
            yield self.workload(n)
            if n % 3:
                yield b.budget(f"service-{n}", f"team-{n % NAMESPACES}", maxUnavailable=2)
        for n, ordinal in self._stateful():
            zone = self._zone(self._worker_of(n, ordinal))
            yield from b.disk(f"data-service-{n}-{ordinal}", zone, f"team-{n % NAMESPACES}")

    def _in_pool(self, number):
        return {"selector": {"pool": f"pool-{number % self.pools}"}, "tolerations": objects.TOLERANT}

    def pods(self):
        for index, node in enumerate([*self.workers, *MASTERS]):
            for n in [*range(EVERYWHERE), *[EVERYWHERE + index % self.pools] * (node not in MASTERS)]:
                name = b"agent-%d-%05x" % (n, index)
                fields = {
                    "app": b"agent-%d" % n,
                    "owner": b"agent-%d" % n,
                    "owner_uid": objects.uid(n, 1),
                    "uid": objects.uid(index * 64 + n, 2),
                }
                body = self._encode("DaemonSet", name=name, namespace=b"agents", node=node.encode(), **fields)
                yield Pod(b"agents", name, body)
        yield from map(self.replica, range(self.replicas))
        for n, ordinal in self._stateful():
            owner, uids = b"service-%d" % n, (objects.uid(n, 5), objects.uid(n * REPLICAS + ordinal, 6))
            yield self._pod("StatefulSet", n, ordinal, owner, b"%b-%d" % (owner, ordinal), *uids)

    def replica(self, number, **how):
        """Numbers past the first generation are the same Deployments' later ReplicaSets."""
        service, (replica_set, ordinal) = number % self.replicas // REPLICAS, divmod(number, REPLICAS)
        owner, uids = (
            b"service-%d-%010x" % (service, replica_set),
            (objects.uid(replica_set, 3), objects.uid(number, 4)),
        )
        return self._pod("ReplicaSet", service, ordinal, owner, b"%b-%05x" % (owner, ordinal), *uids, **how)

    def _pod(self, kind, service, ordinal, owner, name, owner_uid, uid, node=None, **how):
        namespace = b"team-%d" % (service % NAMESPACES)
        fields = {
            "app": b"service-%d" % service,
            "owner": owner,
            "owner_uid": owner_uid,
            "uid": uid,
            "name": name,
            "namespace": namespace,
            "node": (node or self.workers[self._worker_of(service, ordinal)]).encode(),
            "pool": b"pool-%d" % (service % NAMESPACES % self.pools),
        }
        return Pod(namespace, name, self._encode(kind, variant=self._variant(service), **fields, **how))

    def lives(self, events):
        """One pod after another is created, bound and updated three times, the last to Ready; and an old one goes."""

        def steps():
            while True:
                old, self._replaced = self._replaced, self._replaced + 1
                yield b"ADDED", self.replica(old + self.replicas, bound=False, ready=False)
                for beat in range(4):
                    yield b"MODIFIED", self.replica(old + self.replicas, beat=beat, ready=beat == 3)
                yield b"DELETED", self.replica(old)

        return itertools.islice(steps(), events)

    def churn(self, events, status_updates=3):
        """Pods are replaced fifty at a time: created, bound, updated in status alone, and the old one deleted."""

        def lives():
            while True:
                old = range(self._replaced, self._replaced + 50)
                self._replaced = old.stop
                yield from ((b"ADDED", self.replica(n + self.replicas, bound=False)) for n in old)
                for beat in range(1 + status_updates):
                    yield from ((b"MODIFIED", self.replica(n + self.replicas, beat=beat)) for n in old)
                yield from ((b"DELETED", self.replica(n)) for n in old)

        return itertools.islice(lives(), events)

    def everything(self):
        yield from map(orjson.dumps, self.all_but_pods())
        yield from (pod.body for pod in self.pods())

    def listing(self):
        """The opening lines of a capture."""
        return (capture_line(0, b"ADDED", json) for json in self.everything())

    def life(self, events, after=10_000, **how):
        """The lines of a capture, at a thousand a second."""
        return (capture_line(after + n, type_, pod.body) for n, (type_, pod) in enumerate(self.churn(events, **how)))


def capture_line(millis, type_, json):
    return b'{"time":"%b","type":"%b","object":%b}\n' % (iso(START + millis).encode(), type_, json)
