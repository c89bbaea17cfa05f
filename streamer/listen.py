"""Serving HTTP on an address that the user gave."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from streamer.model.errors import StreamerError


def address(listen: str) -> tuple[str | None, int]:
    """Splits HOST:PORT. No host means every address of the machine, in IPv4 and IPv6."""
    host, colon, port = listen.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise StreamerError(f"{listen!r} is no address to listen on. Write it as 127.0.0.1:9090 or :9090.")
    return host.strip("[]") or None, int(port)


@asynccontextmanager
async def serving(
    app: web.Application, listen: str, setting: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """`setting` is the flag or key that gave the address."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address(listen), ssl_context=tls).start()
        except OSError as error:
            raise StreamerError(
                f"Cannot listen on {listen}: {error.strerror}. Give {setting} another address."
            ) from None
        yield
    finally:
        await runner.cleanup()
