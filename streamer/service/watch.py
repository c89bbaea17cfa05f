"""The watch role: the API server's changes, and its audit events, into the events log."""

import asyncio
import gc
import random
import ssl
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import structlog
from msgspec.structs import replace

from streamer.engine.attribution import PATIENCE
from streamer.log.protocol import ClusterLog, Fenced, LogUnavailable, Outgoing, Writer
from streamer.log.records import outgoing_event
from streamer.model.backoff import Backoff
from streamer.model.errors import StreamerError
from streamer.model.events import Gap, KeyframeEnd, KeyframeStart, Listed, Write
from streamer.model.objects import KINDS, Kind
from streamer.model.times import SECOND
from streamer.service import health, stored
from streamer.service.config import Config
from streamer.service.tasks import together
from streamer.sources import audit_live
from streamer.sources.api import ApiServer
from streamer.sources.journal import Journal
from streamer.sources.watcher import Watcher

log = structlog.get_logger()

_RIVAL_WAIT = 5  # seconds for whoever fenced us to commit its `started` record
_GATHER = 0.1  # a commit costs the same for one record as for hundreds


class WatchRole:
    def __init__(
        self, cluster: ClusterLog, server: ApiServer, cluster_uid: str, config: Config, on_start: Callable[[], None]
    ) -> None:
        self._cluster, self._server, self._cluster_uid, self._config = cluster, server, cluster_uid, config
        self._on_start = on_start
        self._run = uuid.uuid4().hex
        self._predecessor: str | None = None

    async def run(self) -> None:
        """When the log fails, everything in memory is dropped: the log alone says where to resume."""
        backoff = Backoff(0.5, 8, random.random)
        health.GAPS.labels(self._cluster.name, "watch")
        with health.pulse(f"watch {self._cluster.name}") as pulse:
            while True:
                began, wait = time.monotonic(), 0
                pulse.beat()
                try:
                    await self._session(pulse)
                except LogUnavailable as error:
                    log.warning("the log failed; will resume from its last record", reason=str(error))
                    wait = _RIVAL_WAIT if isinstance(error, Fenced) else 0
                pulse.ready(False)
                if time.monotonic() - began > 30:
                    backoff.reset()
                await asyncio.sleep(backoff.next(wait))
                gc.collect()  # or the old copy of the cluster would stay beside the new one

    async def _session(self, pulse: health.Pulse) -> None:
        cluster, journal = self._cluster, Journal()
        await cluster.prepare()
        read = await self._recall(journal, await cluster.position("watch") or 0, pulse)
        self._refuse_if_not_ours(journal)  # before the writer, which fences whoever is there
        async with cluster.writer("watch") as writer:
            await self._recall(journal, read, pulse)
            self._predecessor = journal.run
            watcher = Watcher(
                self._server, journal, self._run, self._cluster_uid, round(self._config.log.keyframe_hours * 3_600_000)
            )
            for kind in KINDS:  # the gauges outlive the session, so they must not hold the watcher
                health.EVENT_AGE.labels(cluster.name, kind).set_function(partial(_silence, watcher.heard, kind))
                health.BLIND.labels(cluster.name, kind).set_function(partial(watcher.blind.__contains__, kind))
            accept = partial(_accept_writes, journal, watcher)
            async with self._audit_webhook(accept):
                self._on_start()
                await together(
                    watcher.run(),
                    self._store(journal, watcher, writer, pulse),
                    *(audit_live.follow_file(Path(file), partial(accept, SECOND)) for file in self._config.audit.files),
                )

    async def _recall(self, journal: Journal, start: int, pulse: health.Pulse) -> int:
        end = (await self._cluster.bounds("events"))[1]
        async for batch in stored.events(self._cluster, start, end):
            pulse.beat()
            for event in batch:
                journal.recall(event)
        return end

    def _refuse_if_not_ours(self, journal: Journal) -> None:
        name = self._cluster.name
        if journal.cluster_uid not in ("", self._cluster_uid):
            raise StreamerError(
                f"The log of {name} belongs to a different cluster: its kube-system has UID {journal.cluster_uid}, and "
                f"that of {self._server.host} has {self._cluster_uid}. Use another --cluster name or --log."
            )
        if self._predecessor is not None and journal.run not in (self._predecessor, self._run, ""):
            raise StreamerError(f"Another watcher has taken over cluster {name}. Run only one per cluster.")

    async def _store(self, journal: Journal, watcher: Watcher, writer: Writer, pulse: health.Pulse) -> None:
        keyframe = 0
        while True:
            events = await journal.take()
            records: list[Outgoing] = []
            marks = []
            for event in events:
                if type(event) in (KeyframeStart, KeyframeEnd, Gap):
                    marks.append((len(records), event))
                records += outgoing_event(event)
            offsets = await writer.commit(records)
            pulse.beat()
            pulse.ready(journal.keyframe_time is not None and len(watcher.blind) < len(KINDS))
            for index, event in marks:
                match event:
                    case KeyframeStart(full=True):
                        keyframe = offsets[index]
                    case KeyframeEnd(full=True):
                        # The watcher's position is its last whole keyframe: where the next one starts reading.
                        await writer.commit([], keyframe)
                        await writer.expire()
                    case KeyframeStart():
                        health.RELISTS.labels(self._cluster.name, event.kinds[0]).inc()
                    case Gap():
                        health.GAPS.labels(self._cluster.name, "watch").inc()
            await asyncio.sleep(_GATHER if len(events) < 1000 and Listed not in map(type, events) else 0)

    @asynccontextmanager
    async def _audit_webhook(self, accept: Callable[[int, list[Write]], Awaitable[None]]) -> AsyncIterator[None]:
        hook = self._config.audit.webhook
        if hook is None:
            yield
            return
        tls = hook.tls.context(ssl.Purpose.CLIENT_AUTH) if hook.tls else None
        if tls and hook.tls and hook.tls.ca_file:
            tls.verify_mode = ssl.CERT_REQUIRED
        # Another API server's batch, with a write that fits as well, can be this far behind.
        lateness = round(hook.batch_seconds * SECOND) + SECOND
        try:
            runner = await audit_live.serve_webhook(
                *health.address(hook.listen), tls, hook.token.reveal() if hook.token else "", partial(accept, lateness)
            )
        except OSError as error:
            raise StreamerError(
                f"Cannot listen on {hook.listen}: {error.strerror}. Change audit.webhook.listen."
            ) from None
        try:
            yield
        finally:
            await runner.cleanup()


def _silence(heard: dict[Kind, float], kind: Kind) -> float:
    return time.monotonic() - heard[kind]


async def _accept_writes(journal: Journal, watcher: Watcher, lateness: int, writes: list[Write]) -> None:
    await journal.room()
    now = watcher.clock.now()
    for write in writes:
        # A followed file is read from some way back, and what is older than any cause could be is of no use.
        if write.verb != "bind" and now + watcher.skew() - write.completed < PATIENCE:
            journal.write(replace(write, time=now, lateness=lateness))
