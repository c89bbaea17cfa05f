"""The part of the configuration that decides what is a violation."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamer.model.violations import Severity

_TaintKey = Annotated[str, Meta(pattern="^[^=:]+$")]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A part of the configuration file."""


class RuleSettings(Section, frozen=True, kw_only=True):
    enabled: bool = True
    severity: Severity | None = None


class Settings(Section, frozen=True, kw_only=True):
    """The three lists extend the built-in ones. Transient taints and platform namespaces may use `*`."""

    masters: Literal["auto", "dedicated", "schedulable"] = "auto"
    rules: dict[str, RuleSettings] = {}
    guard_keys: tuple[_TaintKey, ...] = ()
    transient_taints: tuple[_TaintKey, ...] = ()
    platform_namespaces: tuple[str, ...] = ()
