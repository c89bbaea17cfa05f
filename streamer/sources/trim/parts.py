"""What the JSON of every kind has in common: metadata, conditions and selectors."""

import re
from datetime import datetime
from functools import cache, lru_cache
from sys import intern
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from streamer.model import objects as model
from streamer.model.objects import Owner, Requirement, Taint
from streamer.model.quantities import Amounts, parse_amount
from streamer.model.times import millis

NULL = Raw(b"null")
_MOMENT = datetime | None
_Name = Annotated[str, Meta(max_length=253)]


class Part(Struct, gc=False, frozen=True, rename="camel", omit_defaults=True):
    pass


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    """Returns a lax decoder, because YAML dumps reach here with every scalar as a string."""
    return msgspec.json.Decoder(shape, strict=False)


def decode(data: bytes | Raw, shape: Any, where: str) -> Any:
    try:
        return _decoder(shape).decode(data)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"in {where}: {error}") from None


def time_of(moment: datetime | None) -> int:
    return max(millis(moment), 0) if moment else 0


@lru_cache(maxsize=256)  # siblings are made within seconds, and then share one number
def created_at(timestamp: bytes) -> int:
    return time_of(decode(timestamp, _MOMENT, "creationTimestamp"))


class Annotations(Part, frozen=True):
    mirror: str | None = field(name="kubernetes.io/config.mirror", default=None)
    debug: str | None = field(name="debug.openshift.io/source-resource", default=None)
    upstream_selector: str | None = field(name="scheduler.alpha.kubernetes.io/node-selector", default=None)
    openshift_selector: str | None = field(name="openshift.io/node-selector", default=None)
    default_tolerations: str | None = field(name="scheduler.alpha.kubernetes.io/defaultTolerations", default=None)
    permitted_tolerations: str | None = field(name="scheduler.alpha.kubernetes.io/tolerationsWhitelist", default=None)
    default_class: str | None = field(name="storageclass.kubernetes.io/is-default-class", default=None)
    do_not_disrupt: str | None = field(name="karpenter.sh/do-not-disrupt", default=None)
    argo: str | None = field(name="argocd.argoproj.io/tracking-id", default=None)


class Identity(Part, frozen=True):
    name: _Name = ""
    namespace: _Name | None = None
    uid: _Name | None = None
    resource_version: str | None = None
    creation_timestamp: Raw = NULL


class Metadata(Identity, frozen=True):
    annotations: Annotations | None = None
    labels: Raw = NULL
    owner_references: Raw = NULL
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    generation: int | None = None

    def gitops(self) -> str:
        """The tool that applies this object from Git, if its marks show one."""
        labels = dict(labels_of(bytes(self.labels)))
        if (self.annotations and self.annotations.argo) or "argocd.argoproj.io/instance" in labels:
            return "Argo CD"
        if "kustomize.toolkit.fluxcd.io/name" in labels or "helm.toolkit.fluxcd.io/name" in labels:
            return "Flux"
        return ""


@lru_cache(maxsize=1024)
def labels_of(labels: bytes) -> model.Selector:
    pairs = decode(labels, dict[str, str | None] | None, "labels") or {}
    return model.shared_labels(tuple(sorted((key, value or "") for key, value in pairs.items())))


class _OwnerReference(Part, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


@lru_cache(maxsize=512)
def owner_of(references: bytes) -> Owner | None:
    owners = decode(references, list[_OwnerReference] | None, "ownerReferences") or ()
    first = min(owners, key=lambda owner: not owner.controller, default=None)
    return model.shared_owner(Owner(intern(first.kind), first.name, first.uid, not first.controller)) if first else None


class RawRequirement(Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str | None, ...] | None = None


class Named(Part, frozen=True):
    name: str = ""


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    last_transition_time: datetime | None = None
    last_heartbeat_time: datetime | None = None
    last_update_time: datetime | None = None


def condition_of(conditions: list[Condition] | None, type_: str) -> Condition:
    """Returns the condition of that type, or an empty one."""
    return next((each for each in conditions or () if each.type == type_), Condition())


class RawResource(Part, frozen=True, tag_field="kind"):
    api_version: str = ""


class Labelled(Identity, frozen=True):
    labels: dict[str, str | None] | None = None

    def shared_labels(self) -> dict[str, str]:
        return {intern(key): intern(value or "") for key, value in (self.labels or {}).items()}


class RawTaint(Part, frozen=True):
    key: str
    effect: str
    value: str | None = None
    time_added: datetime | None = None

    def trim(self) -> Taint:
        return Taint(self.key, self.effect, self.value or "")


def identity_of(metadata: Identity) -> dict[str, Any]:
    created = created_at(bytes(metadata.creation_timestamp))
    return {"name": intern(metadata.name), "uid": metadata.uid or "", "created": created}


def requirements_of(raw: list[RawRequirement] | None) -> tuple[Requirement, ...]:
    return tuple(Requirement(r.key, r.operator, tuple(value or "" for value in r.values or ())) for r in raw or ())


class RawSelector(Part, frozen=True):
    match_labels: dict[str, str | None] | None = None
    match_expressions: list[RawRequirement] | None = None


def selector_of(raw: RawSelector | None) -> model.LabelSelector:
    if raw is None:
        return None
    pairs = (Requirement(key, "In", (value or "",)) for key, value in sorted((raw.match_labels or {}).items()))
    return (*pairs, *requirements_of(raw.match_expressions))


RawAmounts = dict[str, str | int | float | None] | None


def amounts_of(raw: RawAmounts) -> Amounts:
    return tuple(sorted((intern(name), parse_amount(name, str(text or 0))) for name, text in (raw or {}).items()))


def share_text(value: str | int | None, where: str) -> str:
    """Checks a number or a percentage, as budgets and rollouts have them. Returns an empty text if it is not set."""
    if value is not None and not re.fullmatch("[0-9]{1,10}%?", str(value)):
        raise ValueError(f"{where} is {str(value)[:40]!r}, and must be a number or a percentage")
    return "" if value is None else str(value)
