"""Owns every task of a role: one per cluster that falls to this process.

It alone starts, stops and restarts them. A task that ends for any reason but the supervisor's wish has failed.
"""

import asyncio
import gc
import random
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Generic, Protocol, TypeVar, runtime_checkable

import structlog

from streamer.log.protocol import ClusterLog, Log, LogUnavailable, Member, Topic, TopicDeleted
from streamer.model.backoff import Backoff
from streamer.model.errors import StreamerError
from streamer.runtime import metrics
from streamer.tasks import TaskLost, forever, stop

log = structlog.get_logger()

# Seconds. Every wait on another system has a deadline well below the first.
STUCK_AFTER = 300
STOPPED_RETRY = 300
CHECK_EVERY = 3
_RECOVERED_AFTER = 30
OUTAGE_AFTER = 30  # longer than Kafka takes to replace one broker


@dataclass
class Progress:
    """How a task is doing. It outlives the task's restarts."""

    trouble: str = "starting"  # why it is not ready
    stopped: bool = False
    _moved: float = field(default_factory=time.monotonic)
    _ready_since: float | None = None
    _failing: bool = False

    def made(self) -> None:
        """Notes progress. It does not count for a task that fails again soon after each start."""
        now = time.monotonic()
        if self._ready_since is not None and now - self._ready_since > _RECOVERED_AFTER:
            self._failing = False
        if not self._failing:
            self._moved = now

    def ready(self) -> None:
        self.trouble = ""
        self.stopped = False
        self._ready_since = self._ready_since or time.monotonic()

    def failed(self, why: str) -> bool:
        """Returns whether it had been well until now."""
        first = not self._failing
        self._failing = True
        self._ready_since = None
        self.trouble = why
        return first

    def excuse(self) -> None:
        self._moved = time.monotonic()

    def idle(self) -> float:
        return time.monotonic() - self._moved


class Job(Protocol):
    """A role's work on one cluster. Making it creates the cluster's metrics; `run` is called again after a failure."""

    @property
    def topics(self) -> Iterable[Topic]:
        """The topics whose deletion makes the job start again."""

    async def run(self, cluster: ClusterLog, progress: Progress) -> None: ...


@runtime_checkable
class OutageAware(Protocol):
    """A job with work to do while the log is failing, and so while its `run` cannot."""

    def log_failed(self, why: str) -> None: ...

    async def accompany(self) -> None:
        """Runs beside every attempt, and between them."""


J = TypeVar("J", bound=Job)


@dataclass
class Assignment(Generic[J]):
    job: J
    progress: Progress
    task: asyncio.Task[None]


