"""Reading one cluster's committed records."""

import time
from typing import Any

from aiokafka import TopicPartition, errors

from streamer.log.kafka.client import bounded
from streamer.log.kafka.topics import ClusterTopics
from streamer.log.protocol import Entry, LogUnavailable, Overrun, Topic

_SILENCE = 15  # seconds; longer than an idle watcher's ticks
_RECORDS_AT_ONCE = 2000
_CHECKPOINT_PARTS_AT_ONCE = 2  # each is large, and after an outage every sink of every cluster reads them together


class KafkaReader:
    def __init__(self, topics: ClusterTopics, consumer: Any, positions: dict[Topic, int]) -> None:
        self._cluster = topics
        self._consumer = consumer
        self.positions = positions
        self._topics = {topics.partition(topic): topic for topic in positions}
        self._at_once = _CHECKPOINT_PARTS_AT_ONCE if "checkpoints" in positions else _RECORDS_AT_ONCE
        self._heard = time.monotonic()
        self._ends: dict[TopicPartition, int] = {}
        consumer.assign(list(self._topics))
        for partition, topic in self._topics.items():
            consumer.seek(partition, positions[topic])

    async def read(self, wait: float) -> list[Entry]:
        async with bounded(f"reading the topics of {self._cluster.name}", wait + 20):
            try:
                batches = await self._consumer.getmany(timeout_ms=round(wait * 1000), max_records=self._at_once)
            except errors.OffsetOutOfRangeError as error:
                await self._cluster.check(self.positions)
                if lost := await self._skip_to_oldest(list(error.args[0])):
                    raise Overrun(f"{' and '.join(lost)} expired before they were read") from None
                return []
            for partition, topic in self._topics.items():
                self.positions[topic] = await self._consumer.position(partition)
            if batches:
                self._heard = time.monotonic()
                self._ends = {}
            elif time.monotonic() - self._heard > _SILENCE:
                await self._question_silence()
        return [
            Entry(self._topics[partition], record.offset, record.key, record.value or b"")
            for partition, records in batches.items()
            for record in records
        ]

    async def _question_silence(self) -> None:
        """Fails if records are waiting that do not come. A consumer that is cut off looks just like an idle one."""
        for partition, end in self._ends.items():
            if (position := self.positions[self._topics[partition]]) < end:
                raise LogUnavailable(f"reading {partition.topic} has stalled at offset {position} of {end}")
        self._ends = await self._consumer.end_offsets(list(self._topics))
        self._heard = time.monotonic()

    async def _skip_to_oldest(self, partitions: list[TopicPartition]) -> list[str]:
        """Returns which records were skipped, in words."""
        lost = []
        ends = await self._consumer.end_offsets(partitions)
        for partition, first in (await self._consumer.beginning_offsets(partitions)).items():
            topic = self._topics[partition]
            # The last offset of a topic is always the marker of a transaction, and no record.
            if not self.positions[topic] + 1 == first == ends[partition]:
                lost.append(f"{topic} from offset {self.positions[topic]} to {first}")
            self.positions[topic] = first
        # A fetch that failed on one partition may have taken records from the others with it.
        for partition, topic in self._topics.items():
            self._consumer.seek(partition, self.positions[topic])
        return lost
