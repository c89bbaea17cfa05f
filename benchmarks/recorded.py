"""Pods as a real Deployment makes them: with what admission adds, the token's volume, and real managedFields."""

import orjson

from benchmarks import objects
from tests import builders as b
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import wait_for

_NAMESPACE, _APP, _NODE = "recorded-namespace", "recorded-app", "recorded-node"
_PODS = f"/api/v1/namespaces/{_NAMESPACE}/pods"


def _synthetic(ready):
    names = ("name", "namespace", "owner", "owner_uid", "uid", "node", "app", "pool")
    text = objects.pod("ReplicaSet", ready=ready, beat=2**256 - 1, **dict.fromkeys(names, b"x"))
    return orjson.loads(text)


def _versions(plane):
    """Yields one pod while it waits, once it has started, and once it is Ready. We play the kubelet."""
    deployment = b.workload("Deployment", _APP, _NAMESPACE, replicas=1)
    spec = _synthetic(True)["spec"]
    deployment["spec"]["template"]["spec"] = {key: spec[key] for key in ("containers", "volumes")}
    plane.create(b.namespace(_NAMESPACE), deployment)
    name = wait_for(lambda: plane.items(_PODS))[0]["metadata"]["name"]
    yield plane.call("GET", f"{_PODS}/{name}")
    plane.create(b.worker(_NODE))
    wait_for(lambda: "nodeName" in plane.call("GET", f"{_PODS}/{name}")["spec"])
    for ready in (False, True):
        status = {"status": _synthetic(ready)["status"]}
        del status["status"]["qosClass"]
        yield plane.call("PATCH", f"{_PODS}/{name}/status?fieldManager=kubelet", status)


def _template(pod):
    metadata, (owner,) = pod["metadata"], pod["metadata"]["ownerReferences"]
    del metadata["resourceVersion"]
    token = pod["spec"]["volumes"][-1]["name"]
    assert token.startswith("kube-api-access-")
    places = {
        metadata["name"]: "%(name)b",
        owner["name"]: "%(owner)b",
        metadata["uid"]: "%(uid)b",
        owner["uid"]: "%(owner_uid)b",
        token: "kube-api-access-%(uid)b",
        "f" * 64: "%(beat)b",
        _NAMESPACE: "%(namespace)b",
        _APP: "%(app)b",
        _NODE: "%(node)b",
    }
    text = orjson.dumps(pod).decode().replace("%", "%%")
    for recorded, place in places.items():
        text = text.replace(recorded, place)
    return text.encode()


def recorded_pods(folder):
    """Returns a function like `objects.pod`. Every pod that it makes is of a Deployment."""
    with ControlPlane(folder / "recording", service_accounts=True, more=["serviceaccount"]) as plane:
        waiting, started, running = map(_template, _versions(plane))

    def pod(owner_kind, *, bound=True, variant="", ready=True, beat=0, **fields):
        template = waiting if not bound else running if ready else started
        return template % objects.values(beat, fields)

    return pod
