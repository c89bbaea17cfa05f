"""Violations as text for someone who has just been paged."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import typer

from streamer.cli import terminal
from streamer.cli.options import FailOn, GateOutput, Output
from streamer.cli.terminal import field, say, styled
from streamer.model.incidents import Case, Incident, incidents
from streamer.model.text import count, first, some
from streamer.model.violations import RANK, Violation

if TYPE_CHECKING:
    from streamer.engine.state.cluster import ClusterState
    from streamer.model.snapshot import Key, Origin, Snapshot

_SHOWN = 5


def records(batch: Iterable[Violation], output: Output) -> None:
    """Prints each violation record as it happens."""
    if output is Output.jsonl:
        return terminal.jsonl(batch)
    for record in batch:
        word = record.severity if record.state == "open" else record.state
        why = f" ({record.reason})" if record.reason else ""
        say(
            f"{record.rule}  {record.victim}{why}  [{record.id}]",
            f"{record.time[:19].replace('T', ' ')} UTC  {styled(word.upper(), word)}  ",
        )
        if record.state == "open":
            field("what", [record.message])
        if record.cause and record.state != "resolved":
            field("cause", [str(record.cause)])
        if record.state == "open":
            field("fix", record.remedy.splitlines(), wrap=False)
        say()


def grouped(violations: Iterable[Violation]) -> list[Incident]:
    return incidents(map(Case, violations))


def problems(
    found: Iterable[Incident],
    *,
    fixes: bool = True,
    everything: bool = False,
    accept: Mapping[str, str] | None = None,
) -> None:
    """Prints one entry for each incident, worst first. `accept` has the exceptions to offer, by violation id."""
    for incident in found:
        lead = incident.lead
        size = incident.size
        others = [case for case in incident.cases if case.opened is not lead][: None if everything else _SHOWN]
        told = ", ".join(f"{rule} x {number:,}" if number > 1 else rule for rule, number in incident.hit.items())
        say(f"  ({told})", f"{styled(lead.severity.upper(), lead.severity)}  {styled(lead.problem)}")
        field("what", [lead.message])
        causes = [str(cause) for cause in incident.causes]
        field("cause", first(causes, 3, "more changes"))
        victims = [case.opened.victim for case in others]
        if (rest := size - len(others) - 1) > 0:
            victims.append(f"… and {rest:,} more (-o jsonl lists them)")
        field("also", victims)
        if fixes:
            field("fix", incident.fix([Case(lead), *others]), wrap=False)
        field("see", filter(None, [lead.runbook_url]), wrap=False)
        offered = [line for case in (Case(lead), *others) if (line := (accept or {}).get(case.opened.id))]
        if offered:
            field(
                "meant?",
                ["Then add this under `exceptions:` in the configuration.", *dict.fromkeys(offered)],
                wrap=False,
            )
        say()


def tally(violations: Iterable[Violation]) -> str:
    counts = Counter(violation.severity for violation in violations)
    parts = [f"{counts[severity]:,} {severity}" for severity in sorted(counts, key=lambda severity: -RANK[severity])]
    return f"{count(counts.total(), 'violation')} ({', '.join(parts)})"


def folded(reasons: dict[str, str]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for node, reason in reasons.items():
        alike.setdefault(reason, []).append(node)
    return [f"{some(nodes, 4)}: {reason}" for reason, nodes in alike.items()]


def footer(
    state: "ClusterState",
    snapshot: "Snapshot",
    output: str,
    everything: bool,
    more: Iterable[str] = (),
    notes: Iterable[str] = (),
) -> list[str]:
    """Says what the answer covers: in short what could change it and, with `everything`, the rest too.

    Returns what was not checked.
    """
    from streamer.analysis.checked import scope_of
    from streamer.rules import all_rules

    scope = scope_of(all_rules(), state, snapshot, notes)
    gaps = [*scope.not_checked, *more]
    if output != Output.text:
        for line in (*scope.policy, *gaps):
            terminal.warn(line)
    elif everything:
        field("checked", scope.checked, width=13)
        field("policy", scope.policy, width=13)
        field("not checked", [*gaps, scope.not_modelled], width=13)
    else:
        say(" ".join([scope.summary, *scope.policy]))
        if gaps:
            say(" ".join(gaps))
    return gaps


def conclude(
    command: str,
    violations: Sequence[Violation],
    fail_on: FailOn,
    output: GateOutput,
    origins: Mapping["Key", "Origin"],
    caveats: Sequence[str],
    inputs: Sequence[str],
) -> NoReturn:
    """The end of `check` and `whatif`: a pipeline's report if one was asked for, and the exit status.

    `inputs` are the paths that the command was given.
    """
    least = {str(severity): rank for severity, rank in RANK.items()}.get(fail_on, len(RANK))
    failing = [violation for violation in violations if RANK[violation.severity] >= least]
    if output.for_pipeline:
        from streamer.cli.pipelines import FORMATS, GateResult
        from streamer.rules import registry

        summaries = {name: rule.summary for name, rule in registry().items()}
        typer.echo(FORMATS[output](GateResult(command, violations, failing, origins, caveats, summaries, inputs)))
    raise typer.Exit(bool(failing))
