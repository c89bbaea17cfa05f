"""`changes`: who changed what."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import inputs, options, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import say, styled
from streamer.model.errors import StreamerError
from streamer.model.kinds import KINDS
from streamer.model.text import count
from streamer.model.times import iso

if TYPE_CHECKING:
    from streamer.formats.changes import ChangeRecord


def _line(record: "ChangeRecord", several: bool) -> None:
    when = f"{record.time.replace('T', ' ')[:-1]} UTC  "
    if several:
        when += f"{record.cluster}  "
    if record.verb == "gap":
        return say(f"  since {record.earliest}, {record.summary}", when + styled("GAP", "warning"))
    author = f"by {record.actor}" if record.actor else ""
    author = f"possibly by {' or '.join(record.candidates)}" if record.candidates else author
    more = [
        "" if record.departure else author,
        record.impersonated and f"as {record.impersonated}",
        record.source_ip and f"from {record.source_ip}",
        record.earliest and f"(at some point since {record.earliest})",
    ]
    say(f"{when}{record.summary}  {' '.join(filter(None, more))}".rstrip())


async def _oldest_first(streams: list[AsyncIterator["ChangeRecord"]]) -> AsyncIterator["ChangeRecord"]:
    heads = {number: head for number, stream in enumerate(streams) if (head := await anext(stream, None))}
    while heads:
        number = min(heads, key=lambda number: heads[number].time)
        yield heads.pop(number)
        if head := await anext(streams[number], None):
            heads[number] = head


def changes(
    source: options.Source = None,
    target: Annotated[str | None, typer.Argument(metavar="[TARGET]", help="Only Kind/[namespace/]name.")] = None,
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this user did. A pattern.")] = None,
    pods: Annotated[bool, typer.Option("--pods", help="Show pods and volumes too, and why each pod went.")] = False,
    namespace: options.Namespace = None,
    since: options.Since = None,
    until: options.Until = None,
    audit_log: options.AuditLogs = None,
    config: options.ConfigFile = None,
    cluster: options.Clusters = None,
    output: options.Format = Output.text,
) -> None:
    """Each change to placement, oldest first, with its author."""
    from streamer.query.changes.listing import Changes, Question
    from streamer.query.story.targets import is_target, parse_target

    if source and not target and is_target(source):
        target = source
        source = None
    question = Question(parse_target(target, namespace) if target else None, pods, actor, namespace)
    if not question.kinds:
        raise StreamerError(f"{target} is no object. Write Kind/[namespace/]name, with one of: {', '.join(KINDS)}.")
    chosen = inputs.Source(source, config, cluster, since, until)

    async def work() -> None:
        async with chosen.every() as clusters, AsyncExitStack() as stack:
            logs = chosen.audit_logs(audit_log, clusters)
            skipped = list[str]()
            shown = 0
            recordings = [await stack.enter_async_context(each.open(chosen.period)) for each in clusters]
            readers = [Changes(recording, question, logs) for recording in recordings]

            async def records(number: int) -> AsyncIterator["ChangeRecord"]:
                with inputs.unless_uncovered(clusters[number], clusters, skipped):
                    async for record in readers[number].records():
                        yield record

            async for record in _oldest_first(list(map(records, range(len(clusters))))):
                shown += record.verb != "gap"
                terminal.jsonl([record]) if output is Output.jsonl else _line(record, len(clusters) > 1)
        spans = [each.covered.within(each.period) for each in recordings if each.cluster not in skipped]
        span = f"from {iso(min(start for start, _ in spans))} to {iso(max(end for _, end in spans))}"
        if not any(reader.target_seen for reader in readers):
            raise StreamerError(f"Nothing in the source, {span}, is {target}.")
        for recording in recordings:
            inputs.warn_of_limits(recording, len(clusters) > 1)
        if unknown := sum(reader.without_author for reader in readers):
            hint = "" if audit_log else " Only the API audit log can tell: add --audit-log PATH."
            terminal.warn(
                f"This leaves out {count(unknown, 'change')} whose author is unknown, and may be {actor}.{hint}"
            )
        if output is Output.text:
            say(f"{count(shown, 'change')} {span}.")

    terminal.run(work())
