"""Makes a violation record of a finding."""

from hashlib import sha256

from streamer.model.settings import RuleSettings, Settings
from streamer.model.text import shorten
from streamer.model.times import iso
from streamer.model.violations import Cause, Finding, Subject, Violation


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
