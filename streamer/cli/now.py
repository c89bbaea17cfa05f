"""The commands that look at one moment: check, coverage, whatif; and rules."""

import gc
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import options, render, terminal
from streamer.cli.options import FailOn, Output
from streamer.cli.terminal import field, say, styled
from streamer.clock import wall_clock
from streamer.model.errors import StreamerError
from streamer.model.text import count, some
from streamer.model.violations import RANK, UNWATCHED, Violation

if TYPE_CHECKING:
    from streamer.engine.state import ClusterState
    from streamer.model.snapshot import Snapshot


def _snapshot(paths: list[str] | None, kubeconfig: Path | None, context: str | None) -> "Snapshot":
    gc.disable()  # a short run that only builds up has nothing to collect
    with terminal.progress() as progress:
        if paths:
            from streamer.sources.dumps import read_dumps

            return read_dumps(paths, progress)
        from streamer.sources.kube.live import read_cluster
        from streamer.sources.kube.server import ApiServer

        return terminal.run(read_cluster(ApiServer(kubeconfig, context), progress))


def _require(snapshot: "Snapshot", paths: list[str] | None, *kinds: str) -> None:
    from streamer.sources.dumps import HOW_TO_DUMP

    if missing := [kind for kind in kinds if kind not in snapshot.kinds]:
        reasons = "".join(f" {reason}." for reason in snapshot.unread[:3])
        source = ", ".join(paths) if paths else "the cluster"
        raise StreamerError(
            f"No {' or '.join(missing)} was read from {source}, so there is nothing to judge by.{reasons} "
            f"{HOW_TO_DUMP if paths else ''}"
        )


def _limits(state: "ClusterState", snapshot: "Snapshot", output: Output, more: Iterable[str] = ()) -> None:
    from streamer.forensics import extent

    gaps = [*extent.not_checked(state, snapshot), *more]
    if output is Output.jsonl:
        for line in gaps:
            terminal.warn(line)
    else:
        field("checked", extent.checked(state, snapshot), width=13)
        field("not checked", gaps, width=13)


def _exit(violations: Iterable[Violation], fail_on: FailOn) -> None:
    least = {str(severity): rank for severity, rank in RANK.items()}.get(fail_on, len(RANK))
    raise typer.Exit(any(RANK[violation.severity] >= least for violation in violations))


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
    from streamer.engine.scan import scan, state_of
    from streamer.forensics.extent import rules_run
    from streamer.runtime.config import load_config

    settings = load_config(config, sinks=False)
    snapshot = _snapshot(paths, kubeconfig, context)
    state = state_of(snapshot, settings)
    if not rules_run(state, snapshot):
        _require(snapshot, paths, "Node")
    violations, too_young = scan(cluster or "default", state, snapshot, wall_clock())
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
    _limits(state, snapshot, output, [young] * bool(too_young))
    _exit(violations, fail_on)


def coverage(
    paths: options.Paths = None,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """Each DaemonSet against each node, with the reason for every exclusion."""
    from streamer.engine.scan import state_of
    from streamer.forensics.coverage import coverage as rows
    from streamer.runtime.config import load_config

    settings = load_config(config, sinks=False)
    snapshot = _snapshot(paths, kubeconfig, context)
    _require(snapshot, paths, "Node", "DaemonSet")
    state = state_of(snapshot, settings)
    for reason in snapshot.unread:
        terminal.warn(reason)
    for row in rows(state):
        if output is Output.jsonl:
            terminal.jsonl([row])
            continue
        share = f"{len(row.eligible):,} of {count(len(state.nodes), 'node')}"
        say("", f"{styled(f'{row.namespace}/{row.name}')}  {styled(share, None if row.eligible else 'warning')}")
        field("yes", [some(row.eligible, 4)])
        field("no", _folded(row.excluded))
        field("note", filter(None, [row.caveat]))
    if not state.objects["DaemonSet"] and output is Output.text:
        say("There are no DaemonSets.")


def _folded(reasons: dict[str, str]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for node, reason in reasons.items():
        alike.setdefault(reason, []).append(node)
    return [f"{some(nodes, 4)}: {reason}" for reason, nodes in alike.items()]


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
) -> None:
    """What a taint, label, policy or manifest would break or mend."""
    from streamer.engine.scan import state_of
    from streamer.forensics.proposals import Proposal
    from streamer.forensics.whatif import forecast
    from streamer.runtime.config import load_config
    from streamer.sources.dumps import read_dumps

    if not (taint or label or manifest) and masters_schedulable is None and default_node_selector is None:
        raise StreamerError(
            "Propose a change, with --taint, --label, --masters-schedulable, --default-node-selector or --manifest."
        )
    if masters_schedulable not in (None, "true", "false"):
        raise StreamerError("--masters-schedulable takes true or false.")
    settings = load_config(config, sinks=False)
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
    snapshot = _snapshot(paths, kubeconfig, context)
    _require(snapshot, paths, "Node")
    result = forecast(cluster or "default", snapshot, proposal, settings, wall_clock())
    if output is Output.jsonl:
        terminal.jsonl([*result.opened, *result.resolved, *result.coverage, *result.evictions])
    else:
        for verb, violations in (("open", result.opened), ("resolve", result.resolved)):
            say(heading=styled(f"It would {verb} {render.tally(violations) if violations else 'no violation'}."))
            say()
            render.problems(violations, fixes=False)
        for change in result.coverage:
            say(heading=styled(f"DaemonSet {change.namespace}/{change.name}"))
            field("gains", [some(change.gained)])
            field("loses", _folded(change.lost))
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
    _limits(state_of(snapshot, settings), snapshot, output)
    _exit(result.opened, fail_on)


def rules(
    rule: Annotated[str | None, typer.Argument(metavar="[RULE]", help="Show this rule's manual page.")] = None,
    config: options.ConfigFile = None,
    output: options.Format = Output.text,
) -> None:
    """The catalogue of rules."""
    from streamer.model.settings import RuleSettings
    from streamer.rules import all_rules
    from streamer.runtime.config import did_you_mean, load_config

    known, settings = all_rules(), load_config(config, sinks=False)
    if rule == UNWATCHED:
        from streamer.runtime.unwatched import RULE

        known = {rule: RULE}
    if rule is not None and rule not in known:
        raise StreamerError(f"There is no rule {rule}{did_you_mean(rule, list(known))}. `streamer rules` lists them.")
    for entry in [known[rule]] if rule else known.values():
        enabled = settings.rules.get(entry.name, RuleSettings()).enabled
        if output is Output.jsonl:
            terminal.jsonl([{"rule": entry.name, "enabled": enabled, "summary": entry.summary, "manual": entry.manual}])
        elif rule:
            typer.echo(f"{styled(entry.name)}\n\n{entry.manual}")
        else:
            say(entry.summary + " (off)" * (not enabled), styled(f"{entry.name:<33}"))
