"""`check`: the violations of one moment."""

from streamer.cli import inputs, options, render, terminal
from streamer.cli.options import FailOn, Output
from streamer.cli.terminal import say
from streamer.clock import wall_clock
from streamer.model.text import count


def check(
    paths: options.Paths = None,
    fail_on: options.Threshold = FailOn.warning,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
    everything: options.Everything = False,
) -> None:
    """Violations now, in dumps or in the live cluster."""
    from streamer.analysis import checked
    from streamer.analysis.policy_text import exception_for
    from streamer.engine.scan import scan, state_of
    from streamer.rules import all_rules

    name, snapshot, settings = inputs.present(paths, config, kubeconfig, context, cluster)
    state, now = state_of(snapshot, settings), wall_clock()
    found = scan(name, all_rules(), state, snapshot, now)
    shown = [each for each in found.violations if each.severity != "info" or everything or fail_on is FailOn.info]
    if output is Output.jsonl:
        terminal.jsonl(found.violations)
    elif found.violations:
        deliberate = [each for each in shown if each.id in found.deliberate and each.severity != "critical"]
        render.problems(shown, everything=everything, accept={v.id: exception_for(v, state) for v in deliberate})
        say(f"{render.tally(found.violations)}.{' --all shows the infos.' * (shown != found.violations)}")
    elif snapshot.unread:
        say("Nothing is wrong in the part that could be read.")
    else:
        say("No violations in what was checked.")
    young = f"{count(found.too_young, 'finding')} less than a minute old, which the cluster may yet mend."
    gaps = [f"{young} Check again shortly."] * bool(found.too_young)
    render.footer(state, snapshot, output, gaps, checked.exceptions(settings, found.excepted, now))
    inputs.exit_by(found.violations, fail_on)
