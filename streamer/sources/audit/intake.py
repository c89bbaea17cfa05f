"""Audit events on their way into the log: only those that can name an author, each with how long to wait for others."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from streamer.model.events import Audited, RefusedWrite
from streamer.model.times import HOUR, PATIENCE, SECOND
from streamer.sources.audit.events import DAMAGED, LATE, AuditReader
from streamer.sources.kube.recorder import Recorder

Accept = Callable[[list[Audited]], Awaitable[None]]


class Intake:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._journal = recorder.journal
        self.reader = AuditReader(tally=recorder.audit)

    def source(self, wait_seconds: float) -> Accept:
        """Registers a source whose events all come within `wait_seconds`. Returns the function that takes them."""
        wait = round(wait_seconds * SECOND) + SECOND
        self._recorder.audit_wait = max(self._recorder.audit_wait, wait)
        return partial(self._accept, wait)

    async def stored(self) -> None:
        await self._journal.stored()

    async def _accept(self, wait: int, writes: list[Audited]) -> None:
        await self._journal.room()
        recorder = self._recorder
        for write in writes:
            ended = write.received if isinstance(write, RefusedWrite) else write.completed
            age = recorder.clock.now() + recorder.skew() - ended
            if age >= PATIENCE:
                recorder.audit[LATE] += 1
            elif age < -HOUR:
                recorder.audit[DAMAGED] += 1  # no clock is that far ahead
            elif isinstance(write, RefusedWrite):
                recorder.refused(write)
            elif write.verb != "bind":
                recorder.audited(replace(write, lateness=min(max(wait - age, SECOND), wait)))
        await asyncio.sleep(0)
