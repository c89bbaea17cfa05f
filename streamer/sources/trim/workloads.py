"""The kinds that hold a pod template, and the budgets that guard their pods."""

from datetime import datetime
from sys import intern
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from streamer.model import objects as model
from streamer.model.field_classes import doubtful
from streamer.model.text import shorten
from streamer.sources.trim.demands import PodSpec
from streamer.sources.trim.events import refusal_text
from streamer.sources.trim.parts import (
    NULL,
    Condition,
    Metadata,
    Named,
    Part,
    RawResource,
    RawSelector,
    condition_of,
    decode,
    identity_of,
    labels_of,
    owner_of,
    selector_of,
    share_text,
    time_of,
)

_UNSET = (b"null", b"true", b'"true"')  # `hostUsers: true` is the default


class _TemplateMetadata(Part, frozen=True):
    labels: Raw = NULL


class _Template(Part, frozen=True):
    metadata: _TemplateMetadata | None = None
    spec: PodSpec = PodSpec()


class _RollingUpdate(Part, frozen=True):
    max_surge: str | int | None = None
    max_unavailable: str | int | None = None
    partition: int | None = None


class _Strategy(Part, frozen=True):
    type: str | None = None
    rolling_update: _RollingUpdate | None = None


class _ClaimSpec(Part, frozen=True):
    storage_class_name: str | None = None


class _Fields(Part, frozen=True):
    """A pod's spec, with only the names of its fields."""

    spec: dict[str, Raw] | None = None


def _unmodelled(template: Raw) -> tuple[str, ...]:
    """Lists a template's fields that are a reason for doubt. Three of them have a doubt of their own."""
    spec = (decode(template, _Fields | None, "template") or _Fields()).spec or {}
    found = doubtful("core.v1.PodSpec", (name for name, value in spec.items() if bytes(value) not in _UNSET))
    for key, type_ in (("containers", "Container"), ("initContainers", "Container"), ("volumes", "Volume")):
        for each in decode(spec.get(key, NULL), list[dict[str, Raw]] | None, key) or ():
            found |= doubtful(f"core.v1.{type_}", each)
    found -= {"schedulerName", "resourceClaims", "schedulingGates"}
    return tuple(sorted(name[:64] for name in found))[:20]


class _ClaimTemplate(Part, frozen=True):
    metadata: Named = Named()
    spec: _ClaimSpec = _ClaimSpec()


class _Ordinals(Part, frozen=True):
    start: int = 0


class _WorkloadSpec(Part, frozen=True):
    template: Raw = NULL
    paused: bool | None = None
    pod_management_policy: str | None = None
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    strategy: _Strategy | None = None
    update_strategy: _Strategy | None = None
    volume_claim_templates: list[_ClaimTemplate] | None = None
    ordinals: _Ordinals | None = None

    def pod_template(self) -> _Template:
        return decode(self.template, _Template | None, "template") or _Template()

    def pods_of_a_job(self) -> int:
        """How many pods a Job with this spec runs side by side."""
        parallelism = self.parallelism or 1
        return min(parallelism, self.completions or parallelism)


