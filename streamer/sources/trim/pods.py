"""Pods, and the few facts that are kept of their status."""

import re
from sys import intern

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from streamer.model import objects as model
from streamer.model.quantities import Amounts, larger_of_each
from streamer.model.text import shorten
from streamer.model.times import SECOND, millis
from streamer.sources.trim.demands import PodSpec, Resources, requests_of
from streamer.sources.trim.parts import (
    NULL,
    Annotations,
    Condition,
    Metadata,
    Part,
    RawAmounts,
    RawResource,
    amounts_of,
    condition_of,
    created_at,
    labels_of,
    owner_of,
    time_of,
)
from streamer.sources.trim.placement import pinned_to

_STAMP = re.compile(rb'"(20[0-9]{2}-[0-9T:-]{14}Z)"')
# As containerd, CRI-O and Docker word it.
_NO_SUCH_PLATFORM = re.compile(
    r"no match for platform|no image found in (?:manifest list|image index) for architecture|no matching manifest for"
    r"|image operating system \S+ cannot be used on this platform"
)
_BEFORE_THE_SANDBOX = ("ContainerCreating", "PodInitializing")
_DEBUG_LABEL = b'"debug.openshift.io/managed-by"'
# Letters of "False", "Unknown", "PodResizePending" and "PodResizeInProgress" that the usual conditions do not have.
_F, _U, _G = b"FUg"


class _Waiting(Part, frozen=True):
    reason: str | None = None
    message: str | None = None


class _ContainerState(Part, frozen=True):
    waiting: _Waiting | None = None
    running: Part | None = None


class _ContainerStatus(Part, frozen=True):
    name: str = ""
    state: _ContainerState | None = None
    allocated_resources: RawAmounts = None
    resources: Resources | None = None


class _Flag(Part, frozen=True):
    """As much of a condition as every running pod needs read."""

    type: str = ""
    status: str = ""


_container_statuses = msgspec.json.Decoder(list[_ContainerStatus] | None)
_conditions = msgspec.json.Decoder(list[Condition] | None)
_flags = msgspec.json.Decoder(list[_Flag] | None)
_NOT_READY = (_Flag("Ready", "False"), _Flag("Ready", "Unknown"))
_RESIZING = (_Flag("PodResizePending", "True"), _Flag("PodResizeInProgress", "True"))


class _Mapping(Part, frozen=True):
    resource_name: str = ""


class _ClaimStatus(Part, frozen=True):
    request_mappings: list[_Mapping] | None = None


class _PodStatus(Part, frozen=True):
    """A pod's status. Its conditions and containers stay unparsed until they are needed."""

    phase: str | None = None
    reason: str | None = None
    message: str | None = None
    extended_resource_claim_status: _ClaimStatus | None = None
    conditions: Raw = NULL
    init_container_statuses: Raw = NULL
    container_statuses: Raw = NULL

    def condition(self, type_: str) -> Condition:
        return condition_of(_conditions.decode(self.conditions), type_)

    def containers(self) -> list[_ContainerStatus]:
        lists = (self.init_container_statuses, self.container_statuses)
        return [each for statuses in lists for each in _container_statuses.decode(statuses) or ()]

    def unstarted_since(self, created: int) -> int:
        """Returns when a Pending pod was bound, or 0 if it has its sandbox."""
        conditions = _conditions.decode(self.conditions)
        if condition_of(conditions, "PodReadyToStartContainers").status == "True":
            return 0
        if self.has_begun():  # a kubelet before 1.29 has no such condition
            return 0
        return time_of(condition_of(conditions, "PodScheduled").last_transition_time) or created

    def sandbox_lost(self) -> int:
        """Returns when a pod that had begun lost its sandbox, as in a reboot, or 0 if any container shows one."""
        condition = self.condition("PodReadyToStartContainers")
        if condition.status != "False":
            return 0
        for container in self.containers():
            state = container.state or _ContainerState()
            if state.running is not None or (state.waiting and state.waiting.reason not in _BEFORE_THE_SANDBOX):
                return 0
        return time_of(condition.last_transition_time)

    def is_plain(self) -> bool:
        """Whether the pod is sure to be just running, as most are. A search for single bytes tells that soonest."""
        if self.phase != "Running" or self.extended_resource_claim_status:
            return False
        conditions = bytes(self.conditions)
        return _F not in conditions and _U not in conditions and _G not in conditions

    def has_begun(self) -> bool:
        """Whether the kubelet has got further with some container than to wait for the sandbox."""
        for container in self.containers():
            waiting = container.state.waiting if container.state else None
            if waiting is None or waiting.reason not in _BEFORE_THE_SANDBOX:
                return True
        return False

    def disruption(self) -> str:
        condition = self.condition("DisruptionTarget")
        return intern((condition.reason or "")[:128]) if condition.status == "True" else ""

    def pull_errors(self) -> list[str]:
        if b"ImagePull" not in b"".join((self.init_container_statuses, self.container_statuses)):
            return []
        waiting = [each.state.waiting for each in self.containers() if each.state and each.state.waiting]
        return [each.message or "" for each in waiting if each.reason in ("ErrImagePull", "ImagePullBackOff")]


