"""The files in a folder, a tar or a zip, each opened only if it is wanted."""

import io
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from streamer.model.errors import StreamerError
from streamer.sources import files
from streamer.sources.dumps.layouts import hint_for

Opener = Callable[[], AbstractContextManager[Any]]


def in_folder(root: Path) -> Iterator[tuple[str, Opener]]:
    for folder, subfolders, names in os.walk(root):
        subfolders.sort()
        for path in (Path(folder, name) for name in sorted(names)):
            if path.is_file():
                yield str(path.relative_to(root)), partial(_open_plain, path)


def _open_plain(path: Path) -> IO[bytes]:
    files.check_size(str(path), path.stat().st_size)
    return path.open("rb")


def in_archive(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, Opener]] | None:
    """Returns the members of a tar or a zip, or None for a file that is neither."""
    head = stream.peek(512)
    if head.startswith(b"PK\x03\x04"):
        return _in_zip(stream, name)
    return _in_tar(stream) if head[257:262] == b"ustar" else None


def _in_tar(stream: IO[bytes]) -> Iterator[tuple[str, Opener]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=64 * 1024) as archive:
        for member in archive:
            if member.isfile() and not member.issparse():
                yield member.name, partial(_open_tar_member, archive, member)


def _open_tar_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> AbstractContextManager[Any]:
    files.check_size(member.name, member.size)
    return nullcontext(archive.extractfile(member))


def _in_zip(stream: IO[bytes], name: str) -> Iterator[tuple[str, Opener]]:
    with zipfile.ZipFile(stream if stream.seekable() else io.BytesIO(stream.read(files.MAX_FILE))) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        packed = archive.start_dir  # not the members' own claims: a bomb's members overlap
        files.check_expansion(name, packed, sum(member.file_size for member in members if hint_for(member.filename)))
        for member in members:
            if member.flag_bits & 1:
                raise StreamerError(f"{name} is encrypted. Unpack it and give the folder.")
            yield member.filename, partial(_open_zip_member, archive, member)


def _open_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    files.check_size(member.filename, member.file_size)
    try:
        return archive.open(member)
    except NotImplementedError as error:
        raise ValueError(error) from None
