"""The commands that run until they are stopped: run, watch, detect and deliver."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import options, render, terminal
from streamer.cli.options import DEFAULT_LOG, Output
from streamer.cli.serve import beside

if TYPE_CHECKING:
    from streamer.config import Config, Use
    from streamer.log.protocol import Role


_USES: dict["Role", "Use"] = {"watch": "watching", "detect": "log", "deliver": "sending"}


def running_config(path: Path | None, audit_logs: list[Path] | None, *uses: "Use") -> "Config":
    from msgspec.structs import replace

    from streamer.config import load_config

    config = load_config(path, "log", *uses)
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
    *,
    standby: bool = False,
    web: str | None = None,
) -> None:
    terminal.dump_stacks_if_silent()
    from streamer.config.reloading import LiveConfig
    from streamer.runtime.roles import Where, serve
    from streamer.tasks import until_signalled

    terminal.start_logging(output is Output.jsonl)

    def load() -> "Config":
        settings = running_config(config, audit_logs, *(_USES[role] for role in roles), *(("web",) if web else ()))
        if roles == ("deliver",) and not settings.heartbeat:
            settings.require_sinks()
        if web:
            from streamer.web.access import Access

            Access(web, settings)  # it refuses an open address before anything has started
        return settings

    live = LiveConfig(config, load)
    show = partial(render.records, output=output) if len(roles) > 1 else None
    where = Where(log, cluster, kubeconfig, context, standby)
    console = partial(beside, log, web, config, cluster, output) if web else None
    terminal.run(until_signalled(serve(roles, where, live, listen, show, console)))


def run(
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    audit_log: options.AuditLogs = None,
    listen: options.Listen = None,
    web: options.Web = None,
    output: options.Format = Output.text,
) -> None:
    """Watch, detect and deliver in one process, printing each violation as it happens."""
    _serve(
        ("watch", "detect", "deliver"), log, config, cluster, listen, output, kubeconfig, context, audit_log, web=web
    )


def watch(
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    audit_log: options.AuditLogs = None,
    listen: options.Listen = None,
    standby: Annotated[
        bool, typer.Option("--standby", help="Wait while another watcher is alive, then take over.")
    ] = False,
    output: options.Format = Output.text,
) -> None:
    """Write one cluster's changes to the log."""
    _serve(("watch",), log, config, cluster, listen, output, kubeconfig, context, audit_log, standby=standby)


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
