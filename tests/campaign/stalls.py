"""Breaks a random stage of pods in a random way on a real control plane, and checks that Streamer says so.

Each round gives some workloads a namespace and a node each, breaks most of them, and mends them. A real watcher records
it. Twenty minutes are then put into the recording before each mending, so that the rules' times need not be waited
out. The verifier knows only the API server's objects: whatever was short then must be reported, and nothing else.

    python -m tests.campaign.stalls [FAULTS] [SEED]
"""

import contextlib
import gzip
import random
import re
import signal
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tests import builders as b
from tests.lab.control_plane import ControlPlane, collection
from tests.lab.processes import Streamer, free_port, jsonl, streamer, wait_for

PAUSE = 20 * 60_000
# The longest that each rule may take, in seconds: its own time, and a minute's hold where it has one.
DEADLINES = {"pods-not-created": 125, "pod-not-scheduled": 125, "pod-cannot-start": 905, "pod-fits-no-node": 965}
_ADMISSION = "admissionregistration.k8s.io/v1"
_PODS = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}


def _made(api, kind, name, namespace=None, **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "namespace": namespace}} | fields


def _only(name):
    return {"matchLabels": {"kubernetes.io/metadata.name": name}}


def _webhook(name):
    hook = {"name": f"{name}.example.test", "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"}}
    hook |= {
        "rules": [_PODS],
        "namespaceSelector": _only(name),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return [_made(_ADMISSION, "ValidatingWebhookConfiguration", name, webhooks=[hook])]


def _policy(name):
    spec = {"matchConstraints": {"resourceRules": [_PODS], "namespaceSelector": _only(name)}}
    return [
        _made(_ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec | {"validations": [{"expression": "false"}]}),
        _made(
            _ADMISSION,
            "ValidatingAdmissionPolicyBinding",
            name,
            spec={"policyName": name, "validationActions": ["Deny"]},
        ),
    ]


def _claim(name):
    return b.disk("data", name, name, key=b.HOSTNAME)


class Fault(NamedTuple):
    obstacles: object = lambda name: []  # made first, and deleted to mend it
    spec: dict = {}  # noqa: RUF012 - what the template asks for; "" stands for the name
    lacking: object = lambda name: []  # made to mend it


FAULTS = {
    "quota": Fault(lambda name: [_made("v1", "ResourceQuota", "q", name, spec={"hard": {"pods": "0"}})]),
    "limit range": Fault(
        lambda name: [_made("v1", "LimitRange", "l", name, spec={"limits": [{"type": "Pod", "min": {"cpu": "1"}}]})]
    ),
    "pod security": Fault(),
    "webhook": Fault(_webhook),
    "admission policy": Fault(_policy),
    "priority class": Fault(
        spec={"priorityClassName": ""},
        lacking=lambda name: [_made("scheduling.k8s.io/v1", "PriorityClass", name, value=1)],
    ),
    "runtime class": Fault(spec={"runtimeClassName": ""}, lacking=lambda name: [b.runtime_class(name, {})]),
    "service account": Fault(
        spec={"serviceAccountName": ""}, lacking=lambda name: [_made("v1", "ServiceAccount", name, name)]
    ),
    "claim": Fault(spec={"claims": ["data"]}, lacking=_claim),
    "kubelet rejects": Fault(),
    "kubelet never starts": Fault(),
}
STOPPED = {"scheduler": 0, "controller manager": 1}  # these break every workload of their round


class Campaign:
    def __init__(self, plane, chance):
        self.plane, self.chance, self.kubelets = plane, chance, {}
        self.rounds = []  # when the workloads were made, when the pause begins, and the names of those that were short
        self.faults = {}

    def play_kubelets(self, stopping):
        while not stopping.wait(0.3):
            with contextlib.suppress(OSError):
                for pod in self.plane.items("/api/v1/pods?fieldSelector=status.phase%3DPending,spec.nodeName!%3D"):
                    how, metadata = self.kubelets.get(pod["spec"]["nodeName"]), pod["metadata"]
                    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                    if how != "kubelet never starts":
                        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/status"
                        self.plane.call("PATCH", path, {"status": b.failed(pod)["status"] if how else status})

    def short(self):
        workloads = self.plane.items("/apis/apps/v1/deployments") + self.plane.items("/apis/apps/v1/statefulsets")
        return {
            each["metadata"]["namespace"]
            for each in workloads
            if each["status"].get("readyReplicas", 0) < each["spec"]["replicas"]
        }

    def _secure(self, name, level):
        patch = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}
        self.plane.call("PATCH", f"/api/v1/namespaces/{name}", patch)

    def _prepare(self, name, fault):
        self.plane.store([b.worker(name)])
        self.plane.create(b.namespace(name), _made("v1", "ServiceAccount", "default", name))
        for obstacle in FAULTS.get(fault, Fault()).obstacles(name):
            self.plane.create(obstacle)
        if fault == "pod security":
            self._secure(name, "restricted")
        if fault.startswith("kubelet"):
            self.kubelets[name] = fault

    def _mend(self, name, fault):
        for obstacle in FAULTS.get(fault, Fault()).obstacles(name):
            self.plane.call("DELETE", f"{collection(obstacle)}/{obstacle['metadata']['name']}")
        for each in FAULTS.get(fault, Fault()).lacking(name):
            self.plane.create(each)
        self._secure(name, None)
        self.kubelets.pop(name, None)

    def round(self, faults, stopped=None):
        """`faults` has an empty text for a workload that is left alone."""
        named = {f"team-{len(self.faults) + number}": fault for number, fault in enumerate(faults)}
        self.faults |= {name: stopped or fault for name, fault in named.items()}
        for name, fault in named.items():
            self._prepare(name, fault)
        time.sleep(1.5)  # the API server takes up an admission policy once a second
        if stopped:
            self.plane.controllers[STOPPED[stopped]].signal(signal.SIGSTOP)
        began = time.time()
        for name, fault in named.items():
            spec = {key: value or name for key, value in FAULTS.get(fault, Fault()).spec.items()}
            kind, replicas = self.chance.choice(["Deployment", "StatefulSet"]), self.chance.randint(1, 2)
            self.plane.create(
                b.workload(kind, "app", name, replicas, selector={b.HOSTNAME: name}, **spec), user="on-call"
            )
        wait_for(lambda: self.short() <= {name for name in named if self.faults[name]}, "the healthy ones")
        time.sleep(3)
        pause = int(time.time()) + 1  # on a whole second, as the objects' own times are
        self.rounds.append((began * 1000, pause * 1000, self.short()))
        time.sleep(max(pause - time.time(), 0) + 0.1)
        if stopped:
            self.plane.controllers[STOPPED[stopped]].signal(signal.SIGCONT)
        for name, fault in named.items():
            self._mend(name, fault)
        wait_for(lambda: not self.short(), lambda: f"{[self.faults[name] for name in self.short()]} to be mended", 180)

    def stretched(self, moment):
        return moment + PAUSE * sum(pause <= moment for _, pause, _ in self.rounds)

    def breaches(self, records):
        def millis(text):
            return datetime.fromisoformat(text).timestamp() * 1000

        by_team = {}
        for record in records:
            if record["state"] != "attributed" and record["rule"] != "workload-disrupted":
                by_team.setdefault(record["subject"]["namespace"] or record["subject"]["name"], []).append(record)
        for began, pause, short in self.rounds:
            for name in short:
                told = by_team.pop(name, [])
                late = self.stretched(pause - 1) - self.stretched(began)
                opened = [each for each in told if each["state"] == "open" and each["severity"] != "info"]
                since = self.stretched(began) + late
                if not any(millis(each["time"]) - since <= DEADLINES.get(each["rule"], 0) * 1000 for each in opened):
                    yield f"{name} ({self.faults[name]}) was short, and was not reported in time"
                if {each["id"] for each in opened} - {each["id"] for each in told if each["state"] == "resolved"}:
                    yield f"{name} ({self.faults[name]}) was mended, and was not resolved"
        for name, told in by_team.items():
            yield f"{name} was never short, and got {told[0]['rule']}"


