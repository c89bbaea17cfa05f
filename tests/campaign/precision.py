"""`whatif` against the real controllers: predict a seeded change to a random small cluster, make it, and compare.

Run it as `make precision`. This file tries taints, labels and templates; `drains.py` tries the rest of the scheduler.
"""

import json
import random
import shlex
import sys
import tempfile
import time
from collections import Counter

from tests import builders as b
from tests.campaign import drains
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import jsonl

LABELS = {"disk": ["ssd", "hdd"], "zone": ["a", "b"], "cores": ["4", "16"]}
TAINTS = ["team=a:NoSchedule", "team=b:NoSchedule", "spot:NoExecute", "edge=1:NoExecute", "soft:PreferNoSchedule"]
TOLERATIONS = [
    *(b.tolerate("team"), b.tolerate("spot", "NoExecute"), b.tolerate("edge", "NoSchedule"), *b.EVERYTHING),
    *({"key": "team", "value": "a"}, {"key": "edge", "value": "1"}, {"operator": "Exists", "effect": "NoSchedule"}),
]
WISHES = ["disk In ssd", "disk NotIn ssd", "zone Exists", "zone DoesNotExist", "cores Gt 8", "cores Lt 8"]
_QUIET = 1  # seconds in which nothing changes, after which the controllers are taken to be done


def _spec(rng):
    key = rng.choice(list(LABELS))
    terms = [b.term(*rng.sample(WISHES, rng.randint(1, 2))) for _ in range(rng.randint(1, 2))]
    return {
        "selector": {key: rng.choice(LABELS[key])} if rng.random() < 0.35 else None,
        "terms": terms if rng.random() < 0.35 else None,
        "tolerations": [each for each in TOLERATIONS if rng.random() < 0.15],
    }


def _workload(rng, name):
    if name.startswith("agent"):
        return b.daemonset(name, **_spec(rng))
    made = b.workload("Deployment", name, replicas=2, **_spec(rng))
    made["spec"]["strategy"] = {"type": "Recreate"}  # with no kubelet, a rolling update would never end
    return made


def _node(rng, name):
    labels = {key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.7}
    return b.node(name, labels, [rng.choice(TAINTS)] * (rng.random() < 0.3))


class Trial:
    def __init__(self, plane, seed):
        self.plane, self.rng = plane, random.Random(seed)
        self.nodes = [_node(self.rng, f"n{number}") for number in range(self.rng.randint(2, 4))]
        self.workloads = ["web0", "web1", "web2", "agent0", "agent1"]
        plane.reset(self.nodes)
        self.settled()  # the controllers have heard of the nodes
        plane.create(*(_workload(self.rng, name) for name in self.workloads), b.pod("bare", **_spec(self.rng)))

    def pods(self):
        """By name: the workload, and the node; "" for one that fits nowhere, None while that is being decided."""
        found = {}
        for pod in self.plane.items("/api/v1/namespaces/shop/pods"):
            refused = any(c["type"] == "PodScheduled" for c in pod["status"].get("conditions", ()))
            node = (
                None if "deletionTimestamp" in pod["metadata"] else pod["spec"].get("nodeName", "" if refused else None)
            )
            found[pod["metadata"]["name"]] = pod["metadata"]["name"].split("-")[0], node
        return found

    def settled(self, quiet=_QUIET):
        last, since, deadline = None, 0, time.monotonic() + 60
        while (pods := self.pods()) != last or time.monotonic() < since + quiet:
            assert time.monotonic() < deadline, f"never settled: {pods}"
            if pods != last or any(node is None for _, node in pods.values()):
                last, since = pods, time.monotonic()
            time.sleep(0.1)
        return pods

    def change(self):
        """Its kind, `whatif`'s flags, and the commands that make it."""
        rng, node = self.rng, self.rng.choice(self.nodes)
        name, kind = node["metadata"]["name"], rng.choice(["taint", "label", "drain", "template"])
        if kind == "drain":
            drain = (
                f"kubectl drain {name} --ignore-daemonsets --force --grace-period=0 --skip-wait-for-delete-timeout=1"
            )
            # Once it is off, it takes no pod back, not even one that tolerates the cordon.
            off = (
                f"kubectl delete node {name}; kubectl -n shop delete pod --force --field-selector spec.nodeName={name}"
            )
            return kind, ["--node", name, "--drain"], f"{drain}; {off}"
        if kind == "template":
            manifest = _workload(rng, rng.choice([*self.workloads, "web3", "agent2"]))
            del manifest["metadata"]["uid"], manifest["metadata"]["creationTimestamp"]
            (path := self.plane.folder / "manifest.json").write_text(json.dumps(manifest))
            verb = "replace" if manifest["metadata"]["name"] in self.workloads else "create"
            return kind, ["-f", path], f"kubectl {verb} -f {path}"
        if kind == "taint":
            edits = TAINTS + [f"{taint['key']}-" for taint in node["spec"]["taints"]] * 3
        else:
            edits = [f"{key}={value}" for key, values in LABELS.items() for value in values]
            edits += [f"{key}-" for key in LABELS if key in node["metadata"]["labels"]] * 2
        edit = rng.choice(edits)
        return (
            kind,
            ["--node", name, f"--{kind}", edit],
            shlex.join(["kubectl", kind, "node", name, edit, "--overwrite"]),
        )

    def run(self):
        """The kind of change, what was predicted, and what happened."""
        before, (kind, flags, commands) = self.settled(), self.change()
        rows = jsonl("whatif", "--kubeconfig", self.plane.kubeconfig(), *flags, exits=(0, 1))
        rolled = json.loads(flags[1].read_text())["metadata"]["name"] if kind == "template" else None
        waiting = {workload for workload, node in before.values() if not node}
        agents = {pair for pair in before.values() if pair[0].startswith("agent")}
        predicted = _predicted(rows, agents, gone=flags[1] if kind == "drain" else None)
        self.plane.shell(commands)
        for quiet in (_QUIET, 5 * _QUIET):  # a busy machine gets a second, longer look
            after = self.settled(quiet)
            happened = {("evicted", name) for name, (w, node) in before.items() if name not in after and w != rolled}
            happened = {fact for fact in happened if not fact[1].startswith("agent")}
            happened |= {("stranded", w) for w, node in after.values() if not node and w not in waiting}
            # A DaemonSet's pod can outstay its welcome: only a new one shows where it is wanted.
            self.plane.call(
                "DELETE", "/api/v1/namespaces/shop/pods?gracePeriodSeconds=0&labelSelector=pod-template-generation"
            )
            now = {pair for pair in self.settled(quiet).values() if pair[0].startswith("agent")}
            happened |= {("runs", *pair) for pair in now}
            if happened == predicted:
                break
        return kind, predicted, happened, bool(rows)


