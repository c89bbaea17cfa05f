"""Violations as text for someone who has just been paged."""

from collections import Counter
from collections.abc import Iterable, Sequence

from streamer.cli import terminal
from streamer.cli.options import Output
from streamer.cli.terminal import field, say, styled
from streamer.model.text import count
from streamer.model.violations import RANK, Violation

_SHOWN = 5


def records(batch: Iterable[Violation], output: Output) -> None:
    """Each record as it happens."""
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


def problems(violations: Sequence[Violation], *, fixes: bool = True) -> None:
    """Grouped by what is wrong, worst first."""
    groups: dict[tuple[str, str, str], list[Violation]] = {}
    for violation in violations:
        groups.setdefault((violation.severity, violation.rule, violation.problem), []).append(violation)

    def worst_first(group: list[Violation]) -> tuple[int, bool, int, str]:
        return -RANK[group[0].severity], group[0].subject.kind != "Node", -len(group), group[0].problem

    for group in sorted(groups.values(), key=worst_first):
        first = group[0]
        say(
            f"  ({first.rule}{f' x {len(group):,}' if len(group) > 1 else ''})",
            f"{styled(first.severity.upper(), first.severity)}  {styled(first.problem)}",
        )
        field("what", [first.message])
        if first.cause:
            field("cause", [str(first.cause)])
        if len(group) > 1:
            rest = [f"… and {len(group) - _SHOWN - 1:,} more (-o jsonl lists them all)"] * (len(group) > _SHOWN + 1)
            field("also", [violation.victim for violation in group[1 : _SHOWN + 1]] + rest)
        if fixes:
            field(
                "fix",
                dict.fromkeys(line for violation in group[: _SHOWN + 1] for line in violation.remedy.splitlines()),
                wrap=False,
            )
        say()


def tally(violations: Sequence[Violation]) -> str:
    counts = Counter(violation.severity for violation in violations)
    parts = [f"{counts[severity]:,} {severity}" for severity in sorted(counts, key=lambda severity: -RANK[severity])]
    return f"{count(len(violations), 'violation')} ({', '.join(parts)})"