_NO_STATUS = _PodStatus()
_NO_ANNOTATIONS = Annotations()
# A list has siblings side by side, and the versions of a pod follow each other closely, so a few are enough.
_SHAPES_KEPT = 500
_shapes: dict[bytes, model.Pod] = {}
_encode = msgspec.json.Encoder().encode


def _while_resizing(spec: PodSpec, status: _PodStatus) -> Amounts:
    """Returns the largest of what is asked for, what is allocated and what is in force, as the scheduler counts."""
    containers = status.containers()
    allocated = {each.name: amounts_of(each.allocated_resources) for each in containers if each.allocated_resources}
    in_force = {each.name: each.resources.amounts() for each in containers if each.resources}
    totals = [requests_of(spec, amounts) for amounts in (allocated, in_force) if amounts]
    if not totals or status.condition("PodResizePending").reason != "Infeasible":
        totals.append(requests_of(spec))
    return larger_of_each(*totals)


def _with_devices_claimed(demands: model.Demands, claimed: _ClaimStatus) -> model.Demands:
    """Drops the requests that were met through a device claim, since they take none of a node's allocatable."""
    names = {each.resource_name for each in claimed.request_mappings or ()}
    requests = tuple(pair for pair in demands.requests if pair[0] not in names)
    return model.shared_demands(replace(demands, requests=requests, devices=True))


