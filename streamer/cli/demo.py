"""`demo`: a recorded incident, played through the log and the detector."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import options, render, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import say
from streamer.model.violations import Violation, track_open


def demo(
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Keep the capture, its audit log and its policy here, to try other commands on."
        ),
    ] = None,
    output: options.Format = Output.text,
) -> None:
    """Play an incident recorded on a real control plane. Needs no cluster."""
    from streamer.runtime import demo as incident

    terminal.start_logging(output is Output.jsonl, quiet=True)
    records: list[Violation] = terminal.run(incident.play(save))
    if output is Output.jsonl:
        return terminal.jsonl(records)
    say("A recording from a real control plane, played through the log and the detector. As `streamer run` shows it:")
    say()
    render.records(records, output)
    still_open: dict[str, Violation] = {}
    track_open(still_open, records)
    say("Both taints are back, and kubectl shows a healthy master and a healthy PCI pool.")
    say(f"Still open: {render.tally(list(still_open.values()))}.")
    if save:
        say(
            f"Next: streamer explain {save}/capture.jsonl.gz "
            f"{min(still_open.values(), key=lambda v: v.since).subject} --audit-log {save}/audit.log.gz "
            f"--config {save}/streamer.yaml"
        )
    else:
        say("Next: `streamer check` on your own cluster or dump, or `streamer demo --save demo` to dig into this one.")
