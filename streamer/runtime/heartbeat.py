"""Calls a dead man's switch for as long as all is well, so that the death of Streamer itself pages somebody."""

import asyncio
from collections.abc import Callable

import structlog

from streamer.sinks.http import HttpClient
from streamer.sinks.settings import Heartbeat

log = structlog.get_logger()


async def _call(client: HttpClient, url: str) -> str:
    """Returns what went wrong. The address is the credential, so an answer that may quote it is not repeated."""
    outcome, status, body = await client.request("GET", url)
    if body.startswith(b"OK (not found)"):  # Healthchecks, with status 200
        return "the service knows no such check"
    return outcome.reason and (f"HTTP {status}" if status else outcome.reason)


async def beat(settings: Heartbeat, all_well: Callable[[], bool]) -> None:
    client = HttpClient(settings.tls, settings.proxy, 10)
    beating = False
    try:
        while True:
            if (well := all_well()) != beating:
                say = log.info if well else log.warning
                say("calling the heartbeat" if well else "holding back the heartbeat: see `streamer status`")
            if (beating := well) and (problem := await _call(client, settings.url.reveal())):
                log.warning("the heartbeat was not taken", reason=problem)
            await asyncio.sleep(settings.every_seconds if well else 1)
    finally:
        await client.close()
