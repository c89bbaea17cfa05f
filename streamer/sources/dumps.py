"""A snapshot from dumps: files, folders and archives, read in place."""

import io
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from streamer.model.errors import StreamerError
from streamer.model.objects import Kind, Object
from streamer.model.snapshot import Snapshot
from streamer.sources import files
from streamer.sources.dump_documents import Found, Unusable, read_documents
from streamer.sources.dump_layouts import Hint, hint_for

HOW_TO_DUMP = (
    "Make a dump with: kubectl get nodes,namespaces,daemonsets,deployments,statefulsets,pods -A -o json > cluster.json "
    "(on OpenShift, add schedulers.config.openshift.io to the list)"
)
MAX_MEMBERS = 1_000_000
_DAMAGE = (ValueError, RecursionError, OSError, zipfile.BadZipFile, tarfile.TarError, *files.DAMAGED)
Opener = Callable[[], AbstractContextManager[Any]]


def _folder(root: Path) -> Iterator[tuple[str, Opener]]:
    for folder, subfolders, names in os.walk(root):
        subfolders.sort()
        for path in (Path(folder, name) for name in sorted(names)):
            if path.is_file():
                yield str(path.relative_to(root)), partial(_open_plain, path)


def _open_plain(path: Path) -> IO[bytes]:
    files.check_size(str(path), path.stat().st_size)
    return path.open("rb")


def _tar(stream: IO[bytes]) -> Iterator[tuple[str, Opener]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=64 * 1024) as archive:
        for member in archive:
            if member.isfile() and not member.issparse():
                yield member.name, partial(_open_tar_member, archive, member)


def _open_tar_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> AbstractContextManager[Any]:
    files.check_size(member.name, member.size)
    return nullcontext(archive.extractfile(member))


def _zip(stream: IO[bytes], name: str) -> Iterator[tuple[str, Opener]]:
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


class _Collector:
    def __init__(self, progress: Callable[[str], None]) -> None:
        self.snapshot = Snapshot(pod_namespaces=set())
        self.found = 0
        self._progress = progress
        self._versions: dict[tuple[Kind, str, str], str] = {}
        self._damaged: list[Hint] = []

    def read(self, path: Path | str) -> None:
        self._progress(str(path))
        if Path(path).is_dir():
            return self._members(str(path), _folder(Path(path)))
        if Path(path).is_file():
            files.check_size(str(path), Path(path).stat().st_size)
        with files.open_file(path) as stream:
            head = stream.peek(512)
            if head.startswith(b"PK\x03\x04"):
                self._members(str(path), _zip(stream, str(path)))
            elif head.startswith(files.SQLITE):
                raise Unusable("it is a log, which `streamer status --log` and `streamer replay` read")
            elif head[257:262] == b"ustar":
                self._members(str(path), _tar(stream))
            else:
                hint = hint_for(Path(path).absolute().as_posix()) or Hint()
                self._file(files.read_whole(stream, str(path)), hint)

    def _members(self, origin: str, members: Iterator[tuple[str, Opener]]) -> None:
        damaged, laid_out = [], False
        try:
            for number, (name, opener) in enumerate(members):
                if number > MAX_MEMBERS:
                    raise files.TooLarge(f"{origin} holds more than the limit of {MAX_MEMBERS:,} files.")
                if (hint := hint_for(name)) is None:
                    continue
                self._progress(name)
                laid_out |= hint.kind is not None and "/" in name
                try:
                    with opener() as stream:
                        data = files.read_whole(files.unpacked(io.BufferedReader(stream), name), name)
                    if hint.kind and not data.strip():
                        raise ValueError("it is empty")
                    self._file(data, hint)
                except _DAMAGE as error:
                    self.snapshot.unread.append(f"{name} in {origin} could not be read: {_why(error)}")
                    damaged.append(hint)
        except _DAMAGE as error:
            self.snapshot.unread.append(f"{origin} is cut off or damaged, and the rest was not read: {_why(error)}")
            self._damaged.append(Hint())
        # In a dump with a known layout, our kinds are in their own places and nowhere else.
        self._damaged += [hint for hint in damaged if hint.kind or not laid_out]

    def _file(self, data: bytes, hint: Hint) -> None:
        for document in list(read_documents(data, hint.kind)):  # all of a file, or none of it
            self._document(document, hint)

    def _document(self, document: Found, hint: Hint) -> None:
        snapshot, namespaces = self.snapshot, set()
        for obj, version in document.objects:
            self._add(obj, version)
            if obj.kind == "Pod":
                namespaces.add(obj.namespace)
        if document.list_of and not document.objects:
            snapshot.kinds.add(document.list_of)
            if document.list_of == "Pod" and hint.namespace:
                namespaces.add(hint.namespace)
        if len(namespaces) > 1:
            snapshot.pod_namespaces = None
        elif snapshot.pod_namespaces is not None:
            snapshot.pod_namespaces |= namespaces

    def _add(self, obj: Object, version: str) -> None:
        key = (obj.kind, obj.namespace, obj.name)
        known = self._versions.get(key)
        self.found += 1
        # The files of a dump are written at different moments: the later version of an object wins.
        if known is None or (len(version), version) >= (len(known), known):
            self._versions[key] = version
            self.snapshot.objects[key] = obj
            self.snapshot.kinds.add(obj.kind)

    def finish(self) -> Snapshot:
        snapshot = self.snapshot
        for hint in self._damaged:
            snapshot.incomplete |= {hint.kind} if hint.kind else {"Node", "Pod"}
            if hint.kind in ("Pod", None):
                known = snapshot.pod_namespaces
                known = {namespace for _, namespace, _ in snapshot.objects} if known is None else known
                snapshot.pod_namespaces = known - {hint.namespace} if hint.namespace else set()
        # Having no Scheduler object is what marks a cluster as not OpenShift, unless it may have been lost.
        lost = "Scheduler" in snapshot.incomplete or (Hint() in self._damaged and snapshot.looks_like_openshift)
        if not lost:
            snapshot.kinds.add("Scheduler")
        return snapshot


def _why(error: Exception) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]


def read_dumps(paths: Sequence[Path | str], progress: Callable[[str], None] = lambda name: None) -> Snapshot:
    collector = _Collector(progress)
    empty = []
    for path in paths:
        name, before = "standard input" if str(path) == "-" else path, collector.found
        try:
            collector.read(path)
        except Unusable as error:
            raise StreamerError(f"Cannot use {name}: {error}. {HOW_TO_DUMP}") from None
        except _DAMAGE as error:
            raise StreamerError(f"{name} is damaged, or is no dump: {_why(error)}. {HOW_TO_DUMP}") from None
        if collector.found == before:
            empty.append(str(name))
    if not collector.found:
        unread = "".join(f" {reason}." for reason in collector.snapshot.unread[:3])
        raise StreamerError(f"Found no cluster objects in {', '.join(empty)}.{unread} {HOW_TO_DUMP}")
    collector.snapshot.unread += [f"{name} holds no cluster objects" for name in empty]
    return collector.finish()
