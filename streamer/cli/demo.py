"""`demo`: a recorded incident, played through the log and the detector."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import explain, inputs, options, render, serve, terminal, why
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
    web: options.Web = None,
    config: options.ConfigFile = None,
    output: options.Format = Output.text,
) -> None:
    """Play an incident recorded on a real control plane. Needs no cluster."""
    from streamer.runtime import demo as incident

    terminal.start_logging(output is Output.jsonl, quiet=True)
    records: list[Violation] = terminal.run(incident.play(save))
    if output is Output.jsonl:
        terminal.jsonl(records)
    else:
        _tell(records, save)
    if web:
        _show(web, config, output)


def _show(address: str, config: Path | None, output: Output) -> None:
    from msgspec.structs import replace

    from streamer.config import load_config
    from streamer.runtime.demo import BUNDLED
    from streamer.tasks import until_signalled

    source = inputs.Source(str(BUNDLED / "capture.jsonl.gz"), BUNDLED / "streamer.yaml", None, None, None)
    source.config = replace(source.config, web=load_config(config, "web").web)
    terminal.start_logging(output is Output.jsonl)
    terminal.run(until_signalled(serve.console(source, (), address, [BUNDLED / "audit.log.gz"])))


def _tell_why() -> None:
    from streamer.analysis.why import waiting_pods
    from streamer.engine.scan import state_of
    from streamer.runtime.demo import BUNDLED

    say("In another cluster a database is Pending, and no taint is to blame. As `streamer why` explains it:")
    say()
    found = inputs.present([str(BUNDLED / "stuck.json.gz")], None, None, None, None, None)
    why.tell(waiting_pods(state_of(found.snapshot, found.settings)), everything=False)


def _tell_who_took_it() -> None:
    from streamer.query.story.explain import explain as story_of
    from streamer.runtime.demo import BUNDLED

    say("In a third cluster a pod has gone, and nobody knows who took it. As `streamer explain deploy/cart` tells it:")
    say()
    source = inputs.Source(str(BUNDLED / "gone.jsonl.gz"), None, None, None, None)
    target = "Deployment/shop/cart"
    explain.tell(story_of(terminal.run(explain.read_past(source, target, [BUNDLED / "gone-audit.log.gz"])), target))
    say()


def _tell(records: list[Violation], save: Path | None) -> None:
    say("A recording from a real control plane, played through the log and the detector. As `streamer run` shows it:")
    say()
    render.records(records, Output.text)
    still_open: dict[str, Violation] = {}
    track_open(still_open, records)
    say("Both taints are back, and kubectl shows a healthy master and a healthy PCI pool.")
    say(f"Still open: {render.tally(list(still_open.values()))}.")
    say()
    _tell_why()
    _tell_who_took_it()
    if save:
        say(
            f"Next: streamer explain {save}/capture.jsonl.gz "
            f"{min(still_open.values(), key=lambda v: v.since).subject} --audit-log {save}/audit.log.gz "
            f"--config {save}/streamer.yaml"
        )
    else:
        say("Next: `streamer check` on your own cluster, or `streamer demo --web 127.0.0.1:8080` for the console.")
