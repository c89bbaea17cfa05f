"""The violations that `deliver` raises about Streamer itself. They go by its own clock, and have no cause."""

from typing import Any

from msgspec.structs import replace

from streamer.model.steps import Step, script
from streamer.model.times import iso
from streamer.model.violations import RECORDS_LOST, Finding, Subject, Violation, stable_id
from streamer.sinks.api import Sink


def notice(cluster: str, rule: str, finding: Finding, since: int, now: int) -> Violation:
    """Each is an incident of its own, unless the caller gives it another."""
    identity = (cluster, rule, *finding.group, now)
    return Violation(
        id=stable_id(*identity),
        incident=stable_id("incident", *identity),
        rule=rule,
        severity=finding.severity,
        cluster=cluster,
        time=iso(now),
        since=iso(since),
        opened=iso(now),
        subject=Subject("Cluster", None, cluster),
        node=None,
        problem=finding.problem,
        message=finding.message,
        remedy=script(finding.remedy),
        cause=None,
        group=finding.group,
        case=finding.case,
    )


def resolution(opened: Violation, now: int) -> Violation:
    return replace(opened, state="resolved", time=iso(now), reason="fixed")


def outage_incident(cluster: str) -> str:
    """Names the incident of every outage of a cluster's log. It is always the same, since it cannot be stored."""
    return stable_id(cluster, "the log takes no writes")


def records_lost(cluster: str, sink: Sink[Any], what: str, now: int) -> list[Violation]:
    """Says that a sink will never get some records. Nothing can mend that, so it opens and resolves together."""
    name = sink.settings.name
    for_people = sink.audience != "siem"
    effect = "It is told what is open now, but a fault that came and went meanwhile has reached nobody through it."
    finding = Finding(
        "critical" if for_people else "warning",
        f"Sink {name} has missed records for good",
        f"Sink {name} will never get some records of {cluster}: {what}. {effect if for_people else ''}".rstrip(),
        (
            Step(commands=(f"streamer replay --cluster {cluster}",)),
            Step(note="# That shows what happened, as far as the log still has the events."),
        ),
        group=(name, what),
    )
    opened = notice(cluster, RECORDS_LOST, finding, now, now)
    return [opened, resolution(opened, now)]
