"""Running coroutines so that none can end, or wait for long, without anyone hearing of it."""

import asyncio
import signal
from collections.abc import Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import structlog

log = structlog.get_logger()
Work = Coroutine[Any, Any, None]
_SAY_AFTER = 5  # seconds
_SAY_EVERY = 30  # seconds


class TaskLost(Exception):
    """A task ended although its owner had not asked it to."""


async def stop(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Returns only once they have ended, so that whatever they held is free."""
    interrupted = False
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()  # again and again, because a library can swallow it
        try:
            await asyncio.wait(running, timeout=5)
        except asyncio.CancelledError:
            interrupted = True
    for task in tasks:
        if not task.cancelled():
            task.exception()
    if interrupted:
        raise asyncio.CancelledError


async def together(*work: Work, endless: bool = False) -> None:
    """Runs the work until all has returned or one part has failed. A stray cancellation counts as a failure."""
    tasks = [asyncio.create_task(coroutine, name=getattr(coroutine, "__qualname__", None)) for coroutine in work]
    try:
        running = set(tasks)
        while running:
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in sorted(done, key=tasks.index):
                try:
                    task.result()
                except asyncio.CancelledError as error:
                    raise TaskLost(f"{task.get_name()} was cancelled from within") from error
                if endless:
                    raise TaskLost(f"{task.get_name()} returned")
    finally:
        await stop(tasks)


async def forever(*work: Work) -> NoReturn:
    await together(*work, endless=True)
    raise TaskLost("there was nothing to run")


class _Over(Exception):
    """What `until` waited for has happened."""


async def until(awaited: Work, work: Work) -> None:
    """Runs endless work, and stops it once `awaited` has returned."""

    async def wait() -> None:
        await awaited
        raise _Over

    with suppress(_Over):
        await forever(wait(), work)


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Says in the log what is taking so long."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    timer: asyncio.TimerHandle

    def say() -> None:
        nonlocal timer
        log.warning("still waiting", what=what, seconds=round(loop.time() - began))
        timer = loop.call_later(_SAY_EVERY, say)

    timer = loop.call_later(_SAY_AFTER, say)
    try:
        yield
    finally:
        timer.cancel()


async def until_signalled(work: Work) -> None:
    """Runs the work until SIGTERM or SIGINT. A role is safe to stop at any point: what is not committed is redone."""
    task = asyncio.create_task(together(work))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