def run(folder, count, seed):
    """Returns the campaign, and the records that a replay of its stretched recording gives."""
    chance, log, stopping = random.Random(seed), folder / "log.db", threading.Event()
    more = ["statefulset", "resourcequota"]
    with ControlPlane(folder / "plane", more=more, service_accounts=True) as plane, contextlib.ExitStack() as stack:
        campaign = Campaign(plane, chance)
        watcher = Streamer(folder / "watch", "watch", "--kubeconfig", plane.kubeconfig(), "--log", log)
        stack.callback(watcher.kill)
        stack.callback(stopping.set)
        watcher.start().ready()
        threading.Thread(target=campaign.play_kubelets, args=(stopping,), daemon=True).start()
        each_stop = max(count // 20, 1)
        faults = [list(FAULTS)[number % len(FAULTS)] for number in range(count - each_stop * len(STOPPED))]
        chance.shuffle(faults)
        for start in range(0, len(faults), 20):
            campaign.round([*faults[start : start + 20], "", "", ""])
        for stopped in STOPPED:
            campaign.round([""] * each_stop, stopped)
        plane.create(b.namespace("the-end"))
        wait_for(lambda: "the-end" in streamer("changes", log).stdout, every=1)
        time.sleep(1)  # the watches of other kinds may be a moment behind
        watcher.stop()
    streamer("export", log, "--out", folder / "export.gz")
    text = gzip.decompress((folder / "export.gz").read_bytes()).decode()
    (folder / "stretched").write_text(re.sub(r"\b\d{13}\b", lambda stamp: str(campaign.stretched(int(stamp[0]))), text))
    return campaign, jsonl("replay", folder / "stretched", exits=(0, 1))


if __name__ == "__main__":
    count, seed = (int(each) for each in [*sys.argv[1:], *("200", "1")[len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as temporary:
        played, told = run(Path(temporary), count, seed)
    found = list(played.breaches(told))
    print(*found, sep="\n")
    print(
        f"{count} faults left {sum(len(short) for *_, short in played.rounds)} workloads short: {len(found)} breaches"
    )
    sys.exit(bool(found))
