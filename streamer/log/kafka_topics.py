"""Creating a cluster's topics, and refusing ones that would break its order."""

import asyncio
from typing import Any

from aiokafka import errors
from aiokafka.admin import NewTopic

from streamer.log.protocol import KEYED, TOPICS, LogUnavailable, Topic
from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError

_HOUR = 3_600_000


def topic_name(prefix: str, topic: Topic, cluster: str) -> str:
    return f"{prefix}.{topic}.{cluster}"


def _configs(topic: Topic, settings: LogSettings, replicas: int) -> dict[str, str]:
    return {
        "retention.ms": str(settings.retention),
        "retention.bytes": "-1",
        "cleanup.policy": "compact,delete" if topic == KEYED else "delete",
        # Only closed segments are compacted or deleted.
        "segment.ms": str(_HOUR if topic == KEYED else 24 * _HOUR),
        # The records carry their own time. The broker would refuse those of a watcher whose clock runs ahead.
        "message.timestamp.type": "LogAppendTime",
        "min.insync.replicas": str(2 if replicas >= 3 else 1),
    }


def require_one_partition(name: str, partitions: int) -> None:
    if partitions > 1:
        raise StreamerError(
            f"Topic {name} has {partitions} partitions, and a cluster's records need one order. Delete it and create "
            "it with one partition, or use another --cluster name."
        )


async def describe(admin: Any, names: list[str]) -> list[dict[str, Any]]:
    # Asking for a topic by name could make the broker create it, with its own defaults.
    existing = sorted(set(await admin.list_topics()).intersection(names))
    found: list[dict[str, Any]] = await admin.describe_topics(existing) if existing else []
    for topic in found:
        require_one_partition(topic["topic"], len(topic["partitions"]))
    return found


def _has_leader(topic: dict[str, Any]) -> bool:
    return any(partition["leader"] >= 0 for partition in topic["partitions"])


async def prepare(admin: Any, cluster: str, settings: LogSettings, server: str) -> None:
    # The events topic comes last: its appearance is what tells the other roles of a new cluster.
    names = {topic_name(settings.kafka.prefix, topic, cluster): topic for topic in reversed(TOPICS)}
    existing = {topic["topic"] for topic in await describe(admin, list(names))}
    if existing == names.keys():
        return
    replicas = settings.kafka.replication_factor or min(3, len((await admin.describe_cluster())["brokers"]))
    wanted = [
        NewTopic(name, 1, replicas, topic_configs=_configs(topic, settings, replicas))
        for name, topic in names.items()
        if name not in existing
    ]
    for name, code, *said in (await admin.create_topics(wanted)).topic_errors:
        error = errors.for_code(code)
        if error in (errors.NoError, errors.TopicAlreadyExistsError):
            continue
        if error.retriable:
            raise LogUnavailable(f"Kafka could not create {name} yet: {error.__name__}")
        commands = "".join(
            f"\nkafka-topics.sh --bootstrap-server {server} --create --topic {topic.name} --partitions 1 "
            f"--replication-factor {replicas} " + " ".join(f"--config {k}={v}" for k, v in topic.topic_configs.items())
            for topic in wanted
        )
        raise StreamerError(
            f"Kafka refused to create {name}: {error.__name__} {said[0] or ''}. Have these created:{commands}"
        )
    while sum(map(_has_leader, await describe(admin, list(names)))) < len(names):
        await asyncio.sleep(0.1)
