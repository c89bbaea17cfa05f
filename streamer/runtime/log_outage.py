"""Tells people that the log takes no writes. Every other alert goes through the log, so this one goes around it."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import structlog
from msgspec.structs import replace

from streamer.clock import wall_clock
from streamer.config import Config
from streamer.delivery import notices
from streamer.delivery.once import keep_telling
from streamer.log import open_log
from streamer.log.protocol import Log, Outgoing, VolumeFull, Writer
from streamer.log.records import outgoing_violation
from streamer.model.silences import Silence
from streamer.model.steps import Step
from streamer.model.text import clean, shorten
from streamer.model.times import duration
from streamer.model.violations import UNWATCHED, Finding, Violation
from streamer.sinks.api import Sink
from streamer.tasks import stop

log = structlog.get_logger()


class LogOutageAlarm:
    """Outlives the deliverer's task, which fails again and again during such an outage."""

    def __init__(
        self, cluster: str, sinks: Sequence[Sink[Any]], config: Config, silences: Callable[[], list[Silence]]
    ) -> None:
        self._silences = silences
        self._cluster = cluster
        self._config = config
        self._sinks = [sink for sink in sinks if sink.audience != "siem"]  # a SIEM gets the record afterwards
        self._worked_at = time.monotonic()
        self._failure: tuple[float, str] | None = None  # the first since then: when, and what it said
        self._raised: Violation | None = None

    def log_worked(self) -> None:
        self._worked_at = time.monotonic()
        self._failure = None

    def log_failed(self, why: str) -> None:
        self._failure = self._failure or (time.monotonic(), why)

    def _is_due(self) -> bool:
        """Whether the log has been failing for long enough to raise the alarm.

        An idle deliverer seldom writes, so it can learn late of an outage. One failure is not yet an outage.
        """
        now = time.monotonic()
        patience = self._config.unwatched_seconds
        return self._failure is not None and now - self._worked_at > patience and now - self._failure[0] > patience / 4

    def _notice(self, why: str) -> Violation:
        span = round((time.monotonic() - self._worked_at) * 1000)
        now = wall_clock()
        finding = Finding(
            "critical",
            f"The log of cluster {self._cluster} takes no writes",
            f"Nothing could be written to the log of {self._cluster} for {duration(span)}: {shorten(clean(why), 300)}. "
            "Until that is mended, nothing is recorded or judged, and silence does not mean that all is well.",
            (
                Step(commands=(f"streamer doctor --cluster {self._cluster}",)),
                Step(note="# Free room on the disk of the log, or mend its brokers."),
            ),
            group=("log",),
            case="log",
        )
        raised = notices.notice(self._cluster, UNWATCHED, finding, now - span, now)
        return replace(raised, incident=notices.outage_incident(self._cluster))

    async def run(self) -> None:
        while True:
            while not (self._failure and self._is_due()):
                await asyncio.sleep(0.25)
            raised = self._raised = self._raised or self._notice(self._failure[1])
            log.error(raised.message, rule=UNWATCHED)
            wanting = (sink for sink in self._sinks if sink.settings.takes(raised))
            tasks = [asyncio.create_task(keep_telling(sink, raised, self._silences())) for sink in wanting]
            try:
                while self._failure:
                    await asyncio.sleep(0.25)
            finally:
                await stop(tasks)

    async def record_afterwards(self, writer: Writer) -> None:
        """Logs an outage that is over. The sinks then read of it, and resolve its alerts in the usual way."""
        while True:
            await asyncio.sleep(0.25)
            await self.record(writer)

    async def record(self, writer: Writer) -> None:
        if self._raised and not self._failure:
            records = [self._raised, notices.resolution(self._raised, wall_clock())]
            await writer.commit([outgoing_violation(record, "notices") for record in records])
            self._raised = None


class NotedWriter:
    """A writer that tells the alarm of each commit that succeeds."""

    def __init__(self, writer: Writer, alarm: LogOutageAlarm) -> None:
        self._writer = writer
        self._alarm = alarm

    async def commit(self, records: Iterable[Outgoing], position: int | None = None) -> list[int]:
        offsets = await self._writer.commit(records, position)
        self._alarm.log_worked()
        return offsets

    async def expire(self) -> None:
        await self._writer.expire()


async def open_once_there_is_room(location: str, name: str, sinks: Sequence[Sink[Any]], config: Config) -> Log:
    """Opens the log for writing. While its volume is full, it tells the sinks so, and keeps trying."""
    serving = [sink for sink in sinks if sink.settings.serves(name)]
    alarm = LogOutageAlarm(name, serving, config, lambda: list(config.silences))
    telling = asyncio.create_task(alarm.run())
    waited = False
    try:
        while True:
            try:
                opened = await open_log(location, config.log, create=True)
                break
            except VolumeFull as error:
                if not waited:
                    log.error("cannot open the log; waiting for room", reason=str(error))
                waited = True
                alarm.log_failed(str(error))
                await asyncio.sleep(1)
    finally:
        await stop([telling])
    if waited and serving:
        alarm.log_worked()
        async with opened.cluster(name).writer("deliver") as writer:
            await alarm.record(writer)
    return opened
