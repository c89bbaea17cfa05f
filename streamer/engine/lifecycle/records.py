"""Makes a violation record of a finding."""

from functools import lru_cache

from msgspec.structs import replace

from streamer.engine.lifecycle.incidents import action_of
from streamer.engine.state.cluster import ClusterState
from streamer.model.labels import NAMESPACE_NAME
from streamer.model.owners import workload_name
from streamer.model.settings import RuleSettings, Settings
from streamer.model.steps import script
from streamer.model.text import count, shorten, some
from streamer.model.times import iso
from streamer.model.violations import DROPPED, SET_ASIDE, Cause, Finding, Subject, Violation, stable_id
from streamer.policy.declared import protections
from streamer.policy.inferred import short_name
from streamer.rules.remedies import note

_DEFAULTS = RuleSettings()


@lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    """Returns an equal text that is already in memory, since a storm repeats these 100,000 times."""
    return text


@lru_cache(maxsize=4096)
def _shared_group(group: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(shorten(each, 400) for each in group[:20])


@lru_cache(maxsize=1024)
def _pairs(labels: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    return tuple(f"{key}={value}" for key, value in sorted(labels)[:100] if key != NAMESPACE_NAME)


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
    """Makes the record of a finding. In a log, the `IncidentTracker` then replaces its `incident`."""
    own = state.settings.rules.get(rule, _DEFAULTS)
    context = state.context if state.settings.kubectl_context is None else state.settings.kubectl_context
    remedy = script(finding.remedy, context)
    namespace = state.namespace(subject.namespace or "")
    host = state.nodes.get(node)
    pools = [short_name(membership.pool) for membership in (host.pools if host else ())]
    pools += finding.pools
    pod = state.get("Pod", subject.namespace or "", subject.name) if subject.kind == "Pod" else None
    return Violation(
        id=stable_id(cluster, rule, subject, subject.uid, node, id_time),
        incident=_shared(stable_id(cluster, action_of(rule, finding, cause))),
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
        node_labels=_pairs(tuple(host.node.labels.items())) if host else (),
        pools=_shared_group(tuple(dict.fromkeys(pools))),
        group=_shared_group(finding.group),
        case=finding.case,
        workload=_shared(workload_name(pod)),
    )


def set_aside_notice(cluster: str, state: ClusterState, rule: str, error: Exception, time: int) -> Violation:
    """The violation that says that a rule has raised, and is no longer asked."""
    finding = Finding(
        "warning",
        "A rule has failed, and is set aside",
        f"The rule {rule} failed with {type(error).__name__}, which is a bug in Streamer. It reports and resolves "
        "nothing until the detector starts again, so its silence does not mean that all is well.",
        note("Report the traceback that Streamer has logged, and upgrade to a release that mends it."),
        group=(rule,),
    )
    subject = Subject("Rule", None, rule)
    return make_violation(cluster, state, SET_ASIDE, subject, "", finding, since=time, time=time, id_time=time)


def dropped_protection_notices(
    cluster: str, state: ClusterState, before: Settings, resolved: list[Violation], time: int
) -> list[Violation]:
    """Says what a new policy no longer protects, and what was open there. The notice opens and resolves together."""
    dropped = set(protections(before)) - set(protections(state.settings))
    unmended = [violation for violation in resolved if violation.reason == "reconfigured"]
    dropped |= {f"rule {violation.rule}" for violation in unmended if not state.settings.enabled(violation.rule)}
    if not dropped:
        return []
    names = some(dropped, 10)
    left = "Nothing was open there."
    if unmended:
        victims = some((f"{violation.rule} of {violation.victim}" for violation in unmended), 10)
        left = f"That closed {count(len(unmended), 'violation')} that nobody has mended: {victims}."
    critical = any(violation.severity == "critical" for violation in unmended)
    finding = Finding(
        "critical" if critical else "warning",
        f"No longer guarded: {names}",
        f"The detector has taken up a policy without {names}, and no longer reports faults there. {left}",
        note("If that was not meant, put it back into the configuration."),
        group=tuple(sorted(dropped)),
    )
    subject = Subject("Cluster", None, cluster)
    opened = make_violation(cluster, state, DROPPED, subject, "", finding, since=time, time=time, id_time=time)
    opened = replace(opened, incident=opened.id)
    return [opened, replace(opened, state="resolved", reason="reconfigured")]
