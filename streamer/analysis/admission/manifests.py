"""The three ValidatingAdmissionPolicies and their bindings, as YAML.

There are always three, whatever the policy says. So applying a new export replaces the old one whole, and the API
server pays for one policy on each write, however many pools there are.
"""

import textwrap
from typing import Any

import yaml

from streamer.analysis.admission.bans import Ban, bans
from streamer.analysis.admission.cel import TRUE, negated
from streamer.model.errors import StreamerError
from streamer.model.events import ADMISSION_PREFIX
from streamer.model.settings import Settings
from streamer.model.text import clean

_CANNOT_STOP = (
    "A pod that is created with nodeName, or bound to a node by hand, needs no toleration.",
    "A pod of a platform namespace is let through if it names its node or selects the masters, even into a pool.",
    "A pod that exists is never refused an update, and one that waits can be given a toleration.",
    "A node may register or join a pool without its guards, and a pod that needs no toleration then gets in.",
    "Mirror pods are let through, and so is whatever a maintainer does to a node.",
    "Whoever may create pods in a namespace can give one any owner, and so pass for a workload or a DaemonSet.",
    "Whoever may change these policies can remove them. If an expression fails, the request is let through.",
)
_DIFFERENCES = (
    "Admission judges where a pod could run, and the rules judge where it does. So a pod is refused although the "
    "scheduler might have put it elsewhere, and one that tolerates no guard is let through.",
    "Only a nodeSelector or a required node affinity on the pool's own labels counts as choosing a pool or ruling it "
    "out. For a DaemonSet only the nodeSelector counts, since its pods do not keep the affinity.",
    "Taking a node out of a pool is refused, although no rule reports that.",
    "A master is known by its role label alone, and CriticalAddonsOnly counts as its guard, on OpenShift too. A pod "
    "stays off the masters by asking for the worker label, or for a node without a master's label.",
    "Admission cannot see the masters' guard. Unless `master_guard_effect` says which effect it has, a toleration "
    "without a key counts as getting past it, whether it is for NoSchedule or for NoExecute.",
    "A template is not judged if its namespace or its RuntimeClass will add to it. Its pods are.",
    "A template has no pod's name yet, so an exception by `name` passes every template that its other keys match. The "
    "pods are judged by their own names.",
)

_OF_NODE = {
    "oldLabels": "oldObject.metadata.?labels.orValue({})",
    "newLabels": "object.metadata.?labels.orValue({})",
    "oldTaints": "oldObject.spec.?taints.orValue([])",
    "newTaints": "object.spec.?taints.orValue([])",
    "requester": '[request.userInfo.?username.orValue("")] + request.userInfo.?groups.orValue([])',
}
_REQUIRED = "affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms"
_OF_SPEC = {
    "tolerations": "variables.spec.?tolerations.orValue([])",
    "selector": "variables.spec.?nodeSelector.orValue({})",
    "terms": f"variables.ofDaemonSet ? [] : variables.spec.?{_REQUIRED}.orValue([])",
    "namespaceLabels": "namespaceObject.metadata.?labels.orValue({})",
}
# `workloads` has each Kind/name that the rules would know the pod by.
_OF_POD = {
    "spec": "object.spec",
    "references": "object.metadata.?ownerReferences.orValue([])",
    "owners": "variables.references.filter(o, o.?controller.orValue(false)) + variables.references",
    "kind": 'size(variables.owners) > 0 ? string(variables.owners[0].kind) : ""',
    "name": 'size(variables.owners) > 0 ? string(variables.owners[0].name) : ""',
    "stem": 'variables.name.contains("-") ? variables.name.substring(0, variables.name.lastIndexOf("-")) : ""',
    "ofDaemonSet": 'variables.kind == "DaemonSet"',
    "workloads": (
        'variables.kind == "" ? [""] : variables.kind == "ReplicaSet" ? ["Deployment/" + variables.stem] : '
        'variables.kind == "Job" && variables.name.matches(".-[0-9]{8}$") ? '
        '["Job/" + variables.name, "CronJob/" + variables.stem] : '
        'variables.kind == "ReplicationController" && variables.name.matches(".-[0-9]+$") ? '
        '["ReplicationController/" + variables.name, "DeploymentConfig/" + variables.stem] : '
        '[variables.kind + "/" + variables.name]'
    ),
}


def _pod_spec(of: str) -> str:
    return f'(request.kind.kind == "CronJob" ? dyn({of}).spec.jobTemplate.spec : dyn({of}).spec).template.spec'


