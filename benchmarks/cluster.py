"""A healthy OpenShift cluster of any size, and the pod events of its ordinary life.

Ten DaemonSets run on every node, and forty on one pool each. The other pods belong to Deployments of twenty replicas.
The policy declares 20 pools, one of which spans a fifth of the nodes; ten required DaemonSets; and 200 exceptions.
"""

import itertools
from typing import NamedTuple

import orjson

from benchmarks import objects
from streamer.model.times import iso
from tests import builders as b
from tests.timeline import START

POOLS, EVERYWHERE, REPLICAS, NAMESPACES = 40, 10, 20, 200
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
        self.replicas = max(pods - nodes * EVERYWHERE - len(self.workers), 0)
        self._encode = encode
        self._replaced = 0

    def master(self, name, guarded=True):
        return objects.node(name, {b.MASTER: "", b.CONTROL_PLANE: ""}, [b.GUARD] * guarded)

    def worker(self, number, labels=None, taints=(), secured=True, **more):
        pool = number % self.pools
        labels = {b.WORKER: "", "pool": f"pool-{pool}", "tier": "secure" if pool < SECURE else "open"} | (labels or {})
        guards = [f"dedicated=pool-{pool}:NoSchedule"] * (pool < GUARDED)
        guards += ["secure:NoSchedule"] * (pool < SECURE and secured)
        return objects.node(self.workers[number], labels, [*guards, *taints], **more)

    def all_but_pods(self):
        yield b.scheduler()
        yield b.namespace("agents")
        yield from (b.namespace(f"team-{n}", labels={"pool": f"pool-{n % self.pools}"}) for n in range(NAMESPACES))
        yield from map(self.master, MASTERS)
        yield from map(self.worker, range(len(self.workers)))
        for n in range(EVERYWHERE + POOLS):
            where = {"tolerations": b.EVERYTHING} if n < EVERYWHERE else self._in_pool(n - EVERYWHERE)
            yield b.daemonset(f"agent-{n}", namespace="agents", uid=objects.uid(n, 1).decode(), **where)
        for n in range(self.replicas // REPLICAS):
            yield b.workload("Deployment", f"service-{n}", f"team-{n % NAMESPACES}", **self._in_pool(n % NAMESPACES))

    def _in_pool(self, number):
        return {"selector": {"pool": f"pool-{number % self.pools}"}, "tolerations": objects.TOLERANT}

    def pods(self):
        for index, node in enumerate([*self.workers, *MASTERS]):
            for n in [*range(EVERYWHERE), *[EVERYWHERE + index % self.pools] * (node not in MASTERS)]:
                name = b"agent-%d-%05x" % (n, index)
                fields = {
                    "owner": b"agent-%d" % n,
                    "owner_uid": objects.uid(n, 1),
                    "uid": objects.uid(index * 64 + n, 2),
                }
                body = self._encode("DaemonSet", name=name, namespace=b"agents", node=node.encode(), **fields)
                yield Pod(b"agents", name, body)
        yield from map(self.replica, range(self.replicas))

    def replica(self, number, node=None, **how):
        """Numbers past the first generation are the same Deployments' later ReplicaSets."""
        service, replica_set = number % self.replicas // REPLICAS, number // REPLICAS
        owner, namespace = b"service-%d-%010x" % (service, replica_set), b"team-%d" % (service % NAMESPACES)
        pool, name = service % NAMESPACES % self.pools, b"%b-%05x" % (owner, number % REPLICAS)
        spread = (service // self.pools * REPLICAS + number % REPLICAS) % (len(self.workers) // self.pools)
        node = node or self.workers[pool + self.pools * spread]
        fields = {"owner": owner, "owner_uid": objects.uid(replica_set, 3), "uid": objects.uid(number, 4)}
        fields |= {
            "name": name,
            "namespace": namespace,
            "node": node.encode(),
            "pool": b"pool-%d" % pool,
        }
        return Pod(namespace, name, self._encode("ReplicaSet", **fields, **how))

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
