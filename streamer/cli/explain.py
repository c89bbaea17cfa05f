"""`explain`: the story of one violation or object."""

from typing import Annotated

import typer

from streamer.cli import inputs, options, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import field, say, styled


def explain(
    source: options.Source,
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A violation id, or Kind/[namespace/]name.")],
    since: options.Since = None,
    until: options.Until = None,
    audit_log: options.AuditLogs = None,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """The story of one violation or object: the change, its author, what followed, the fix."""
    from streamer.query.explain import explain as story_of

    past = terminal.run(inputs.Source(source, config, cluster, since, until).past(audit_log, target.rpartition("/")[2]))
    story = story_of(past, target)
    if output is Output.jsonl:
        return terminal.jsonl([story])
    badge = styled(f"{story.severity.upper()}  ", story.severity) if story.severity else ""
    say(heading=badge + styled(story.target))
    field("", [story.headline], width=0)
    say()
    for title, lines in story.sections.items():
        field(title, lines, width=15, wrap=title != "Fix")
