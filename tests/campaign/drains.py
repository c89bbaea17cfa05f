"""`whatif` against real drains, rollouts and upgrades, with room, budgets, spread, volumes and priorities."""

import copy
import json
import random
import time
import urllib.error
from collections import Counter

from tests import builders as b
from tests.campaign import obstacles
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import jsonl

_PODS = "/api/v1/namespaces/shop/pods"
_QUIET = 0.6  # seconds in which nothing changes, after which the controllers are taken to be done
_URGENT = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}


def real_plane(folder):
    flags = ["--enable-admission-plugins=PodTolerationRestriction"]
    plane = ControlPlane(folder, flags=flags, more=["statefulset", "disruption", "resourcequota"], readies=True)
    return plane.configure_scheduler(podMaxBackoffSeconds=1)


def _workload(rng, name, zones, nodes):
    """A workload, and the volumes and the budget that go with it."""
    spec = {"cpu": rng.choice(["250m", "500m", "1", "1", "2"])}
    spec |= rng.choice(
        [{}, {}, {}, {"apart": name}, {"spread": (name, b.ZONE)}, {"selector": {b.ZONE: rng.choice(zones)}}]
    )
    if rng.random() < 0.2:
        spec["priorityClassName"] = "urgent"
    replicas = rng.randint(1, min(nodes, 4))
    if rng.random() < 0.25:
        disks = [each for n in range(replicas) for each in b.disk(f"data-{name}-{n}", rng.choice(zones))]
        made = [*disks, b.database(name, replicas, **spec)]
    else:
        made = [b.workload("Deployment", name, replicas=replicas, **spec)]
    limits = [{"maxUnavailable": 1}] * 4 + [{"minAvailable": "50%"}, {"minAvailable": 1}]
    return [*made, b.budget(name, **rng.choice(limits))] if rng.random() < 0.4 else made


class Drain:
    def __init__(self, plane, seed):
        self.plane, rng = plane, random.Random(seed)
        self.rng = rng
        self.begun = False  # from then on, a controller that makes no pod may have been refused
        for plural in ("resourcequotas", "limitranges"):
            plane.call("DELETE", f"/api/v1/namespaces/shop/{plural}")
        zones, size = ["a", "b", "c"][: rng.randint(2, 3)], rng.choice([3, 4, 5, 6, 8, 12, 20])
        room = ({"cpu": rng.choice(["4", "4", "8"])} for _ in range(size))
        plane.reset([b.node(f"n{n}", {b.ZONE: zones[n % len(zones)]}, room=each) for n, each in enumerate(room)])
        time.sleep(0.3)  # for the scheduler to hear of the nodes
        count = rng.randint(2, min(size + 1, 10))
        made = [obj for n in range(count) for obj in _workload(rng, f"w{seed}x{n}", zones, size)]
        self.replicas = {obj["metadata"]["name"]: obj["spec"]["replicas"] for obj in made if "replicas" in obj["spec"]}
        self.made = made
        self.obstacle = obstacles.nothing
        plane.create(*made)
        # What does not fit today is no part of the question.
        while waiting := {name.split("-")[0] for name, state in self.settled().items() if state == "waits"}:
            for name in waiting:
                plane.shell(f"kubectl -n shop delete deploy,sts,pdb --field-selector metadata.name={name}")
                self.replicas.pop(name, None)
        used = sorted({pod["spec"]["nodeName"] for pod in plane.items(_PODS)}) or ["n0"]
        whole_zone = [f"n{n}" for n in range(0, size, len(zones))]
        self.nodes = rng.choice([rng.sample(used, 1), rng.sample(used, min(2, len(used))), whole_zone])

    def states(self):
        """Each pod: its node once it is Ready, `waits` if the scheduler has refused it, and None in between."""
        found = {}
        for pod in self.plane.items(f"{_PODS}?resourceVersion=0"):
            status, state = pod["status"], None
            if status["phase"] == "Succeeded":
                continue
            if status["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
                state = pod["spec"]["nodeName"]
            elif "nodeName" not in pod["spec"] and status.get("conditions"):
                state = "waits"
            found[pod["metadata"]["name"]] = state
        return found

    def _controllers_are_done(self, pods):
        """On a busy machine, a quiet moment does not show that. A StatefulSet stops at a pod that waits."""
        counts = Counter(name.split("-")[0] for name in pods)
        waiting = {name.split("-")[0] for name, state in pods.items() if state == "waits"}
        whole = all(counts[name] == wanted or name in waiting for name, wanted in self.replicas.items())
        return whole and counts.keys() <= self.replicas.keys()

    def put_in_the_way(self, choices, app):
        self.obstacle = self.rng.choice(choices)
        self.obstacle(self, app)
        time.sleep(0.3)  # for the controllers, and for admission's cache
        self.begun = True

    def settled(self, quiet=_QUIET, meanwhile=None):
        last, since, deadline = None, 0, time.monotonic() + 120
        while (pods := self.states()) != last or time.monotonic() < since + quiet:
            assert time.monotonic() < deadline, f"never settled: {pods}"
            if pods != last or None in pods.values() or not (self.begun or self._controllers_are_done(pods)):
                last, since = pods, time.monotonic()
            if meanwhile:
                meanwhile(pods)
            time.sleep(0.1)
        return pods

    def _evict(self, pods):
        """As `kubectl drain` does, but with no five seconds between its tries."""
        for name, node in pods.items():
            if node in self.nodes:
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
                try:
                    self.plane.call("POST", f"{_PODS}/{name}/eviction", eviction)
                except urllib.error.HTTPError as error:
                    assert error.code in (404, 409, 429, 500), error

    def said(self, *flags):
        rows = jsonl("whatif", "--kubeconfig", self.plane.kubeconfig(), *flags, exits=(0, 1))
        failing = any(row.get("state") == "open" and row["severity"] != "info" for row in rows)
        return next((row["verdict"] for row in rows if row.get("type") == "verdict"), "unsafe" if failing else "safe")

    def cordon(self, nodes, cordoned=True):
        for node in nodes:
            self.plane.call("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": cordoned}})
        time.sleep(0.2)

    def ends_stuck(self, said, is_stuck, meanwhile=None):
        """A busy machine gets a second, longer look."""
        for quiet in (2.5 * _QUIET, 10 * _QUIET):
            stuck = is_stuck(self.settled(quiet, meanwhile))
            if stuck == (said == "unsafe"):
                break
        return stuck

    def run(self):
        """Returns what `whatif` said, and whether the change ended stuck."""
        leaving = sorted(name.split("-")[0] for name, node in self.states().items() if node in self.nodes)
        self.put_in_the_way(obstacles.OF_DRAINS, self.rng.choice(leaving or ["none"]))
        said = self.said(*(word for node in self.nodes for word in ("--node", node)), "--drain")
        self.cordon(self.nodes)

        def is_stuck(pods):
            return not {"waits", *self.nodes}.isdisjoint(pods.values()) or not self._controllers_are_done(pods)

        return said, self.ends_stuck(said, is_stuck, self._evict)


