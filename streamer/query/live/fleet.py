"""Every cluster of a SOURCE, kept ready for the console's questions."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Protocol

from streamer.clock import wall_clock
from streamer.engine.core import Engine
from streamer.log.protocol import ClusterLog, Log, LogUnavailable, TopicDeleted
from streamer.log.silences import SilenceBook
from streamer.model.errors import NotCovered, StreamerError
from streamer.model.incidents import Case
from streamer.model.text import some
from streamer.model.times import iso
from streamer.model.vitals import Vitals, vitals_of
from streamer.query.changes.audit_files import AuditLogs
from streamer.query.live.following import LOADING, Follower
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
_ASK_EVERY = 2  # seconds


class Member(Protocol):
    """One cluster of the fleet."""

    @property
    def recorded(self) -> Recorded: ...
    @property
    def status(self) -> Status | None: ...
    @property
    def vitals(self) -> Vitals | None: ...
    @property
    def silences(self) -> SilenceBook: ...
    @property
    def trouble(self) -> str:
        """Why what is known of it may be out of date, or incomplete."""

    @property
    def estimated(self) -> bool:
        """Whether its source has no times."""

    def now(self) -> int:
        """The moment up to which a violation that is open has lasted."""

    def stages(self) -> list[Stage]: ...
    async def past(self, case: Case) -> Past | None:
        """Replays the time around a violation. Returns None if its events are gone."""


class _Recorded:
    """The one cluster of an export or a capture."""

    status = None
    trouble = ""

    def __init__(self, recorded: Recorded, past: Past) -> None:
        self.recorded = recorded
        self._past = past
        self.vitals = vitals_of(past.engine.state.objects)
        self.silences = SilenceBook(past.recording.cluster)
        self.estimated = past.recording.estimated

    def now(self) -> int:
        return self._past.end

    def stages(self) -> list[Stage]:
        return [Stage("watched", None, f"a recording, from {iso(self._past.start)} to {iso(self._past.end)}")]

    async def past(self, case: Case) -> Past:
        return self._past


class _Live:
    """A cluster of a live log, as its follower last read it."""

    estimated = False

    def __init__(self, cluster: Callable[[], ClusterLog], follower: Follower, fleet: "Fleet") -> None:
        self._cluster = cluster
        self._follower = follower
        self._fleet = fleet

    @property
    def recorded(self) -> Recorded:
        return recorded_in(self._cluster())

    @property
    def status(self) -> Status | None:
        return self._follower.status

    @property
    def vitals(self) -> Vitals | None:
        return self.status.vitals if self.status else None

    @property
    def silences(self) -> SilenceBook:
        return self._follower.silences

    @property
    def trouble(self) -> str:
        return self._follower.trouble

    def now(self) -> int:
        return wall_clock()

    def stages(self) -> list[Stage]:
        return self._follower.stages(self._fleet.patience)

    async def past(self, case: Case) -> Past | None:
        try:
            return await past_around(self._cluster(), case.opened, self._fleet.judge, self._fleet.audit_logs)
        except NotCovered:
            return None


class Fleet:
    """Loads a recording or follows a live log into one index, and says when that index may be incomplete."""

    def __init__(self, judge: Judge, patience: float, audit_logs: AuditLogs | None) -> None:
        self.judge = judge
        self.patience = patience
        self.audit_logs = audit_logs
        self.index = Index()
        self.members = dict[str, Member]()
        self.trouble = "The log is still being read."  # why clusters may be missing

    async def load(self, recorded: Recorded) -> None:
        async with recorded.open(Period()) as recording:
            past = await Past(recording, self.judge(recording)).read(self.audit_logs)
        if self.audit_logs:
            past.name_actors(self.audit_logs)
        cases = sorted(past.cases.values(), key=lambda case: case.opened.opened)
        self.index.add(record for case in cases for record in (case.opened, case.resolved) if record)
        self.members[recording.cluster] = _Recorded(recorded, past)
        self.trouble = ""

    @property
    def loading(self) -> bool:
        """Whether some cluster is yet to be read for the first time."""
        return bool(self.trouble and not self.members) or any(each.trouble == LOADING for each in self.members.values())

    def doubt(self, names: Sequence[str] = ()) -> str:
        """Why a list of what is open in these clusters, or in all, may lack something. Empty if it cannot."""
        if self.trouble and not (names and self.members.keys() >= set(names)):
            return self.trouble
        for name, member in self.members.items():
            if member.trouble and (not names or name in names):
                return f"The state of cluster {name} is unknown, because {member.trouble}."
        return ""

    async def follow(self, open_log: Callable[[], Awaitable[Log]], only: Sequence[str], retention: int) -> None:
        """Follows a live log for ever. One that is replaced is opened again, and nothing of the old one is kept."""
        while True:
            try:
                async with aclosing(await open_log()) as log:
                    await self._follow(log, only, retention)
            except (LogUnavailable, StreamerError) as error:
                self.trouble = f"The log cannot be read: {str(error).rstrip('.')}."
            await asyncio.sleep(_ASK_EVERY)

    async def _follow(self, log: Log, only: Sequence[str], retention: int) -> None:
        """Takes up each cluster when it appears, and lets it go when its topics have gone."""
        tasks = dict[str, asyncio.Task[None]]()
        loading = asyncio.Semaphore(_LOADING_AT_ONCE)
        try:
            while True:
                try:
                    names = {name for name in await log.clusters() if not only or name in only}
                    absent = set(only) - names
                    self.trouble = f"The log holds no cluster named {some(absent)}." if absent else ""
                except TopicDeleted:
                    raise
                except LogUnavailable as error:
                    names = set(tasks)
                    self.trouble = f"The log cannot be read: {error}."
                await self._let_go(tasks, tasks.keys() - names)
                for name in sorted(names - tasks.keys()):
                    follower = Follower(name, self.index, retention)
                    cluster = partial(log.cluster, name)
                    self.members[name] = _Live(cluster, follower, self)
                    tasks[name] = asyncio.create_task(follower.run(cluster, loading))
                await asyncio.sleep(_ASK_EVERY)
                for task in filter(asyncio.Task.done, tasks.values()):
                    task.result()
        finally:
            self.trouble = "The log is being opened again."
            await self._let_go(tasks, set(tasks))

    async def _let_go(self, tasks: dict[str, asyncio.Task[None]], names: set[str]) -> None:
        await stop([tasks.pop(name) for name in names])
        for name in names:
            del self.members[name]
            self.index.drop(name)
