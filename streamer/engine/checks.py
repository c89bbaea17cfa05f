"""The enabled rules, arranged for evaluation, and the making of a violation from a finding."""

from collections.abc import Collection
from hashlib import sha256
from typing import Any

from streamer.engine.state import ClusterState, Target
from streamer.model.objects import Kind
from streamer.model.settings import RuleSettings, Settings
from streamer.model.text import shorten
from streamer.model.times import iso
from streamer.model.violations import Cause, Subject, Violation
from streamer.rules import all_rules
from streamer.rules.api import Check, Finding, Scope

_SUBJECT_KINDS: dict[Scope, tuple[Kind, ...]] = {
    Scope.MASTER: ("Node",),
    Scope.POD_ON_MASTER: ("Pod",),
    Scope.PENDING_POD: ("Pod",),
    Scope.WORKLOAD: ("Deployment", "StatefulSet"),
    Scope.DAEMONSET_ON_MASTER: ("DaemonSet",),
    Scope.DAEMONSET_ON_WORKER: ("DaemonSet",),
}
ByScope = dict[Scope, list[tuple[str, Check[Any]]]]


def enabled_checks(settings: Settings) -> dict[tuple[str, Kind], Check[Any]]:
    """By rule and kind of subject."""
    return {
        (name, kind): check
        for name, rule in all_rules().items()
        if settings.rules.get(name, RuleSettings()).enabled
        for check in rule.checks
        for scope in check.scopes
        for kind in _SUBJECT_KINDS[scope]
    }


def by_scope(checks: dict[tuple[str, Kind], Check[Any]], known: Collection[Kind]) -> ByScope:
    """Those that have what they need."""
    arranged: ByScope = {scope: [] for scope in Scope}
    for (rule, _), check in checks.items():
        for scope in check.scopes:
            if all(kind in known for kind in check.needs) and (rule, check) not in arranged[scope]:
                arranged[scope].append((rule, check))
    return arranged


def kinds_read(check: Check[Any], subject: Kind) -> set[Kind]:
    """More than it needs: these others may be absent from a source, but must not be out of date."""
    namespaced = subject == "DaemonSet" or Scope.PENDING_POD in check.scopes
    return {*check.needs, subject, "Namespace" if namespaced else subject}


def subject_of(state: ClusterState, target: Target) -> Subject | None:
    kind, namespace, name, _ = target
    obj = state.objects[kind].get((namespace, name))
    return Subject(kind, namespace or None, name, obj.uid) if obj else None


def target_of(violation: Violation) -> Target:
    subject = violation.subject
    return subject.kind, subject.namespace or "", subject.name, violation.node or ""  # type: ignore[return-value]


def violation_id(*identity: object) -> str:
    return sha256("\0".join(map(str, identity)).encode()).hexdigest()[:16]


def make_violation(
    cluster: str,
    settings: Settings,
    rule: str,
    subject: Subject,
    node: str,
    finding: Finding,
    *,
    since: int,
    time: int,
    cause: Cause | None = None,
    id_time: int | None = None,
) -> Violation:
    return Violation(
        id=violation_id(cluster, rule, subject, subject.uid, node, id_time),
        rule=rule,
        severity=settings.rules.get(rule, RuleSettings()).severity or finding.severity,
        cluster=cluster,
        time=iso(time),
        since=iso(since),
        opened=iso(time),
        subject=subject,
        node=node or None,
        problem=shorten(finding.problem, 500),
        message=shorten(finding.message, 4000),
        remedy=finding.remedy if len(finding.remedy) <= 50_000 else "# The command is too long to show.",
        cause=cause,
    )
