"""Objects of real size and shape. Pods are filled in from byte templates, because there are millions of them."""

from functools import cache

import orjson

from tests import builders as b

_STAMP = {"lastProbeTime": None, "lastTransitionTime": b.OLD, "status": "True"}
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_LIMITED = [
    b.tolerate(f"node.kubernetes.io/{key}", "NoExecute") | {"tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]


TOLERANT = [b.tolerate("dedicated"), b.tolerate("secure")]


def _owned(value):
    """What managedFields records of a value."""
    if isinstance(value, dict):
        return {f"f:{key}": _owned(inner) for key, inner in value.items()}
    if isinstance(value, list):
        named = (item for item in value if isinstance(item, dict) and ("name" in item or "type" in item))
        return {f'k:{{"name":"{item.get("name") or item["type"]}"}}': {".": {}} | _owned(item) for item in named}
    return {}


def _managed(obj, **parts):
    obj["metadata"]["managedFields"] = [
        {"manager": manager, "operation": "Update", "apiVersion": "v1", "time": b.OLD, "fieldsType": "FieldsV1"}
        | {"fieldsV1": _owned({part: obj[part]})}
        for part, manager in parts.items()
    ]
    return obj


def node(name, labels, taints=(), ready=True, heard=""):
    """`heard` changes only its status."""
    known = {f"topology.example.test/{key}": f"{key}-{len(name) % 3}" for key in ("region", "rack", "type")}
    room = {"cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "100Gi"}
    obj = b.node(name, {"kubernetes.io/os": "linux"} | known | labels, taints, ready, cordoned=not ready, room=room)
    pressures = ("MemoryPressure", "DiskPressure", "PIDPressure")
    obj["status"]["conditions"][:0] = [
        {"type": kind, "status": "False", "lastHeartbeatTime": b.OLD} for kind in pressures
    ]
    obj["status"]["nodeInfo"]["bootID"] = heard
    images = [f"registry.example.test/team/service-{n}@sha256:{n:064x}" for n in range(30)]
    obj["status"]["images"] = [{"names": [image], "sizeBytes": 250_000_000} for image in images]
    return _managed(obj, spec="kube-controller-manager", status="kubelet")


def wishes(variant, app):
    """What a pod, and the template that it is made from, asks for beyond its pool."""
    return {"": {}, "spread": {"spread": (app, b.ZONE)}, "apart": {"apart": app}}[variant] | {"cpu": "250m"}


@cache
def _template(owner_kind, bound, slim, variant, ready):
    owner = {"kind": owner_kind, "metadata": {"name": "%(owner)b", "uid": "%(owner_uid)b"}}
    if owner_kind == "DaemonSet":
        pin = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["%(node)b"]}]}]
        placement = {"terms": pin, "tolerations": b.EVERYTHING + _LIMITED}
    else:
        placement = {"selector": {"pool": "%(pool)b"}, "tolerations": TOLERANT + _LIMITED} | wishes(variant, "%(app)b")
    placement |= {"labels": {"app": "%(app)b"}, "claims": ["data-%(name)b"] * (owner_kind == "StatefulSet")}
    obj = b.pod("%(name)b", "%(node)b" if bound else None, "%(namespace)b", owner=owner, uid="%(uid)b", **placement)
    if not slim:
        image = "registry.example.test/team/service:4.17.2"
        probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
        obj["metadata"]["labels"] |= {"pod-template-hash": "6d4b75cb6d", "tier": "backend"}
        obj["metadata"]["annotations"] = {"prometheus.io/scrape": "true", "checksum/config": "c" * 64}
        obj["spec"]["containers"][0] |= {
            "image": image,
            "env": [{"name": f"SERVICE_SETTING_{n}", "value": f"https://service-{n}.example.test"} for n in range(9)],
            "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
            "resources": {side: {"cpu": "250m", "memory": "512Mi"} for side in ("limits", "requests")},
            "livenessProbe": probe,
            "readinessProbe": probe,
            "volumeMounts": [{"name": name, "mountPath": f"/etc/{name}", "readOnly": True} for name in ("a", "b")],
        }
        maps = [{"name": name, "configMap": {"name": name, "defaultMode": 420}} for name in "ab"]
        obj["spec"]["volumes"] = [*obj["spec"].get("volumes", ()), *maps]
        obj["spec"] |= {"restartPolicy": "Always", "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler"}
        running = {"name": "app", "ready": True, "image": image, "imageID": f"{image}@sha256:{'d' * 64}"}
        running |= {"containerID": "cri-o://%(beat)b", "state": {"running": {"startedAt": b.OLD}}, "restartCount": 0}
        obj["status"] |= {
            "conditions": [
                {"type": kind} | _STAMP | {"status": str(ready or "Ready" not in kind)} for kind in _CONDITIONS
            ],
            "containerStatuses": [running],
            "hostIP": "192.0.2.10",
            "podIP": "198.51.100.20",
            "qosClass": "Guaranteed",
            "startTime": b.OLD,
        }
        _managed(obj, spec="kube-controller-manager", status="kubelet")
    return orjson.dumps(obj)


def uid(number, family=0):
    return b"%08x-%04x-4000-8000-%012x" % (number * 2654435761 % 2**32, family, number)


def values(beat, fields):
    return {key.encode(): value for key, value in fields.items()} | {b"beat": b"%064x" % beat}


def pod(owner_kind, *, bound=True, slim=False, variant="", ready=True, beat=0, **fields):
    """`beat` changes only the status, as most updates do. A `slim` pod has only the fields that Streamer keeps."""
    return _template(owner_kind, bound, slim, variant, ready) % values(beat, fields)
