"""Kubernetes objects as the API spells them, for fixtures and for the lab."""

import uuid

MASTER = "node-role.kubernetes.io/master"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
WORKER = "node-role.kubernetes.io/worker"
GUARD = f"{MASTER}:NoSchedule"
OLD = "2026-01-01T00:00:00Z"
PASSWORD = "correct-horse-battery"  # in every pod's environment; it must never be stored
OS, UNREACHABLE = "kubernetes.io/os", "node.kubernetes.io/unreachable:NoExecute"
STARTING = "ebs.csi.aws.com/agent-not-ready:NoExecute"
EVERYTHING = [{"operator": "Exists"}]


def _metadata(kind, name, namespace=None, uid=None, created=OLD, **more):
    uid = uid or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}/{namespace}/{name}"))
    fields = {"name": name, "namespace": namespace, "uid": uid, "creationTimestamp": created} | more
    return {key: value for key, value in fields.items() if value is not None}


def taint(text):
    """`KEY[=VALUE]:EFFECT`, and after a space its timeAdded."""
    text, _, added = text.partition(" ")
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return (
        {"key": key, "effect": effect} | ({"value": value} if value else {}) | ({"timeAdded": added} if added else {})
    )


def tolerate(key, effect=None, seconds=None):
    limit = {} if seconds is None else {"tolerationSeconds": seconds}
    return {"key": key, "operator": "Exists"} | ({"effect": effect} if effect else {}) | limit


def node(
    name, labels=None, taints=(), ready=True, cordoned=False, kubelet="v1.31.2", since=None, room=None, **metadata
):
    room = {"cpu": "64", "memory": "256Gi", "pods": "5000"} | (room or {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _metadata("Node", name, labels={"kubernetes.io/hostname": name} | (labels or {}), **metadata),
        "spec": {"taints": [taint(text) for text in taints], "unschedulable": cordoned},
        "status": {
            "conditions": [{"type": "Ready", "status": str(ready)} | ({"lastTransitionTime": since} if since else {})],
            "nodeInfo": {"kubeletVersion": kubelet},
            "allocatable": room,
            "capacity": room,
        },
    }


def master(name="master-0", taints=(GUARD,), labels=None, **more):
    return node(name, {MASTER: "", CONTROL_PLANE: ""} | (labels or {}), taints, **more)


def worker(name="worker-0", taints=(), labels=None, **more):
    return node(name, {WORKER: ""} | (labels or {}), taints, **more)


PCI_GUARD, GPU_GUARD, NODEGROUP = "compliance=pci:NoSchedule", "gpu=true:NoSchedule", "eks.amazonaws.com/nodegroup"
PCI = {"name": "pci", "nodes": "zone=pci", "taints": [PCI_GUARD], "allow": [{"namespace": "payments"}]}


def pci(name="pci-0", taints=(PCI_GUARD,), **more):
    """Of the pool that `PCI` declares."""
    return node(name, {"zone": "pci"}, taints, **more)


def gpu(name="gpu-0", taints=(GPU_GUARD,), **more):
    """Of a pool that is inferred."""
    return node(name, {NODEGROUP: "gpu"}, taints, **more)


def term(*requirements):
    """Each requirement is "key Operator value…"."""
    parts = [text.split() for text in requirements]
    return {"matchExpressions": [{"key": k, "operator": op} | ({"values": v} if v else {}) for k, op, *v in parts]}


HOSTNAME, ZONE, REQUIRED = (
    "kubernetes.io/hostname",
    "topology.kubernetes.io/zone",
    "requiredDuringSchedulingIgnoredDuringExecution",
)


def pod_term(app, key=HOSTNAME):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def pod_spec(
    selector=None,
    terms=None,
    tolerations=(),
    container="app",
    cpu=None,
    port=None,
    claims=(),
    apart=None,
    near=None,
    spread=None,
    **more,
):
    """`apart` and `near` name an app. `spread` is an app and a label of nodes."""
    own = {"name": container, "image": "example.test/app:1", "env": [{"name": "DB_PASSWORD", "value": PASSWORD}]}
    if cpu:
        own["resources"] = {"requests": {"cpu": cpu}}
    if port:
        own["ports"] = [{"containerPort": port, "hostPort": port}]
    affinity = {
        "nodeAffinity": None if terms is None else {REQUIRED: {"nodeSelectorTerms": terms}},
        "podAntiAffinity": apart and {REQUIRED: [pod_term(apart)]},
        "podAffinity": near and {REQUIRED: [pod_term(near)]},
    }
    spec = {
        "containers": [own],
        "nodeSelector": selector,
        "affinity": {key: value for key, value in affinity.items() if value},
        "tolerations": list(tolerations),
        "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims],
        "topologySpreadConstraints": spread
        and [pod_term(*spread) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
    }
    return {key: value for key, value in (spec | more).items() if value}


def pod(
    name,
    on=None,
    namespace="shop",
    phase=None,
    owner=None,
    annotations=None,
    uid=None,
    created=OLD,
    why=None,
    labels=None,
    deleted=None,
    **spec,
):
    owners = owner and [
        {"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True}
        | {k: owner["metadata"][k] for k in ("name", "uid")}
    ]
    status = {"phase": phase or ("Running" if on else "Pending")}
    if why:
        status["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _metadata(
            "Pod",
            name,
            namespace,
            uid,
            created,
            ownerReferences=owners,
            annotations=annotations,
            labels=labels,
            deletionTimestamp=deleted,
        ),
        "spec": pod_spec(nodeName=on, **spec),
        "status": status,
    }


def unready(of, since=OLD):
    return of | {
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": since}],
        }
    }


def failing_pull(of, reason="ImagePullBackOff", said=""):
    waiting = {"reason": reason, "message": f"Back-off pulling image {PASSWORD}{said}"}
    return of | {"status": {"phase": "Pending", "containerStatuses": [{"name": "app", "state": {"waiting": waiting}}]}}


def mirror_apiserver(on):
    mirror = {"kubernetes.io/config.mirror": "1"}
    return pod(f"kube-apiserver-{on}", on, "kube-system", annotations=mirror, container="kube-apiserver")


def workload(kind, name, namespace="shop", replicas=None, uid=None, deleted=None, own=None, **spec):
    """`own` are more keys of the workload's own spec."""
    labels = {"app": name}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": _metadata(kind, name, namespace, uid, deletionTimestamp=deleted),
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod_spec(**spec)},
        }
        | ({} if replicas is None else {"replicas": replicas})
        | (own or {}),
    }