class RawPod(RawResource, frozen=True, tag="Pod"):
    """A pod as the API server sends it, which `trim` reduces to what is stored."""

    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: _PodStatus | None = None

    def trim(self) -> model.Pod:
        metadata = self.metadata
        node = self.spec.node_name
        pinned = self._pinned() if self.spec.affinity else ""
        pod = replace(
            self._like_its_siblings(bool(pinned)),
            name=metadata.name,
            uid=metadata.uid or "",
            created=created_at(bytes(metadata.creation_timestamp)),
            node=intern(node or ""),
            pinned=pinned,
        )
        if self.status is not None and node and not metadata.deletion_timestamp and self.status.is_plain():
            return pod
        return self._with_status(pod, self.status or _NO_STATUS)

    def _pinned(self) -> str:
        """Returns the node that a DaemonSet's controller made the pod for."""
        owner = owner_of(bytes(self.metadata.owner_references))
        if owner is None or owner.kind != "DaemonSet":
            return ""
        return pinned_to(self.spec.node_affinity())

    def _like_its_siblings(self, is_pinned: bool) -> model.Pod:
        """Returns the pod without its name, node and status. That is worked out once for the pods that agree in it."""
        metadata = self.metadata
        spec = replace(self.spec, node_name=None)
        if is_pinned and spec.affinity:
            spec = replace(spec, affinity=replace(spec.affinity, node_affinity=NULL))  # it only names the node
        key = _encode((metadata.namespace, metadata.labels, metadata.owner_references, metadata.annotations, spec))
        found = _shapes.get(key)
        if found is None:
            if len(_shapes) >= _SHAPES_KEPT:
                _shapes.clear()
            found = _shapes[key] = self._shape(spec)
        return found

    def _shape(self, spec: PodSpec) -> model.Pod:
        metadata = self.metadata
        labels = bytes(metadata.labels)
        annotations = metadata.annotations or _NO_ANNOTATIONS
        mirror = annotations.mirror is not None
        return model.Pod(
            name="",
            namespace=intern(metadata.namespace or "default"),
            placement=spec.placement(""),
            owner=owner_of(bytes(metadata.owner_references)),
            mirror=mirror,
            apiserver=mirror and any(bytes(each.name) == b'"kube-apiserver"' for each in spec.containers or ()),
            debug=bool(annotations.debug) or _DEBUG_LABEL in labels,
            do_not_disrupt=annotations.do_not_disrupt == "true",
            labels=labels_of(labels),
            demands=spec.demands(),
            claims=spec.claims(),
        )

    def _with_status(self, pod: model.Pod, status: _PodStatus) -> model.Pod:
        terminating = self.metadata.deletion_timestamp is not None
        demands = pod.demands or model.NO_DEMANDS
        unready = True
        if status.phase in ("Running", None) and not terminating:
            flags = set(_flags.decode(status.conditions) or ())
            unready = not pod.node or not flags.isdisjoint(_NOT_READY)
            if not flags.isdisjoint(_RESIZING):
                demands = model.shared_demands(replace(demands, requests=_while_resizing(self.spec, status)))
        if status.extended_resource_claim_status:
            demands = _with_devices_claimed(demands, status.extended_resource_claim_status)
        pod = replace(pod, demands=demands, unready=unready, finished=status.phase in ("Succeeded", "Failed"))
        if unready and pod.of_daemonset:
            pod = replace(pod, unready_since=time_of(status.condition("Ready").last_transition_time))
        if not pod.node:
            said, refused_since = _scheduler_says(status, pod.created)
            pod = replace(pod, unschedulable=said, refused_since=refused_since)
        elif status.phase == "Pending":
            pod = _while_pending(pod, status)
        elif status.phase == "Running" and unready and not terminating and (lost := status.sandbox_lost()):
            pod = replace(pod, unstarted_since=lost)
        if status.phase == "Failed" and status.reason:
            pod = replace(pod, failure=intern(status.reason[:128]), failure_says=shorten(status.message or "", 300))
        if status.phase == "Failed" or terminating:
            since = self._terminating_since() if terminating else 0
            pod = replace(pod, terminating_since=since, disruption=status.disruption())
        return pod

    def _terminating_since(self) -> int:
        """Returns when the pod was told to go. The deletionTimestamp is when the grace period ends."""
        grace = (self.metadata.deletion_grace_period_seconds or 0) * SECOND
        return max(time_of(self.metadata.deletion_timestamp) - max(grace, 0), 1)

    def last_heard(self) -> int:
        stamps = (
            _STAMP.findall(b"".join((self.status.conditions, self.status.container_statuses))) if self.status else ()
        )
        try:
            return millis(max(stamps).decode()) if stamps else 0
        except ValueError:
            return 0


def _while_pending(pod: model.Pod, status: _PodStatus) -> model.Pod:
    pull_errors = status.pull_errors()
    unstarted_since = status.unstarted_since(pod.created) or status.sandbox_lost()
    return replace(
        pod,
        pull_fails=bool(pull_errors),
        no_such_platform=any(map(_NO_SUCH_PLATFORM.search, pull_errors)),
        unstarted_since=unstarted_since,
        starting=bool(unstarted_since) or status.has_begun(),
    )


def _scheduler_says(status: _PodStatus, created: int) -> tuple[str, int]:
    """Returns why the pod is not scheduled and, if that is for want of a node, since when."""
    condition = status.condition("PodScheduled")
    if condition.status != "False" or condition.reason == "SchedulingGated":  # the API server writes that one
        return "", 0
    since = time_of(condition.last_transition_time) or created
    return shorten(condition.message or "", 1000), since if condition.reason == "Unschedulable" else 0
