"""Audit events on their way into the log: only those that can name an author, each with how long to wait for others."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from streamer.model.events import Write
from streamer.model.times import PATIENCE, SECOND, SETTLE
from streamer.sources.audit.events import KEPT, LATE, AuditReader
from streamer.sources.kube.recorder import Recorder

Accept = Callable[[list[Write]], Awaitable[None]]
_WATCH_LAGS = 0.5  # seconds by which an audit event can overtake its change


class Intake:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._journal = recorder, recorder.journal
        self.reader = AuditReader(tally=recorder.audit)

    def source(self, wait_seconds: float) -> Accept:
        """For one whose events all come within `wait_seconds` of what they tell."""
        wait = round(wait_seconds * SECOND) + SECOND
        self._recorder.audit_wait = max(self._recorder.audit_wait, wait)
        return partial(self._accept, wait)

    async def stored(self) -> None:
        await self._journal.stored()

    async def _accept(self, wait: int, writes: list[Write]) -> None:
        await self._journal.room()
        for write in writes:
            if write.verb != "bind" and not write.to_status:
                self._keep(write, wait)
        if statuses := [write for write in writes if write.to_status]:
            asyncio.get_running_loop().call_later(_WATCH_LAGS, self._keep_statuses, statuses, wait)
        await asyncio.sleep(0)

    def _keep_statuses(self, writes: list[Write], wait: int) -> None:
        """Nearly all are heartbeats, which would swell the log. Only a node that has changed since needs them."""
        for write in writes:
            if self._journal.node_changed.get(write.name, 0) >= write.received - self._recorder.skew() - SETTLE:
                self._keep(write, wait)

    def _keep(self, write: Write, wait: int) -> None:
        now = self._recorder.clock.now()
        age = now + self._recorder.skew() - write.completed
        self._recorder.audit[KEPT if age < PATIENCE else LATE] += 1
        if age < PATIENCE:
            self._journal.write(replace(write, time=now, lateness=min(max(wait - age, SECOND), wait)))
