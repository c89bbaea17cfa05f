"""A portable slice of a log: gzipped JSON lines, a header first and an end mark last."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from streamer.engine.checkpoint import Checkpoint
from streamer.forensics.replay import Recording
from streamer.model import stored
from streamer.model.errors import StreamerError
from streamer.model.events import Event, Time, decode_event

_END = b'{"format":"streamer-export-end"}'


class Header(msgspec.Struct, kw_only=True):
    format: Literal["streamer-export"] = "streamer-export"
    schema: Literal[1] = 1
    cluster: str
    since: Time | None
    until: Time | None
    checkpoint_parts: int = 0  # that many lines follow, each a JSON string with a slice of the checkpoint


class Export(NamedTuple):
    header: Header
    checkpoint: Checkpoint | None
    events: Iterator[Event]


def is_export(head: bytes) -> bool:
    return b'"streamer-export"' in head[:64].replace(b"\0", b"")


async def write(recording: Recording, out: Path) -> int:
    """Returns the number of records."""
    encoder, written = msgspec.json.Encoder(), 0
    text = encoder.encode(recording.checkpoint).decode() if recording.checkpoint else ""
    parts = [text[start : start + 2**20] for start in range(0, len(text), 2**20)]
    since, until = recording.period
    with gzip.open(out, "wb", compresslevel=6) as file:
        file.write(
            encoder.encode_lines(
                [Header(cluster=recording.cluster, since=since, until=until, checkpoint_parts=len(parts)), *parts]
            )
        )
        async for batch in recording.events():
            file.write(encoder.encode_lines(batch))
            written += len(batch)
        file.write(_END + b"\n")
    return written


def read(lines: Iterator[bytes], name: str, damage: tuple[type[Exception], ...]) -> Export:
    """`damage` is what reading `lines` may raise."""

    def damaged(why: object) -> StreamerError:
        return StreamerError(f"The export {name} is damaged: {why}. Copy it again, or export it again.")

    unreadable: tuple[type[Exception], ...] = (ValueError, *damage)
    lines = (line for line in lines if line.strip())

    def events() -> Iterator[Event]:
        try:
            for line in lines:
                if line.startswith(_END):
                    return
                yield decode_event(line)
        except unreadable as error:
            raise damaged(error) from None
        raise damaged("it is cut off")

    try:
        header = stored.decode(msgspec.json.Decoder(Header), next(lines, b""), name)
        text = "".join(msgspec.json.decode(next(lines, b""), type=str) for _ in range(header.checkpoint_parts))
        checkpoint = stored.decode(msgspec.json.Decoder(Checkpoint), text.encode(), name) if text else None
    except unreadable as error:
        raise damaged(error) from None
    return Export(header, checkpoint, events())
