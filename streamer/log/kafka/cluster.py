"""One cluster's log on Kafka."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.protocol.commit import OffsetFetchRequest

from streamer.kafka.internals import shut
from streamer.log.kafka.client import bounded, check
from streamer.log.kafka.reader import KafkaReader
from streamer.log.kafka.topics import ClusterTopics
from streamer.log.kafka.writer import KafkaWriter, headers
from streamer.log.protocol import SILENCES, Outgoing, Role, Topic

# A crashed writer's open transaction keeps readers waiting this long, unless its successor starts sooner. It is longer
# than the deadline of a commit, so a writer that is only waiting for a new leader is not fenced for it.
_TRANSACTION_TIMEOUT_MS = 25_000
_BATCH_BYTES = 256 * 1024
COORDINATOR_BUSY = (
    errors.CoordinatorNotAvailableError,
    errors.CoordinatorLoadInProgressError,
    errors.NotCoordinatorError,
)


class KafkaCluster(ClusterTopics):
    """Opens writers and readers on a cluster's topics, and looks up how far each role has got."""

    @asynccontextmanager
    async def writer(self, role: Role, *, take_over: bool = False) -> AsyncIterator[KafkaWriter]:
        compression = self._settings.kafka.compression
        identity = f"{self.group(role)}.{self.name}"
        producer = AIOKafkaProducer(
            **await self._brokers.client_options(),
            transactional_id=identity,
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            compression_type=None if compression == "none" else compression,
            max_batch_size=_BATCH_BYTES,
            retry_backoff_ms=20,
        )
        try:
            async with bounded(f"taking the transactional id {identity}"):
                await producer.start()
            yield KafkaWriter(self, producer, role)
        finally:
            await shut(producer)

    async def room(self) -> None:
        return None

    async def add_silence(self, record: Outgoing) -> None:
        await self._make_sure_of((SILENCES,))
        name = self.partition(SILENCES).topic
        producer = AIOKafkaProducer(**await self._brokers.client_options(), acks="all")
        try:
            async with bounded(f"writing to {name}"):
                await producer.start()
                await producer.send_and_wait(
                    name, record.value, record.key.encode(), 0, None, headers(self.name, record)
                )
        finally:
            await shut(producer)

    @asynccontextmanager
    async def _consumer(self) -> AsyncIterator[Any]:
        consumer = AIOKafkaConsumer(
            **await self._brokers.client_options(),
            isolation_level="read_committed",
            auto_offset_reset="none",  # or records lost to retention would be skipped in silence
            enable_auto_commit=False,
            max_partition_fetch_bytes=_BATCH_BYTES,
        )
        try:
            async with bounded(f"connecting to read {self.name}"):
                await consumer.start()
            yield consumer
        finally:
            await shut(consumer)

    @asynccontextmanager
    async def reader(self, offsets: Mapping[Topic, int]) -> AsyncIterator[KafkaReader]:
        async with self._consumer() as consumer:
            yield KafkaReader(self, consumer, dict(offsets))

    async def bounds(self, topic: Topic) -> tuple[int, int]:
        partition = self.partition(topic)
        if not await self.exists(topic):
            return 0, 0
        async with self._consumer() as consumer, bounded(f"reading the offsets of {partition.topic}"):
            consumer.assign([partition])  # or it would ask for the metadata of every topic that there is
            first = await consumer.beginning_offsets([partition])
            end = await consumer.end_offsets([partition])
        return first[partition], end[partition]

    async def position(self, role: Role) -> int | None:
        return (await self._committed(role))[0]

    async def wrote_to(self, role: Role) -> str:
        return (await self._committed(role))[1]

    async def _committed(self, role: Role) -> tuple[int | None, str]:
        group = self.group(role)
        request = [(self.partition("events").topic, [0])]
        async with bounded(f"reading the offsets of group {group}"):
            while True:
                with suppress(*COORDINATOR_BUSY):
                    reply = await self._brokers.ask_coordinator(group, OffsetFetchRequest(group, request))
                    check(reply.error_code)
                    ((_, ((_, offset, about, code),)),) = reply.topics
                    check(code)
                    events, _, written = (about or "").partition(" ")
                    valid = offset >= 0 and events in ("", await self.identity("events"))
                    return offset if valid else None, written
                await asyncio.sleep(0.2)
