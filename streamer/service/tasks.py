"""Running coroutines together, and stopping them cleanly."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


async def together(*work: Coroutine[Any, Any, None]) -> None:
    """Until all have returned or one has failed. Its error is raised as it is, not in a group."""
    try:
        async with asyncio.TaskGroup() as tasks:
            for coroutine in work:
                tasks.create_task(coroutine)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """SIGTERM or SIGINT cancels the work. Every role is safe to stop at any point: what is not committed is redone."""
    task = asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
