"""Shares clusters out among the processes of one role, through a consumer group.

The group only says whose turn it is; it reads nothing. What keeps an old owner from writing is the transactional id
that its successor takes. So work is begun only on an assignment: a member whose work failed may have lost the cluster
without knowing, and asks the group again before it fences anyone.
"""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from streamer.log.kafka_client import bounded, shut
from streamer.log.protocol import LogUnavailable
from streamer.model.backoff import Backoff
from streamer.model.errors import StreamerError

log = structlog.get_logger()
_BROKEN_RETRY = 300  # seconds


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, group: str, topic_prefix: str, only: str | None, work: Callable[[str], Awaitable[None]]) -> None:
        self._group, self._prefix, self._only, self._work = group, topic_prefix, only, work
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._backoffs: dict[str, Backoff] = {}
        self._retry_at: dict[str, float] = {}
        self._consumer: Any = None
        self._fatal: StreamerError | None = None

    async def run(self, options: dict[str, Any], session_seconds: float) -> None:
        # The assignor keeps its memory in its class, and one process can be in two groups.
        assignor = type("Assignor", (StickyPartitionAssignor,), {})
        try:
            while True:
                self._consumer = AIOKafkaConsumer(
                    **options | {"request_timeout_ms": round(session_seconds * 1000) + 10_000},
                    group_id=self._group,
                    enable_auto_commit=False,
                    metadata_max_age_ms=3000,
                    session_timeout_ms=round(session_seconds * 1000),
                    heartbeat_interval_ms=round(min(session_seconds / 3, 1) * 1000),
                    partition_assignment_strategy=(assignor,),
                )
                try:
                    await self._take_part()
                except LogUnavailable as error:
                    log.warning("cannot take part in the consumer group", group=self._group, reason=str(error))
                    await asyncio.sleep(1 + random.random())
                finally:
                    await shut(self._consumer)
        finally:
            await self._stop(set(self._tasks))

    async def _take_part(self) -> None:
        """Returns when some cluster's work is due to be tried again, which takes a fresh assignment."""
        name = re.escape(self._only) if self._only else ".+"
        self._consumer.subscribe(pattern=f"^{re.escape(self._prefix)}{name}$", listener=self)
        async with bounded(f"joining group {self._group}", 60):
            await self._consumer.start()
        while True:
            async with bounded(f"polling group {self._group}", 60):
                await self._consumer.getmany(timeout_ms=200)
            if self._fatal:
                raise self._fatal
            if due := [name for name, moment in self._retry_at.items() if moment <= time.monotonic()]:
                for name in due:
                    del self._retry_at[name]
                return

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Every rebalance revokes everything. Most of it comes back, so the work goes on meanwhile."""

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        mine = {tp.topic.removeprefix(self._prefix) for tp in assigned if tp.partition == 0}
        await self._stop(self._tasks.keys() - mine)
        self._retry_at = {name: moment for name, moment in self._retry_at.items() if name in mine}
        for name in sorted(mine - self._tasks.keys() - self._retry_at.keys()):
            self._tasks[name] = asyncio.create_task(self._serve(name))

    async def _serve(self, name: str) -> None:
        began = time.monotonic()
        backoff = self._backoffs.setdefault(name, Backoff(0.5, 15, random.random))
        wait: float = _BROKEN_RETRY
        try:
            await self._work(name)
        except LogUnavailable as error:
            log.warning(
                "lost hold of a cluster; asking the group again", group=self._group, cluster=name, reason=str(error)
            )
            if time.monotonic() - began > 30:
                backoff.reset()
            wait = backoff.next()
        except StreamerError as error:
            if self._only:
                self._fatal = error
            else:
                log.error("cluster stopped; the others go on", group=self._group, cluster=name, reason=str(error))
        except Exception:
            log.exception("cluster stopped by a bug; the others go on", group=self._group, cluster=name)
        self._tasks.pop(name, None)
        self._retry_at[name] = time.monotonic() + wait

    async def _stop(self, names: set[str]) -> None:
        tasks = [self._tasks.pop(name) for name in names]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
