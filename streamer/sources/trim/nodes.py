"""Nodes, and the other objects that say where pods may go: Namespaces, the Scheduler, RuntimeClasses and NodePools."""

from datetime import datetime
from functools import lru_cache

from msgspec import Raw, field

from streamer.model import objects as model
from streamer.model.labels import int64
from streamer.model.quantities import Amounts
from streamer.model.text import shorten
from streamer.sources.trim.parts import (
    NULL,
    Annotations,
    Condition,
    Identity,
    Labelled,
    Metadata,
    Part,
    RawAmounts,
    RawRequirement,
    RawResource,
    RawTaint,
    amounts_of,
    condition_of,
    decode,
    identity_of,
    requirements_of,
    time_of,
)
from streamer.sources.trim.placement import placement_of


class _NodeSpec(Part, frozen=True):
    taints: list[RawTaint] | None = None
    unschedulable: bool | None = None


class _NodeInfo(Part, frozen=True):
    kubelet_version: str | None = None


class _NodeStatus(Part, frozen=True):
    conditions: list[Condition] | None = None
    node_info: _NodeInfo | None = None
    allocatable: Raw = NULL


@lru_cache(maxsize=1024)
def _allocatable(raw: bytes) -> Amounts:
    return amounts_of(decode(raw, RawAmounts, "allocatable"))


class _NodeAnnotations(Part, frozen=True):
    machine: str | None = field(name="machine.openshift.io/machine", default=None)
    state: str | None = field(name="machineconfiguration.openshift.io/state", default=None)
    reason: str | None = field(name="machineconfiguration.openshift.io/reason", default=None)
    desired_drain: str | None = field(name="machineconfiguration.openshift.io/desiredDrain", default=None)
    applied_drain: str | None = field(name="machineconfiguration.openshift.io/lastAppliedDrain", default=None)

    def update(self) -> str:
        draining = (self.desired_drain or "").startswith("drain-") and self.desired_drain != self.applied_drain
        if draining and self.state in ("Working", "Done", None):
            return "Draining"
        return "" if self.state in ("Done", None) else (self.state or "")[:40]


class _NodeMetadata(Labelled, frozen=True):
    annotations: _NodeAnnotations | None = None
    deletion_timestamp: datetime | None = None


class RawNode(RawResource, frozen=True, tag="Node"):
    metadata: _NodeMetadata = _NodeMetadata()
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None

    def trim(self) -> model.Node:
        spec = self.spec or _NodeSpec()
        status = self.status or _NodeStatus()
        condition = condition_of(status.conditions, "Ready")
        ready = condition.status == "True"
        since = time_of(condition.last_transition_time)
        taints = [(taint.trim(), taint.time_added) for taint in spec.taints or ()]
        annotations = self.metadata.annotations or _NodeAnnotations()
        update = annotations.update()
        return model.Node(
            **identity_of(self.metadata),
            labels=self.metadata.shared_labels(),
            taints=tuple(taint for taint, _ in taints),
            cordoned=spec.unschedulable or False,
            ready=ready,
            ready_since=since if ready else 0,
            kubelet=(status.node_info or _NodeInfo()).kubelet_version or "",
            unready_since=0 if ready else since,
            tainted_since={taint.aspect: time_of(added) for taint, added in taints if added},
            allocatable=_allocatable(bytes(status.allocatable)),
            unready_says="" if ready else shorten(condition.message or "", 300),
            deleting_since=time_of(self.metadata.deletion_timestamp),
            machine=(annotations.machine or "")[:320],
            update=update,
            update_says=shorten(annotations.reason or "", 500) if update else "",
        )

    def last_heard(self) -> int:
        conditions = (self.status and self.status.conditions) or ()
        return max(
            (time_of(at) for c in conditions for at in (c.last_heartbeat_time, c.last_transition_time)), default=0
        )


class _NamespaceMetadata(Labelled, frozen=True):
    annotations: Annotations | None = None
    deletion_timestamp: datetime | None = None


def _tolerations(annotation: str | None) -> tuple[model.Toleration, ...]:
    """Parses an annotation's tolerations. A damaged one gives none, or its writer could hide the namespace."""
    try:
        return placement_of(b"null", b"null", (annotation or "null").encode(), False, "", "").tolerations
    except ValueError:
        return ()


