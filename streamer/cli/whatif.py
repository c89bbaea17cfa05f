"""`whatif`: what a change would break or mend."""

from typing import Annotated

import typer

from streamer.cli import inputs, options, render, terminal
from streamer.cli.options import FailOn, Output
from streamer.cli.terminal import field, say, styled
from streamer.clock import wall_clock
from streamer.model.errors import StreamerError
from streamer.model.text import count, some


def whatif(
    paths: options.Paths = None,
    taint: Annotated[
        list[str] | None, typer.Option(metavar="KEY[=VALUE]:EFFECT[-]", help="As for `kubectl taint`. Repeatable.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE|KEY-", help="As for `kubectl label`. Repeatable.")
    ] = None,
    node: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A node to taint or label. Repeatable.")
    ] = None,
    selector: Annotated[
        str | None, typer.Option("-l", "--selector", metavar="LABELS", help="The nodes to taint or label.")
    ] = None,
    masters_schedulable: Annotated[
        str | None, typer.Option(metavar="true|false", help="OpenShift's mastersSchedulable.")
    ] = None,
    default_node_selector: Annotated[
        str | None, typer.Option(metavar="KEY=VALUE,...", help="OpenShift's defaultNodeSelector.")
    ] = None,
    manifest: Annotated[
        list[str] | None,
        typer.Option("-f", "--manifest", metavar="PATH", help="Objects to add or replace. Repeatable."),
    ] = None,
    fail_on: options.Threshold = FailOn.warning,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
    everything: options.Everything = False,
) -> None:
    """What a taint, label, policy or manifest would break or mend."""
    from streamer.analysis.proposals import Proposal
    from streamer.analysis.whatif import forecast
    from streamer.engine.scan import state_of
    from streamer.rules import all_rules
    from streamer.sources.dumps import read_dumps

    if not (taint or label or manifest) and masters_schedulable is None and default_node_selector is None:
        raise StreamerError(
            "Propose a change, with --taint, --label, --masters-schedulable, --default-node-selector or --manifest."
        )
    if masters_schedulable not in (None, "true", "false"):
        raise StreamerError("--masters-schedulable takes true or false.")
    manifests = read_dumps(manifest) if manifest else None
    if manifests and manifests.incomplete:
        raise StreamerError(f"{manifests.unread[0]}.")
    proposal = Proposal(
        node or (),
        selector,
        taint or (),
        label or (),
        None if masters_schedulable is None else masters_schedulable == "true",
        default_node_selector,
        list(manifests.objects.values()) if manifests else (),
    )
    name, snapshot, settings = inputs.present(paths, config, kubeconfig, context, cluster)
    result = forecast(name, all_rules(), snapshot, proposal, settings, wall_clock())
    if output is Output.jsonl:
        terminal.jsonl([*result.opened, *result.resolved, *result.coverage, *result.evictions])
    else:
        for verb, violations in (("open", result.opened), ("resolve", result.resolved)):
            say(heading=styled(f"It would {verb} {render.tally(violations) if violations else 'no violation'}."))
            say()
            render.problems(violations, fixes=False, everything=everything)
        for change in result.coverage:
            say(heading=styled(f"DaemonSet {change.namespace}/{change.name}"))
            field("gains", [some(change.gained)])
            field("loses", render.folded(change.lost))
        if result.evictions:
            say(heading=styled(f"It would evict {count(len(result.evictions), 'pod')}."))
            field(
                "",
                [
                    f"{e.namespace}/{e.name} from {e.node}{f' after {e.after_seconds} s' * bool(e.after_seconds)}"
                    for e in result.evictions[:20]
                ],
                width=0,
            )
            field("", ["… and more (-o jsonl lists them all)"] * (len(result.evictions) > 20), width=0)
        if result.coverage or result.evictions:
            say()
    render.footer(state_of(snapshot, settings), snapshot, output)
    inputs.exit_by(result.opened, fail_on)