def daemonset(name="agent", **more):
    return workload("DaemonSet", name, **more)


def daemon_pod(of, on, bound=True, **more):
    pin = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}]
    tolerations = of["spec"]["template"]["spec"].get("tolerations", ())
    name, namespace = f"{of['metadata']['name']}-{on}", of["metadata"]["namespace"]
    return pod(name, on if bound else None, namespace, owner=of, terms=pin, tolerations=tolerations, **more)


def replica(of, name, on=None, version="5d9c", **more):
    """A pod of a Deployment or a StatefulSet, made from its template."""
    kind, metadata = of["kind"], of["metadata"]
    owner = of if kind == "StatefulSet" else workload("ReplicaSet", f"{metadata['name']}-{version}")
    template = of["spec"]["template"]
    claims = [f"{each['metadata']['name']}-{name}" for each in of["spec"].get("volumeClaimTemplates", ())]
    made = pod(
        name, on, metadata["namespace"], owner=owner, labels=template["metadata"]["labels"], claims=claims, **more
    )
    if "cpu" not in more:
        del made["spec"]["containers"]
    made["spec"] = template["spec"] | made["spec"]
    return made


def namespace(name="shop", openshift=None, upstream=None, labels=None):
    given = {"openshift.io/node-selector": openshift, "scheduler.alpha.kubernetes.io/node-selector": upstream}
    annotations = {key: value for key, value in given.items() if value is not None}
    metadata = _metadata("Namespace", name, annotations=annotations, labels=labels)
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def scheduler(schedulable=False, default=""):
    return {
        "apiVersion": "config.openshift.io/v1",
        "kind": "Scheduler",
        "metadata": _metadata("Scheduler", "cluster"),
        "spec": {"mastersSchedulable": schedulable, "defaultNodeSelector": default},
    }


def database(name="db", replicas=1, **more):
    """A StatefulSet whose pods each claim `data-POD`."""
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    own = {"serviceName": name, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}
    return workload("StatefulSet", name, replicas=replicas, own=own, **more)


def disk(claim, zone, namespace="shop", key=ZONE):
    """A claim, and the volume that it is bound to."""
    name, access = f"pv-{namespace}-{claim}", {"accessModes": ["ReadWriteOnce"]}
    volume = access | {
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disks.example.test", "volumeHandle": name},
        "claimRef": {"namespace": namespace, "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term(f"{key} In {zone}")]}},
    }
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    return [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": _metadata("PersistentVolume", name),
            "spec": volume,
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": _metadata("PersistentVolumeClaim", claim, namespace, annotations=bound),
            "spec": access | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}},
            "status": {"phase": "Bound"},
        },
    ]


