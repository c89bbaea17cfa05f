"""The settings that a detector judged by. They hold no secret."""

from typing import Literal

from streamer.formats.codec import Format, Stored
from streamer.formats.violations import Severity


class RuleSettings(Stored, frozen=True):
    enabled: bool = True
    severity: Severity | None = None
    runbook_url: str | None = None


class PodMatch(Stored, frozen=True):
    namespace: str | None = None
    namespace_labels: str | None = None
    workload: str | None = None
    pod_labels: str | None = None
    requests: str | None = None


class HouseRule(Stored, frozen=True):
    name: str
    pods: tuple[PodMatch, ...]
    never_on: str | None = None
    only_on: str | None = None
    never_beside: tuple[PodMatch, ...] = ()
    severity: Severity = "warning"
    reason: str = ""


class PoolSettings(Stored, frozen=True):
    name: str
    nodes: str
    taints: tuple[str, ...] = ()
    allow: tuple[PodMatch, ...] | None = None
    confine: tuple[PodMatch, ...] = ()
    severity: Severity = "critical"
    allow_daemonsets: tuple[PodMatch, ...] | None = None
    maintainers: tuple[str, ...] = ()


class RequiredDaemonSet(Stored, frozen=True):
    namespace: str
    name: str
    nodes: str = ""
    severity: Severity = "critical"


class Accepted(Stored, frozen=True):
    reason: str
    rule: str = "*"
    namespace: str = "*"
    name: str = "*"
    workload: str = "*"
    node: str = "*"
    until: str | None = None
    pod_labels: str | None = None
    requests: str | None = None


class Settings(Stored, frozen=True):
    masters: Literal["auto", "dedicated", "schedulable"] = "auto"
    rules: dict[str, RuleSettings] = {}
    guard_keys: tuple[str, ...] = ()
    transient_taints: tuple[str, ...] = ()
    platform_namespaces: tuple[str, ...] = ()
    pools: tuple[PoolSettings, ...] = ()
    required_daemonsets: tuple[RequiredDaemonSet, ...] = ()
    exceptions: tuple[Accepted, ...] = ()
    kubectl_context: str | None = None
    autoscaled: tuple[str, ...] = ()
    master_maintainers: tuple[str, ...] = ()
    master_guard_effect: Literal["NoSchedule", "NoExecute"] | None = None
    house_rules: tuple[HouseRule, ...] = ()


class PolicyChange(Stored, frozen=True, kw_only=True):
    """The settings that are in force from this time of the log."""

    schema: Literal[1] = 1
    time: int
    settings: Settings


POLICY = Format(PolicyChange, "a recorded policy")
