"""The log on Kafka: single-partition topics per cluster, and one transactional id per cluster and role."""

from streamer.log.kafka import diagnosis, topics
from streamer.log.kafka.brokers import Brokers
from streamer.log.kafka.client import bounded
from streamer.log.kafka.cluster import KafkaCluster
from streamer.log.kafka.group import GroupMember
from streamer.log.protocol import Flaw, LogUnavailable, Role
from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError


class KafkaLog:
    """Finds the clusters that have topics on these brokers, opens their logs, and checks the brokers' health."""

    def __init__(self, location: str, settings: LogSettings) -> None:
        self._settings = settings
        self._brokers = Brokers(location, settings.kafka)

    @classmethod
    async def connect(cls, location: str, settings: LogSettings) -> "KafkaLog":
        log = cls(location, settings)
        try:
            async with bounded("connecting"):
                await log._brokers.topics([])
        except LogUnavailable as error:
            await log.aclose()
            raise StreamerError(f"Cannot connect to Kafka at {location}: {error}.") from None
        return log

    async def clusters(self) -> list[str]:
        prefix = topics.topic_name(self._settings.kafka.prefix, "events", "")
        async with bounded("listing topics"):
            names = await self._brokers.topics(None)
        return sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix))

    def cluster(self, name: str) -> KafkaCluster:
        return KafkaCluster(self._brokers, self._settings, name)

    def member(self, role: Role, only: str | None) -> GroupMember:
        return GroupMember(self._brokers, self._settings.kafka, role, only)

    async def reachable(self, cluster: str | None) -> bool:
        try:
            async with bounded("checking the brokers"):
                states = await self._brokers.topics(topics.names(self._settings, cluster) if cluster else [])
                nodes = {node for state in states.values() for node in state.in_sync} or self._brokers.nodes
                return all(state.writable for state in states.values()) and await self._brokers.all_answer(nodes)
        except LogUnavailable:
            return False

    async def flaws(self, clusters: list[str]) -> list[Flaw]:
        async with bounded("reading the settings of topics and brokers", 60):
            found = await diagnosis.of_brokers(self._brokers)
            for cluster in clusters:
                found += await diagnosis.of_topics(self._brokers, self._settings, cluster)
        return found

    async def aclose(self) -> None:
        self._brokers.close()
