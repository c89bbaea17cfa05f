"""The commands of a running installation: run, watch, detect, deliver, status, doctor."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import options, render, terminal
from streamer.cli.options import DEFAULT_LOG, Output
from streamer.cli.terminal import field, say, styled
from streamer.clock import wall_clock
from streamer.model.text import count
from streamer.model.times import duration, iso, millis

if TYPE_CHECKING:
    from streamer.log.protocol import Role
    from streamer.runtime.config import Config
    from streamer.runtime.status import Status


def _config(path: Path | None, audit_logs: list[Path] | None, sinks: bool) -> "Config":
    from msgspec.structs import replace

    from streamer.runtime.config import load_config

    config = load_config(path, sinks=sinks)
    return replace(config, audit=replace(config.audit, files=(*config.audit.files, *map(str, audit_logs or ()))))


def _serve(
    roles: tuple["Role", ...],
    log: str,
    config: Path | None,
    cluster: str | None,
    listen: str | None,
    output: Output,
    kubeconfig: Path | None = None,
    context: str | None = None,
    audit_logs: list[Path] | None = None,
) -> None:
    from streamer.runtime.roles import Where, serve
    from streamer.tasks import until_signalled

    terminal.start_logging(output is Output.jsonl)
    settings = _config(config, audit_logs, sinks="deliver" in roles)
    show = partial(render.records, output=output) if len(roles) > 1 else None
    terminal.run(until_signalled(serve(roles, Where(log, cluster, kubeconfig, context), settings, listen, show)))


def run(
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    audit_log: options.AuditLogs = None,
    listen: options.Listen = None,
    output: options.Format = Output.text,
) -> None:
    """Watch, detect and deliver in one process, printing each violation as it happens."""
    _serve(("watch", "detect", "deliver"), log, config, cluster, listen, output, kubeconfig, context, audit_log)


def watch(
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    audit_log: options.AuditLogs = None,
    listen: options.Listen = None,
    output: options.Format = Output.text,
) -> None:
    """Write one cluster's changes to the log."""
    _serve(("watch",), log, config, cluster, listen, output, kubeconfig, context, audit_log)


def detect(
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    listen: options.Listen = None,
    output: options.Format = Output.text,
) -> None:
    """Turn the log's changes into violations, for every cluster or for --cluster."""
    _serve(("detect",), log, config, cluster, listen, output)


def deliver(
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    listen: options.Listen = None,
    output: options.Format = Output.text,
) -> None:
    """Send the log's violations to the sinks, for every cluster or for --cluster."""
    _serve(("deliver",), log, config, cluster, listen, output)


def _show_status(found: "Status", patience: float) -> None:
    say(heading=styled(f"Cluster {found.cluster}"))
    age = duration(max(wall_clock() - millis(found.last_tick), 0)) if found.last_tick else ""
    sight = (f"last tick {age} ago" if age else "never ticked") + ("" if found.watched(patience) else ": NOT WATCHED")
    field("watcher", [sight, *(f"blind to {kind}: {why}" for kind, why in found.blind.items())], width=10)
    behind = f"{count(found.detector_lag, 'record')} behind" if found.detector_lag else "up to date"
    field("detector", [behind if found.judged(patience) else f"NOT JUDGED since {found.unjudged_since}"], width=10)
    gaps = [f"{iso(gap.since)} to {iso(gap.time)} {', '.join(gap.kinds)}: {gap.reason}" for gap in found.gaps[-5:]]
    field("gaps", [count(found.gap_count, "gap") if found.gap_count else "none", *gaps], width=10)
    for sink in found.sinks:
        lines = [
            f"{sink.name}: {sink.state}, {count(sink.lag, 'record')} behind, {len(sink.rejected):,} rejected",
            sink.problem,
            *sink.overruns,
        ]
        field(
            "sink",
            lines + [f"rejected {rejection.id}: {rejection.reason}" for rejection in sink.rejected[-5:]],
            width=10,
        )
    field("open", [render.tally(found.open) if found.open else "none"], width=10)
    say()
    render.problems(found.open)


def status(
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """Per cluster: open violations, gaps, and how far behind each sink is."""
    from contextlib import aclosing

    from streamer.log import open_log
    from streamer.model.errors import StreamerError
    from streamer.runtime.recordings import choose_clusters
    from streamer.runtime.status import read_status

    async def work() -> None:
        failures, settings = [], _config(config, None, sinks=False)
        async with aclosing(await open_log(log, settings.log, create=False)) as opened:
            for chosen in await choose_clusters(opened, log, cluster):
                try:
                    found = await read_status(chosen)
                    if output is Output.jsonl:
                        terminal.jsonl([found])
                    else:
                        _show_status(found, settings.unwatched_seconds)
                except StreamerError as error:  # one broken cluster must not hide the rest
                    failures.append(f"Cluster {chosen.name}: {error}")
        if failures:
            raise StreamerError("\n".join(failures))

    terminal.start_logging(output is Output.jsonl)
    terminal.run(work())


def doctor(
    send_test: Annotated[bool, typer.Option("--send-test", help="Send a test record to every sink.")] = False,
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    audit_log: options.AuditLogs = None,
    output: options.Format = Output.text,
) -> None:
    """Check RBAC, the log, the clock, the audit input and the sinks."""
    from streamer.runtime.doctor import examine
    from streamer.runtime.roles import Where

    async def work() -> bool:
        failed = False
        async for found in examine(
            Where(log, cluster, kubeconfig, context), _config(config, audit_log, sinks=True), send_test
        ):
            failed |= found.result == "failed"
            if output is Output.jsonl:
                terminal.jsonl([found])
            else:
                colour = {"ok": "resolved", "note": "info", "failed": "critical"}[found.result]
                say(f"{found.check}: {found.detail}", styled(f"{found.result:<8}", colour))
        return failed

    terminal.start_logging(output is Output.jsonl)
    raise typer.Exit(2 if terminal.run(work()) else 0)