def budget(app, namespace="shop", name=None, **limits):
    metadata = _metadata("PodDisruptionBudget", name or app, namespace)
    spec = {"selector": {"matchLabels": {"app": app}}} | limits
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}


def runtime_class(name, selector):
    own = {"handler": name, "scheduling": {"nodeSelector": selector}}
    return {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": _metadata("RuntimeClass", name)} | own


def node_pool(name, taints=(), labels=None, requirements=()):
    spec = {"taints": list(map(taint, taints)), "requirements": term(*requirements)["matchExpressions"]}
    template = {"metadata": {"labels": labels or {}}, "spec": spec}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": _metadata("NodePool", name),
        "spec": {"template": template},
    }


def cron_job(name, namespace="shop", **spec):
    job = {"spec": {"template": {"spec": pod_spec(restartPolicy="Never", **spec)}}}
    own = {"schedule": "0 2 * * *", "jobTemplate": job}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": _metadata("CronJob", name, namespace), "spec": own}


def as_list(objects):
    return {"apiVersion": "v1", "kind": "List", "items": list(objects)}


def with_status(of, generation=1, refusal=None, since=OLD, **status):
    """A workload as its controller has reported on it. `refusal` is the message of its ReplicaFailure condition."""
    status = {"observedGeneration": 1} | status
    if refusal:
        condition = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": refusal}
        status["conditions"] = [condition | {"lastTransitionTime": since}]
    return of | {"metadata": of["metadata"] | {"generation": generation}, "status": status}


def event(about, reason, message, name=None, **more):
    metadata = about["metadata"]
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": _metadata("Event", name or f"{metadata['name']}.{reason.lower()}", metadata["namespace"]),
        "involvedObject": {"kind": about["kind"]} | {key: metadata[key] for key in ("namespace", "name", "uid")},
        "reason": reason,
        "message": message,
    } | more


def without_sandbox(of):
    return of | {
        "status": {"phase": "Pending", "conditions": [{"type": "PodReadyToStartContainers", "status": "False"}]}
    }


def failed(of, reason="OutOfcpu", message="Pod was rejected: Node didn't have enough resource: cpu"):
    return of | {"status": {"phase": "Failed", "reason": reason, "message": message}}


def going(of, at, reason=None):
    """A pod that has been told to go. `reason` is that of its DisruptionTarget condition."""
    conditions = [{"type": "DisruptionTarget", "status": "True", "reason": reason}] if reason else []
    metadata = of["metadata"] | {"deletionTimestamp": at, "deletionGracePeriodSeconds": 0}
    return of | {"metadata": metadata, "status": {"phase": "Running", "conditions": conditions}}


def quota(hard, used=None, **spec):
    own = {"spec": {"hard": hard} | spec, "status": {"used": used or {}}}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": _metadata("ResourceQuota", "compute", "shop"),
    } | own


def limit_range(**limits):
    metadata, spec = _metadata("LimitRange", "defaults", "shop"), {"limits": [{"type": "Container"} | limits]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": spec}


def priority_class(name, value):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": _metadata("PriorityClass", name),
        "value": value,
    }


def storage_class(*zones, mode="WaitForFirstConsumer"):
    metadata = _metadata("StorageClass", "disks", annotations={"storageclass.kubernetes.io/is-default-class": "true"})
    own = {"provisioner": "disks.example.test", "volumeBindingMode": mode}
    own["allowedTopologies"] = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}]
    return {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata} | own


def machine(kind, name, taints=(), labels=None, owner=None):
    """A Machine or a MachineSet."""
    spec = {"taints": list(map(taint, taints)), "metadata": {"labels": labels or {}}}
    owners = owner and [{"kind": "MachineSet", "name": owner, "controller": True}]
    return {
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": kind,
        "metadata": _metadata(kind, name, "openshift-machine-api", ownerReferences=owners),
        "spec": spec if kind == "Machine" else {"template": {"spec": spec}},
    }


def machine_config_pool(name, **spec):
    spec["nodeSelector"] = {"matchLabels": {f"node-role.kubernetes.io/{name}": ""}}
    own = {"metadata": _metadata("MachineConfigPool", name), "spec": spec}
    return {"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfigPool"} | own


def updating(**annotations):
    return {f"machineconfiguration.openshift.io/{key}": value for key, value in annotations.items()}