class RawNamespace(RawResource, frozen=True, tag="Namespace"):
    metadata: _NamespaceMetadata = _NamespaceMetadata()

    def trim(self) -> model.Namespace:
        annotations = self.metadata.annotations or Annotations()
        return model.Namespace(
            **identity_of(self.metadata),
            upstream_selector=annotations.upstream_selector,
            openshift_selector=annotations.openshift_selector,
            terminating=self.metadata.deletion_timestamp is not None,
            default_tolerations=_tolerations(annotations.default_tolerations),
            permitted_tolerations=_tolerations(annotations.permitted_tolerations),
            labels=self.metadata.shared_labels(),
        )


class _ManagedFields(Part, frozen=True):
    time: datetime | None = None
    fields_v1: Raw = NULL


class _SchedulerMetadata(Identity, frozen=True):
    managed_fields: list[_ManagedFields] | None = None


class _SchedulerSpec(Part, frozen=True):
    masters_schedulable: bool | None = None
    default_node_selector: str | None = None


class RawScheduler(RawResource, frozen=True, tag="Scheduler"):
    metadata: _SchedulerMetadata = _SchedulerMetadata()
    spec: _SchedulerSpec | None = None

    def trim(self) -> model.Scheduler:
        spec = self.spec or _SchedulerSpec()
        managers = self.metadata.managed_fields or ()
        writes = [time_of(entry.time) for entry in managers if b"f:mastersSchedulable" in bytes(entry.fields_v1)]
        return model.Scheduler(
            **identity_of(self.metadata),
            masters_schedulable=spec.masters_schedulable or False,
            default_selector=spec.default_node_selector or "",
            policy_set=max(writes, default=0),
        )


class _Scheduling(Part, frozen=True):
    node_selector: Raw = NULL
    tolerations: Raw = NULL


class _Overhead(Part, frozen=True):
    pod_fixed: RawAmounts = None


class RawRuntimeClass(RawResource, frozen=True, tag="RuntimeClass"):
    metadata: Identity = Identity()
    scheduling: _Scheduling | None = None
    overhead: _Overhead | None = None

    def trim(self) -> model.RuntimeClass:
        adds = self.scheduling or _Scheduling()
        return model.RuntimeClass(
            **identity_of(self.metadata),
            placement=placement_of(bytes(adds.node_selector), b"null", bytes(adds.tolerations), False, "", ""),
            overhead=amounts_of(self.overhead.pod_fixed) if self.overhead else (),
        )


class _NewNodeSpec(Part, frozen=True):
    taints: list[RawTaint] | None = None
    requirements: list[RawRequirement] | None = None


class _NewNode(Part, frozen=True):
    metadata: Labelled | None = None
    spec: _NewNodeSpec | None = None


class _NodePoolSpec(Part, frozen=True):
    template: _NewNode | None = None
    replicas: int | None = None  # of a static one


class _NodePoolStatus(Part, frozen=True):
    conditions: list[Condition] | None = None


def _strict(requirement: model.Requirement) -> model.Requirement:
    """Spells Karpenter's own operators, Gte and Lte, as those of Kubernetes."""
    step = {"Gte": -1, "Lte": 1}.get(requirement.operator)
    if step is None or len(requirement.values) != 1 or (bound := int64(requirement.values[0])) is None:
        return requirement
    if bound + step < 0:  # no label's value can be negative
        return model.Requirement(requirement.key, "Exists")
    return model.Requirement(requirement.key, requirement.operator[:2], (str(bound + step),))


class RawNodePool(RawResource, frozen=True, tag="NodePool"):
    metadata: Metadata = Metadata()
    spec: _NodePoolSpec | None = None
    status: _NodePoolStatus | None = None

    def trim(self) -> model.NodePool:
        template = (self.spec and self.spec.template) or _NewNode()
        spec = template.spec or _NewNodeSpec()
        ready = condition_of(self.status.conditions if self.status else None, "Ready")
        static = self.spec is not None and self.spec.replicas is not None
        return model.NodePool(
            idle=static or ready.status in ("False", "Unknown") or self.metadata.deletion_timestamp is not None,
            **identity_of(self.metadata),
            labels=template.metadata.shared_labels() if template.metadata else {},
            requirements=tuple(map(_strict, requirements_of(spec.requirements))),
            taints=tuple(taint.trim() for taint in spec.taints or ()),
            gitops=self.metadata.gitops(),
        )
