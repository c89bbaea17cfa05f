"""`whatif`: what a change would break or mend."""

from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import forecasts, inputs, options, render, terminal
from streamer.cli.options import FailOn, GateOutput
from streamer.model.errors import StreamerError
from streamer.model.text import some

if TYPE_CHECKING:
    from streamer.model.snapshot import Manifests


def whatif(
    paths: options.Paths = None,
    taint: Annotated[
        list[str] | None, typer.Option(metavar="KEY[=VALUE]:EFFECT[-]", help="As for `kubectl taint`. Repeatable.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE|KEY-", help="As for `kubectl label`. Repeatable.")
    ] = None,
    node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A node to change. Repeatable.")] = None,
    selector: Annotated[
        str | None, typer.Option("-l", "--selector", metavar="LABELS", help="The nodes to change.")
    ] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Drain those nodes, as `kubectl drain` does.")] = False,
    lose: Annotated[bool, typer.Option("--lose", help="Those nodes die.")] = False,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Drain the nodes a batch at a time, and bring each batch back.")
    ] = False,
    max_unavailable: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The batch of --upgrade (default: 1, or OpenShift's).")
    ] = None,
    each: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Try the change once for each value of this node label.")
    ] = None,
    masters_schedulable: Annotated[
        str | None, typer.Option(metavar="true|false", help="OpenShift's mastersSchedulable.")
    ] = None,
    default_node_selector: Annotated[
        str | None, typer.Option(metavar="KEY=VALUE,...", help="OpenShift's defaultNodeSelector.")
    ] = None,
    manifest: Annotated[
        list[str] | None,
        typer.Option(
            "-f", "--manifest", metavar="PATH", help="Objects to add or replace: a file, a folder, or -. Repeatable."
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("-n", "--namespace", metavar="NAME", help="For manifests that name none.")
    ] = None,
    server_dry_run: Annotated[
        bool, typer.Option("--server-dry-run", help="Ask the API server's admission about each new pod of -f.")
    ] = False,
    fail_on: options.Threshold = FailOn.warning,
    at: options.At = None,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.GateFormat = GateOutput.text,
    everything: options.Everything = False,
) -> None:
    """What an upgrade, a drain, a lost zone, a taint, a label or a manifest would break or mend."""
    from streamer.analysis.whatif import WhatIf
    from streamer.analysis.whatif.proposals import Proposal
    from streamer.model.snapshot import Manifests
    from streamer.rules import all_rules
    from streamer.sources.manifests import read_manifests

    if (
        not (taint or label or manifest or drain or lose or upgrade)
        and masters_schedulable is None
        and default_node_selector is None
    ):
        raise StreamerError(
            "Propose a change, with --taint, --label, --drain, --lose, --upgrade, --masters-schedulable, "
            "--default-node-selector or --manifest."
        )
    if drain + lose + upgrade > 1:
        raise StreamerError("Give only one of --drain, --lose and --upgrade.")
    if (each and upgrade) or (max_unavailable and not upgrade):
        raise StreamerError("--upgrade takes --max-unavailable, and no --each.")
    if each and not (taint or label or drain or lose):
        raise StreamerError("--each needs a change to nodes: --drain, --lose, --taint or --label.")
    if (node or selector) and not (taint or label or drain or lose or upgrade):
        raise StreamerError("--node and --selector need --drain, --lose, --upgrade, --taint or --label.")
    if masters_schedulable not in (None, "true", "false"):
        raise StreamerError("--masters-schedulable takes true or false.")
    if "-" in (manifest or ()) and "-" in (paths or ()):
        raise StreamerError("Standard input can hold the dump or the manifests, but not both.")
    if server_dry_run and (paths or at or not manifest):
        raise StreamerError("--server-dry-run needs -f and the live cluster, so give no dump and no --at.")
    manifests = read_manifests(manifest, namespace) if manifest else Manifests()
    if server_dry_run:
        from streamer.sources.kube.dry_run import try_pods
        from streamer.sources.kube.server import ApiServer

        manifests.tried = terminal.run(try_pods(ApiServer(kubeconfig, context), manifests))
    schedulable = None if masters_schedulable is None else masters_schedulable == "true"
    proposal = Proposal(
        nodes=node or (),
        selector=selector,
        taints=taint or (),
        labels=label or (),
        masters_schedulable=schedulable,
        default_selector=default_node_selector,
        manifests=manifests,
        drain=drain,
        lose=lose,
        upgrade=upgrade,
        max_unavailable=max_unavailable,
    )
    needed = ["Pod"] if drain or lose or upgrade else []
    name, snapshot, settings, now, _ = inputs.present(paths, at, config, kubeconfig, context, cluster, *needed)
    with terminal.progress("") as progress:
        trying = WhatIf(name, all_rules(), snapshot, settings, now, progress)
        trials = list(trying.each(each, proposal)) if each else []
        results = [trial.forecast for trial in trials if trial.forecast] if each else [trying.forecast(proposal)]
    opened = list({(v.id, v.severity): v for result in reversed(results) for v in result.opened}.values())
    if output is GateOutput.jsonl:
        terminal.jsonl([*opened, *(trial.row() for trial in trials)] if each else results[0].rows())
    elif output is GateOutput.text and each:
        forecasts.table(each, trials, everything)
    elif output is GateOutput.text:
        forecasts.tell(results[0], everything)
    caveats = render.footer(trying.before, snapshot, output, everything, _not_judged(manifests))
    render.conclude("whatif", opened, fail_on, output, manifests.origins, caveats, [*(manifest or ()), *(paths or ())])


def _not_judged(manifests: "Manifests") -> list[str]:
    lines = [
        f"{kind} holds {' and '.join(sorted(keys))}, and was not judged: only its operator knows which pods that makes."
        for kind, keys in sorted(manifests.placement_keys.items())
    ]
    others = [
        f"{number:,} {kind}" for kind, number in manifests.not_judged.items() if kind not in manifests.placement_keys
    ]
    return [*lines, f"Not judged: {some(others, 20)}."] if others else lines
