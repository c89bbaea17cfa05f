"""One role's commits to one cluster's topics, each a transaction."""

import asyncio
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import Any

from streamer.log.kafka.client import bounded
from streamer.log.kafka.topics import ClusterTopics
from streamer.log.protocol import WRITES, LogUnavailable, Outgoing, Role


def headers(cluster: str, record: Outgoing) -> list[tuple[str, bytes]]:
    return [
        ("ce_specversion", b"1.0"),
        ("ce_id", record.id.encode()),
        ("ce_source", f"/streamer/{cluster}".encode()),
        ("ce_type", f"streamer.{record.type}".encode()),
        ("ce_time", record.time.encode()),
        ("content-type", b"application/json"),
    ]


class KafkaWriter:
    def __init__(self, topics: ClusterTopics, producer: Any, role: Role) -> None:
        self._topics = topics
        self._producer = producer
        self._role = role
        self._one_at_a_time = asyncio.Lock()
        self._spent = False

    async def commit(self, records: Iterable[Outgoing], position: int | None = None) -> list[int]:
        """Stores the records and the position in one transaction.

        A crash before step 4 leaves an open transaction, which the next writer aborts. After it, all is stored.
        """
        producer = self._producer
        topics = self._topics
        async with self._one_at_a_time, bounded(f"committing to the topics of {topics.name}"):
            if self._spent:
                raise LogUnavailable("an earlier commit failed")
            self._spent = True
            # 1. Begin.
            await producer.begin_transaction()
            # 2. Send, and wait for every batch: a commit would succeed even if one had failed. So it would if a topic
            # had been deleted and created again.
            offsets = await self._send(records)
            if offsets:
                await topics.check(WRITES[self._role])
            # 3. Put the position into the same transaction, with the topics that it is about.
            if position is not None:
                about = f"{await topics.identity('events')} {await topics.identity(WRITES[self._role][0])}"
                await producer.send_offsets_to_transaction(
                    {topics.partition("events"): (position, about)}, topics.group(self._role)
                )
            # 4. Commit.
            await producer.commit_transaction()
            self._spent = False
        return offsets

    async def _send(self, records: Iterable[Outgoing]) -> list[int]:
        sent = []
        for topic, run in groupby(records, attrgetter("topic")):
            name = self._topics.partition(topic).topic
            batch = self._producer.create_batch()
            for record in run:
                fields = {
                    "key": record.key.encode(),
                    "value": record.value,
                    "headers": headers(self._topics.name, record),
                }
                if batch.append(timestamp=None, **fields) is None:
                    sent.append((batch.record_count(), await self._producer.send_batch(batch, name, partition=0)))
                    batch = self._producer.create_batch()
                    batch.append(timestamp=None, **fields)  # an empty batch takes a record of any size
            sent.append((batch.record_count(), await self._producer.send_batch(batch, name, partition=0)))
        stored = await asyncio.gather(*(future for _, future in sent))
        return [first.offset + step for first, (size, _) in zip(stored, sent, strict=True) for step in range(size)]

    async def expire(self) -> None:
        """Does nothing, since the broker applies each topic's retention.ms."""
