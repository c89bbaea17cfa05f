"""Opening files as people have them: compressed or not, in any Unicode encoding, within stated limits."""

import gzip
import io
import json
import lzma
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from streamer.model.errors import StreamerError

MIB = 2**20
MAX_FILE = 4096 * MIB  # 150,000 indented pods take about 2,500 MiB
MAX_HELD = 1024 * MIB  # of text that has to be parsed in one piece
SQLITE = b"SQLite format 3\0"
MAX_LINE = 16 * MIB  # etcd refuses objects above 1.5 MiB
MAX_EXPANSION = 500  # real dumps shrink 10 to 60 times
_EXPANSION_FLOOR = 128 * MIB
DAMAGED = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, UnicodeError)


class TooLarge(StreamerError):
    pass


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(_EXPANSION_FLOOR, packed * MAX_EXPANSION):
        raise TooLarge(f"{name} expands more than {MAX_EXPANSION} times, which no real dump or log does.")


class _Metered(io.RawIOBase):
    """Counts what is read. Reading in small steps also saves everything ahead of a cut in a compressed file."""

    def __init__(self, inner: Any, name: str, packed: "_Metered | None" = None) -> None:
        self._inner = inner
        self._name = name
        self._packed = packed
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._inner.read1(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        if self._packed:
            check_expansion(self._name, self._packed.count, self.count)
        return len(data)


def unpacked(stream: io.BufferedReader, name: str) -> io.BufferedReader:
    magic = stream.peek(6)
    if not magic.startswith((b"\x1f\x8b", b"\xfd7zXZ\0")):
        return stream
    packed = _Metered(stream, name)
    inner = gzip.GzipFile(fileobj=packed) if magic[0] == 0x1F else lzma.LZMAFile(io.BufferedReader(packed))  # noqa: SIM115
    return io.BufferedReader(_Metered(inner, name, packed), MIB)


class _Recoded(io.RawIOBase):
    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._text.read(len(buffer) // 4).encode()
        buffer[: len(data)] = data
        return len(data)


def as_utf8(stream: io.BufferedReader) -> io.BufferedReader:
    """Recodes a stream to UTF-8 if need be. PowerShell's `>` writes UTF-16."""
    encoding = json.detect_encoding(stream.peek(4)[:4])
    return stream if encoding == "utf-8" else io.BufferedReader(_Recoded(io.TextIOWrapper(stream, encoding)), MIB)


@contextmanager
def open_file(path: Path | str) -> Iterator[io.BufferedReader]:
    """Opens a file for reading, decompressed, and in UTF-8 if it is text. `-` is standard input."""
    named = str(path) != "-"
    try:
        stream = open(path if named else sys.stdin.fileno(), "rb", MIB, closefd=named)  # noqa: SIM115 (closed below)
    except OSError as error:
        raise StreamerError(f"Cannot read {path}: {error.strerror}.") from None
    with stream:
        assert isinstance(stream, io.BufferedReader)
        try:
            ready = as_utf8(unpacked(stream, str(path)))
            ready.peek(1)  # for callers that tell a file by its first bytes
        except DAMAGED as error:
            raise StreamerError(f"{path} is damaged: {error}.") from None
        yield ready


def read_whole(stream: IO[bytes], name: str) -> bytes:
    whole = io.BytesIO()
    while chunk := stream.read(16 * MIB):
        whole.write(chunk)
        check_held(name, whole.tell())
    return whole.getvalue()


def check_held(name: str, size: int) -> None:
    if size > MAX_HELD:
        raise TooLarge(
            f"{name} is not one list, and is over the limit of {MAX_HELD // MIB:,} MiB for such a file. Split it."
        )


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE:
        raise TooLarge(f"{name} is larger than the limit of {MAX_FILE // MIB:,} MiB. Dump one namespace per file.")


def lines(stream: io.BufferedReader, name: str) -> Iterator[bytes]:
    """Yields each line with its line end, and refuses one that is past the limit."""
    for line in iter(partial(stream.readline, MAX_LINE), b""):
        if len(line) >= MAX_LINE:
            raise TooLarge(f"{name} has a line longer than the limit of {MAX_LINE // MIB} MiB.")
        yield line
