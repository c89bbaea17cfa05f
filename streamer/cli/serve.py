"""`serve`: the console, by itself or beside `run`."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import inputs, options, terminal
from streamer.cli.options import Output
from streamer.model.errors import StreamerError

_BESIDE = "STREAMER_CONSOLE_OF"  # the process that a console was started by, and ends with


async def _until_orphaned() -> None:
    while os.environ.get(_BESIDE, str(os.getppid())) == str(os.getppid()):
        await asyncio.sleep(0.5)
    raise typer.Exit


async def console(source: inputs.Source, clusters: Sequence[str], address: str, audit_paths: list[Path] | None) -> None:
    import structlog

    from streamer.log import open_log
    from streamer.log.protocol import LogUnavailable
    from streamer.query.changes.audit_files import AuditLogs
    from streamer.query.live.fleet import Fleet
    from streamer.query.recording.open_source import choose_clusters, file_source
    from streamer.query.recording.sorts_of_source import is_log
    from streamer.tasks import forever
    from streamer.web.console import serving

    config = source.config
    location = source.location
    fleet = Fleet(
        source.engine, config.unwatched_seconds, AuditLogs(audit_paths, terminal.warn_once) if audit_paths else None
    )
    server = serving(fleet, address, config)
    opened = partial(open_log, location, config.log, create=False)
    async with AsyncExitStack() as stack:
        if live := is_log(location):
            async with aclosing(await opened()) as log:
                # Beside `run`, or on an empty log, the cluster may be about to appear.
                with suppress(LogUnavailable):
                    if clusters and _BESIDE not in os.environ and await log.clusters():
                        await choose_clusters(log, location, clusters)
        elif location == "-" or (Path(location).exists() and not Path(location).is_file()):
            raise StreamerError("The console reads its SOURCE more than once, so that must be a plain file or a log.")
        else:
            await fleet.load(file_source(location, clusters, terminal.warn_once))
        await stack.enter_async_context(server)
        if _BESIDE in os.environ:
            os.nice(10)  # only now, or on a busy machine it would take minutes to start
        structlog.get_logger().info("serving", console=f"{'https' if config.web.tls else 'http'}://{address}")
        await forever(_until_orphaned(), *([fleet.follow(opened, clusters, config.log.retention)] if live else []))


def serve(
    source: options.Source = None,
    web: Annotated[str, typer.Option("--web", metavar="HOST:PORT", help="Where to listen.")] = "127.0.0.1:8080",
    audit_log: options.AuditLogs = None,
    config: options.ConfigFile = None,
    cluster: options.Clusters = None,
    output: options.Format = Output.text,
) -> None:
    """A web console and JSON API."""
    from streamer.config import Config
    from streamer.config.reloading import LiveConfig
    from streamer.tasks import forever, until, until_signalled
    from streamer.web.access import Access

    terminal.start_logging(output is Output.jsonl)
    chosen = inputs.Source(source, None, cluster, None, None)

    def load() -> Config:
        loaded = inputs.Source(source, config, cluster, None, None, "web").config
        Access(web, loaded)  # a new file must not open the console to everybody
        return loaded

    async def keep_serving(live: LiveConfig) -> None:
        while True:
            chosen.config = live.current
            await until(live.changed(), console(chosen, cluster or (), web, audit_log))

    live = LiveConfig(config, load)
    terminal.run(until_signalled(forever(keep_serving(live), live.follow())))


async def beside(log: str, address: str, config: Path | None, cluster: str | None, output: Output) -> None:
    """Runs the console in a process of its own, at a lower priority, so that no reader can delay detection."""
    import structlog

    given = {"web": address, "output": output, "config": config, "cluster": cluster}
    flags = [f"--{name}={value}" for name, value in given.items() if value]
    environment = os.environ | {_BESIDE: str(os.getpid())}
    first = True
    while True:
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", "streamer", "serve", *flags, "--", log, env=environment
        )
        try:
            status = await child.wait()
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if status == 2 and first:
            raise typer.Exit(2)  # it has said why
        structlog.get_logger().error("the console ended; starting it again", status=status)
        first = False
        await asyncio.sleep(2)
