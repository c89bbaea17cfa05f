"""Serving HTTP on an address that the user gave, and slowing down those who guess at its token."""

import hmac
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from aiohttp import web

from streamer.model.errors import StreamerError


def address(listen: str) -> tuple[str | None, int]:
    """Splits HOST:PORT. No host means every address of the machine, in IPv4 and IPv6."""
    host, colon, port = listen.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise StreamerError(f"{listen!r} is no address to listen on. Write it as 127.0.0.1:9090 or :9090.")
    return host.strip("[]") or None, int(port)


class Guesses:
    """Counts the wrong tokens from each address. After a burst of them, it may try one every few seconds."""

    _BURST = 20
    _SECONDS_EACH = 5
    _ADDRESSES = 10_000

    def __init__(self, what: str) -> None:
        self._what = what
        self._forgiven_at: dict[str | None, float] = {}

    def is_right(self, request: web.Request, offered: str, wanted: str) -> bool:
        """Compares a token. Raises HTTPTooManyRequests, without a look at it, if its sender must still wait."""
        now = time.monotonic()
        forgiven_at = max(self._forgiven_at.get(request.remote, now), now)
        if forgiven_at - now > self._BURST * self._SECONDS_EACH:
            raise web.HTTPTooManyRequests(
                text="Too many wrong tokens. Wait a few seconds.", headers={"Retry-After": str(self._SECONDS_EACH)}
            )
        if hmac.compare_digest(offered.encode(errors="replace"), wanted.encode()):
            return True
        if offered:
            structlog.get_logger().warning("refused a wrong token", at=self._what, sender=request.remote)
            self._forgiven_at.pop(request.remote, None)
            self._forgiven_at[request.remote] = forgiven_at + self._SECONDS_EACH
            if len(self._forgiven_at) > self._ADDRESSES:
                del self._forgiven_at[next(iter(self._forgiven_at))]
        return False


@asynccontextmanager
async def serving(
    app: web.Application, listen: str, setting: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serves the application for the length of the block. `setting` is the flag or key that gave the address."""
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
