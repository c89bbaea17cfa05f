"""`check`: the violations of one moment."""

from typing import TYPE_CHECKING

from streamer.cli import inputs, options, render, terminal
from streamer.cli.options import FailOn, Output
from streamer.cli.terminal import say
from streamer.clock import wall_clock
from streamer.model.text import count

if TYPE_CHECKING:
    pass


def check(
    paths: options.Paths = None,
    fail_on: options.Threshold = FailOn.warning,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """Violations now, in dumps or in the live cluster."""
    from streamer.config import load_config
    from streamer.engine.scan import scan, state_of
    from streamer.rules import all_rules

    settings = load_config(config)
    snapshot = inputs.snapshot(paths, kubeconfig, context)
    inputs.require(snapshot, paths, "Node")
    state = state_of(snapshot, settings)
    violations, too_young = scan(cluster or "default", all_rules(), state, snapshot, wall_clock())
    if output is Output.jsonl:
        terminal.jsonl(violations)
    elif violations:
        render.problems(violations)
        say(f"{render.tally(violations)}.")
    else:
        say(
            "Nothing is wrong in the part that could be read."
            if snapshot.unread
            else "No violations in what was checked."
        )
    young = (
        f"{count(too_young, 'finding')} less than a minute old, which the cluster may yet mend. Check again shortly."
    )
    render.footer(state, snapshot, output, [young] * bool(too_young))
    inputs.exit_by(violations, fail_on)
