"""`check`: the violations of one moment."""

import traceback
from typing import TYPE_CHECKING

from streamer.cli import inputs, options, render, terminal
from streamer.cli.options import FailOn, GateOutput
from streamer.cli.terminal import say
from streamer.model.text import count

if TYPE_CHECKING:
    from streamer.engine.scan import Scan
    from streamer.engine.state.cluster import ClusterState
    from streamer.model.snapshot import Snapshot


def check(
    paths: options.Paths = None,
    fail_on: options.Threshold = FailOn.warning,
    at: options.At = None,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.GateFormat = GateOutput.text,
    everything: options.Everything = False,
) -> None:
    """Violations now, in dumps or in the live cluster."""
    from streamer.analysis import idle_policy
    from streamer.engine.scan import scan, state_of
    from streamer.rules import all_rules

    name, snapshot, settings, now, dropped = inputs.present(
        paths, at, config, kubeconfig, context, cluster, locate=output.for_pipeline
    )
    state = state_of(snapshot, settings)
    found = scan(name, all_rules(), state, snapshot, now)
    for error in found.failures.values():
        traceback.print_exception(error)
    if output is GateOutput.jsonl:
        terminal.jsonl(found.violations)
    elif output is GateOutput.text:
        _tell(found, state, snapshot, everything, infos=everything or fail_on is FailOn.info)
    young = f"{count(found.too_young, 'finding')} less than a minute old, which the cluster may yet mend."
    gaps = [f"{young} Check again shortly."] if found.too_young else []
    notes = [*dropped, *idle_policy.exceptions(settings, found.excepted, now)]
    caveats = render.footer(state, snapshot, output, everything, gaps, notes)
    render.conclude("check", found.violations, fail_on, output, snapshot.origins, caveats, paths or ())


def _tell(found: "Scan", state: "ClusterState", snapshot: "Snapshot", everything: bool, infos: bool) -> None:
    from streamer.analysis.policy_text import exception_for

    if found.violations:
        shown = [each for each in found.violations if each.severity != "info" or infos]
        deliberate = [each for each in shown if each.id in found.deliberate and each.severity != "critical"]
        render.problems(
            render.grouped(shown), everything=everything, accept={v.id: exception_for(v, state) for v in deliberate}
        )
        hint = "" if shown == found.violations else " --all shows the infos."
        say(f"{render.tally(found.violations)}.{hint}")
    elif snapshot.unread:
        say("Nothing is wrong in the part that could be read.")
    else:
        say("No violations in what was checked.")
