"""The kinds that admission consults when a pod is made."""

from streamer.model import objects as model
from streamer.model.quantities import Amounts, parse_amount
from streamer.sources.trim.parts import Identity, Part, RawAmounts, RawResource, amounts_of, identity_of

_SPELLINGS = {"cpu": "requests.cpu", "memory": "requests.memory", "ephemeral-storage": "requests.ephemeral-storage"}
_SPELLINGS["count/pods"] = "pods"


def _about_pods(raw: RawAmounts) -> Amounts:
    """Keeps what a quota says of pods, under one spelling for each thing. Of two spellings, the smaller counts."""
    found: dict[str, int] = {}
    for given, text in (raw or {}).items():
        name = _SPELLINGS.get(given, given)
        side, _, resource = name.partition(".")
        if name == "pods" or (side in ("requests", "limits") and resource != "storage"):
            amount = parse_amount(resource or name, str(text or 0))
            found[name] = min(amount, found.get(name, amount))
    return tuple(sorted(found.items()))


class _QuotaSpec(Part, frozen=True):
    hard: RawAmounts = None
    scopes: tuple[str, ...] | None = None
    scope_selector: Part | None = None


class _QuotaStatus(Part, frozen=True):
    used: RawAmounts = None


class RawQuota(RawResource, frozen=True, tag="ResourceQuota"):
    metadata: Identity = Identity()
    spec: _QuotaSpec | None = None
    status: _QuotaStatus | None = None

    def trim(self) -> model.ResourceQuota:
        spec = self.spec or _QuotaSpec()
        return model.ResourceQuota(
            **identity_of(self.metadata),
            namespace=self.metadata.namespace or "default",
            hard=_about_pods(spec.hard),
            used=_about_pods(self.status.used) if self.status else (),
            scoped=bool(spec.scopes) or spec.scope_selector is not None,
            limits_claims=any(
                name.endswith(("requests.storage", "persistentvolumeclaims")) for name in spec.hard or ()
            ),
        )


class _Limit(Part, frozen=True):
    type: str = ""
    default: RawAmounts = None
    default_request: RawAmounts = None
    min: RawAmounts = None
    max: RawAmounts = None
    max_limit_request_ratio: RawAmounts = None


class _LimitRangeSpec(Part, frozen=True):
    limits: list[_Limit] | None = None


class RawLimitRange(RawResource, frozen=True, tag="LimitRange"):
    metadata: Identity = Identity()
    spec: _LimitRangeSpec | None = None

    def trim(self) -> model.LimitRange:
        limits = (self.spec.limits if self.spec else None) or []
        own = next((each for each in limits if each.type == "Container"), _Limit())
        # The API server fills these in, and a manifest has yet to pass through it.
        default_limits = (own.max or {}) | (own.default or {})
        return model.LimitRange(
            **identity_of(self.metadata),
            namespace=self.metadata.namespace or "default",
            default_requests=amounts_of((own.min or {}) | default_limits | (own.default_request or {})),
            default_limits=amounts_of(default_limits),
            least=amounts_of(own.min),
            most=amounts_of(own.max),
            says_more=any(each.type == "Pod" or each.max_limit_request_ratio for each in limits),
            limits_claims=any(each.type == "PersistentVolumeClaim" for each in limits),
        )


class RawPriorityClass(RawResource, frozen=True, tag="PriorityClass"):
    metadata: Identity = Identity()
    value: int = 0
    preemption_policy: str | None = None
    global_default: bool | None = None

    def trim(self) -> model.PriorityClass:
        return model.PriorityClass(
            **identity_of(self.metadata),
            priority=self.value,
            never_preempts=self.preemption_policy == "Never",
            default=self.global_default or False,
        )
