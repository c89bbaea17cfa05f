"""Creating a cluster's topics, refusing ones that would break its order, and noticing when one is deleted."""

import asyncio
from collections.abc import Iterable

from aiokafka import TopicPartition, errors
from aiokafka.protocol.admin import CreateTopicsRequest

from streamer.kafka.connection import REQUEST_SECONDS
from streamer.log.kafka.brokers import Brokers
from streamer.log.kafka.client import bounded, spelled
from streamer.log.protocol import KEYED, SILENCES, TOPICS, LogUnavailable, Role, Topic, TopicDeleted
from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError

_HOUR = 3_600_000


def topic_name(prefix: str, topic: Topic, cluster: str) -> str:
    return f"{prefix}.{topic}.{cluster}"


def names(settings: LogSettings, cluster: str) -> dict[str, Topic]:
    # The events topic comes last: its appearance is what tells the other roles of a new cluster.
    return {topic_name(settings.kafka.prefix, topic, cluster): topic for topic in reversed(TOPICS)}


def _configs(topic: Topic, settings: LogSettings, replicas: int) -> dict[str, str]:
    ours = {
        "retention.ms": str(settings.retention),
        "retention.bytes": "-1",
        "cleanup.policy": "compact,delete" if topic == KEYED else "delete",
        # Only closed segments are compacted or deleted.
        "segment.ms": str(_HOUR if topic == KEYED else 24 * _HOUR),
        # The records carry their own time. The broker would refuse those of a watcher whose clock runs ahead.
        "message.timestamp.type": "LogAppendTime",
        "min.insync.replicas": str(2 if replicas >= 3 else 1),
    }
    wanted = ours | settings.kafka.topic_settings
    if topic == SILENCES:  # one may last longer than the log is kept
        wanted["retention.ms"] = "-1"
    return {key: value for key, value in wanted.items() if key not in settings.kafka.omit_topic_settings}


class ClusterTopics:
    """The topics of a cluster, as they were when this object first looked at them."""

    def __init__(self, brokers: Brokers, settings: LogSettings, name: str) -> None:
        self._brokers = brokers
        self._settings = settings
        self.name = name
        self._ids: dict[Topic, str] = {}

    def partition(self, topic: Topic) -> TopicPartition:
        return TopicPartition(topic_name(self._settings.kafka.prefix, topic, self.name), 0)

    def group(self, role: Role) -> str:
        return f"{self._settings.kafka.prefix}.{role}"

    async def _describe(self) -> dict[Topic, str]:
        """The ids of those that exist now."""
        # A topic that the ACLs do not name is described as one that does not exist.
        wanted = names(self._settings, self.name) | {self.partition(SILENCES).topic: SILENCES}
        async with bounded(f"looking up the topics of {self.name}"):
            states = await self._brokers.topics(wanted)
        for name, state in states.items():
            if state.partitions > 1:
                raise StreamerError(
                    f"Topic {name} has {state.partitions} partitions, and a cluster's records need one order. Delete "
                    "it and create it with one partition, or use another --cluster name."
                )
        found = {wanted[name]: state.id for name, state in states.items()}
        self._ids = found | self._ids
        return found

    async def prepare(self) -> None:
        self._ids = {}
        await self._make_sure_of(tuple(names(self._settings, self.name).values()))

    async def _make_sure_of(self, topics: tuple[Topic, ...]) -> None:
        async with bounded(f"preparing the topics of {self.name}"):
            found = await self._describe()
            if missing := {self.partition(topic).topic: topic for topic in topics if topic not in found}:
                await _create(self._brokers, self._settings, missing)
            while not self._ids.keys() >= set(topics):
                await asyncio.sleep(0.1)
                await self._describe()

    async def exists(self, topic: Topic) -> bool:
        return topic in self._ids or topic in await self._describe()

    async def identity(self, topic: Topic) -> str:
        return self._ids[topic] if await self.exists(topic) else ""

    async def check(self, topics: Iterable[Topic]) -> None:
        now = await self._describe()
        for topic in topics:
            if now.get(topic) != self._ids.get(topic):
                raise TopicDeleted(f"topic {self.partition(topic).topic} was deleted")


async def _create(brokers: Brokers, settings: LogSettings, missing: dict[str, Topic]) -> None:
    replicas = settings.kafka.replication_factor or min(3, len(brokers.nodes))
    configs = {name: _configs(topic, settings, replicas) for name, topic in missing.items()}
    wanted: list[tuple[object, ...]] = [(name, 1, replicas, [], list(configs[name].items())) for name in missing]
    reply = await brokers.ask(brokers.controller, CreateTopicsRequest(wanted, REQUEST_SECONDS * 1000, False))
    for name, code, *said in reply.topic_errors:
        error = errors.for_code(code)
        if error in (errors.NoError, errors.TopicAlreadyExistsError):
            continue
        if error.retriable:
            raise LogUnavailable(f"Kafka could not create {name} yet: {error.__name__}")
        commands = "".join(
            f"\nkafka-topics.sh --bootstrap-server {spelled(brokers.answering)} --create --topic {topic} "
            f"--partitions 1 --replication-factor {replicas} "
            + " ".join(f"--config {key}={value}" for key, value in pairs.items())
            for topic, pairs in configs.items()
        )
        raise StreamerError(
            f"Kafka refused to create {name}: {error.__name__} {said[0] or ''}. If it refuses a setting, name that "
            f"in log.kafka.omit_topic_settings. Or have these created:{commands}"
        )
