"""From the API's JSON to the trimmed objects, in one pass.

The structs below name every field that is read; the decoder skips the rest without building it, so environment values
and arguments are never so much as a string in this process. Parts that pods have in common are kept as raw bytes and
parsed once per distinct value.
"""

import re
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache
from sys import intern
from typing import Annotated, Any, Generic, TypeVar, get_args

import msgspec
from msgspec import Meta, Raw, Struct, field

from streamer.model import objects as model
from streamer.model.kinds import Kind
from streamer.model.objects import Owner, Placement, Requirement, Taint, Term, Toleration
from streamer.model.text import shorten
from streamer.model.times import millis

_NULL = Raw(b"null")
_T = TypeVar("_T")
_Name = Annotated[str, Meta(max_length=253)]


class _Part(Struct, gc=False, frozen=True, rename="camel"):
    pass


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    """Returns a lax decoder, because YAML dumps reach here with every scalar as a string."""
    return msgspec.json.Decoder(shape, strict=False)


def _decode(data: bytes | Raw, shape: Any, where: str) -> Any:
    try:
        return _decoder(shape).decode(data)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"in {where}: {error}") from None


def _time(moment: datetime | None) -> int:
    return time if moment and (time := millis(moment)) > 0 else 0


class _Annotations(_Part, frozen=True):
    mirror: str | None = field(name="kubernetes.io/config.mirror", default=None)
    debug: str | None = field(name="debug.openshift.io/source-resource", default=None)
    upstream_selector: str | None = field(name="scheduler.alpha.kubernetes.io/node-selector", default=None)
    openshift_selector: str | None = field(name="openshift.io/node-selector", default=None)


class _Labels(_Part, frozen=True):
    debug: str | None = field(name="debug.openshift.io/managed-by", default=None)
    managed_by: str | None = field(name="app.kubernetes.io/managed-by", default=None)


class _Identity(_Part, frozen=True):
    name: _Name = ""
    namespace: _Name | None = None
    uid: _Name | None = None
    resource_version: str | None = None
    creation_timestamp: datetime | None = None


class _Metadata(_Identity, frozen=True):
    annotations: _Annotations | None = None
    labels: _Labels | None = None
    owner_references: Raw = _NULL
    deletion_timestamp: str | None = None


