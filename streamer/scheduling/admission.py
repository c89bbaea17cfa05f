"""What the API server's own admission adds to a new pod, and why it would refuse one.

Pod Security, security constraints and webhooks are not modelled. `whatif --server-dry-run` asks about those.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from streamer.model.objects import (
    NO_DEMANDS,
    Container,
    Demands,
    LimitRange,
    Namespace,
    Pod,
    PriorityClass,
    ResourceQuota,
    Toleration,
    Workload,
)
from streamer.model.quantities import Amounts, format_amount, larger_of_each, whole_pod
from streamer.scheduling.imposed import Imposed
from streamer.scheduling.pod_request import Objects

_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_MUST_BE_STATED = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


class Admission(Objects, Protocol):
    """The objects that admission consults."""

    def imposed(self, namespace: str) -> Imposed | None: ...
    def namespace(self, name: str) -> Namespace | None: ...


def _filled(stated: Amounts, defaults: Amounts) -> Amounts:
    return tuple(sorted(dict(defaults + stated).items()))


def _containers(workload: Workload, cluster: Admission) -> Sequence[Container]:
    """Returns its containers, with what the namespace's LimitRanges fill in."""
    containers = workload.containers
    for each in cluster.every("LimitRange", workload.namespace):
        containers = tuple(
            Container(_filled(own.requests, each.default_requests), _filled(own.limits, each.default_limits), own.init)
            for own in containers
        )
    return containers


def _priority_class(name: str, cluster: Admission) -> PriorityClass | None:
    if name in _SYSTEM_PRIORITIES:
        return PriorityClass(name=name, priority=_SYSTEM_PRIORITIES[name])
    found: PriorityClass | None = cluster.get("PriorityClass", "", name) if name else None
    if not name:
        found = next((each for each in cluster.every("PriorityClass", "") if each.default), None)
    return found


def demands_of(workload: Workload, cluster: Admission) -> Demands | None:
    """Returns what a new pod of a workload would ask for, with its priority and the defaults of its namespace."""
    demands = workload.demands
    if demands is None:
        return None
    if found := _priority_class(workload.placement.priority_class, cluster):
        demands = replace(demands, priority=found.priority, never_preempts=found.never_preempts)
    if (containers := _containers(workload, cluster)) is not workload.containers:
        requests = whole_pod((each.requests, each.init) for each in containers)
        limits = whole_pod((each.limits, each.init) for each in containers)
        demands = replace(demands, requests=larger_of_each(demands.requests, requests), limits=limits)
    return demands


def _permits(permitted: Toleration, toleration: Toleration) -> bool:
    if permitted.effect not in ("", toleration.effect) or permitted.key not in ("", toleration.key):
        return False
    return permitted.operator == "Exists" or (toleration.operator != "Exists" and permitted.value == toleration.value)


def _out_of_range(container: Container, limit_range: LimitRange) -> Iterator[str]:
    source = f"by LimitRange {limit_range.name}"
    for resource, least in limit_range.least:
        if dict(container.requests).get(resource, 0) < least:
            yield f"the minimum {resource} usage per Container is {format_amount(resource, least)}, {source}"
    for resource, most in limit_range.most:
        if dict(container.limits).get(resource, 0) > most:
            yield f"the maximum {resource} usage per Container is {format_amount(resource, most)}, {source}"
    for resource, limit in container.limits:
        if dict(container.requests).get(resource, 0) > limit:
            yield f"a container requests more {resource} than the limit that it is given {source}"


def _refusals(workload: Workload, cluster: Admission) -> Iterator[str]:
    priority_class = workload.placement.priority_class
    runtime_class = (workload.demands or NO_DEMANDS).runtime_class
    if priority_class and cluster.knows("PriorityClass", "") and not _priority_class(priority_class, cluster):
        yield f"no PriorityClass with name {priority_class} was found"
    if runtime_class and cluster.knows("RuntimeClass", "") and not cluster.get("RuntimeClass", "", runtime_class):
        yield f'RuntimeClass "{runtime_class}" not found'
    namespace = cluster.namespace(workload.namespace)
    for toleration in workload.placement.tolerations if namespace and namespace.permitted_tolerations else ():
        if namespace and not any(_permits(each, toleration) for each in namespace.permitted_tolerations):
            yield f"the tolerationsWhitelist of its namespace does not permit the toleration of {toleration}"
    containers = _containers(workload, cluster)
    for limit_range in cluster.every("LimitRange", workload.namespace):
        for container in containers:
            yield from _out_of_range(container, limit_range)
    for quota in cluster.every("ResourceQuota", workload.namespace):
        for name, _ in () if quota.scoped else quota.hard:
            side, _, resource = name.partition(".")
            if name in _MUST_BE_STATED and any(resource not in dict(getattr(each, side)) for each in containers):
                yield f"failed quota: {quota.name}: must specify {name}"


def refusal(workload: Workload, cluster: Admission) -> str:
    """Says why admission would refuse any pod of a workload. It is empty if no reason is known."""
    return next(_refusals(workload, cluster), "")


def doubt(workload: Workload, cluster: Admission) -> str:
    """Names a LimitRange that may refuse the workload's pods by what is not modelled."""
    ranges = cluster.every("LimitRange", workload.namespace)
    return next((f"what LimitRange {each.name} says of pods and ratios" for each in ranges if each.says_more), "")


def charge_of(pod: Pod) -> dict[str, int]:
    """Returns what a pod counts for in a quota."""
    demands = pod.demands or NO_DEMANDS
    sides = {"requests": demands.requests, "limits": demands.limits}
    return {"pods": 1} | {f"{side}.{name}": amount for side, amounts in sides.items() for name, amount in amounts}


def exceeded(quota: ResourceQuota, pod: Pod, more: Counter[str]) -> str:
    """Says how a pod would exceed a quota, if `more` had been used beyond what the quota's status says."""
    used = dict(quota.used)
    charge = charge_of(pod)
    for name, hard in quota.hard:
        taken = used.get(name, 0) + more[name]
        if name in charge and taken + charge[name] > hard:
            resource = name.partition(".")[2]
            figures = (format_amount(resource, amount) for amount in (charge[name], taken, hard))
            return "exceeded quota: {}, as it asks for {} {}, and {} of {} is used".format(quota.name, name, *figures)
    return ""
