"""Makes pods go in every way on a real control plane, and compares what `changes --pods` says with what was done.

The controllers act under their own service accounts. Rivals delete the same pods soon after, or try dry runs before.
The watcher is frozen for some of the time, and gets the audit events late and shuffled.

    python -m tests.campaign.departures [DEPARTURES] [SEED]
"""

import contextlib
import json
import random
import signal
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests import builders as b
from tests.lab.control_plane import ControlPlane, collection
from tests.lab.processes import Streamer, free_port, jsonl, wait_for

USERS, KUBELET, TOKEN = ("on-call", "node-tuner", "ci-deployer"), "system:node:lab", "a-token-for-the-campaign"
PODS = "/api/v1/namespaces/shop/pods"
WAYS = (
    "evicted",
    "deleted",
    "preempted",
    "tainted",
    "deselected",
    "rollout",
    "scaled-down",
    "owner-deleted",
    "kubelet",
)
SLOW = "node-deleted"  # the garbage collector waits 40 s before it believes that a node has gone


class Truth(NamedTuple):
    how: str
    actor: str | None
    contested: bool  # a rival wrote within a second, or as near to it as whole seconds can tell


class Campaign:
    def __init__(self, plane, chance):
        self.plane, self.chance, self.truths, self.begun = plane, chance, {}, 0

    def play_kubelet(self, stopping):
        while not stopping.wait(0.5):
            with contextlib.suppress(OSError):
                for pod in self.plane.items(PODS):
                    path = f"{PODS}/{pod['metadata']['name']}"
                    if "deletionTimestamp" in pod["metadata"]:
                        only = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
                        self.plane.call("DELETE", path, only, KUBELET)
                    elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                        self.plane.call("PATCH", f"{path}/status", {"status": status}, KUBELET)

    def _workload(self, name, how):
        kinds = {"deselected": ["DaemonSet"], "scaled-down": ["Deployment", "StatefulSet"], "preempted": ["Deployment"]}
        kind = self.chance.choice(kinds.get(how, ["Deployment", "StatefulSet", "DaemonSet"]))
        return b.workload(kind, name, replicas=None if kind == "DaemonSet" else 1, selector={"rack": name}, cpu="1")

    def _evict(self, name, user, query=""):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.plane.call("POST", f"{PODS}/{name}/eviction{query}", body, user)

    def _take(self, how, workload, pod, user):
        call, name, own = (
            self.plane.call,
            workload["metadata"]["name"],
            f"{collection(workload)}/{workload['metadata']['name']}",
        )
        if how == "evicted":
            self._evict(pod, user)
        elif how == "deleted":
            call("DELETE", f"{PODS}/{pod}{self.chance.choice(['', '?gracePeriodSeconds=0'])}", user=user)
        elif how == "preempted":
            self.plane.create(
                b.pod(f"urgent-{name}", selector={"rack": name}, cpu="2", priorityClassName="urgent"), user=user
            )
        elif how == "tainted":
            self.plane.set_taints(name, "maintenance:NoExecute", user=user)
        elif how == "deselected":
            call("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": {"rack": None}}}, user)
        elif how == "rollout":
            call("PATCH", own, {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}}, user)
        elif how == "scaled-down":
            call("PATCH", f"{own}/scale", {"spec": {"replicas": 0}}, user)
        elif how == "owner-deleted":
            call("DELETE", own, user=user)
        elif how == "kubelet":
            call("PATCH", f"{PODS}/{pod}/status", {"status": {"phase": "Failed", "reason": "Evicted"}}, KUBELET)
        else:
            call("DELETE", f"/api/v1/nodes/{name}", user=user)

    def _rival(self, pod, user):
        with contextlib.suppress(OSError):  # it may be gone, or be another pod by now
            self.plane.call("DELETE", f"{PODS}/{pod['name']}", {"preconditions": {"uid": pod["uid"]}}, user)

    def batch(self, ways, watcher):
        named = {f"app-{self.begun + number}": how for number, how in enumerate(ways)}
        self.begun += len(named)
        self.plane.store([b.worker(name, labels={"rack": name}, room={"cpu": "2"}) for name in named])
        workloads = {name: self._workload(name, how) for name, how in named.items()}
        self.plane.create(*workloads.values())

        def running():
            pods = {
                pod["spec"].get("nodeName"): pod["metadata"]
                for pod in self.plane.items(PODS)
                if pod["status"]["phase"] == "Running"
            }
            return pods if pods.keys() >= named.keys() else None

        pods, timers = wait_for(running, "the pods", 180, every=0.5), []
        time.sleep(2)
        for number, (name, how) in enumerate(named.items()):
            if number % 20 in (10, 15):
                watcher.signal(signal.SIGSTOP if number % 20 == 10 else signal.SIGCONT)
            user, rival = self.chance.sample(USERS, 2)
            if self.chance.random() < 0.3:
                self._evict(pods[name]["name"], rival, "?dryRun=All")
            self._take(how, workloads[name], pods[name]["name"], user)
            delay = self.chance.choice([0, 0.3, 2, None, None]) if how in ("evicted", "deleted") else None
            if delay is not None:
                timers.append(threading.Timer(delay, self._rival, (pods[name], rival)))
                timers[-1].start()
            actor = None if how == "kubelet" else user
            self.truths[pods[name]["uid"]] = Truth(how, actor, delay is not None and delay < 1)
            time.sleep(0.1)
        watcher.signal(signal.SIGCONT)
        for timer in timers:
            timer.join()

    def all_have_gone(self):
        live = (pod for pod in self.plane.items(PODS) if pod["status"]["phase"] != "Failed")
        return self.truths.keys().isdisjoint(pod["metadata"]["uid"] for pod in live)


