"""Follows somebody else's topic, such as an Event Hub of audit events. It joins no group, and writes nothing."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition

from streamer.kafka.internals import shut
from streamer.log.kafka.brokers import Brokers
from streamer.log.kafka.client import bounded
from streamer.log.protocol import LogUnavailable
from streamer.log.settings import KafkaSettings
from streamer.model.errors import StreamerError

log = structlog.get_logger()
_RECOUNT_EVERY = 60  # rounds of at most a second


class Tail:
    """Reads every partition of one topic, and after a failure goes on from where it was."""

    def __init__(self, location: str, settings: KafkaSettings, topic: str) -> None:
        self._brokers = Brokers(location, settings)
        self._topic = topic
        self._positions: dict[TopicPartition, int] = {}

    async def partitions(self) -> list[TopicPartition]:
        async with bounded(f"looking up {self._topic}"):
            state = (await self._brokers.topics([self._topic])).get(self._topic)
        if state is None:
            raise LogUnavailable(f"there is no topic {self._topic}, or this account may not see it")
        return [TopicPartition(self._topic, number) for number in range(state.partitions)]

    def close(self) -> None:
        self._brokers.close()

    async def follow(self, since: int, take: Callable[[bytes], Awaitable[None]]) -> None:
        """Reads the topic from that time on, for ever. No failure ends it, since the watcher has more to do."""
        said = ""
        try:
            while True:
                try:
                    await self._read(since, take)
                except (LogUnavailable, StreamerError) as error:
                    if said != (said := str(error)):
                        log.warning("cannot read the audit topic; changes get no actor", reason=said)
                    await asyncio.sleep(3)
        finally:
            self.close()

    async def _read(self, since: int, take: Callable[[bytes], Awaitable[None]]) -> None:
        """Passes each record to `take`, until the topic has gained a partition."""
        partitions = await self.partitions()
        consumer = AIOKafkaConsumer(
            **await self._brokers.client_options(), enable_auto_commit=False, auto_offset_reset="earliest"
        )
        try:
            async with bounded(f"connecting to read {self._topic}"):
                await consumer.start()
                consumer.assign(partitions)
                ends = await consumer.end_offsets(partitions)
                for partition, found in (await consumer.offsets_for_times(dict.fromkeys(partitions, since))).items():
                    start = self._positions.setdefault(partition, found.offset if found else ends[partition])
                    consumer.seek(partition, start)
            while await self.partitions() == partitions:
                for _ in range(_RECOUNT_EVERY):
                    async with bounded(f"reading {self._topic}"):
                        batches = await consumer.getmany(timeout_ms=1000, max_records=500)
                    for partition, records in batches.items():
                        for record in records:
                            await take(record.value or b"")
                            self._positions[partition] = record.offset + 1
        finally:
            await shut(consumer)
