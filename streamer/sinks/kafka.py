"""What the file sink gets, in a topic of the user's own. The records of one object share a key."""

import asyncio
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer, errors

from streamer.kafka.connection import connection_options
from streamer.kafka.internals import consume, shut
from streamer.sinks import documents
from streamer.sinks.api import ACCEPTED, Item, Outcome, SendResult, Sink
from streamer.sinks.settings import Kafka

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_NEEDS_A_PERSON = (
    errors.UnknownTopicOrPartitionError,
    errors.TopicAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)


def _key(item: Item) -> bytes:
    subject = documents.subject_of(item)
    return (f"{item.cluster}/{subject}" if subject else item.cluster).encode()


class KafkaSink(Sink[Item]):
    """Produces each batch, and accepts it only once the brokers have acknowledged every record."""

    settings: Kafka
    batch = 1000

    def __init__(self, settings: Kafka) -> None:
        super().__init__(settings)
        self._options = connection_options(settings.tls, settings.sasl)
        self._producer: AIOKafkaProducer | None = None
        self._alone = asyncio.Lock()  # all clusters share the producer, and a failure replaces it

    async def _produce(self, batch: Sequence[Item]) -> None:
        if self._producer is None:
            self._producer = AIOKafkaProducer(
                bootstrap_servers=list(self.settings.brokers),
                enable_idempotence=True,
                max_batch_size=2**18,
                **self._options,
            )
            await self._producer.start()
        receipts = []
        for item in batch:
            value = documents.render(item, self.settings.format, self.links)
            receipt = await self._producer.send(
                self.settings.topic, value, _key(item), headers=[("id", item.id.encode())]
            )
            receipt.add_done_callback(consume)
            receipts.append(receipt)
        for receipt in receipts:
            await receipt

    async def _attempt(self, batch: Sequence[Item]) -> Outcome:
        try:
            async with asyncio.timeout(self.settings.timeout_seconds):
                await self._produce(batch)
        except TimeoutError:
            return Outcome(SendResult.RETRY, f"no answer within {self.settings.timeout_seconds:g} s")
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return Outcome(SendResult.RETRY, "Kafka's client gave up")  # one of its own futures was cancelled
        except _TOO_LARGE:
            return Outcome(SendResult.SPLIT, "the record is larger than the topic takes")
        except _NEEDS_A_PERSON as error:
            return Outcome(SendResult.PAUSE, f"the topic {self.settings.topic} is missing or forbidden: {error!r}")
        except (errors.KafkaError, OSError) as error:
            return Outcome(SendResult.RETRY, str(error))
        return ACCEPTED

    async def send(self, batch: Sequence[Item]) -> Outcome:
        async with self._alone:
            outcome = await self._attempt(batch)
            if outcome is not ACCEPTED:
                await self.close()  # or what it still holds could overtake the next attempt
        return outcome

    async def close(self) -> None:
        producer = self._producer
        self._producer = None
        if producer:
            await shut(producer)


SINK = KafkaSink
