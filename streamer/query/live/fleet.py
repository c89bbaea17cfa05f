"""Every cluster of a SOURCE, kept ready for the console's questions."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from streamer.engine.core import Engine
from streamer.log.protocol import ClusterLog, Log, LogUnavailable
from streamer.model.errors import NotCovered
from streamer.model.incidents import Case
from streamer.model.times import iso
from streamer.query.changes.audit_files import AuditLogs
from streamer.query.live.following import Follower
from streamer.query.live.index import Index
from streamer.query.live.status import Stage, Status
from streamer.query.recording.open_source import Recorded, recorded_in
from streamer.query.recording.replay import Recording
from streamer.query.recording.watched_periods import Period
from streamer.query.story.around_violation import past_around
from streamer.query.story.what_happened import Past
from streamer.tasks import stop

Judge = Callable[[Recording], Engine]
_LOADING_AT_ONCE = 4


class Member(Protocol):
    """One cluster of the fleet."""

    @property
    def recorded(self) -> Recorded: ...
    @property
    def status(self) -> Status | None: ...
    def stages(self) -> list[Stage]: ...
    async def past(self, case: Case) -> Past | None:
        """Replays the time around a violation. Returns None if its events are gone."""


class _Recorded:
    """The one cluster of an export or a capture."""

    status = None

    def __init__(self, recorded: Recorded, past: Past) -> None:
        self.recorded, self._past = recorded, past

    def stages(self) -> list[Stage]:
        return [Stage("watched", None, f"a recording, from {iso(self._past.start)} to {iso(self._past.end)}")]

    async def past(self, case: Case) -> Past:
        return self._past


class _Live:
    def __init__(self, cluster: Callable[[], ClusterLog], follower: Follower, fleet: "Fleet") -> None:
        self._cluster, self._follower, self._fleet = cluster, follower, fleet

    @property
    def recorded(self) -> Recorded:
        return recorded_in(self._cluster())

    @property
    def status(self) -> Status | None:
        return self._follower.status

    def stages(self) -> list[Stage]:
        return self._follower.stages(self._fleet.patience)

    async def past(self, case: Case) -> Past | None:
        try:
            return await past_around(self._cluster(), case.opened, self._fleet.judge, self._fleet.audit_logs)
        except NotCovered:
            return None


class Fleet:
    def __init__(self, judge: Judge, patience: float, audit_logs: AuditLogs | None) -> None:
        self.judge, self.patience, self.audit_logs = judge, patience, audit_logs
        self.index, self.members = Index(), dict[str, Member]()
        self.trouble = ""  # why clusters may be missing

    async def load(self, recorded: Recorded) -> None:
        async with recorded.open(Period()) as recording:
            past = await Past(recording, self.judge(recording)).read(self.audit_logs)
        if self.audit_logs:
            past.name_actors(self.audit_logs)
        cases = sorted(past.cases.values(), key=lambda case: case.opened.opened)
        self.index.add(record for case in cases for record in (case.opened, case.resolved) if record)
        self.members[recording.cluster] = _Recorded(recorded, past)

    async def follow(self, log: Log, only: Sequence[str], retention: int) -> None:
        """Follows a live log for ever, and takes up each new cluster as it appears."""
        tasks, loading = list[asyncio.Task[None]](), asyncio.Semaphore(_LOADING_AT_ONCE)
        try:
            while True:
                try:
                    names, self.trouble = await log.clusters(), ""
                except LogUnavailable as error:
                    names, self.trouble = [], f"The log cannot be read: {error}."
                for name in (name for name in names if name not in self.members and (not only or name in only)):
                    follower, cluster = Follower(name, self.index, retention), partial(log.cluster, name)
                    self.members[name] = _Live(cluster, follower, self)
                    tasks.append(asyncio.create_task(follower.run(cluster, loading)))
                await asyncio.sleep(2)
                for task in filter(asyncio.Task.done, tasks):
                    task.result()
        finally:
            await stop(tasks)
