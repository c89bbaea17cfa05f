"""A portable slice of a log: gzipped JSON lines, a header first and an end mark last."""

import gzip
from collections import deque
from collections.abc import Iterator
from typing import IO, NamedTuple

import msgspec

from streamer.formats import checkpoints, events
from streamer.formats.codec import convert, to_json
from streamer.formats.exports import END, HEADER, EndMark, Header
from streamer.formats.policies import PolicyChange
from streamer.model import checkpoint as working
from streamer.model.checkpoint import Checkpoint
from streamer.model.errors import StreamerError
from streamer.model.events import Event, Gap, KeyframeStart, Started, Tick
from streamer.model.times import SECOND
from streamer.query.recording.anonymize import Disguise, as_it_is
from streamer.query.recording.replay import Recording
from streamer.sources import files

_LONGEST_SILENCE = 25 * SECOND


class Export(NamedTuple):
    header: Header
    checkpoint: Checkpoint | None
    events: Iterator[Event]


async def write(recording: Recording, out: IO[bytes], disguise: Disguise = as_it_is) -> int:
    """Returns the number of records."""
    checkpoint = recording.checkpoint
    policies = list(recording.policies)
    if checkpoint and disguise is not as_it_is:
        # It holds sentences and ids that were made from the true names. Only its policy is carried over.
        if checkpoint.settings:
            policies.insert(0, working.PolicyChange(time=0, settings=checkpoint.settings))
        checkpoint = None
    text = checkpoints.encode(checkpoint).decode() if checkpoint else ""
    parts = [text[start : start + 2**20] for start in range(0, len(text), 2**20)]
    since, until = recording.period
    written = 0
    header = Header(
        cluster=disguise(recording.cluster),
        since=since,
        until=until,
        checkpoint_parts=len(parts),
        policies=convert(disguise(policies), list[PolicyChange]),
        estimated=recording.estimated,
        counted=True,
    )
    with gzip.GzipFile("", "wb", 6, out) as file:

        def put(batch: list[Event]) -> int:
            file.write(b"".join(events.encode(disguise(event)) + b"\n" for event in batch))
            return len(batch)

        file.writelines(to_json(line) + b"\n" for line in [header, *parts])
        async for batch in recording.events():
            written += put(batch)
        written += put(recording.afterwards)
        file.write(to_json(EndMark(records=written)) + b"\n")
    return written


def _damaged(name: str, why: object) -> StreamerError:
    return StreamerError(f"The export {name} is damaged: {why}. Copy it again, or export it again.")


def verify(name: str) -> None:
    """Reads an export to its end, and refuses a damaged one before any of it is told. gzip's checksum comes last."""
    try:
        with files.open_file(name) as stream:
            while stream.read1(files.MIB):
                pass
    except files.DAMAGED as error:
        raise _damaged(name, error) from None


def _with_gaps_at_holes(records: Iterator[Event]) -> Iterator[Event]:
    """Finds missing lines in an export that has no count of them, by the ticks that a watcher would have written."""
    last = 0
    ticking = False  # an export of a capture has no regular ticks
    regular = 0  # ticks in a row that came at a watcher's idle pace
    for event in records:
        if ticking and event.time - last > _LONGEST_SILENCE and type(event) is not Started:
            reason = "the export has no record of that time, though a watcher writes one every ten seconds"
            yield Gap(time=event.time, since=last, kinds=(), reason=reason)
        regular = regular + 1 if type(event) is Tick and abs(event.time - last - 10 * SECOND) < SECOND else 0
        if regular >= 3 or (isinstance(event, Started | KeyframeStart) and event.run):
            ticking = True
        last = event.time
        yield event


def read(lines: Iterator[bytes], name: str) -> Export:
    unreadable: tuple[type[Exception], ...] = (ValueError, *files.DAMAGED)
    lines = (line for line in lines if line.strip())

    def records() -> Iterator[Event]:
        try:
            for number, line in enumerate(lines):
                if line.startswith(END):
                    written = msgspec.json.decode(line, type=EndMark).records
                    if written not in (None, number):
                        raise _damaged(name, f"it was written with {written:,} records, and has {number:,}")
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
    return Export(header, checkpoint, records() if header.counted else _with_gaps_at_holes(records()))