class _WorkloadStatus(Part, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int | None = None
    desired_number_scheduled: int = 0
    number_ready: int = 0
    update_revision: str | None = None
    conditions: list[Condition] | None = None

    def refusal(self) -> Condition:
        """Returns the condition that says that its pods, or its next ReplicaSet, cannot be made."""
        for each in self.conditions or ():
            if (each.status, each.reason) in (("True", "FailedCreate"), ("False", "ReplicaSetCreateError")):
                return each
        return Condition()


_ONE_AT_A_TIME = model.Strategy(max_surge="0", max_unavailable="1")


def _strategy(raw: _Strategy | None, default: model.Strategy) -> model.Strategy:
    limits = (raw and raw.rolling_update) or _RollingUpdate()
    return model.Strategy(
        (raw and raw.type) or default.type,
        share_text(limits.max_surge, "maxSurge") or default.max_surge,
        share_text(limits.max_unavailable, "maxUnavailable") or default.max_unavailable,
        limits.partition or 0,
    )


def _fingerprint(template: Raw) -> str:
    """Hashes a template to 32 bits, so that it reveals no more than the pod-template-hash label does."""
    return f"{crc32(msgspec.json.format(bytes(template), indent=-1)):08x}"


def _fields(metadata: Metadata, workload: _WorkloadSpec) -> dict[str, Any]:
    template = workload.pod_template()
    spec = template.spec
    owner = owner_of(bytes(metadata.owner_references))
    manager = dict(labels_of(bytes(metadata.labels))).get("app.kubernetes.io/managed-by", "")
    return identity_of(metadata) | {
        "namespace": metadata.namespace or "default",
        "placement": spec.placement(spec.node_name or ""),
        "terminating": metadata.deletion_timestamp is not None,
        "managed_by": f"{owner.kind} {owner.name}" if owner else manager,
        "gitops": metadata.gitops(),
        "labels": labels_of(bytes(template.metadata.labels)) if template.metadata else (),
        "demands": model.shared_demands(replace(spec.demands(), unmodelled=_unmodelled(workload.template))),
        "containers": spec.stated_containers(),
        "claims": spec.claims(),
        "generation": metadata.generation or 0,
        "fingerprint": _fingerprint(workload.template) if metadata.generation else "",
    }


class _Write(Part, frozen=True):
    time: datetime | None = None


class _WorkloadMetadata(Metadata, frozen=True):
    managed_fields: Raw = NULL


class RawWorkload(RawResource, frozen=True):
    metadata: _WorkloadMetadata = _WorkloadMetadata()
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus | None = None

    def template(self) -> bytes:
        return bytes(self.spec.template)

    def _written(self, status: _WorkloadStatus) -> int:
        writes = decode(self.metadata.managed_fields, list[_Write] | None, "managedFields") or ()
        times = [each.time for each in writes] + [each.last_update_time for each in status.conditions or ()]
        return max(map(time_of, times), default=0)

    def _progress(self, in_order: bool) -> model.Progress | None:
        """Reads from the status whether pods are missing, outdated or not ready.

        `in_order` says that the controller makes the next pod only once all the others are available.
        """
        status = self.status
        generation = self.metadata.generation
        if status is None or not generation:
            return None
        wanted = 1 if self.spec.replicas is None else self.spec.replicas
        available = status.ready_replicas if status.available_replicas is None else status.available_replicas
        waits = in_order and available < status.replicas
        refusal = status.refusal()
        missing = 0 if waits else max(wanted - status.replicas, 0)
        unseen = status.observed_generation < generation
        return model.Progress(
            missing=missing,
            outdated=status.updated_replicas < wanted,
            short=status.ready_replicas < wanted,
            unseen=unseen,
            refusal=refusal_text(refusal.message or ""),
            refused_since=time_of(refusal.last_transition_time),
            written=self._written(status) if missing or unseen else 0,
        )


class RawDaemonSet(RawWorkload, frozen=True, tag="DaemonSet"):
    def trim(self) -> model.DaemonSet:
        strategy = _strategy(self.spec.update_strategy, _ONE_AT_A_TIME)
        status = self.status
        progress = model.Progress(short=status.number_ready < status.desired_number_scheduled) if status else None
        return model.DaemonSet(**_fields(self.metadata, self.spec), strategy=strategy, progress=progress)


class RawDeployment(RawWorkload, frozen=True, tag="Deployment"):
    def trim(self) -> model.Deployment:
        spec = self.spec
        return model.Deployment(
            **_fields(self.metadata, spec),
            replicas=spec.replicas,
            strategy=_strategy(spec.strategy, model.Strategy()),
            paused=spec.paused or False,
            progress=self._progress(in_order=False),
        )


class RawStatefulSet(RawWorkload, frozen=True, tag="StatefulSet"):
    def trim(self) -> model.StatefulSet:
        spec = self.spec
        in_order = spec.pod_management_policy != "Parallel"
        return model.StatefulSet(
            **_fields(self.metadata, spec),
            progress=self._progress(in_order),
            in_order=in_order,
            replicas=spec.replicas,
            strategy=_strategy(spec.update_strategy, _ONE_AT_A_TIME),
            claim_templates=tuple(each.metadata.name for each in spec.volume_claim_templates or ()),
            claim_classes=tuple(each.spec.storage_class_name for each in spec.volume_claim_templates or ()),
            first_ordinal=spec.ordinals.start if spec.ordinals else 0,
            revision=(self.status and self.status.update_revision) or "",
        )


class _JobTemplate(Part, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()


class _CronJobSpec(Part, frozen=True):
    job_template: _JobTemplate = _JobTemplate()
    suspend: bool | None = None


class RawCronJob(RawResource, frozen=True, tag="CronJob"):
    metadata: Metadata = Metadata()
    spec: _CronJobSpec = _CronJobSpec()

    def trim(self) -> model.CronJob:
        job = self.spec.job_template.spec
        return model.CronJob(
            **_fields(self.metadata, job), parallelism=job.pods_of_a_job(), paused=self.spec.suspend or False
        )

    def template(self) -> bytes:
        return bytes(self.spec.job_template.spec.template)


class _BudgetSpec(Part, frozen=True):
    selector: RawSelector | None = None
    min_available: str | int | None = None
    max_unavailable: str | int | None = None
    unhealthy_pod_eviction_policy: str | None = None


class _BudgetStatus(Part, frozen=True):
    conditions: list[Condition] | None = None


class RawBudget(RawResource, frozen=True, tag="PodDisruptionBudget"):
    metadata: Metadata = Metadata()
    spec: _BudgetSpec | None = None
    status: _BudgetStatus | None = None

    def trim(self) -> model.PodDisruptionBudget:
        spec = self.spec or _BudgetSpec()
        selector = selector_of(spec.selector)
        owner = owner_of(bytes(self.metadata.owner_references))
        allowed = condition_of(self.status.conditions if self.status else None, "DisruptionAllowed")
        if not selector and self.api_version == "policy/v1beta1":  # there, an empty selector matched no pod
            selector = None
        return model.PodDisruptionBudget(
            **identity_of(self.metadata),
            namespace=intern(self.metadata.namespace or "default"),
            selector=selector,
            min_available=share_text(spec.min_available, "minAvailable"),
            max_unavailable=share_text(spec.max_unavailable, "maxUnavailable"),
            lets_unready_go=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            operator=f"{owner.kind} {owner.name}" if owner else "",
            uncountable=shorten(allowed.message or "it failed", 300) if allowed.reason == "SyncFailed" else "",
        )
