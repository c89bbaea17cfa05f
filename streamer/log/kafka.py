"""The log on Kafka: single-partition topics per cluster, and one transactional id per cluster and role."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient

from streamer.log import kafka_topics
from streamer.log.kafka_client import bounded, connection_options, last_error, shut, why_not_connected
from streamer.log.kafka_group import Member
from streamer.log.protocol import Entry, LogUnavailable, Outgoing, Overrun, Role, Topic, Work
from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError

# A crashed writer's open transaction keeps readers waiting this long, unless its successor starts sooner.
_TRANSACTION_TIMEOUT_MS = 15_000
_BATCH_BYTES = 256 * 1024
_COORDINATOR_BUSY = (
    errors.CoordinatorNotAvailableError,
    errors.CoordinatorLoadInProgressError,
    errors.NotCoordinatorError,
)


class KafkaLog:
    def __init__(self, location: str, settings: LogSettings) -> None:
        self.settings, self.prefix = settings, settings.kafka.prefix
        self.options = connection_options(location, settings.kafka)

    @classmethod
    async def connect(cls, location: str, settings: LogSettings) -> "KafkaLog":
        log, last_error.text = cls(location, settings), ""
        try:
            async with log.admin("connecting", 8):
                return log
        except LogUnavailable:
            raise StreamerError(
                f"Cannot connect to Kafka at {location}: {why_not_connected(settings.kafka)}."
            ) from None

    @asynccontextmanager
    async def admin(self, what: str, seconds: float = 20) -> AsyncIterator[Any]:
        admin = AIOKafkaAdminClient(**self.options)
        try:
            async with bounded(what, seconds):
                await admin.start()
                yield admin
        finally:
            await admin.close()

    async def clusters(self) -> list[str]:
        prefix = kafka_topics.topic_name(self.prefix, "events", "")
        async with self.admin("listing topics") as admin:
            return sorted(name.removeprefix(prefix) for name in await admin.list_topics() if name.startswith(prefix))

    def cluster(self, name: str) -> "KafkaCluster":
        return KafkaCluster(self, name)

    async def share(self, role: Role, only: str | None, work: Work) -> None:
        async def serve(name: str) -> None:
            cluster = self.cluster(name)
            await cluster.prepare()
            await work(cluster)

        member = Member(f"{self.prefix}.{role}", kafka_topics.topic_name(self.prefix, "events", ""), only, serve)
        await member.run(self.options, self.settings.kafka.session_timeout_seconds)

    async def aclose(self) -> None:
        """Every connection belongs to a reader, a writer or one call."""


class KafkaCluster:
    def __init__(self, log: KafkaLog, name: str) -> None:
        self._log, self.name = log, name

    def partition(self, topic: Topic) -> TopicPartition:
        return TopicPartition(kafka_topics.topic_name(self._log.prefix, topic, self.name), 0)

    async def prepare(self) -> None:
        async with self._log.admin(f"preparing the topics of {self.name}") as admin:
            await kafka_topics.prepare(admin, self.name, self._log.settings, self._log.options["bootstrap_servers"][0])

    @asynccontextmanager
    async def writer(self, role: Role) -> AsyncIterator["_Writer"]:
        compression, group = self._log.settings.kafka.compression, f"{self._log.prefix}.{role}"
        producer = AIOKafkaProducer(
            **self._log.options,
            transactional_id=f"{group}.{self.name}",
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            compression_type=None if compression == "none" else compression,
            max_batch_size=_BATCH_BYTES,
            retry_backoff_ms=20,
        )
        try:
            async with bounded(f"taking the transactional id {group}.{self.name}"):
                await producer.start()
            yield _Writer(self, producer, group)
        finally:
            await shut(producer)

    @asynccontextmanager
    async def _consumer(self) -> AsyncIterator[Any]:
        consumer = AIOKafkaConsumer(
            **self._log.options,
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
    async def reader(self, offsets: Mapping[Topic, int]) -> AsyncIterator["_Reader"]:
        async with self._consumer() as consumer:
            yield _Reader(consumer, {self.partition(topic): topic for topic in offsets}, dict(offsets))

    async def bounds(self, topic: Topic) -> tuple[int, int]:
        partition = self.partition(topic)
        async with self._consumer() as consumer, bounded(f"reading the offsets of {partition.topic}"):
            first, end = await consumer.beginning_offsets([partition]), await consumer.end_offsets([partition])
            kafka_topics.require_one_partition(partition.topic, len(consumer.partitions_for_topic(partition.topic)))
        return first[partition], end[partition]

    async def position(self, role: Role) -> int | None:
        partition, group = self.partition("events"), f"{self._log.prefix}.{role}"
        async with self._log.admin(f"reading the offsets of group {group}") as admin:
            while True:
                with suppress(*_COORDINATOR_BUSY):
                    # "No offset" is -1. An answer without the partition is an error that aiokafka does not raise.
                    found = (await admin.list_consumer_group_offsets(group, partitions=[partition])).get(partition)
                    if found is not None:
                        return int(found.offset) if found.offset >= 0 else None
                await asyncio.sleep(0.2)


class _Reader:
    def __init__(self, consumer: Any, topics: dict[TopicPartition, Topic], positions: dict[Topic, int]) -> None:
        self._consumer, self._topics, self.positions = consumer, topics, positions
        consumer.assign(list(topics))
        for partition, topic in topics.items():
            consumer.seek(partition, positions[topic])

    async def read(self, wait: float) -> list[Entry]:
        async with bounded("reading", wait + 20):
            try:
                batches = await self._consumer.getmany(timeout_ms=round(wait * 1000), max_records=2000)
            except errors.OffsetOutOfRangeError as error:
                raise await self._skip_to_oldest(list(error.args[0])) from None
            for partition, topic in self._topics.items():
                self.positions[topic] = await self._consumer.position(partition)
        return [
            Entry(self._topics[partition], record.offset, record.key, record.value or b"")
            for partition, records in batches.items()
            for record in records
        ]

    async def _skip_to_oldest(self, partitions: list[TopicPartition]) -> Overrun:
        lost = []
        for partition, first in (await self._consumer.beginning_offsets(partitions)).items():
            topic = self._topics[partition]
            lost.append(f"{topic} from offset {self.positions[topic]} to {first}")
            self.positions[topic] = first
        # A fetch that failed on one partition may have taken records from the others with it.
        for partition, topic in self._topics.items():
            self._consumer.seek(partition, self.positions[topic])
        return Overrun(f"{' and '.join(lost)} expired before they were read")


class _Writer:
    def __init__(self, cluster: KafkaCluster, producer: Any, group: str) -> None:
        self._cluster, self._producer, self._group = cluster, producer, group
        self._source = f"/streamer/{cluster.name}".encode()
        self._one_at_a_time = asyncio.Lock()
        self._spent = False

    async def commit(self, records: Sequence[Outgoing], position: int | None = None) -> list[int]:
        """A crash before step 4 leaves an open transaction, which the next writer aborts. After it, all is stored."""
        producer = self._producer
        async with self._one_at_a_time, bounded(f"committing to the topics of {self._cluster.name}"):
            if self._spent:
                raise LogUnavailable("an earlier commit failed")
            self._spent = True
            # 1. Begin.
            await producer.begin_transaction()
            # 2. Send, and wait for every batch: a commit would succeed even if one had failed.
            offsets = await self._send(records)
            # 3. Put the position into the same transaction.
            if position is not None:
                await producer.send_offsets_to_transaction({self._cluster.partition("events"): position}, self._group)
            # 4. Commit.
            await producer.commit_transaction()
            self._spent = False
        return offsets

    async def _send(self, records: Sequence[Outgoing]) -> list[int]:
        offsets, sent = [0] * len(records), []
        for topic in dict.fromkeys(record.topic for record in records):
            name = self._cluster.partition(topic).topic
            batch, indexes = self._producer.create_batch(), list[int]()
            for index, record in enumerate(records):
                if record.topic != topic:
                    continue
                fields = {"key": record.key.encode(), "value": record.value, "headers": self._headers(record)}
                if batch.append(timestamp=None, **fields) is None:
                    sent.append((await self._producer.send_batch(batch, name, partition=0), indexes))
                    batch, indexes = self._producer.create_batch(), []
                    batch.append(timestamp=None, **fields)  # an empty batch takes a record of any size
                indexes.append(index)
            sent.append((await self._producer.send_batch(batch, name, partition=0), indexes))
        for stored, (_, indexes) in zip(await asyncio.gather(*(future for future, _ in sent)), sent, strict=True):
            for step, index in enumerate(indexes):
                offsets[index] = stored.offset + step
        return offsets

    def _headers(self, record: Outgoing) -> list[tuple[str, bytes]]:
        return [
            ("ce_specversion", b"1.0"),
            ("ce_id", record.id.encode()),
            ("ce_source", self._source),
            ("ce_type", f"streamer.{record.type}".encode()),
            ("ce_time", record.time.encode()),
            ("content-type", b"application/json"),
        ]

    async def expire(self) -> None:
        """The broker does it, by each topic's retention.ms."""
