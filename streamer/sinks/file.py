"""JSON lines appended to a file. It is opened for each batch, so it can be rotated at any time."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from streamer.sinks import documents
from streamer.sinks.api import ACCEPTED, Item, Outcome, SendResult, Sink
from streamer.sinks.settings import File


class FileSink(Sink[Item]):
    settings: File
    batch = 1000

    def _append(self, data: bytes) -> None:
        path = Path(self.settings.path)
        if path.exists() and not path.is_file():  # such as /dev/stdout, which can be neither read back nor synced
            path.write_bytes(data)
            return
        with path.open("ab+") as file:
            # A crash or a full disk can leave half a line, which must not swallow the next record.
            size = os.fstat(file.fileno()).st_size
            file.write(b"\n" + data if size and os.pread(file.fileno(), 1, size - 1) != b"\n" else data)
            file.flush()
            os.fsync(file.fileno())

    async def send(self, batch: Sequence[Item]) -> Outcome:
        try:
            await asyncio.to_thread(
                self._append,
                b"".join(documents.render(item, self.settings.format, self.links) + b"\n" for item in batch),
            )
        except OSError as error:
            return Outcome(SendResult.RETRY, f"cannot write {self.settings.path}: {error.strerror}")
        return ACCEPTED


SINK = FileSink
