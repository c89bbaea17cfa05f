"""Makes a violation record of a finding."""

import shlex
from functools import lru_cache
from hashlib import sha256

from streamer.engine.state.cluster import ClusterState
from streamer.model.labels import NAMESPACE_NAME
from streamer.model.settings import RuleSettings
from streamer.model.text import shorten
from streamer.model.times import iso
from streamer.model.violations import Cause, Finding, Subject, Violation
from streamer.rules.remedies import OR_ELSE

_DEFAULTS = RuleSettings()


@lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    """An equal one that is already in memory: a storm repeats these 100,000 times."""
    return text


@lru_cache(maxsize=1024)
def _pairs(labels: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    return tuple(f"{key}={value}" for key, value in sorted(labels)[:100] if key != NAMESPACE_NAME)


def _in_context(remedy: str, context: str) -> str:
    """So that a fix pasted at night lands on the cluster that it is for."""
    if not context or shlex.quote(context) != context:
        return remedy
    flag = f" --context={context}"
    lines = remedy.split("\n")
    return "\n".join(
        line.replace(OR_ELSE, flag + OR_ELSE) + flag if line.startswith("kubectl ") else line for line in lines
    )


def violation_id(*identity: object) -> str:
    return sha256("\0".join(map(str, identity)).encode()).hexdigest()[:16]


def make_violation(
    cluster: str,
    state: ClusterState,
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
    own = state.settings.rules.get(rule, _DEFAULTS)
    remedy = _in_context(
        finding.remedy, state.context if state.settings.kubectl_context is None else state.settings.kubectl_context
    )
    namespace = state.namespace(subject.namespace or "")
    return Violation(
        id=violation_id(cluster, rule, subject, subject.uid, node, id_time),
        rule=rule,
        severity=own.severity or finding.severity,
        cluster=cluster,
        time=_shared(iso(time)),
        since=_shared(iso(since)),
        opened=_shared(iso(time)),
        subject=subject,
        node=node or None,
        problem=_shared(shorten(finding.problem, 500)),
        message=shorten(finding.message, 4000),
        remedy=remedy if len(remedy) <= 50_000 else "# The command is too long to show.",
        cause=cause,
        runbook_url=own.runbook_url,
        namespace_labels=_pairs(tuple(namespace.labels.items())) if namespace and namespace.labels else (),
    )
