"""Starts the roles of one process: `watch`, `detect`, `deliver`, or all three as `run`."""

import asyncio
import gc
import re
from collections.abc import Callable, Collection, Coroutine
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from streamer.log import is_kafka, open_log
from streamer.log.protocol import ClusterLog, Log, LogUnavailable, Overrun, Reader, Role, Work
from streamer.model.violations import Violation
from streamer.service import health, stored
from streamer.service.config import Config
from streamer.service.detect import detect
from streamer.service.tasks import together

Show = Callable[[list[Violation]], None]


@dataclass(frozen=True)
class Where:
    log: str
    cluster: str | None = None
    kubeconfig: Path | None = None
    context: str | None = None

    def name(self, context: str | None) -> str:
        return self.cluster or re.sub(r"[^A-Za-z0-9]+", "-", context or "")[-100:].strip("-") or "default"


async def cluster_name(log: Log, where: Where, context: str | None) -> str:
    """The one given; else the one that an embedded log already holds; else the kubeconfig context's, made to fit."""
    held = [] if is_kafka(where.log) else await log.clusters()
    return held[0] if held and not where.cluster else where.name(context)


def _minding(role: Role, work: Work) -> Work:
    served = set[str]()

    async def minded(cluster: ClusterLog) -> None:
        if cluster.name in served:
            gc.collect()  # or the old copy of the cluster would stay beside the new one
        served.add(cluster.name)
        health.STOPPED.labels(cluster.name, role).set(0)
        try:
            await work(cluster)
        except Exception as error:
            health.STOPPED.labels(cluster.name, role).set(not isinstance(error, LogUnavailable))
            raise

    return minded


async def _follow_violations(cluster: ClusterLog, position: int, show: Show) -> None:
    """From the log, not from the detector: what is shown has been committed, whichever process found it."""

    async def show_next(reader: Reader, wait: float) -> None:
        with suppress(Overrun):
            show([found for entry in await reader.read(wait) if (found := stored.violation_of(entry, cluster.name))])

    while True:
        try:
            async with cluster.reader({"violations": position}) as reader:
                try:
                    while True:
                        await show_next(reader, 1)
                        position = reader.positions["violations"]
                except asyncio.CancelledError:
                    with suppress(LogUnavailable):
                        await show_next(reader, 0.1)
                    raise
        except LogUnavailable:
            await asyncio.sleep(1)


async def serve(
    roles: Collection[Role], where: Where, config: Config, listen: str | None, show: Show | None = None
) -> None:
    if list(roles) == ["deliver"]:
        config.require_sinks()
    async with AsyncExitStack() as stack:
        starting = stack.enter_context(health.pulse("start"))
        if listen:
            await stack.enter_async_context(health.serve(listen))
        sinks = []
        if "deliver" in roles and config.sinks:
            from streamer.service.deliver import deliver, open_sinks

            sinks = await stack.enter_async_context(open_sinks(config))
        if "watch" in roles:
            from streamer.service.watch import WatchRole
            from streamer.sources.api import ApiServer

            server = ApiServer(where.kubeconfig, where.context)
            cluster_uid = await server.preflight()
        log = await stack.enter_async_context(aclosing(await open_log(where.log, config.log, create=True)))
        only, watching = where.cluster, asyncio.Event()
        work: list[Coroutine[Any, Any, None]] = []

        async def share(role: Role, do: Work) -> None:
            # Not before the watcher has been let in: the log may turn out to be another cluster's.
            await watching.wait()
            await log.share(role, only, _minding(role, do))

        if "watch" in roles:
            cluster = log.cluster(only := await cluster_name(log, where, server.context))
            await cluster.prepare()
            if show:
                work.append(_follow_violations(cluster, (await cluster.bounds("violations"))[1], show))
            work.append(WatchRole(cluster, server, cluster_uid, config, watching.set).run())
        else:
            watching.set()
        if "detect" in roles:
            work.append(share("detect", partial(detect, settings=config)))
        if sinks:
            work.append(share("deliver", partial(deliver, sinks=sinks, config=config)))
        starting.end()
        gc.freeze()  # spares every later collection a walk over the imported modules
        await together(*work)
