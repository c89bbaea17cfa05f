"""The deliver role: a follower for each sink, and the alarm for a cluster that is not watched or not judged."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import structlog

from streamer.clock import wall_clock
from streamer.config import Config
from streamer.delivery.cursors import Cursor, retirements
from streamer.delivery.follower import Follower
from streamer.log import stored
from streamer.log.protocol import TOPICS, ClusterLog, LogUnavailable, Writer
from streamer.log.silences import SilenceBook
from streamer.model.backoff import Backoff
from streamer.model.errors import StreamerError
from streamer.model.silences import Silence
from streamer.query.changes.siem_trail import Trail
from streamer.runtime import metrics
from streamer.runtime.log_outage import LogOutageAlarm, NotedWriter
from streamer.runtime.own_alarms import keep_raised
from streamer.runtime.supervisor import Progress
from streamer.runtime.unwatched import UnwatchedAlarm
from streamer.sinks.api import Sink
from streamer.tasks import forever

log = structlog.get_logger()
_EXPIRE_EVERY = 7200  # seconds


async def _expire(writer: Writer) -> None:
    while True:
        await asyncio.sleep(_EXPIRE_EVERY)
        await writer.expire()


def _count_failure(cluster: str, sink: str, verdict: str) -> None:
    metrics.SINK_FAILURES.labels(cluster, sink, verdict).inc()


class DeliverJob:
    """Sends one cluster's records to the sinks that serve it, each from its own stored cursor."""

    topics = tuple(topic for topic in TOPICS if topic != "checkpoints")

    def __init__(
        self, name: str, sinks: Sequence[Sink[Any]], config: Config, config_problem: Callable[[], str]
    ) -> None:
        self._config_problem = config_problem
        self._sinks = [sink for sink in sinks if sink.settings.serves(name)]
        self._config = config
        self._followers: dict[str, Follower] = {}
        self._alarm: UnwatchedAlarm | None = None
        self._book = SilenceBook(name)
        self._outage = LogOutageAlarm(name, self._sinks, config, self._silences)
        self._idle_since = time.monotonic()
        metrics.UNWATCHED.labels(name)
        for sink in (sink.settings.name for sink in self._sinks):
            metrics.SINK_LAG.labels(name, sink).set_function(partial(self._lag, sink))
            for verdict in ("retry", "pause", "rejected", "overrun"):  # from zero, or no rate would show the first one
                metrics.SINK_FAILURES.labels(name, sink, verdict)

    def _silences(self) -> list[Silence]:
        return [*self._config.silences, *self._book.not_ended()]

    def _ticked(self, time: int) -> None:
        self._outage.log_worked()
        self._book.clock.saw(time)

    def _lag(self, sink: str) -> float:
        return self._followers[sink].lag() if self._followers else time.monotonic() - self._idle_since

    @property
    def all_well(self) -> bool:
        """Whether the cluster is watched, judged and delivered."""
        keeping_up = (follower.keeps_up(self._config.unwatched_seconds) for follower in self._followers.values())
        return self._alarm is not None and self._alarm.all_well and all(keeping_up)

    def log_failed(self, why: str) -> None:
        self._outage.log_failed(why)

    async def accompany(self) -> None:
        await self._outage.run()

    async def run(self, cluster: ClusterLog, progress: Progress) -> None:
        async with cluster.writer("deliver") as own_writer:
            writer = NotedWriter(own_writer, self._outage)
            known = (await stored.read_deliveries(cluster, rejections=False)).cursors
            if retired := retirements(known, {sink.settings.name for sink in self._sinks}):
                await writer.commit(retired)
            self._book = await SilenceBook(cluster.name).read_if_possible(cluster)
            try:
                for sink in self._sinks:
                    name = sink.settings.name
                    self._followers[name] = self._follower(cluster, writer, sink, Cursor.resume(name, known.get(name)))
                self._alarm = UnwatchedAlarm(cluster, writer, self._config.unwatched_seconds, self._ticked)
                log.info("delivering", cluster=cluster.name, sinks=len(self._sinks))
                progress.ready()
                await forever(
                    self._alarm.run(progress),
                    self._outage.record_afterwards(writer),
                    _expire(writer),
                    keep_raised(cluster, writer, self._config_problem),
                    self._book.follow(cluster),
                    *(self._keep_following(cluster, writer, sink) for sink in self._sinks),
                )
            finally:
                self._followers = {}
                self._alarm = None
                self._idle_since = time.monotonic()

    def _follower(self, cluster: ClusterLog, writer: Writer, sink: Sink[Any], cursor: Cursor) -> Follower:
        failed = partial(_count_failure, cluster.name, sink.settings.name)
        trail = Trail(cluster) if sink.settings.wants_events else None
        return Follower(cluster, writer, sink, cursor, self._config.silences, failed, trail, self._book)

    async def _keep_following(self, cluster: ClusterLog, writer: Writer, sink: Sink[Any]) -> None:
        """Runs one sink's follower. After a bug it starts again from its stored cursor, and the others go on."""
        name = sink.settings.name
        backoff = Backoff(1, 60, random.random)
        while True:
            try:
                await self._followers[name].run()
            except (LogUnavailable, StreamerError):
                raise  # the log has failed, which concerns every sink
            except Exception as error:
                log.exception("a sink was stopped by a bug; it will be tried again", cluster=cluster.name, sink=name)
                _count_failure(cluster.name, name, "retry")
                known = (await stored.read_deliveries(cluster, rejections=False)).cursors
                cursor = Cursor.resume(name, known.get(name))
                cursor.state = "retrying"
                cursor.problem = f"it was stopped by {type(error).__name__}, which is a bug"
                cursor.time = wall_clock()
                await writer.commit([cursor.outgoing()])
                self._followers[name] = self._follower(cluster, writer, sink, cursor)
                await asyncio.sleep(backoff.next())