class _OwnerReference(_Part, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


@lru_cache(maxsize=512)
def _owner(references: bytes) -> Owner | None:
    owners = _decode(references, list[_OwnerReference] | None, "ownerReferences") or ()
    first = min(owners, key=lambda owner: not owner.controller, default=None)
    return model.shared_owner(Owner(intern(first.kind), first.name, first.uid)) if first else None


class _Requirement(_Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str | None, ...] | None = None


class _Term(_Part, frozen=True):
    match_expressions: list[_Requirement] | None = None
    match_fields: list[_Requirement] | None = None


class _Required(_Part, frozen=True):
    node_selector_terms: list[_Term] | None = None


class _NodeAffinity(_Part, frozen=True):
    required_during_scheduling_ignored_during_execution: _Required | None = None


class _Affinity(_Part, frozen=True):
    node_affinity: Raw = _NULL


class _Toleration(_Part, frozen=True):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None
    toleration_seconds: int | None = None


def _requirements(raw: list[_Requirement] | None) -> tuple[Requirement, ...]:
    return tuple(Requirement(r.key, r.operator, tuple(value or "" for value in r.values or ())) for r in raw or ())


def _terms(node_affinity: bytes) -> tuple[Term, ...] | None:
    affinity = _decode(node_affinity, _NodeAffinity | None, "nodeAffinity")
    required = affinity and affinity.required_during_scheduling_ignored_during_execution
    if required is None:
        return None
    terms = required.node_selector_terms or ()
    return tuple(Term(_requirements(term.match_expressions), _requirements(term.match_fields)) for term in terms)


@lru_cache(maxsize=8192)
def _pin(node_affinity: bytes) -> str:
    """The node that a DaemonSet's controller tied a pod to."""
    match _terms(node_affinity):
        case (Term((), (Requirement("metadata.name", "In", (name,)),)),):
            return intern(name)
    return ""


@lru_cache(maxsize=8192)
def _placement(
    selector: bytes, node_affinity: bytes, tolerations: bytes, host_network: bool, priority_class: str, node_name: str
) -> Placement:
    pairs = _decode(selector, dict[str, str | None] | None, "nodeSelector") or {}
    tolerated = (
        Toleration(t.key or "", t.operator or "", t.value or "", t.effect or "", t.toleration_seconds)
        for t in _decode(tolerations, list[_Toleration] | None, "tolerations") or ()
    )
    return model.shared_placement(
        Placement(
            tuple(sorted((key, value or "") for key, value in pairs.items())),
            _terms(node_affinity),
            tuple(tolerated),
            host_network,
            priority_class,
            node_name,
        )
    )


class _PodSpec(_Part, frozen=True):
    node_name: str | None = None
    node_selector: Raw = _NULL
    affinity: _Affinity | None = None
    tolerations: Raw = _NULL
    host_network: bool | None = None
    priority_class_name: str | None = None
    containers: Raw = _NULL

    def placement(self, node_affinity: bytes, node_name: str) -> Placement:
        return _placement(
            bytes(self.node_selector),
            node_affinity,
            bytes(self.tolerations),
            self.host_network or False,
            self.priority_class_name or "",
            node_name,
        )

    def node_affinity(self) -> bytes:
        return bytes(self.affinity.node_affinity) if self.affinity else b"null"


class _Named(_Part, frozen=True):
    name: str = ""


class _Condition(_Part, frozen=True):
    type: str = ""
    status: str = ""
    message: str | None = None
    last_transition_time: datetime | None = None
    last_heartbeat_time: datetime | None = None


class _Waiting(_Part, frozen=True):
    reason: str | None = None


class _ContainerState(_Part, frozen=True):
    waiting: _Waiting | None = None


class _ContainerStatus(_Part, frozen=True):
    state: _ContainerState | None = None


class _PodStatus(_Part, frozen=True):
    phase: str | None = None
    conditions: Raw = _NULL
    init_container_statuses: Raw = _NULL
    container_statuses: Raw = _NULL

    def pull_fails(self) -> bool:
        return any(
            each.state and each.state.waiting and each.state.waiting.reason in ("ErrImagePull", "ImagePullBackOff")
            for statuses in (self.init_container_statuses, self.container_statuses)
            if b"ImagePull" in bytes(statuses)
            for each in _container_statuses.decode(statuses) or ()
        )


_container_statuses = msgspec.json.Decoder(list[_ContainerStatus] | None)


class _Resource(_Part, frozen=True, tag_field="kind"):
    api_version: str = ""


class RawPod(_Resource, frozen=True, tag="Pod"):
    metadata: _Metadata = _Metadata()
    spec: _PodSpec = _PodSpec()
    status: _PodStatus | None = None

    def trim(self) -> model.Pod:
        metadata, spec, status = self.metadata, self.spec, self.status
        annotations, labels = metadata.annotations, metadata.labels
        owner, affinity, pinned = _owner(bytes(metadata.owner_references)), spec.node_affinity(), ""
        if owner is not None and owner.kind == "DaemonSet" and (pinned := _pin(affinity)):
            affinity = b"null"  # so that all of a DaemonSet's pods share one placement
        mirror = annotations is not None and annotations.mirror is not None
        containers = _decode(spec.containers, list[_Named] | None, "containers") or () if mirror else ()
        return model.Pod(
            name=metadata.name,
            namespace=intern(metadata.namespace or "default"),
            uid=metadata.uid or "",
            created=_time(metadata.creation_timestamp),
            node=intern(spec.node_name or ""),
            placement=spec.placement(affinity, ""),
            owner=owner,
            pinned=pinned,
            finished=status is not None and status.phase in ("Succeeded", "Failed"),
            mirror=mirror,
            apiserver=mirror and any(container.name == "kube-apiserver" for container in containers),
            debug=bool((annotations and annotations.debug) or (labels and labels.debug)),
            unschedulable="" if spec.node_name or status is None else _scheduler_says(status.conditions),
            pull_fails=status is not None and status.phase == "Pending" and status.pull_fails(),
        )

    def last_heard(self) -> int:
        parts = (self.status.conditions, self.status.container_statuses) if self.status else ()
        with suppress(ValueError):
            return millis(max(stamp for part in parts for stamp in _STAMP.findall(part)).decode())
        return 0


_STAMP = re.compile(rb'(?:Time|At)": ?"([0-9]{4}-[0-9T:-]{14}Z)"')
_conditions = msgspec.json.Decoder(list[_Condition] | None)


def _scheduler_says(conditions: Raw) -> str:
    for condition in _conditions.decode(conditions) or ():
        if condition.type == "PodScheduled" and condition.status == "False":
            return shorten(condition.message or "", 1000)
    return ""


class _Labelled(_Identity, frozen=True):
    labels: dict[str, str | None] | None = None

    def shared_labels(self) -> dict[str, str]:
        return {intern(key): intern(value or "") for key, value in (self.labels or {}).items()}


class _Taint(_Part, frozen=True):
    key: str
    effect: str
    value: str | None = None
    time_added: datetime | None = None


class _NodeSpec(_Part, frozen=True):
    taints: list[_Taint] | None = None
    unschedulable: bool | None = None


class _NodeInfo(_Part, frozen=True):
    kubelet_version: str | None = None


class _NodeStatus(_Part, frozen=True):
    conditions: list[_Condition] | None = None
    node_info: _NodeInfo | None = None


def _identity(metadata: _Identity) -> dict[str, Any]:
    return {"name": intern(metadata.name), "uid": metadata.uid or "", "created": _time(metadata.creation_timestamp)}


class RawNode(_Resource, frozen=True, tag="Node"):
    metadata: _Labelled = _Labelled()
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None

    def trim(self) -> model.Node:
        spec, status = self.spec or _NodeSpec(), self.status or _NodeStatus()
        condition = next((c for c in status.conditions or () if c.type == "Ready"), _Condition())
        ready, since = condition.status == "True", _time(condition.last_transition_time)
        taints = [(Taint(taint.key, taint.effect, taint.value or ""), taint.time_added) for taint in spec.taints or ()]
        return model.Node(
            **_identity(self.metadata),
            labels=self.metadata.shared_labels(),
            taints=tuple(taint for taint, _ in taints),
            cordoned=spec.unschedulable or False,
            ready=ready,
            ready_since=since if ready else 0,
            kubelet=(status.node_info or _NodeInfo()).kubelet_version or "",
            unready_since=0 if ready else since,
            tainted_since={taint.aspect: _time(added) for taint, added in taints if added},
        )

    def last_heard(self) -> int:
        conditions = (self.status and self.status.conditions) or ()
        return max((_time(at) for c in conditions for at in (c.last_heartbeat_time, c.last_transition_time)), default=0)


class _NamespaceMetadata(_Labelled, frozen=True):
    annotations: _Annotations | None = None


class RawNamespace(_Resource, frozen=True, tag="Namespace"):
    metadata: _NamespaceMetadata = _NamespaceMetadata()

    def trim(self) -> model.Namespace:
        annotations = self.metadata.annotations or _Annotations()
        return model.Namespace(
            **_identity(self.metadata),
            upstream_selector=annotations.upstream_selector,
            openshift_selector=annotations.openshift_selector,
            labels=self.metadata.shared_labels(),
        )


class _Template(_Part, frozen=True):
    spec: _PodSpec = _PodSpec()


class _WorkloadSpec(_Part, frozen=True):
    template: _Template = _Template()


class _RawWorkload(_Resource, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _WorkloadSpec = _WorkloadSpec()

    def fields(self) -> dict[str, Any]:
        metadata, spec = self.metadata, self.spec.template.spec
        owner, manager = _owner(bytes(metadata.owner_references)), metadata.labels and metadata.labels.managed_by
        return _identity(metadata) | {
            "namespace": metadata.namespace or "default",
            "placement": spec.placement(spec.node_affinity(), spec.node_name or ""),
            "terminating": metadata.deletion_timestamp is not None,
            "managed_by": f"{owner.kind} {owner.name}" if owner else manager or "",
        }


class RawDaemonSet(_RawWorkload, frozen=True, tag="DaemonSet"):
    def trim(self) -> model.DaemonSet:
        return model.DaemonSet(**self.fields())


class RawDeployment(_RawWorkload, frozen=True, tag="Deployment"):
    def trim(self) -> model.Deployment:
        return model.Deployment(**self.fields())


class RawStatefulSet(_RawWorkload, frozen=True, tag="StatefulSet"):
    def trim(self) -> model.StatefulSet:
        return model.StatefulSet(**self.fields())


class _ManagedFields(_Part, frozen=True):
    time: datetime | None = None
    fields_v1: Raw = _NULL


class _SchedulerMetadata(_Identity, frozen=True):
    managed_fields: list[_ManagedFields] | None = None


class _SchedulerSpec(_Part, frozen=True):
    masters_schedulable: bool | None = None
    default_node_selector: str | None = None


class RawScheduler(_Resource, frozen=True, tag="Scheduler"):
    metadata: _SchedulerMetadata = _SchedulerMetadata()
    spec: _SchedulerSpec | None = None

    def trim(self) -> model.Scheduler:
        spec, managers = self.spec or _SchedulerSpec(), self.metadata.managed_fields or ()
        writes = [_time(entry.time) for entry in managers if b"f:mastersSchedulable" in bytes(entry.fields_v1)]
        return model.Scheduler(
            **_identity(self.metadata),
            masters_schedulable=spec.masters_schedulable or False,
            default_selector=spec.default_node_selector or "",
            policy_set=max(writes, default=0),
        )


RawObject = RawPod | RawNode | RawNamespace | RawDaemonSet | RawDeployment | RawStatefulSet | RawScheduler
RAW: dict[Kind, type[RawObject]] = {raw.__struct_config__.tag: raw for raw in get_args(RawObject)}
DECODERS: dict[Kind, msgspec.json.Decoder[RawObject]] = {
    kind: msgspec.json.Decoder(raw, strict=False) for kind, raw in RAW.items()
}


class WatchEvent(Struct, Generic[_T], gc=False):
    type: str
    object: _T
    time: datetime | None = None  # in captures only
