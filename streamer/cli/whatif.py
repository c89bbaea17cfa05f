"""`whatif`: what a change would break or mend."""

from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import inputs, options, render, terminal
from streamer.cli.options import FailOn, GateOutput
from streamer.cli.terminal import field, say, styled
from streamer.model.errors import StreamerError
from streamer.model.text import count, first, some

if TYPE_CHECKING:
    from streamer.analysis.whatif import Eviction, Forecast

_EVICTIONS_SHOWN = 20
_NOT_MODELLED = (
    "Capacity, disruption budgets, volumes and affinity between pods are not modelled: a pod that fits may still wait."
)


def whatif(
    paths: options.Paths = None,
    taint: Annotated[
        list[str] | None, typer.Option(metavar="KEY[=VALUE]:EFFECT[-]", help="As for `kubectl taint`. Repeatable.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE|KEY-", help="As for `kubectl label`. Repeatable.")
    ] = None,
    node: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A node to taint, label or drain. Repeatable.")
    ] = None,
    selector: Annotated[
        str | None, typer.Option("-l", "--selector", metavar="LABELS", help="The nodes to taint, label or drain.")
    ] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Evict the ordinary pods of those nodes.")] = False,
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
    fail_on: options.Threshold = FailOn.warning,
    at: options.At = None,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.GateFormat = GateOutput.text,
    everything: options.Everything = False,
) -> None:
    """What a taint, label, drain, policy or manifest would break or mend."""
    from streamer.analysis.whatif import forecast
    from streamer.analysis.whatif.proposals import Proposal
    from streamer.model.snapshot import Manifests
    from streamer.rules import all_rules
    from streamer.sources.manifests import read_manifests

    if not (taint or label or manifest or drain) and masters_schedulable is None and default_node_selector is None:
        raise StreamerError(
            "Propose a change, with --taint, --label, --drain, --masters-schedulable, --default-node-selector or "
            "--manifest."
        )
    if masters_schedulable not in (None, "true", "false"):
        raise StreamerError("--masters-schedulable takes true or false.")
    if "-" in (manifest or ()) and "-" in (paths or ()):
        raise StreamerError("Standard input can hold the dump or the manifests, but not both.")
    manifests = read_manifests(manifest, namespace) if manifest else Manifests()
    schedulable = None if masters_schedulable is None else masters_schedulable == "true"
    proposal = Proposal(
        node or (), selector, taint or (), label or (), schedulable, default_node_selector, manifests, drain
    )
    needed = ["Pod"] if drain else []
    name, snapshot, settings, now = inputs.present(paths, at, config, kubeconfig, context, cluster, *needed)
    result = forecast(name, all_rules(), snapshot, proposal, settings, now)
    if output is GateOutput.jsonl:
        terminal.jsonl([*result.opened, *result.resolved, *result.coverage, *result.evictions])
    elif output is GateOutput.text:
        _tell(result, everything)
    skipped = some((f"{number:,} {kind}" for kind, number in manifests.skipped.items()), 20)
    limits = [_NOT_MODELLED] if drain or result.evictions else []
    if skipped:
        limits.append(f"Skipped, as having no bearing on placement: {skipped}.")
    caveats = render.footer(result.before, snapshot, output, limits)
    render.conclude("whatif", result.opened, fail_on, output, manifests.origins, caveats)


def _fate(eviction: "Eviction") -> str:
    delay = f" after {eviction.after_seconds} s" if eviction.after_seconds else ""
    returns = "is made again there" if eviction.workload.startswith("DaemonSet/") else "fits elsewhere"
    fate = returns if eviction.returns else "has nowhere to go" if eviction.workload else "is lost"
    return f"{eviction.namespace}/{eviction.name} leaves {eviction.node}{delay}, and {fate}"


def _tell(result: "Forecast", everything: bool) -> None:
    for verb, violations in (("open", result.opened), ("resolve", result.resolved)):
        say(heading=styled(f"It would {verb} {render.tally(violations) if violations else 'no violation'}."))
        say()
        render.problems(render.grouped(violations), fixes=False, everything=everything)
    for change in result.coverage:
        say(heading=styled(f"DaemonSet {change.namespace}/{change.name}"))
        field("gains", [some(change.gained)])
        field("loses", render.folded(change.lost))
    if result.evictions:
        say(heading=styled(f"It would evict {count(len(result.evictions), 'pod')}."))
        fates = [_fate(each) for each in sorted(result.evictions, key=lambda each: each.returns)]
        field("", first(fates, None if everything else _EVICTIONS_SHOWN, "more (--all lists them)"), width=0)
    if result.coverage or result.evictions:
        say()
