"""Everything that reaches past aiokafka's public names. `pyproject.toml` bounds its version for this file's sake."""

import asyncio
import logging
from functools import partial
from typing import Any, NoReturn

import aiokafka.client
from aiokafka import errors
from aiokafka.protocol.metadata import MetadataRequest

# It has no setting for this. A broker would bring back a deleted topic, with its own defaults, at the next refresh.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)

# In an outage it logs tens of lines a second.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL + 1)
# When its sender dies, it also fails futures that nobody holds. The commit that was under way reports the cause.
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], errors.KafkaError))
)


async def _severed(*_: object, **__: object) -> NoReturn:
    raise asyncio.CancelledError


def _sever(owner: Any) -> None:
    """A task left running would reconnect, and keep its place in the group or take a transactional id back."""
    client = getattr(owner, "client", None) or owner._client
    client._get_conn = _severed
    for part in filter(
        None, [client, *(getattr(owner, name, None) for name in ("_sender", "_fetcher", "_coordinator"))]
    ):
        for value in list(vars(part).values()):
            for task in value if isinstance(value, set) else [value]:
                if isinstance(task, asyncio.Task):
                    task.add_done_callback(consume)
                    task.cancel()
    for connection in client._conns.values():
        connection.close()


def consume(task: asyncio.Future[Any]) -> None:
    """For a task whose outcome nobody needs."""
    if not task.cancelled():
        task.exception()


async def shut(client: Any) -> None:
    """Stop a producer or consumer, even if the broker is gone. Its own `stop` can hang, or raise CancelledError."""
    stopping = asyncio.create_task(client.stop())
    stopping.add_done_callback(consume)
    try:
        await asyncio.wait([stopping], timeout=1)
    finally:
        stopping.cancel()
        _sever(client)
