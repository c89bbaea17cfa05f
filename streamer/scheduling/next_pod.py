"""What would this workload's next pod be? Every rule and command asks `next_pod`, or `successor` for one old pod.

A template does not show its pods whole, since admission adds to them. What a namespace or a RuntimeClass adds is worked
out afresh, as it is today. Whatever else an old pod has gained, as from a webhook, the next one is taken to gain too.
"""

from collections.abc import Collection

from msgspec.structs import replace

from streamer.model.objects import (
    NO_DEMANDS,
    DaemonSet,
    Placement,
    Pod,
    RuntimeClass,
    Selector,
    StatefulSet,
    Workload,
)
from streamer.model.owners import next_owner
from streamer.model.quantities import added
from streamer.scheduling.admission import Admission, demands_of
from streamer.scheduling.daemonsets import as_daemon
from streamer.scheduling.taints import tolerated_keys

REVISION = "controller-revision-hash"
TEMPLATE_HASH = "pod-template-hash"
POD_NAME = "statefulset.kubernetes.io/pod-name"


def _runtime_class_of(pod: Pod, cluster: Admission) -> RuntimeClass | None:
    if not pod.demands or not pod.demands.runtime_class:
        return None
    found: RuntimeClass | None = cluster.get("RuntimeClass", "", pod.demands.runtime_class)
    return found


def _added_selector(pod: Pod, cluster: Admission) -> Selector:
    """Returns what the pod's namespace and its RuntimeClass add to its nodeSelector."""
    imposed = cluster.imposed(pod.namespace)
    runtime = _runtime_class_of(pod, cluster)
    return (imposed.selector if imposed else ()) + (runtime.placement.selector if runtime else ())


def _admitted(pod: Pod, cluster: Admission) -> Pod:
    """Gives a pod the selectors and tolerations that admission adds today."""
    runtime = _runtime_class_of(pod, cluster)
    selector = _added_selector(pod, cluster)
    namespace = cluster.namespace(pod.namespace)
    by_default = namespace.default_tolerations if namespace else ()
    if not selector and runtime is None and not by_default:
        return pod
    tolerations = pod.placement.tolerations + by_default + (runtime.placement.tolerations if runtime else ())
    placement = replace(
        pod.placement,
        selector=tuple(sorted({*pod.placement.selector, *selector})),
        tolerations=tuple(dict.fromkeys(tolerations)),
    )
    return replace(pod, placement=placement)


def _lasting_selector(pod: Pod, template: Placement | None, cluster: Admission, earlier: Admission) -> Selector:
    """Returns an old pod's nodeSelector without what a namespace or a RuntimeClass added to it back then."""
    added_then_or_now = _added_selector(pod, cluster) + _added_selector(pod, earlier)
    if not added_then_or_now:
        return pod.placement.selector
    if template is not None:
        return template.selector
    keys = {key for key, _ in added_then_or_now}
    return tuple(pair for pair in pod.placement.selector if pair[0] not in keys)


def _from_template(workload: Workload, kind: str, cluster: Admission, name: str) -> Pod:
    """Makes the pod that a controller would send to the API server. It has no uid, since it does not exist."""
    labels = workload.labels
    if kind == "Deployment":
        labels = tuple(sorted((*labels, (TEMPLATE_HASH, "new"))))
    pod = Pod(
        name=name,
        namespace=workload.namespace,
        placement=as_daemon(workload.placement) if isinstance(workload, DaemonSet) else workload.placement,
        owner=None if kind == "Pod" else next_owner(kind, workload.name, workload.uid),
        labels=labels,
        demands=demands_of(workload, cluster),
        claims=workload.claims,
    )
    demands = pod.demands
    if demands and (runtime := _runtime_class_of(pod, cluster)):
        demands = replace(demands, requests=added(demands.requests, runtime.overhead))
    return pod if demands is pod.demands else replace(pod, demands=demands)


def _with_gains_of(example: Pod, was: Pod, new: Pod, selector: Selector) -> Pod:
    """Gives `new` what `example` has gained over `was`, the pod of the old template. `selector` is what it keeps."""
    tolerations = [each for each in example.placement.tolerations if each not in was.placement.tolerations]
    pairs = set(selector) - set(was.placement.selector)
    placement = replace(
        new.placement,
        selector=tuple(sorted({*new.placement.selector, *pairs})),
        tolerations=tuple(dict.fromkeys((*new.placement.tolerations, *tolerations))),
    )
    if not (new.demands and was.demands and example.demands):
        return replace(new, placement=placement)
    asked = dict(was.demands.requests)
    sidecars = tuple(
        (name, more) for name, amount in example.demands.requests if (more := amount - asked.get(name, 0)) > 0
    )
    limited = dict(was.demands.limits)
    their_limits = tuple(
        (name, more) for name, amount in example.demands.limits if (more := amount - limited.get(name, 0)) > 0
    )
    demands = replace(
        new.demands, requests=added(new.demands.requests, sidecars), limits=added(new.demands.limits, their_limits)
    )
    if new.placement.priority_class == was.placement.priority_class:
        demands = replace(demands, priority=example.priority, never_preempts=example.demands.never_preempts)
    return replace(new, placement=placement, demands=demands)


