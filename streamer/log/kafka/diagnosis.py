"""What `doctor` can tell of the brokers and the topics."""

from collections.abc import Iterator
from contextlib import suppress

from aiokafka import errors
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest

from streamer.log.kafka import topics
from streamer.log.kafka.brokers import Brokers
from streamer.log.kafka.requests import Features
from streamer.log.protocol import KEYED, MAX_RECORD, Flaw, LogUnavailable, Topic
from streamer.log.settings import LogSettings
from streamer.model.text import some

# A broker does not tell its release, but the newest metadata.version that it supports belongs to one.
_KAFKA_20734 = {30: "4.3", 31: "4.4", 32: "4.4", 33: "4.4"}
_TOPIC_RESOURCE = 2
_TRANSACTION_APIS = {22, 24, 25, 26, 28}
NO_TRANSACTIONS = (
    "This service has no Kafka transactions, and Streamer cannot keep its log without them. On Event Hubs they take "
    "the Premium or Dedicated tier."
)


async def of_brokers(brokers: Brokers) -> list[Flaw]:
    affected = []
    without_transactions = False
    for node in list(brokers.nodes):
        with suppress(errors.KafkaError, OSError, NotImplementedError):
            reply = await brokers.ask(node, Features())
            features = {name: highest for name, _, highest in reply.features or ()}
            without_transactions |= not _TRANSACTION_APIS.issubset(key for key, *_ in reply.apis)
            if release := _KAFKA_20734.get(features.get("metadata.version", 0)):
                affected.append(f"{node} (Kafka {release})")
    text = (
        f"Broker {some(affected)} may have KAFKA-20734: after a broker's crash, a partition can hang or a record "
        "appear twice. See docs/kafka.md."
    )
    found = [Flaw(text, loses_data=False)] if affected else []
    if without_transactions or await _no_coordinator(brokers):
        found.append(Flaw(NO_TRANSACTIONS, loses_data=True))
    return found


async def _no_coordinator(brokers: Brokers) -> bool:
    """Whether the service refuses to name a transaction coordinator, as a lower tier can that lists the request."""
    try:
        code = (await brokers.ask_any(FindCoordinatorRequest("streamer.doctor", 1))).error_code
    except (LogUnavailable, NotImplementedError):
        return False
    return errors.for_code(code) in (
        errors.UnsupportedVersionError,
        errors.InvalidRequestError,
        errors.PolicyViolationError,
    )


def losses(topic: Topic, configs: dict[str, str], replicas: int, brokers: int, settings: LogSettings) -> Iterator[str]:
    """The settings under which records would go missing."""

    def number(key: str) -> int:
        return int(configs.get(key) or -1)

    if topic != KEYED and "compact" in configs.get("cleanup.policy", ""):
        yield "cleanup.policy compacts it, which keeps only the last record of each object (set delete)"
    if 0 <= number("retention.ms") < settings.retention:
        yield f"retention.ms is {number('retention.ms')}, less than log.retention_days (set {settings.retention})"
    if number("retention.bytes") >= 0:
        yield f"retention.bytes is {number('retention.bytes')}, which can cut it short in a storm (set -1)"
    if 0 <= number("max.message.bytes") < MAX_RECORD:
        yield f"max.message.bytes is {number('max.message.bytes')}, less than a large record (set 1048588)"
    if configs.get("unclean.leader.election.enable") == "true":
        yield "unclean.leader.election.enable lets a broker that is behind take over (set false)"
    if replicas >= 3 and number("min.insync.replicas") == 1:
        yield "min.insync.replicas is 1, so a record may be on one broker only (set 2)"
    if replicas == 1 < brokers and settings.kafka.replication_factor != 1:
        yield "it has one replica, and goes with that broker's disk (reassign it to three)"


async def of_topics(brokers: Brokers, settings: LogSettings, cluster: str) -> list[Flaw]:
    names = topics.names(settings, cluster)
    states = await brokers.topics(names)
    try:
        reply = await brokers.ask_any(DescribeConfigsRequest([(_TOPIC_RESOURCE, name, None) for name in states], False))
    except (LogUnavailable, NotImplementedError):
        return [Flaw("This service does not tell the settings of topics, so they are not checked.", loses_data=False)]
    found = []
    hidden = []
    for code, _, _, name, entries in reply.resources:
        configs = {key: value or "" for key, value, *_ in entries}
        state = states[name]
        if code:
            hidden.append(name)
        elif wrong := list(losses(names[name], configs, state.replicas, len(brokers.nodes), settings)):
            found.append(Flaw(f"Topic {name} can lose records: {'; '.join(wrong)}.", loses_data=True))
    if hidden:
        text = f"The settings of {some(hidden, 1)} cannot be read, so they are not checked. Grant DescribeConfigs."
        found.append(Flaw(text, loses_data=False))
    return found
