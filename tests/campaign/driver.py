"""Makes faults and harmless changes in the cluster, and keeps its own ledger of both.

Every fault has a subject of its own, so the ledger says exactly what must be reported.
"""

import itertools
import threading
import time
import urllib.error
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests import builders as b
from tests.campaign.rig import CONVERGED, POISON
from tests.campaign.verifier import UNDONE
from tests.lab.control_plane import collection
from tests.lab.processes import wait_for

_PODS = "/api/v1/namespaces/shop/pods"


@dataclass
class Write:
    kind: str
    name: str
    version: int
    time: float


@dataclass
class Fault:
    rule: str
    name: str
    mend: Callable | None = None  # None once it is mended
    fleeting: list[Write] = field(default_factory=list)  # the writes that alone show a fault that is over at once
    author: str = "admin"  # of the change that caused it
    undone: bool = False  # by a restore of etcd, which may have come before anyone saw it


class Driver:
    def __init__(self, rig, random):
        self._rig, self._plane, self._random = rig, rig.plane, random
        self._masters, self._numbers, self._innocent = list(rig.masters), itertools.count(), []
        self.faults, self.writes, self.silences = [], [], []
        self.turn = threading.Lock()  # held by whoever is writing to the cluster

    def _write(self, method, path, body=None, user="admin"):
        """Each write can be repeated. One that took effect without our hearing of it is left out of the ledger."""

        def attempt():
            try:
                return self._plane.call(method, path, body, user, timeout=10)
            except urllib.error.HTTPError as error:
                if (method, error.code) in (("POST", 409), ("DELETE", 404)):
                    return {"kind": "Status"}
                raise

        began, answer = time.time(), wait_for(attempt, f"{method} {path}", 180, 0.2)
        if answer["kind"] != "Status":
            metadata = answer["metadata"]
            self.writes.append(Write(answer["kind"], metadata["name"], int(metadata["resourceVersion"]), began))

    def _create(self, obj):
        del obj["metadata"]["uid"], obj["metadata"]["creationTimestamp"]
        self._write("POST", collection(obj), obj)
        path = f"{collection(obj)}/{obj['metadata']['name']}?gracePeriodSeconds=0"
        return lambda: self._write("DELETE", path)

    def _taint(self, node, *taints, user="admin"):
        self._write("PATCH", f"/api/v1/nodes/{node}", {"spec": {"taints": [b.taint(text) for text in taints]}}, user)

    def _label(self, node, key, value):
        self._write("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": {key: value}}})

    def _name(self, word):
        return f"{word}-{next(self._numbers)}"

    # Faults

    def blip(self, meanwhile=None):
        master = self._masters.pop()
        self._taint(master, user="node-tuner")
        removal = self.writes[-1]
        if meanwhile:
            meanwhile(master)
        self._taint(master, b.GUARD, user="on-call")
        self.faults.append(Fault("master-taint-missing", master, fleeting=[removal], author="node-tuner"))

    def gap_that_lets_a_pod_in(self):
        def schedule(master):
            name = self._name("scheduled")
            remove = self._create(b.pod(name, selector={"kubernetes.io/hostname": master}))
            wait_for(lambda: "nodeName" in self._plane.call("GET", f"{_PODS}/{name}")["spec"], "the scheduler", 180)
            self.faults.append(Fault("pod-on-master", name, remove, author="node-tuner"))

        self.blip(schedule)

    def lost_label(self):
        master = self._masters.pop()
        self._label(master, b.CONTROL_PLANE, None)
        self.faults.append(
            Fault("control-plane-label-missing", master, lambda: self._label(master, b.CONTROL_PLANE, ""))
        )

    def pinned_pod(self, word=None):
        name = self._name(word or (POISON if self._random.random() < 0.15 else "pinned"))
        self.faults.append(Fault("pod-on-master", name, self._create(b.pod(name, on=self._rig.masters[0]))))

    def daemonset_that_misses(self):
        name, terms = self._name("agent"), [b.term(f"{b.MASTER} DoesNotExist")]
        remove = self._create(b.daemonset(name, selector={"kubernetes.io/hostname": CONVERGED}, terms=terms))
        self.faults.append(Fault("daemonset-misses-converged-node", name, remove))

    # Harmless changes

    def relabel(self):
        self._label("worker-0", "release", self._name("r"))

    def reboot(self):
        node, guard = self._random.choice([("worker-1", ()), (self._rig.masters[0], (b.GUARD,))])
        self._taint(node, *guard, "node.kubernetes.io/unreachable:NoSchedule")
        self._taint(node, *guard)

    def change_a_budget(self):
        self._create(b.budget("web", name=self._name("budget"), maxUnavailable=1))()

    def add_a_silence(self):
        if self._random.random() < 0.1 or not self.silences:
            self.silences += self._rig.silence(self._name("maintenance"))

    def roll_a_pod(self):
        on = self._random.choice(["worker-0", CONVERGED, self._rig.masters[0]])
        self._innocent.append(self._create(b.pod(self._name("web"), on=on, tolerations=[b.tolerate(b.MASTER)])))
        if len(self._innocent) > 10:
            self._innocent.pop(0)()

    def mend(self):
        """As on call: only what has been heard of."""
        heard = self._rig.heard("hook")
        for fault in [fault for fault in self.faults if fault.mend and (fault.rule, fault.name) in heard][3:5]:
            fault.mend()
            fault.mend = None

    # For the upsets

    def probe(self):
        """A fault that every cluster must now report. Returns its rule and subject."""
        with self.turn:
            self.pinned_pod("probe")
            return self.faults[-1].rule, self.faults[-1].name

    def doomed_writes(self):
        """Between a snapshot and its restore."""
        kept = len(self.writes)
        self.pinned_pod(UNDONE)
        self.faults[-1].mend, self.faults[-1].undone = None, True
        for _ in range(self._random.choice([0, 5, 60])):
            self._label("worker-0", UNDONE, self._name("r"))
        del self.writes[kept:]

    def _step(self):
        faults = [self.pinned_pod, self.daemonset_that_misses]
        faults += [self.blip, self.blip, self.gap_that_lets_a_pod_in, self.lost_label] * (len(self._masters) > 8)
        harmless = [self.relabel, self.reboot, self.roll_a_pod, self.mend, self.change_a_budget, self.add_a_silence]
        self._random.choice(faults if self._random.random() < 0.2 else harmless)()

    @contextmanager
    def working(self, every):
        stopping, failures = threading.Event(), []

        def work():
            try:
                while not stopping.wait(every):
                    with self.turn:
                        self._step()
            except BaseException as failure:
                failures.append(failure)

        self.blip()
        self.pinned_pod()
        self.add_a_silence()
        (thread := threading.Thread(target=work, daemon=True)).start()
        try:
            yield
        finally:
            stopping.set()
        thread.join()
        assert not failures, failures

    def _mark(self):
        self._create(b.pod(pod := self._name("marker"), on="worker-0"))
        self._create(b.daemonset(daemonset := self._name("marker"), selector={"pool": "none"}))
        return set(itertools.product(self._rig.clusters, (pod, daemonset)))

    def finish(self):
        """Markers of each kind are made last: once they have arrived, so has whatever is going to."""
        rig = self._rig

        def changes_arrived():
            nonlocal marked
            rig.supervise()
            if time.monotonic() - marked > 20:  # one that is made in a gap is found by a list, and is never a change
                markers.append(self._mark())
                marked = time.monotonic()
            trail = [record for record in list(rig.receivers["siem"].accepted) if record.get("type") == "change"]
            changes = {(record["cluster"], record["object"]["name"]) for record in trail}
            return any(pair <= changes for pair in markers)

        def alert_arrived():
            rig.supervise()
            return all((self.faults[-1].rule, self.faults[-1].name) in rig.heard(name) for name in rig.receivers)

        for _ in range(2):  # the second time, any hold that a kind's return restarted is over too
            markers, marked = [self._mark()], time.monotonic()
            wait_for(changes_arrived, lambda: f"the markers\n{rig.logged()[-3000:]}", 240, 0.3)
            self.lost_label()
            wait_for(alert_arrived, lambda: f"the last alert\n{rig.logged()[-3000:]}", 240, 0.3)