class Rollout(Drain):
    """A release of one Deployment."""

    def run(self):
        plane, rng = self.plane, self.rng
        deployments = [
            obj for obj in self.made if obj["kind"] == "Deployment" and obj["metadata"]["name"] in self.replicas
        ]
        release = (
            copy.deepcopy(rng.choice(deployments))
            if deployments
            else b.workload("Deployment", "new", replicas=1, cpu="1")
        )
        name, spec = release["metadata"]["name"], release["spec"]
        self.template = spec["template"]["spec"]
        container = self.template["containers"][0]
        container["env"] = [{"name": "RELEASE", "value": "next"}]
        container["resources"] = rng.choice([container["resources"]] * 3 + [{"requests": {"cpu": "3"}}, {}])
        spec["replicas"] += rng.choice([0, 0, 0, 1, 8])
        spec["strategy"] = rng.choice([{}, {}, {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}])
        self.put_in_the_way(obstacles.OF_RELEASES, name)
        del release["metadata"]["uid"], release["metadata"]["creationTimestamp"]
        (path := plane.folder / "release.json").write_text(json.dumps(release))
        said = self.said("-f", path)
        plane.shell(f"kubectl {'replace' if deployments else 'create'} -f {path}")

        def is_stuck(pods):
            status = plane.call("GET", f"/apis/apps/v1/namespaces/shop/deployments/{name}")["status"]
            counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
            return "waits" in pods.values() or counts != {spec["replicas"]}

        return said, self.ends_stuck(said, is_stuck)


class Upgrade(Drain):
    """Plays the part of an operator that cordons each node in turn, drains it, and brings it back."""

    def run(self):
        said = self.said("--upgrade")
        for node in sorted(each["metadata"]["name"] for each in self.plane.items("/api/v1/nodes")):
            self.nodes = [node]
            self.cordon(self.nodes)
            looks = (self.settled(quiet, self._evict) for quiet in (0.3, 3 * _QUIET))
            if all(node in pods.values() for pods in looks):
                return said, True
            self.cordon(self.nodes, False)
            self.nodes = []
            for quiet in (0.2, 3 * _QUIET):  # the scheduler backs off for a second
                if "waits" not in self.settled(quiet).values():
                    break
        return said, self.ends_stuck(said, lambda pods: "waits" in pods.values())


def compare(plane, seeds, sorts=(Drain, Rollout)):
    """Counts the changes by what was said and whether they ended stuck."""
    plane.create(_URGENT)
    counts = Counter()
    for seed in seeds:
        trial = sorts[seed % len(sorts)](plane, seed)
        counts[outcome := trial.run()] += 1
        if outcome in (("safe", True), ("unsafe", False)) or not counts.total() % 25:
            print(f"seed {seed}, with {trial.obstacle.__name__}: {outcome}; so far {dict(counts)}", flush=True)
    return counts


def missed_targets(counts):
    total, stuck = counts.total(), sum(number for (_, ended_stuck), number in counts.items() if ended_stuck)
    undecided = sum(number for (said, _), number in counts.items() if said in ("tight", "not-proved"))
    met = {
        "at least a third end stuck": 3 * stuck >= total,
        "none that was called safe ends stuck": not counts["safe", True],
        "at most 10% are tight or not proved": 10 * undecided <= total,
        "at most 2% are false alarms": 50 * counts["unsafe", False] <= total,
    }
    return [target for target, is_met in met.items() if not is_met]
