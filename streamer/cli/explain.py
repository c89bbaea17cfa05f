"""`explain`: the story of one violation or object."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import inputs, options, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import field, say, styled
from streamer.model.errors import NotCovered, StreamerError
from streamer.model.kinds import WORKLOAD_KINDS
from streamer.model.objects import path

if TYPE_CHECKING:
    from streamer.query.story.explain import Story
    from streamer.query.story.what_happened import Past


async def read_past(source: inputs.Source, target: str, audit_paths: list[Path] | None) -> "Past":
    from streamer.log.verdicts import records_about
    from streamer.query.story.around_violation import past_around
    from streamer.query.story.of_workload import past_of_workload
    from streamer.query.story.targets import parse_target

    async with source.every() as clusters:
        as_judged = re.fullmatch("[0-9a-f]{6,16}", target) and not any(source.period)
        for recorded in clusters if as_judged else ():
            if recorded.log and (records := await records_about(recorded.log, target)):
                with suppress(NotCovered):  # retention has taken its events
                    logs = source.audit_logs(audit_paths, [recorded])
                    return await past_around(recorded.log, records[0], source.engine, logs)
        recorded = source.only(clusters)
        kind, namespace, name = parse_target(target)
        as_stored = not (any(source.period) or audit_paths or source.config.states_policy)
        if recorded.log and as_stored and kind in ("Pod", *WORKLOAD_KINDS):
            past = await past_of_workload(recorded.log, namespace, name)
            if past is not None:
                return past
        return await source.past(recorded, source.audit_logs(audit_paths, clusters), name)


def explain(
    source: options.Source = None,
    target: Annotated[
        str | None, typer.Argument(metavar="TARGET", help="A violation id, or Kind/[namespace/]name.")
    ] = None,
    namespace: options.Namespace = None,
    since: options.Since = None,
    until: options.Until = None,
    audit_log: options.AuditLogs = None,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """The story of one violation or object: the change, its author, what followed, the fix."""
    from streamer.query.story.explain import explain as story_of
    from streamer.query.story.targets import parse_target

    if target is None and (source is None or Path(source).exists() or "://" in source):
        raise StreamerError("Say what to explain: a violation id, or Kind/[namespace/]name.")
    source, target = (source, target) if target else (None, source or "")
    if (named := parse_target(target, namespace))[0]:
        target = path(*named)
    story = story_of(
        terminal.run(read_past(inputs.Source(source, config, cluster, since, until), target, audit_log)), target
    )
    if output is Output.jsonl:
        return terminal.jsonl([story])
    tell(story)


def tell(story: "Story") -> None:
    badge = styled(f"{story.severity.upper()}  ", story.severity) if story.severity else ""
    say(heading=badge + styled(story.target))
    field("", [story.headline], width=0)
    say()
    for title, lines in story.sections.items():
        field(title, lines, width=15, wrap=title != "Fix")