_OF_WORKLOAD = {
    "spec": _pod_spec("object"),
    "name": "string(object.metadata.name)",
    "ofDaemonSet": 'request.kind.kind == "DaemonSet"',
    "workloads": (
        'request.kind.kind == "CronJob" ? ["CronJob/" + variables.name, "Job/" + variables.name + "-30000000"] : '
        'request.kind.kind == "Job" && variables.name.matches(".-[0-9]{8}$") ? '
        '["Job/" + variables.name, "CronJob/" + variables.name.substring(0, size(variables.name) - 9)] : '
        '[request.kind.kind + "/" + variables.name]'
    ),
}
_MIRROR = '"kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({})'
# A workload that is at fault can still be scaled and deleted.
_UNCHANGED = f'request.operation == "UPDATE" && variables.spec == {_pod_spec("oldObject")}'
_ADDED_TO = (
    "has(variables.spec.runtimeClassName) || namespaceObject.metadata.?annotations.orValue({}).exists(key, "
    'key in ["scheduler.alpha.kubernetes.io/node-selector", "openshift.io/node-selector"])'
)


def _resources(group: str, resources: list[str], *operations: str) -> dict[str, Any]:
    return {"apiGroups": [group], "apiVersions": ["v1"], "operations": list(operations), "resources": resources}


def _policy(
    name: str, resources: list[dict[str, Any]], variables: dict[str, str], refused: list[Ban], enforce: bool
) -> list[dict[str, Any]]:
    """One policy and its binding. Its variable `exempt` says which requests it leaves alone."""
    name = ADMISSION_PREFIX + name

    def manifest(kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        metadata = {"name": name, "labels": {"app.kubernetes.io/name": "streamer"}}
        return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}

    validations = [
        {"expression": f"{negated(each.when)} || variables.exempt", "message": clean(each.message)} for each in refused
    ]
    policy = {
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": resources},
        "variables": [{"name": key, "expression": expression} for key, expression in variables.items()],
        "validations": validations or [{"expression": TRUE}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"] if enforce else ["Warn", "Audit"]}
    return [manifest("ValidatingAdmissionPolicy", policy), manifest("ValidatingAdmissionPolicyBinding", binding)]


def _left_open(settings: Settings) -> list[str]:
    """What this policy in particular does not refuse."""
    lines = [] if settings.masters == "dedicated" else ["The masters are not covered, without `masters: dedicated`."]
    for pool in settings.pools:
        if not pool.taints:
            lines.append(f"Pool {pool.name} has no `taints`, so any pod can get in.")
        elif pool.allow is None:
            lines.append(f"Pool {pool.name} has no `allow`, so any pod that tolerates its guards can get in.")
        if pool.taints and pool.allow_daemonsets is None:
            lines.append(f"Pool {pool.name} has no `allow_daemonsets`, so any DaemonSet can get in.")
    off = [rule for rule in settings.rules if not settings.enabled(rule)]
    lines += [f"The rule {rule} is switched off, so its fault is not refused." for rule in off]
    return lines + settings.impossible_entries()


def _preamble(settings: Settings, enforce: bool) -> str:
    lines = ["What admission cannot stop. Streamer still reports what comes of it."]
    for points, then in (
        ([*_CANNOT_STOP, *_left_open(settings)], "Where admission and Streamer's rules differ."),
        (
            _DIFFERENCES,
            "These policies deny." if enforce else "These policies warn and audit. --enforce makes them deny.",
        ),
    ):
        for point in points:
            lines += textwrap.wrap(clean(point), 116, initial_indent="- ", subsequent_indent="  ")
        lines += ["", then]
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)


def manifests(settings: Settings, enforce: bool, now: int) -> str:
    """Returns the admission policies and their bindings, as YAML. `now` tells which exceptions have ended."""
    if not settings.pools and settings.masters != "dedicated":
        raise StreamerError("There is nothing to enforce. Declare a pool, or set `masters: dedicated`.")
    refused = bans(settings, now)
    of_nodes, of_pods = ([each for each in refused if each.of == what] for what in ("nodes", "pods"))
    workloads = [
        _resources("apps", ["daemonsets", "deployments", "statefulsets"], "CREATE", "UPDATE"),
        _resources("batch", ["cronjobs", "jobs"], "CREATE", "UPDATE"),
    ]
    nodes = _resources("", ["nodes", "nodes/status"], "UPDATE")
    pods = _resources("", ["pods"], "CREATE")
    template_exempt = {"exempt": f"({_UNCHANGED}) || {_ADDED_TO}"}
    documents = [
        *_policy("nodes", [nodes], _OF_NODE | {"exempt": "false"}, of_nodes, enforce),
        *_policy("pods", [pods], _OF_POD | _OF_SPEC | {"exempt": _MIRROR}, of_pods, enforce),
        *_policy("workloads", workloads, _OF_WORKLOAD | _OF_SPEC | template_exempt, of_pods, enforce),
    ]
    return _preamble(settings, enforce) + yaml.safe_dump_all(documents, sort_keys=False, explicit_start=True, width=120)
