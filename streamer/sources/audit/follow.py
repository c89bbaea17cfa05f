"""Audit events from a file that is still being written."""

import asyncio
import os
from pathlib import Path
from typing import BinaryIO

import structlog

from streamer.sources.audit.events import DAMAGED, AuditReader
from streamer.sources.audit.intake import Accept
from streamer.sources.files import MAX_LINE, MIB

log = structlog.get_logger()
_LOOK_BACK = 8 * MIB  # covers the writes made while a watcher restarts


async def follow_file(path: Path, reader: AuditReader, accept: Accept) -> None:
    """Follows a file across rotation and truncation. The old file is read to its end before the new one is begun."""
    look_back = True
    complained = False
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
    rest = b""
    replaced = False
    while True:
        if chunk := file.read(MIB):
            block, _, rest = (rest + chunk).rpartition(b"\n")
            damaged = reader.tally[DAMAGED]
            rest = rest[:MAX_LINE]
            await accept(reader.lines(block))
            if reader.tally[DAMAGED] > damaged:
                log.warning("skipped damaged audit lines", path=str(path), total=reader.tally[DAMAGED])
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
