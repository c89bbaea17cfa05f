"""Everything that reaches past aiokafka's public names. `pyproject.toml` bounds its version for this file's sake."""

import asyncio
import logging
from functools import partial
from traceback import walk_tb
from typing import Any, NoReturn

import aiokafka.client
from aiokafka import errors
from aiokafka.protocol.metadata import MetadataRequest

# It has no setting for this. A broker would bring back a deleted topic, with its own defaults, at the next refresh.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)

# In an outage it logs tens of lines a second.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL + 1)


def _worth_logging(record: logging.LogRecord) -> bool:
    """Whether to keep a line of asyncio's log.

    When its sender or a connection dies, aiokafka also fails futures that nobody holds. The caller reports the cause.
    """
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, OSError):
        return not any("aiokafka" in frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__))
    return not isinstance(error, errors.KafkaError)


logging.getLogger("asyncio").addFilter(_worth_logging)


async def _severed(*_: object, **__: object) -> NoReturn:
    raise asyncio.CancelledError


def _sever(owner: Any) -> None:
    """Cancels a client's tasks and closes its connections.

    A task left running would reconnect, and keep its place in the group or take a transactional id back.
    """
    client = getattr(owner, "client", None) or owner._client
    client._get_conn = _severed
    names = ("_sender", "_message_accumulator", "_fetcher", "_coordinator")
    parts = [client, *filter(None, (getattr(owner, name, None) for name in names))]
    # Not by the parts' attributes: some of their tasks are held only in local variables.
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame and any(frame.f_locals.get("self") is part for part in parts):
            task.add_done_callback(consume)
            task.cancel()
    for connection in client._conns.values():
        connection.close()


def consume(task: asyncio.Future[Any]) -> None:
    """Takes the outcome of a task that nobody waits for, so that asyncio does not complain of it."""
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