class Supervisor(Generic[J]):
    """Keeps a job running for each cluster, and tells the health checks which are unready or stuck.

    A job that fails by a log outage or a bug is tried again after a growing wait. One whose cluster is refused is tried
    again after a long wait, while the others go on.
    """

    def __init__(self, role: str, log: Log, member: Member, job_for: Callable[[str], J], *, alone: bool) -> None:
        """`alone`: there can be no other cluster to go on for, so one that is refused ends the process."""
        self._role = role
        self._log = log
        self._member = member
        self._job_for = job_for
        self._alone = alone
        self._membership = Progress("waiting to be given its clusters")
        self.assignments: dict[str, Assignment[J]] = {}
        self._writable_at = time.monotonic()
        self._changing_jobs = asyncio.Lock()

    async def renew(self, outdated: Callable[[str, J], bool]) -> None:
        """Replaces each outdated job with a new one, which goes on from what the old one had committed."""
        async with self._changing_jobs:
            names = {name for name, each in self.assignments.items() if outdated(name, each.job)}
            await self._release(names)
            self._assign(names)

    def _assign(self, names: set[str]) -> None:
        for name in sorted(names):
            job = self._job_for(name)
            progress = Progress()
            metrics.STOPPED.labels(name, self._role).set_function(partial(getattr, progress, "stopped"))
            self.assignments[name] = Assignment(job, progress, asyncio.create_task(self._keep(name, job, progress)))

    def unready(self) -> list[str]:
        troubles = [f"{self._title(name)}: {each.trouble}" for name, each in self._progress().items() if each.trouble]
        if time.monotonic() - self._writable_at > OUTAGE_AFTER:
            troubles.append(f"{self._role}: the log can take no writes")
        return troubles

    def stuck(self) -> list[str]:
        return [self._title(name) for name, each in self._progress().items() if each.idle() > STUCK_AFTER]

    def _progress(self) -> dict[str | None, Progress]:
        return {None: self._membership} | {name: each.progress for name, each in self.assignments.items()}

    def _title(self, cluster: str | None) -> str:
        return f"{self._role} {cluster}" if cluster else self._role

    async def run(self) -> None:
        async with aclosing(self._member):
            try:
                await forever(self._follow_assignments(), self._notice_outages(), self._excuse_outages())
            finally:
                await self._release(set(self.assignments))

    async def _follow_assignments(self) -> None:
        backoff = Backoff(0.5, 4, random.random)
        mine = None
        while True:
            async with self._changing_jobs:
                self._raise_if_a_task_has_ended()
            try:
                before = mine
                mine = set(await self._member.clusters())
            except LogUnavailable as error:
                log.warning("cannot tell which clusters are ours", role=self._role, reason=str(error))
                self._membership.failed(str(error))
                await asyncio.sleep(backoff.next())
                continue
            backoff.reset()
            self._membership.ready()
            self._membership.made()
            if not mine and before != mine:
                log.info("waiting for a cluster: the log holds none, or other members have them all", role=self._role)
            async with self._changing_jobs:
                await self._release(self.assignments.keys() - mine)
                self._assign(mine - self.assignments.keys())

    def _raise_if_a_task_has_ended(self) -> None:
        for assignment in self.assignments.values():
            if assignment.task.done():
                raise (not assignment.task.cancelled() and assignment.task.exception()) or TaskLost(self._role)

    async def _release(self, names: set[str]) -> None:
        await stop([self.assignments[name].task for name in names])
        for name in names:
            self.assignments.pop(name, None)
            metrics.forget(self._role, name)
        if names:
            gc.collect()  # or, after a reload, the old copy of each cluster would stay beside the new one

    async def _keep(self, name: str, job: Job, progress: Progress) -> None:
        if isinstance(job, OutageAware):
            await forever(self._keep_trying(name, job, progress), job.accompany())
        else:
            await self._keep_trying(name, job, progress)

    async def _keep_trying(self, name: str, job: Job, progress: Progress) -> None:
        outage = Backoff(0.5, 5, random.random)
        bug = Backoff(1, STOPPED_RETRY, random.random)
        say = log.bind(role=self._role, cluster=name)
        while True:
            try:
                await forever(self._attempt(name, job, progress))
            except LogUnavailable as error:
                say.warning("the log failed; starting again from it", reason=str(error))
                why = str(error)
                backoff = outage
                if isinstance(job, OutageAware):
                    job.log_failed(why)
            except BrokenPipeError:
                raise  # nobody reads what `run` prints any more
            except StreamerError as error:
                if self._alone:
                    raise
                say.error("cluster stopped; the others go on", reason=str(error))
                why = str(error)
                backoff = None
                progress.stopped = True
            except Exception as error:
                say.exception("cluster stopped by a bug; it will be tried again")
                why = f"stopped by {type(error).__name__}"
                backoff = bug
                progress.stopped = True
            if progress.failed(why):
                outage.reset()
                bug.reset()
            await (asyncio.sleep(backoff.next()) if backoff else _sit_out(progress))
            gc.collect()  # or the old copy of the cluster would stay beside the new one

    async def _attempt(self, name: str, job: Job, progress: Progress) -> None:
        await self._member.confirm(name)
        cluster = self._log.cluster(name)
        await cluster.prepare()
        await forever(job.run(cluster, progress), _notice_deletion(cluster, job.topics))

    async def _notice_outages(self) -> None:
        """Keeps asking whether the log can take writes. An idle task would never find out that it cannot."""
        for probe in count():
            names = sorted(self.assignments)
            if not names or await self._log.reachable(names[probe % len(names)]):
                self._writable_at = time.monotonic()
            await asyncio.sleep(CHECK_EVERY)

    async def _excuse_outages(self) -> None:
        """Keeps a task from counting as stuck while the log is down. A restart would not bring the log back."""
        while True:
            await asyncio.sleep(CHECK_EVERY)
            for name, progress in self._progress().items():
                if progress.idle() > STUCK_AFTER / 10 and not await self._log.reachable(name):
                    progress.excuse()


async def _sit_out(progress: Progress) -> None:
    """Waits to try a refused log again, without counting as stuck. A restart would only interrupt other clusters."""
    until = time.monotonic() + STOPPED_RETRY
    while time.monotonic() < until:
        progress.excuse()
        await asyncio.sleep(CHECK_EVERY)


async def _notice_deletion(cluster: ClusterLog, topics: Iterable[Topic]) -> None:
    while True:
        await asyncio.sleep(CHECK_EVERY)
        try:
            await cluster.check(topics)
        except TopicDeleted:
            raise
        except LogUnavailable:
            continue  # whether an outage is worth a restart is for the job's own reads and writes to say
