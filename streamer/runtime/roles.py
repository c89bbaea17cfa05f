"""Starts the roles of one process: `watch`, `detect`, `deliver`, or all three as `run`."""

import asyncio
import gc
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamer.config.reloading import LiveConfig
from streamer.log import is_kafka, stored
from streamer.log.protocol import ClusterLog, Log, LogUnavailable, Overrun, Reader, Role, SoleMember, Topic
from streamer.model.text import name_from
from streamer.model.violations import Violation
from streamer.rules import all_rules
from streamer.runtime import metrics
from streamer.runtime.detect import DetectJob
from streamer.runtime.log_outage import open_once_there_is_room
from streamer.runtime.supervisor import Progress, Supervisor
from streamer.tasks import Work, forever, waiting

if TYPE_CHECKING:
    from streamer.runtime.deliver import DeliverJob
    from streamer.runtime.outputs import Outputs

Show = Callable[[list[Violation]], None]


@dataclass(frozen=True)
class Where:
    log: str
    cluster: str | None = None
    kubeconfig: Path | None = None
    context: str | None = None
    standby: bool = False

    def name(self, context: str | None) -> str:
        return self.cluster or name_from(context)


async def cluster_name(log: Log, where: Where, context: str | None) -> str:
    """Picks the name that was given, or else the embedded log's, or else the kubeconfig context's, made to fit."""
    held = [] if is_kafka(where.log) else await log.clusters()
    return held[0] if held and not where.cluster else where.name(context)


class ShowJob:
    """Prints from the log, not from the detector: what is shown has been committed, whichever process found it."""

    topics: tuple[Topic, ...] = ("violations",)

    def __init__(self, show: Show, identity: str, position: int) -> None:
        self._show = show
        self._identity = identity
        self._position = position

    async def run(self, cluster: ClusterLog, progress: Progress) -> None:
        if (identity := await cluster.identity("violations")) != self._identity:
            self._identity = identity
            self._position = 0
        async with cluster.reader({"violations": self._position}) as reader:
            progress.ready()
            try:
                while True:
                    await self._show_next(cluster.name, reader, 1)
                    progress.made()
            except asyncio.CancelledError:
                with suppress(LogUnavailable):
                    await self._show_next(cluster.name, reader, 0.1)
                raise

    async def _show_next(self, name: str, reader: Reader, wait: float) -> None:
        with suppress(Overrun):
            self._show([found for entry in await reader.read(wait) if (found := stored.violation_of(entry, name))])
        self._position = reader.positions["violations"]


async def _after(event: asyncio.Event, supervisor: Supervisor[Any]) -> None:
    await event.wait()
    await supervisor.run()


async def _follow_policy(live: LiveConfig, detector: Supervisor[DetectJob]) -> None:
    """Restarts each detector whose policy has changed. The new one records its policy in the log."""

    def outdated(name: str, job: DetectJob) -> bool:
        return job.settings != live.current.judging(name)

    while True:
        applied = live.current
        await detector.renew(outdated)
        if live.current is applied:
            await live.changed()


def _deliverer(log: Log, only: str | None, outputs: "Outputs", alone: bool) -> "Supervisor[DeliverJob]":
    return Supervisor("deliver", log, log.member("deliver", only), outputs.job, alone=alone)


async def _deliver(
    live: LiveConfig,
    outputs: "Outputs",
    make_deliverer: "Callable[[], Supervisor[DeliverJob]]",
    supervisors: list[Supervisor[Any]],
    let_in: asyncio.Event,
) -> None:
    """Waits for something to deliver to, or it would take clusters away from a deliverer that has."""
    while not (live.current.sinks or live.current.heartbeat):
        await live.changed()
    deliverer = make_deliverer()
    supervisors.append(deliverer)
    await forever(outputs.follow(deliverer, lambda: _all_well(supervisors, deliverer)), _after(let_in, deliverer))


async def serve(
    roles: Collection[Role],
    where: Where,
    live: LiveConfig,
    listen: str | None,
    show: Show | None = None,
    console: Callable[[], Work] | None = None,
) -> None:
    config = live.current
    metrics.CONFIG_NOT_APPLIED.set_function(lambda: bool(live.problem))
    supervisors: list[Supervisor[Any]] = []
    async with AsyncExitStack() as stack:
        if listen:
            from streamer.listen import serving
            from streamer.runtime import health

            await stack.enter_async_context(serving(health.application(supervisors), listen, "--listen"))
        outputs = None
        if "deliver" in roles:
            from streamer.runtime.outputs import Outputs

            outputs = await stack.enter_async_context(aclosing(Outputs(live, where.log)))
        sinks = outputs.sinks if outputs else []
        if "watch" in roles:
            from streamer.runtime.watch import WatchJob
            from streamer.sources.kube.server import ApiServer

            server = ApiServer(where.kubeconfig, where.context)
            with waiting("the API server, to try each request that watching needs"):
                cluster_uid = await server.preflight()
        name = where.name(server.context if "watch" in roles else None)
        log = await stack.enter_async_context(aclosing(await open_once_there_is_room(where.log, name, sinks, config)))
        # The other roles wait until the watcher has been let in: the log may turn out to be another cluster's.
        only = where.cluster
        let_in = asyncio.Event()
        work: list[Work] = [live.follow()]
        if "watch" in roles:
            cluster = log.cluster(only := await cluster_name(log, where, server.context))
            await cluster.prepare()
            watching = WatchJob(only, server, cluster_uid, config, let_in, where.standby)
            supervisors.append(Supervisor("watch", log, SoleMember(log, only), lambda _: watching, alone=True))
            work.append(supervisors[-1].run())
            if show:
                showing = ShowJob(show, await cluster.identity("violations"), (await cluster.bounds("violations"))[1])
                supervisors.append(Supervisor("print", log, SoleMember(log, only), lambda _: showing, alone=True))
                work.append(supervisors[-1].run())
        else:
            let_in.set()
        alone = bool(only) or not is_kafka(where.log)
        if "detect" in roles:

            def detecting(name: str) -> DetectJob:
                return DetectJob(name, all_rules(), live.current.judging(name))

            detector = Supervisor("detect", log, log.member("detect", only), detecting, alone=alone)
            supervisors.append(detector)
            work += [_after(let_in, detector), _follow_policy(live, detector)]
        if outputs:
            deliverer = partial(_deliverer, log, only, outputs, alone)
            work.append(_deliver(live, outputs, deliverer, supervisors, let_in))
        if console:
            work.append(console())
        gc.freeze()  # spares every later collection a walk over the imported modules
        await forever(*work)


def _all_well(supervisors: list[Supervisor[Any]], deliverer: "Supervisor[DeliverJob]") -> bool:
    """Whether the heartbeat may be sent.

    A member with no cluster proves nothing, and its calls would hide the silence of one that has some.
    """
    jobs = [assignment.job for assignment in deliverer.assignments.values()]
    return bool(jobs) and all(job.all_well for job in jobs) and not any(each.unready() for each in supervisors)
