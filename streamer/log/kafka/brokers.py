"""Questions to the brokers, over connections that a process shares. One that hangs delays none for long."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.conn import create_conn
from aiokafka.protocol.coordination import FindCoordinatorRequest

from streamer.kafka.connection import connection_options
from streamer.kafka.internals import consume
from streamer.log.kafka import client
from streamer.log.kafka.client import Address, check
from streamer.log.kafka.requests import Metadata
from streamer.log.protocol import LogUnavailable
from streamer.log.settings import KafkaSettings

_HEAD_START = 0.5  # seconds before the next broker is asked as well
_FAILURES = (errors.KafkaError, OSError)


class TopicState(NamedTuple):
    id: str  # a topic that is deleted and created again has another; empty if the service does not tell
    partitions: int
    replicas: int
    writable: bool
    in_sync: tuple[int, ...]


def _state(topic: dict[str, Any]) -> TopicState:
    first = min(topic["partitions"], key=lambda partition: partition["partition"])
    halves = topic.get("id", {}).values()
    return TopicState(
        "".join(f"{half % 2**64:016x}" for half in halves) if any(halves) else "",
        len(topic["partitions"]),
        len(first["replicas"]),
        first["leader"] >= 0 and len(first["isr"]) >= min(2, len(first["replicas"]) - 1),
        tuple(first["isr"]),
    )


class Brokers:
    """Sends a request to one broker, to a group's coordinator, or to whichever broker answers first."""

    def __init__(self, location: str, settings: KafkaSettings) -> None:
        self._settings = settings
        self._options = connection_options(settings.tls, settings.sasl)
        self._given = client.addresses(location)
        self._connections: dict[Address, asyncio.Task[Any]] = {}
        self.answering = self._given[0]
        self.nodes: dict[int, Address] = {}
        self.controller = -1

    async def client_options(self) -> dict[str, Any]:
        """Returns options for a producer or a consumer, which would otherwise wait for a frozen broker at its start."""
        await self.topics([])
        return self._options | {"bootstrap_servers": client.spelled(self.answering), "metadata_max_age_ms": 5000}

    async def topics(self, names: Iterable[str] | None) -> dict[str, TopicState]:
        """Describes those of the named topics that exist or, given None, all."""
        reply = (await self.ask_any(Metadata(None if names is None else list(names)))).to_object()
        self.nodes = {broker["node_id"]: (broker["host"], broker["port"]) for broker in reply["brokers"]}
        self.controller = reply["controller_id"]
        return {topic["topic"]: _state(topic) for topic in reply["topics"] if topic["partitions"]}

    async def all_answer(self, nodes: Iterable[int]) -> bool:
        """Whether each of these brokers answers. Without a quorum, those that are left go on naming the dead ones."""
        asked = (self.ask(node, Metadata([])) for node in nodes)
        return not any(
            isinstance(reply, BaseException) for reply in await asyncio.gather(*asked, return_exceptions=True)
        )

    async def ask_any(self, request: Any) -> Any:
        untried = list(dict.fromkeys([self.answering, *self.nodes.values(), *self._given]))
        asked: dict[asyncio.Task[Any], Address] = {}
        failures: list[BaseException] = []
        try:
            while untried or asked:
                if untried:
                    address = untried.pop(0)
                    asked[asyncio.create_task(self._send(address, request))] = address
                done, _ = await asyncio.wait(asked, timeout=_HEAD_START, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    address = asked.pop(task)
                    try:
                        reply = task.result()
                        self.answering = address
                        return reply
                    except _FAILURES as failure:
                        failures.append(failure)
        finally:
            for task in asked:
                task.add_done_callback(consume)
                task.cancel()
        raise LogUnavailable(client.why_not_connected(failures, self._settings))

    async def ask(self, node: int, request: Any) -> Any:
        if node not in self.nodes:
            raise errors.BrokerNotAvailableError(f"broker {node}")
        return await self._send(self.nodes[node], request)

    async def ask_coordinator(self, group: str, request: Any) -> Any:
        found = await self.ask_any(FindCoordinatorRequest(group, 0))
        check(found.error_code)
        return await self._send((found.host, found.port), request)

    async def _send(self, address: Address, request: Any) -> Any:
        opening = self._connections.get(address)
        if opening is None or (opening.done() and (opening.exception() or not opening.result().connected())):
            opening = self._connections[address] = asyncio.create_task(create_conn(*address, **self._options))
            opening.add_done_callback(consume)
        connection = await asyncio.shield(opening)
        try:
            return await connection.send(request)
        except TimeoutError:
            connection.close()
            raise errors.RequestTimedOutError(client.spelled(address)) from None

    def close(self) -> None:
        for opening in self._connections.values():
            if not opening.cancel():
                with suppress(*_FAILURES):
                    opening.result().close()
        self._connections.clear()
