"""Audit events as they happen: from a file that the API server writes, or from its webhook."""

import asyncio
import hmac
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import BinaryIO

import msgspec
import structlog
from aiohttp import web

from streamer.model.events import Write
from streamer.sources.audit.events import AuditReader, EventList
from streamer.sources.files import MAX_LINE, MIB

log = structlog.get_logger()
Accept = Callable[[list[Write]], Awaitable[None]]

MAX_BODY = 32 * MIB  # a batch of 400 events at Metadata level is under 1 MiB
_LOOK_BACK = 8 * MIB  # covers the writes made while a watcher restarts


async def follow_file(path: Path, accept: Accept) -> None:
    """Across rotation and truncation. The old file is read to its end before the new one is begun."""
    reader, look_back, complained = AuditReader(), True, False
    while True:
        try:
            with path.open("rb") as file:
                complained = False
                if look_back and (start := os.fstat(file.fileno()).st_size - _LOOK_BACK) > 0:
                    file.seek(start)
                    file.readline(MAX_LINE)
                look_back = False
                await _follow_until_replaced(path, file, reader, accept)
        except OSError as error:
            if not complained:
                log.warning("cannot read the audit log; changes get no actor", path=str(path), reason=error.strerror)
            complained = True
            await asyncio.sleep(0.2)


async def _follow_until_replaced(path: Path, file: BinaryIO, reader: AuditReader, accept: Accept) -> None:
    rest, replaced = b"", False
    while True:
        if chunk := file.read(MIB):
            block, _, rest = (rest + chunk).rpartition(b"\n")
            damaged, rest = reader.damaged, rest[:MAX_LINE]
            await accept(reader.lines(block))
            if reader.damaged > damaged:
                log.warning("skipped damaged audit lines", path=str(path), total=reader.damaged)
            await asyncio.sleep(0)
        elif replaced:
            return
        else:
            await asyncio.sleep(0.1)
            try:
                now = path.stat()
            except FileNotFoundError:
                continue  # between the rename and the new file
            if now.st_ino != os.fstat(file.fileno()).st_ino:
                replaced = True
            elif now.st_size < file.tell():
                return


def webhook(token: str, accept: Accept) -> web.Application:
    """A caller needs the token, unless there is none and the listener demands a client certificate."""
    reader = AuditReader()

    async def receive(request: web.Request) -> web.Response:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if token and not hmac.compare_digest(offered, f"Bearer {token}".encode()):
            raise web.HTTPUnauthorized(text="the bearer token is missing or wrong")
        if (request.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
        try:
            events = msgspec.json.decode(await request.read(), type=EventList)
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest(text="the body is no audit EventList") from None
        await accept(reader.each(events.items))
        return web.Response()

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_post("/{path:.*}", receive)
    return app