def _predicted(rows, agents, gone):
    facts = {("runs", *pair) for pair in agents if pair[1] != gone}
    for row in rows:
        if row.get("type") == "eviction" and not row["name"].startswith("agent"):
            facts.add(("evicted", row["name"]))
        elif row.get("type") == "coverage":
            facts |= {("runs", row["name"], node) for node in row["gained"]}
        elif row.get("state") == "open" and row["rule"] == "daemonset-loses-nodes":
            facts.discard(("runs", row["subject"]["name"], row["node"]))
        elif row.get("state") == "open" and row["rule"] == "pod-fits-no-node" and row["subject"]["kind"] != "Pod":
            facts.add(("stranded", row["subject"]["name"]))
    return facts


def compare(plane, seeds):
    """The disagreements, and how many changes of each kind there were, and had an effect."""
    disagreements, counts = [], Counter()
    for seed in seeds:
        kind, predicted, happened, any_effect = Trial(plane, seed).run()
        counts.update([kind, *["with an effect"] * any_effect])
        if predicted != happened:
            disagreements.append(
                f"seed {seed}, {kind}: only predicted {predicted - happened}, only seen {happened - predicted}"
            )
            print(disagreements[-1], flush=True)
    return disagreements, counts


def _edits(folder, number):
    with ControlPlane(folder, evicts=True) as real:
        wrong, tally = compare(real, range(number or 200))
    print(f"{len(wrong)} disagreements in {dict(tally)}")
    return wrong


def _drains(folder, number):
    with drains.real_plane(folder) as real:
        counts = drains.compare(real, range(number or 300))
    print(f"said, and ended stuck: {dict(counts)}; missed: {(missed := drains.missed_targets(counts))}")
    return missed


def _upgrades(folder, number):
    with drains.real_plane(folder) as real:
        counts = drains.compare(real, range(number or 100), [drains.Upgrade])
    print(f"said, and ended stuck: {dict(counts)}")
    return counts["safe", True] or 50 * counts["unsafe", False] > counts.total()


if __name__ == "__main__":
    parts, failed = {"edits": _edits, "drains": _drains, "upgrades": _upgrades}, False
    for name in sys.argv[1:2] or parts:
        with tempfile.TemporaryDirectory() as temporary:
            failed |= bool(parts[name](temporary, int(sys.argv[2]) if sys.argv[2:] else 0))
    sys.exit(failed)
