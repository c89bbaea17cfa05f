"""The kinds that hold a pod template, and the budgets that guard their pods."""

from sys import intern
from typing import Any

from msgspec import Raw

from streamer.model import objects as model
from streamer.sources.trim.demands import PodSpec
from streamer.sources.trim.parts import (
    NULL,
    Identity,
    Metadata,
    Named,
    Part,
    RawResource,
    RawSelector,
    identity_of,
    labels_of,
    owner_of,
    selector_of,
    share_text,
)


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


class _ClaimTemplate(Part, frozen=True):
    metadata: Named = Named()


class _Ordinals(Part, frozen=True):
    start: int = 0


class _WorkloadSpec(Part, frozen=True):
    template: _Template = _Template()
    replicas: int | None = None
    strategy: _Strategy | None = None
    update_strategy: _Strategy | None = None
    volume_claim_templates: list[_ClaimTemplate] | None = None
    ordinals: _Ordinals | None = None


_ONE_AT_A_TIME = model.Strategy(max_surge="0", max_unavailable="1")


def _strategy(raw: _Strategy | None, default: model.Strategy) -> model.Strategy:
    limits = (raw and raw.rolling_update) or _RollingUpdate()
    return model.Strategy(
        (raw and raw.type) or default.type,
        share_text(limits.max_surge, "maxSurge") or default.max_surge,
        share_text(limits.max_unavailable, "maxUnavailable") or default.max_unavailable,
        limits.partition or 0,
    )


def _fields(metadata: Metadata, template: _Template) -> dict[str, Any]:
    spec, owner = template.spec, owner_of(bytes(metadata.owner_references))
    manager = dict(labels_of(bytes(metadata.labels))).get("app.kubernetes.io/managed-by", "")
    return identity_of(metadata) | {
        "namespace": metadata.namespace or "default",
        "placement": spec.placement(spec.node_affinity(), spec.node_name or ""),
        "terminating": metadata.deletion_timestamp is not None,
        "managed_by": f"{owner.kind} {owner.name}" if owner else manager,
        "gitops": metadata.gitops(),
        "labels": labels_of(bytes(template.metadata.labels)) if template.metadata else (),
        "demands": spec.demands(),
        "claims": spec.claims(),
    }


class RawWorkload(RawResource, frozen=True):
    metadata: Metadata = Metadata()
    spec: _WorkloadSpec = _WorkloadSpec()

    def images(self) -> tuple[bytes, ...]:
        return self.spec.template.spec.images()


class RawDaemonSet(RawWorkload, frozen=True, tag="DaemonSet"):
    def trim(self) -> model.DaemonSet:
        strategy = _strategy(self.spec.update_strategy, _ONE_AT_A_TIME)
        return model.DaemonSet(**_fields(self.metadata, self.spec.template), strategy=strategy)


class RawDeployment(RawWorkload, frozen=True, tag="Deployment"):
    def trim(self) -> model.Deployment:
        spec, strategy = self.spec, _strategy(self.spec.strategy, model.Strategy())
        return model.Deployment(**_fields(self.metadata, spec.template), replicas=spec.replicas, strategy=strategy)


class _StatefulSetStatus(Part, frozen=True):
    update_revision: str | None = None


class RawStatefulSet(RawWorkload, frozen=True, tag="StatefulSet"):
    status: _StatefulSetStatus | None = None

    def trim(self) -> model.StatefulSet:
        spec = self.spec
        return model.StatefulSet(
            **_fields(self.metadata, spec.template),
            replicas=spec.replicas,
            strategy=_strategy(spec.update_strategy, _ONE_AT_A_TIME),
            claim_templates=tuple(each.metadata.name for each in spec.volume_claim_templates or ()),
            first_ordinal=spec.ordinals.start if spec.ordinals else 0,
            revision=(self.status and self.status.update_revision) or "",
        )


class _JobTemplate(Part, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()


class _CronJobSpec(Part, frozen=True):
    job_template: _JobTemplate = _JobTemplate()


class RawCronJob(RawResource, frozen=True, tag="CronJob"):
    metadata: Metadata = Metadata()
    spec: _CronJobSpec = _CronJobSpec()

    def trim(self) -> model.CronJob:
        return model.CronJob(**_fields(self.metadata, self.spec.job_template.spec.template))


class _BudgetSpec(Part, frozen=True):
    selector: RawSelector | None = None
    min_available: str | int | None = None
    max_unavailable: str | int | None = None
    unhealthy_pod_eviction_policy: str | None = None


class RawBudget(RawResource, frozen=True, tag="PodDisruptionBudget"):
    metadata: Identity = Identity()
    spec: _BudgetSpec | None = None

    def trim(self) -> model.PodDisruptionBudget:
        spec = self.spec or _BudgetSpec()
        selector = selector_of(spec.selector)
        if not selector and self.api_version == "policy/v1beta1":  # there, an empty selector matched no pod
            selector = None
        return model.PodDisruptionBudget(
            **identity_of(self.metadata),
            namespace=intern(self.metadata.namespace or "default"),
            selector=selector,
            min_available=share_text(spec.min_available, "minAvailable"),
            max_unavailable=share_text(spec.max_unavailable, "maxUnavailable"),
            lets_unready_go=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        )
