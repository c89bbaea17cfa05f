"""A portable slice of a log: gzipped JSON lines, a header first and an end mark last."""

import gzip
from collections import deque
from collections.abc import Iterator
from typing import IO, NamedTuple

import msgspec

from streamer.formats import checkpoints, events
from streamer.formats.codec import convert, to_json
from streamer.formats.exports import END, HEADER, Header
from streamer.formats.policies import PolicyChange
from streamer.model.checkpoint import Checkpoint
from streamer.model.errors import StreamerError
from streamer.model.events import Event
from streamer.query.recording.replay import Recording
from streamer.sources import files


class Export(NamedTuple):
    header: Header
    checkpoint: Checkpoint | None
    events: Iterator[Event]


def is_export(head: bytes) -> bool:
    return b'"streamer-export"' in head[:64]


async def write(recording: Recording, out: IO[bytes]) -> int:
    """Returns the number of records."""
    text = checkpoints.encode(recording.checkpoint).decode() if recording.checkpoint else ""
    parts = [text[start : start + 2**20] for start in range(0, len(text), 2**20)]
    (since, until), written = recording.period, 0
    header = Header(
        cluster=recording.cluster,
        since=since,
        until=until,
        checkpoint_parts=len(parts),
        policies=convert(recording.policies, list[PolicyChange]),
        estimated=recording.estimated,
    )
    with gzip.GzipFile("", "wb", 6, out) as file:

        def put(batch: list[Event]) -> int:
            file.write(b"".join(events.encode(event) + b"\n" for event in batch))
            return len(batch)

        file.writelines(to_json(line) + b"\n" for line in [header, *parts])
        async for batch in recording.events():
            written += put(batch)
        written += put(recording.afterwards)
        file.write(END + b"\n")
    return written


def _damaged(name: str, why: object) -> StreamerError:
    return StreamerError(f"The export {name} is damaged: {why}. Copy it again, or export it again.")


def verify(name: str) -> None:
    """gzip's checksum comes last, and nothing may be told of an export before it is known to be sound."""
    try:
        with files.open_file(name) as stream:
            while stream.read1(files.MIB):
                pass
    except files.DAMAGED as error:
        raise _damaged(name, error) from None


def read(lines: Iterator[bytes], name: str) -> Export:
    unreadable: tuple[type[Exception], ...] = (ValueError, *files.DAMAGED)
    lines = (line for line in lines if line.strip())

    def records() -> Iterator[Event]:
        try:
            for line in lines:
                if line.startswith(END):
                    deque(lines, maxlen=0)  # for the checksum of one that comes through a pipe
                    return
                yield events.decode(line)
        except unreadable as error:
            raise _damaged(name, error) from None
        raise _damaged(name, "it is cut off")

    try:
        header = HEADER.decode(next(lines, b""))
        text = "".join(msgspec.json.decode(next(lines, b""), type=str) for _ in range(header.checkpoint_parts))
        checkpoint = checkpoints.decode(text.encode()) if text else None
    except unreadable as error:
        raise _damaged(name, error) from None
    return Export(header, checkpoint, records())