def _send_late(lines, address, chance):
    chance.shuffle(lines)
    for start in range(0, len(lines), 500):
        body = "\n".join(lines[start : start + 500]).encode()
        urllib.request.urlopen(
            urllib.request.Request(f"http://{address}", body, {"Authorization": f"Bearer {TOKEN}"})
        ).close()


def run(folder, count, seed, ways=(*WAYS, SLOW)):
    """Counts the outcomes: `right`, `unnamed`, `unnamed and contested`, and a text for each that is wrong."""
    chance, log, stopping, address = (
        random.Random(seed),
        folder / "log.db",
        threading.Event(),
        f"127.0.0.1:{free_port()}",
    )
    options = {"more": ["statefulset", "podgc"], "evicts": True, "managing": ["--use-service-account-credentials"]}
    with ControlPlane(folder / "plane", finishes=False, **options) as plane, contextlib.ExitStack() as stack:
        plane.reset([b.master()]).create(
            {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}
        )
        (config := folder / "config.json").write_text(
            json.dumps({"audit": {"webhook": {"listen": address, "token": TOKEN}}})
        )
        watcher = Streamer(
            folder / "watch", "watch", "--kubeconfig", plane.kubeconfig(), "--log", log, "--config", config
        )
        stack.callback(watcher.kill)
        stack.callback(stopping.set)
        watcher.start().ready()
        campaign, planned = Campaign(plane, chance), [ways[number % len(ways)] for number in range(count)]
        threading.Thread(target=campaign.play_kubelet, args=(stopping,), daemon=True).start()
        chance.shuffle(planned)
        for start in range(0, count, 50):
            campaign.batch(planned[start : start + 50], watcher)
        wait_for(campaign.all_have_gone, "the pods to go", 180, every=1)
        time.sleep(3)
        _send_late(plane.audit_log.read_text().splitlines(), address, chance)
        watcher.stop()
    time.sleep(5)  # an author is named only once its rivals have had time to come
    told = {row["object"]["uid"]: row["departure"] for row in jsonl("changes", log, "--pods") if row["departure"]}
    return Counter(_outcome(truth, told.get(uid)) for uid, truth in campaign.truths.items())


def _outcome(truth, departure):
    if departure and (departure["how"], departure["actor"]) == truth[:2]:
        return "right"
    if departure and departure["how"] in (truth.how, "unknown") and departure["actor"] is None:
        return "unnamed and contested" if truth.contested else "unnamed"
    return f"wrong: {truth} was told as {departure}"


def missed_targets(outcomes):
    missed = [outcome for outcome in outcomes if outcome.startswith("wrong")]
    if outcomes["unnamed"] > 0.05 * (outcomes.total() - outcomes["unnamed and contested"]):
        missed.append("fewer than 95% of the uncontested ones are named")
    return missed


if __name__ == "__main__":
    count, seed = (int(each) for each in [*sys.argv[1:], *("500", "1")[len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as temporary:
        found = run(Path(temporary), count, seed)
    print(*(f"{number:,} {outcome}" for outcome, number in found.most_common()), *missed_targets(found), sep="\n")
    sys.exit(bool(missed_targets(found)))
