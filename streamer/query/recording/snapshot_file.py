"""The export of one moment: the trimmed objects, and what was not read. It stands in for a dump."""

import gzip
from pathlib import Path
from typing import IO

import msgspec

from streamer.formats.codec import convert, to_json
from streamer.formats.exports import END, SNAPSHOT_HEADER, EndMark, SnapshotHeader, SnapshotLine
from streamer.model.errors import StreamerError
from streamer.model.kinds import Kind
from streamer.model.objects import Object
from streamer.model.snapshot import Snapshot
from streamer.query.recording.anonymize import Disguise, as_it_is
from streamer.sources import files

_LINES = msgspec.json.Decoder(SnapshotLine)


class _Line(msgspec.Struct):
    object: Object


def is_snapshot(source: str) -> bool:
    if not Path(source).is_file():
        return False
    with files.open_file(source) as stream:
        return b'"streamer-snapshot"' in stream.peek(64)[:64]


def write(snapshot: Snapshot, out: IO[bytes], disguise: Disguise = as_it_is) -> int:
    """Returns the number of objects."""
    header = SnapshotHeader(
        kinds=sorted(snapshot.kinds),
        incomplete=sorted(snapshot.incomplete),
        namespaces={kind: sorted(map(disguise, names)) for kind, names in snapshot.namespaces.items()},
        unread=disguise(snapshot.unread),
        taken=snapshot.taken,
        last_heard=snapshot.last_heard,
        context=disguise(snapshot.context),
    )
    with gzip.GzipFile("", "wb", 6, out) as file:
        file.write(to_json(header) + b"\n")
        for obj in snapshot.objects.values():
            file.write(to_json(convert(_Line(disguise(obj)), SnapshotLine)) + b"\n")
        file.write(to_json(EndMark(records=len(snapshot.objects))) + b"\n")
    return len(snapshot.objects)


def _empty(header: SnapshotHeader) -> Snapshot:
    return Snapshot(
        kinds=convert(header.kinds, set[Kind]),
        incomplete=convert(header.incomplete, set[Kind]),
        namespaces=convert(header.namespaces, dict[Kind, set[str]]),
        unread=header.unread,
        taken=header.taken,
        last_heard=header.last_heard,
        context=header.context,
    )


def read(name: str) -> Snapshot:
    unreadable: tuple[type[Exception], ...] = (ValueError, *files.DAMAGED)
    try:
        with files.open_file(name) as stream:
            lines = (line for line in files.lines(stream, name) if line.strip())
            snapshot = _empty(SNAPSHOT_HEADER.decode(next(lines, b"")))
            written = None
            for line in lines:
                if line.startswith(END):
                    written = msgspec.json.decode(line, type=EndMark).records
                else:
                    snapshot.add(convert(_LINES.decode(line), _Line).object)
        if written != len(snapshot.objects):
            raise ValueError("some of its lines are missing")
    except unreadable as error:
        raise StreamerError(f"The export {name} is damaged: {error}. Copy it again, or export it again.") from None
    return snapshot
