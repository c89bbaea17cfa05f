"""The part of the configuration that decides what is a violation."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamer.model.violations import Severity

WebAddress = Annotated[str, Meta(pattern=r"^https?://[A-Za-z0-9._~:/?#@!$&*+,;=%\[\]-]+$", max_length=1000)]
_NAMESPACE_PATTERN = re.compile(r"(?:[a-z0-9*?-]|\[[^\]]+\])+")
_Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]
HOUSE = "house/"  # begins the name of each rule that a team has written itself
_TaintKey = Annotated[str, Meta(pattern="^[^=:]+$")]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A part of the configuration file."""


class RuleSettings(Section, frozen=True, kw_only=True):
    enabled: bool = True
    severity: Severity | None = None
    runbook_url: WebAddress | None = None


class PodMatch(Section, frozen=True, kw_only=True):
    """Matches a pod when every key that is given does. `workload` is `Kind/name` of its owner."""

    namespace: str | None = None
    namespace_labels: str | None = None
    workload: str | None = None
    pod_labels: str | None = None
    requests: str | None = None  # a resource that it asks for or, after `!`, one that it does not

    @property
    def can_match(self) -> bool:
        """Whether `namespace` could match any namespace. It cannot with a comma or a capital, for example."""
        return self.namespace is None or _NAMESPACE_PATTERN.fullmatch(self.namespace) is not None

    def __str__(self) -> str:
        given = ((key, getattr(self, key)) for key in self.__struct_fields__)
        return "{" + ", ".join(f"{key}: {pattern}" for key, pattern in given if pattern is not None) + "}"


class PoolSettings(Section, frozen=True, kw_only=True):
    name: _Name
    nodes: str
    taints: tuple[str, ...] = ()
    allow: tuple[PodMatch, ...] | None = None  # absent: whatever tolerates every guard
    allow_daemonsets: tuple[PodMatch, ...] | None = None  # absent: every DaemonSet
    confine: tuple[PodMatch, ...] = ()
    maintainers: tuple[str, ...] = ()  # patterns of the users and groups that admission lets change its guards
    severity: Severity = "critical"

    def entries(self) -> list[tuple[str, PodMatch]]:
        """Each entry of the three lists of pods, with the key of its list."""
        return [(key, entry) for key in ("allow", "allow_daemonsets", "confine") for entry in getattr(self, key) or ()]


class HouseRule(Section, frozen=True, kw_only=True):
    """Where some pods may not run. It has one of `never_on`, `only_on` and `never_beside`."""

    name: _Name
    pods: Annotated[tuple[PodMatch, ...], Meta(min_length=1)]
    never_on: str | None = None
    only_on: str | None = None
    never_beside: tuple[PodMatch, ...] = ()
    severity: Severity = "warning"
    reason: str = ""

    @property
    def rule(self) -> str:
        return HOUSE + self.name

    @property
    def nodes(self) -> str:
        """Its node selector, or empty if it is about other pods."""
        return self.never_on or self.only_on or ""


class RequiredDaemonSet(Section, frozen=True, kw_only=True):
    namespace: str
    name: str
    nodes: str = ""
    severity: Severity = "critical"


class Accepted(Section, frozen=True, kw_only=True):
    """An exception: what matches every pattern is no violation. A date alone ends at its first moment, in UTC."""

    reason: Annotated[str, Meta(min_length=1)]
    rule: str = "*"
    namespace: str = "*"
    name: str = "*"
    workload: str = "*"
    node: str = "*"
    pod_labels: str | None = None
    requests: str | None = None
    until: str | None = None

    def __str__(self) -> str:
        given = ((key, getattr(self, key)) for key in self.__struct_fields__ if key not in ("reason", "until"))
        return "{" + ", ".join(f"{key}: {pattern}" for key, pattern in given if pattern not in ("*", None)) + "}"


class Settings(Section, frozen=True, kw_only=True):
    """The keys that decide what is a violation. The three lists of keys and namespaces extend the built-in ones."""

    masters: Literal["auto", "dedicated", "schedulable"] = "auto"
    master_maintainers: tuple[str, ...] = ()  # as a pool's `maintainers`
    master_guard_effect: Literal["NoSchedule", "NoExecute"] | None = None  # admission cannot look; absent: either
    rules: dict[str, RuleSettings] = {}
    guard_keys: tuple[_TaintKey, ...] = ()
    transient_taints: tuple[_TaintKey, ...] = ()
    platform_namespaces: tuple[str, ...] = ()
    pools: tuple[PoolSettings, ...] = ()
    required_daemonsets: tuple[RequiredDaemonSet, ...] = ()
    house_rules: tuple[HouseRule, ...] = ()
    exceptions: tuple[Accepted, ...] = ()
    autoscaled: tuple[str, ...] = ()  # node selectors: more nodes like those can be added
    kubectl_context: Annotated[str, Meta(pattern=r"^[A-Za-z0-9@%+=:,./_-]*$")] | None = None  # for fixes to name

    def enabled(self, rule: str) -> bool:
        return rule not in self.rules or self.rules[rule].enabled

    def impossible_entries(self) -> list[str]:
        """Names each entry of a pool's lists that could match nothing in any cluster."""
        return [
            f"In pool {pool.name}, the entry {entry} of `{key}` can match no namespace, and so does nothing. "
            "Give each namespace an entry of its own, by its name or a pattern such as pay-*."
            for pool in self.pools
            for key, entry in pool.entries()
            if not entry.can_match
        ]
