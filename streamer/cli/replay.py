"""`replay`: the rules, run over a SOURCE."""

from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import inputs, options, render, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import say, styled
from streamer.model.kinds import REQUIRED_KINDS
from streamer.model.text import count
from streamer.model.times import iso

if TYPE_CHECKING:
    from streamer.engine.core import Engine
    from streamer.query.changes.audit_files import AuditLogs
    from streamer.query.recording.open_source import Recorded
    from streamer.query.recording.replay import Recording


def _summary(recording: "Recording", engine: "Engine", opened: int, output: Output) -> None:
    listed = engine.visibility.listed
    if unknown := [kind for kind in REQUIRED_KINDS if kind not in listed and kind not in ("Deployment", "StatefulSet")]:
        terminal.warn(f"the source holds no list of {', '.join(unknown)}, so the rules that need one were silent")
    inputs.warn_of_limits(recording)
    if output is Output.text:
        start, end = map(iso, recording.covered.within(recording.period))
        left = len(engine.open_violations())
        say(f"{count(opened, 'violation')} opened from {start} to {end}; {left:,} open at the end.")


def replay(
    source: options.Source = None,
    since: options.Since = None,
    until: options.Until = None,
    audit_log: options.AuditLogs = None,
    deliver: Annotated[bool, typer.Option("--deliver", help="Also send the records to the configured sinks.")] = False,
    config: options.ConfigFile = None,
    cluster: options.Clusters = None,
    output: options.Format = Output.text,
) -> None:
    """Run the rules over a log or a capture."""
    from streamer.query.recording.replay import replay as play

    chosen = inputs.Source(source, config, cluster, since, until, *(("sending",) if deliver else ()))
    if deliver:
        chosen.config.require_sinks()

    async def streaming(recorded: "Recorded") -> None:
        opened = 0
        async with recorded.open(chosen.period) as recording:
            async for records in play(recording, engine := chosen.engine(recording)):
                render.records(records, output)
                opened += sum(record.state == "open" for record in records)
        _summary(recording, engine, opened, output)

    async def whole(recorded: "Recorded", logs: "AuditLogs | None") -> None:
        past = await chosen.past(recorded, logs)
        render.records(past.records, output)
        _summary(past.recording, past.engine, sum(record.state == "open" for record in past.records), output)
        if deliver:
            from streamer.delivery.once import deliver_once

            terminal.start_logging(output is Output.jsonl)
            config = chosen.config
            links = chosen.config.links(chosen.location)
            await deliver_once(past.records, past.recording.cluster, config.sinks, config.silences, links)

    async def work() -> None:
        async with chosen.every() as clusters:
            logs = chosen.audit_logs(audit_log, clusters)
            skipped = list[str]()
            for recorded in clusters:
                if recorded.log and len(clusters) > 1 and output is Output.text:
                    say(heading=styled(f"Cluster {recorded.log.name}"))
                with inputs.unless_uncovered(recorded, clusters, skipped):
                    await (whole(recorded, logs) if logs or deliver else streaming(recorded))

    terminal.run(work())
