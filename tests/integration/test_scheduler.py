"""`why` against the real scheduler. An extender notes the nodes that it is offered for each pod, and refuses them."""

import json
import random
import time
from contextlib import closing

from tests import builders as b
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import jsonl, wait_for
from tests.lab.standins import Receiver

APPS, ZONES = ["a", "b", "c"], ["z1", "z2", "z3"]


class Extender(Receiver):
    def __init__(self):
        super().__init__()
        self.offered = {}

    def take(self, request, half):
        asked = json.loads(request.body)
        self.offered[asked["Pod"]["metadata"]["name"]] = sorted(asked["NodeNames"])
        return 200, {"NodeNames": [], "FailedAndUnresolvableNodes": dict.fromkeys(asked["NodeNames"], "noted")}


def _node(chance, name):
    labels = {b.ZONE: chance.choice(ZONES)} if chance.random() < 0.9 else {}
    labels |= {"disk": "ssd"} if chance.random() < 0.5 else {}
    room = {"cpu": chance.choice(["2", "4"]), "pods": chance.choice(["3", "110", "110"])}
    taints, cordoned = ["team:NoSchedule"] * (chance.random() < 0.2), chance.random() < 0.1
    if cordoned:  # no node controller runs here to add it, and `nodeTaintsPolicy` goes by the taint alone
        taints.append("node.kubernetes.io/unschedulable:NoSchedule")
    return b.node(name, labels, taints, cordoned=cordoned, room=room)


def _pod(chance, name, on=None):
    wishes = {
        "cpu": chance.choice(["100m", "1", "1500m", "3"]),
        "port": 8080,
        "apart": chance.choice(APPS),
        "near": chance.choice(APPS),
        "spread": (chance.choice(APPS), chance.choice([b.ZONE, b.HOSTNAME])),
        "selector": {"disk": "ssd"},
        "tolerations": [b.tolerate("team")],
        "claims": [chance.choice(ZONES)],
    }
    chosen = {key: value for key, value in wishes.items() if chance.random() < 0.25 and not (on and key == "claims")}
    pod = b.pod(name, on, labels={"app": chance.choice(APPS)}, **chosen)
    for affinity in pod["spec"].get("affinity", {}).values():
        affinity[b.REQUIRED][0]["topologyKey"] = chance.choice([b.ZONE, b.HOSTNAME])
    for spread in pod["spec"].get("topologySpreadConstraints", ()):
        spread |= chance.choice(
            [{}, {"minDomains": 4}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}]
        )
    return pod


def test_a_pod_fits_exactly_the_nodes_that_pass_the_real_filters(tmp_path):
    def all_refused():
        waiting = plane.items("/api/v1/pods?fieldSelector=spec.nodeName%3D")
        return len(waiting) == 40 and all(pod["status"].get("conditions") for pod in waiting)

    with closing(Extender()) as extender:
        settings = {"urlPrefix": extender.url, "filterVerb": "filter", "nodeCacheCapable": True}
        with ControlPlane(tmp_path).configure_scheduler(extenders=[settings]) as plane:
            objections = set()
            for seed in range(10):
                chance = random.Random(seed)
                plane.reset([_node(chance, f"n{n}") for n in range(8)])
                plane.create(*(each for zone in ZONES for each in b.disk(zone, zone)))
                plane.create(*(_pod(chance, f"bound-{n}", f"n{chance.randrange(8)}") for n in range(10)))
                # The scheduler has heard of all that once it offers every open node to a pod that asks for nothing.
                plane.create(b.pod(f"first-{seed}", tolerations=b.EVERYTHING))
                wait_for(lambda seed=seed: f"first-{seed}" in extender.offered)
                time.sleep(1)
                plane.create(*(_pod(chance, f"p{seed}-{n}") for n in range(39)))
                wait_for(all_refused)
                for answer in jsonl("why", "--kubeconfig", plane.kubeconfig()):
                    if answer["name"].startswith("p"):
                        assert sorted(answer["fits"]) == extender.offered.get(answer["name"], []), json.dumps(answer)
                        objections.update(each["by"] for each in answer["refused"])
    assert len(objections) >= 7 and len(extender.offered) > 200, objections