def is_current(pod: Pod, workload: Workload) -> bool:
    """Whether the pod can have been made from the template as it is now. Admission only ever adds to a pod."""
    revision = dict(pod.labels).get(REVISION) if isinstance(workload, StatefulSet) and workload.revision else None
    if isinstance(workload, StatefulSet) and revision not in (None, workload.revision):
        return False
    template = workload.placement
    requests = dict((pod.demands or NO_DEMANDS).requests)
    return (
        set(template.selector) <= set(pod.placement.selector)
        and (template.affinity == pod.placement.affinity or bool(pod.pinned))
        and tolerated_keys(template) <= tolerated_keys(pod.placement)
        and all(requests.get(name, 0) >= amount for name, amount in (workload.demands or NO_DEMANDS).requests)
    )


def _youngest_current(pods: Collection[Pod], workload: Workload) -> Pod | None:
    youngest = max(pods, key=lambda pod: (pod.created, pod.name), default=None)
    return youngest if youngest and is_current(youngest, workload) else None


def replica_named(pod: Pod, workload: Workload, name: str) -> Pod:
    """Makes one of a workload's pods from any other. Those of a StatefulSet differ in a label and in their claims."""
    if not isinstance(workload, StatefulSet):
        return replace(pod, name=name)
    labels = tuple(sorted((dict(pod.labels) | {POD_NAME: name}).items()))
    return replace(pod, name=name, labels=labels, claims=workload.claims_of(name))


def successor(pod: Pod, workload: Workload | None, cluster: Admission, earlier: Admission | None = None) -> Pod:
    """Returns the pod that a controller makes in place of this one, from the same template.

    `workload` is None if that was not read. `earlier` is the cluster before a change that `whatif` tries.
    """
    template = workload.placement if workload and is_current(pod, workload) else None
    placement = replace(
        pod.placement,
        selector=_lasting_selector(pod, template, cluster, earlier or cluster),
        node_name=workload.placement.node_name if workload else "",
    )
    demands = pod.demands
    if demands and workload and template and (admitted := demands_of(workload, cluster)):
        # A LimitRange may be newer than the pod, and only the template shows every field that is a reason for doubt.
        requests = tuple(sorted((dict(admitted.requests) | dict(demands.requests)).items()))
        if not demands.devices and (requests, admitted.unmodelled) != (demands.requests, demands.unmodelled):
            demands = replace(demands, requests=requests, unmodelled=admitted.unmodelled)
    again = Pod(
        name=pod.name,
        namespace=pod.namespace,
        created=pod.created,
        placement=placement,
        owner=pod.owner,
        pinned=pod.pinned,
        labels=pod.labels,
        demands=demands,
        claims=pod.claims,
    )
    return _admitted(again, cluster)


def next_pod(
    workload: Workload,
    cluster: Admission,
    pods: Collection[Pod] = (),
    *,
    name: str = "",
    kind: str = "",
    replacing: Workload | None = None,
    earlier: Admission | None = None,
) -> Pod:
    """Returns the next pod that a workload would make. The youngest of its `pods` shows what webhooks add.

    `replacing` is the workload as it was when it made those pods, if its template has changed since. `kind` is for one
    that only a manifest has, such as a Job.
    """
    kind = kind or workload.kind
    name = name or f"{workload.name}-(new)"
    example = _youngest_current(pods, replacing or workload)
    if example and replacing is None:
        again = successor(example, workload, cluster, earlier)
        if again.pinned:  # its controller has put its own node in place of the template's affinity
            again = replace(again, pinned="", placement=replace(again.placement, affinity=workload.placement.affinity))
        return replica_named(again, workload, name)
    made = _from_template(workload, kind, cluster, name)
    if example and replacing:
        kept = _lasting_selector(example, replacing.placement, cluster, earlier or cluster)
        made = _with_gains_of(example, _from_template(replacing, kind, earlier or cluster, name), made, kept)
    made = _admitted(made, cluster)
    return replica_named(made, workload, name) if isinstance(workload, StatefulSet) else made
