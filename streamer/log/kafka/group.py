"""Says which clusters are this process's, through a consumer group that reads nothing.

What keeps an old owner from writing is the transactional id that its successor takes. A member may have lost a cluster
without knowing, so it asks the group's coordinator before it fences anyone.
"""

import asyncio
import re
import time
import uuid
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.admin import DescribeGroupsRequest

from streamer.kafka.connection import REQUEST_SECONDS
from streamer.kafka.internals import shut
from streamer.log.kafka.brokers import Brokers
from streamer.log.kafka.client import bounded, check
from streamer.log.kafka.cluster import COORDINATOR_BUSY
from streamer.log.kafka.topics import topic_name
from streamer.log.protocol import LogUnavailable, Role
from streamer.log.settings import KafkaSettings

_VERIFY_EVERY = 2  # seconds


class GroupMember(ConsumerRebalanceListener):
    """Shares a role's clusters with its other processes. After a failure it leaves the group, and joins afresh."""

    def __init__(self, brokers: Brokers, settings: KafkaSettings, role: Role, only: str | None) -> None:
        self._brokers = brokers
        self._only = only
        self._session = settings.session_timeout_seconds
        self._group = f"{settings.prefix}.{role}"
        self._prefix = topic_name(settings.prefix, "events", "")
        # The assignor keeps its memory in its class, and one process can be in two groups.
        self._assignor = type("Assignor", (StickyPartitionAssignor,), {})
        self._consumer: Any = None
        self._id = ""
        self._mine: set[str] = set()
        self._verified = self._in_order = 0.0

    async def clusters(self) -> set[str]:
        try:
            if self._consumer is None:
                await self._join()
            async with bounded(f"taking part in group {self._group}"):
                await self._consumer.getmany(timeout_ms=200)
            if time.monotonic() - self._verified > _VERIFY_EVERY:
                await self._verify()
        except LogUnavailable:
            await self.aclose()
            raise
        return self._mine

    async def _join(self) -> None:
        self._id = f"streamer-{uuid.uuid4().hex[:12]}"
        session = round(self._session * 1000)
        # Joining can take a whole session, while the coordinator waits for a dead member.
        ours = {"client_id": self._id, "request_timeout_ms": session + REQUEST_SECONDS * 1000}
        self._consumer = AIOKafkaConsumer(
            **await self._brokers.client_options() | ours | {"metadata_max_age_ms": 3000},
            group_id=self._group,
            enable_auto_commit=False,
            session_timeout_ms=session,
            heartbeat_interval_ms=min(session // 3, 1000),
            partition_assignment_strategy=(self._assignor,),
        )
        name = re.escape(self._only) if self._only else ".+"
        self._consumer.subscribe(pattern=f"^{re.escape(self._prefix)}{name}$", listener=self)
        async with bounded(f"joining group {self._group}", self._session + 10):
            await self._consumer.start()
        self._verified = self._in_order = time.monotonic()

    async def _verify(self) -> None:
        """Fails if this member has dropped out of the group, or a cluster has no owner. The consumer tells neither."""
        wanted = {topic.removeprefix(self._prefix) for topic in self._consumer.subscription()}
        owners = None
        async with bounded(f"describing group {self._group}"):
            with suppress(*COORDINATOR_BUSY, errors.RequestTimedOutError, errors.KafkaConnectionError, OSError):
                owners = await self._owners()
        self._verified = now = time.monotonic()
        if not wanted:
            self._mine = set()
            self._in_order = now
        elif owners and owners.get(self._id) == self._mine and wanted <= set().union(*owners.values()):
            self._in_order = now
        elif now - self._in_order > (_VERIFY_EVERY * 3 if owners is not None else self._session * 2 + 10):
            raise LogUnavailable(f"group {self._group} has lost this member, or left a cluster to nobody")

    async def _owners(self) -> dict[str, set[str]] | None:
        """Returns the clusters of each member of the group, or None during a rebalance."""
        reply = await self._brokers.ask_coordinator(self._group, DescribeGroupsRequest([self._group], False))
        code, _, state, _, _, members, *_ = reply.groups[0]
        check(code)
        if "Rebalance" in state:
            return None
        return {
            client: self._clusters(ConsumerProtocolMemberAssignment.decode(assignment).partitions())
            for _, client, _, _, assignment in members
            if assignment
        }

    def _clusters(self, partitions: Any) -> set[str]:
        return {each.topic.removeprefix(self._prefix) for each in partitions if each.partition == 0}

    async def confirm(self, name: str) -> None:
        async with bounded(f"asking group {self._group} who serves {name}"):
            # Only the watcher may bring a deleted cluster back.
            while await self._brokers.topics([self._prefix + name]):
                with suppress(*COORDINATOR_BUSY):
                    if name in (await self._owners() or {}).get(self._id, ()):
                        return
                await asyncio.sleep(0.5)
        raise LogUnavailable(f"topic {self._prefix}{name} does not exist")

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Does nothing. Every rebalance revokes everything and most of it comes back, so the work goes on."""

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._mine = self._clusters(assigned)
        self._in_order = time.monotonic()

    async def aclose(self) -> None:
        consumer = self._consumer
        self._consumer = None
        if consumer:
            await shut(consumer)
