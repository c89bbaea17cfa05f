"""A snapshot from dumps: files, folders and archives, read in place."""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from streamer.model.errors import StreamerError
from streamer.model.kinds import RESOURCES, Kind
from streamer.model.snapshot import Origin, Snapshot
from streamer.sources import files
from streamer.sources.dumps.archives import Opener, in_archive, in_folder
from streamer.sources.dumps.documents import Entry, Found, TooOld, read_documents
from streamer.sources.dumps.layouts import Hint, hint_for
from streamer.sources.dumps.splitting import Unusable

HOW_TO_DUMP = (
    "Make a dump with: kubectl get nodes,ns,ds,deploy,sts,pods,pv,pvc,pdb,runtimeclasses,cronjobs,events,quota,limits,"
    "pc,sc -A -o json > cluster.json (on OpenShift add schedulers.config.openshift.io to the list, and with Karpenter "
    "nodepools.karpenter.sh)"
)
_NAMESPACED: tuple[Kind, ...] = tuple(kind for kind, resource in RESOURCES.items() if resource.namespaced)
MAX_MEMBERS = 1_000_000
DAMAGE = (ValueError, RecursionError, OSError, zipfile.BadZipFile, tarfile.TarError, *files.DAMAGED)


class _Collector:
    """Gathers the objects of several dumps, and notes which kinds and namespaces they show in full."""

    def __init__(self, progress: Callable[[str], None], locate: bool) -> None:
        self.snapshot = Snapshot(namespaces={kind: set() for kind in _NAMESPACED})
        self.found = 0
        self._progress = progress
        self._locate = locate
        self._versions: dict[tuple[Kind, str, str], str] = {}
        self._damaged: list[Hint] = []

    def read(self, path: Path | str) -> None:
        self._progress(str(path))
        if Path(path).is_dir():
            return self._members(str(path), in_folder(Path(path)))
        if Path(path).is_file():
            files.check_size(str(path), Path(path).stat().st_size)
        with files.open_file(path) as stream:
            if members := in_archive(stream, str(path)):
                self._members(str(path), members)
            elif stream.peek(512).startswith(files.SQLITE):
                raise Unusable("it is a log, which is judged by itself and not beside dumps")
            else:
                self._file(stream, str(path), hint_for(Path(path).absolute().as_posix()) or Hint())

    def _members(self, origin: str, members: Iterator[tuple[str, Opener]]) -> None:
        damaged = []
        laid_out = False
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
                        text = files.as_utf8(files.unpacked(io.BufferedReader(stream), name))
                        if not self._file(text, str(Path(origin, name)), hint) and hint.kind:
                            raise ValueError("it is empty")
                except DAMAGE as error:
                    if isinstance(error, TooOld):
                        raise StreamerError(f"Cannot use {origin}: in {name}, {error}.") from None
                    self.snapshot.unread.append(f"{name} in {origin} could not be read: {why_damaged(error)}")
                    damaged.append(hint)
        except DAMAGE as error:
            self.snapshot.unread.append(
                f"{origin} is cut off or damaged, and the rest was not read: {why_damaged(error)}"
            )
            self._damaged.append(Hint())
        # In a dump with a known layout, our kinds are in their own places and nowhere else.
        self._damaged += [hint for hint in damaged if hint.kind or not laid_out]

    def _file(self, stream: IO[bytes], name: str, hint: Hint) -> int:
        documents = list(read_documents(stream, name, hint.kind))  # all of a file, or none of it
        for document in documents:
            for entry in document.entries:
                self._add(entry, name)
            self._note_what_is_listed(document, hint)
        return len(documents)

    def _note_what_is_listed(self, document: Found, hint: Hint) -> None:
        objects = [entry.object for entry in document.entries]
        if document.list_of and not objects:
            self.snapshot.kinds.add(document.list_of)
        # A kind is known in the namespaces that a list has shown, and everywhere once one list has spanned several.
        shown = {(obj.kind, obj.namespace) for obj in objects}
        spread = {namespace for _, namespace in shown if namespace}
        for kind, known in list(self.snapshot.namespaces.items()):
            here = {namespace for other, namespace in shown if other == kind}
            if document.list_of == kind and not here and hint.namespace:
                here = {hint.namespace}
            known |= here
            # `kubectl get -A` prints all its kinds as one list.
            if len(here) > 1 or (kind != "Pod" and here and len(spread) > 1):
                del self.snapshot.namespaces[kind]

    def _add(self, entry: Entry, file: str) -> None:
        obj = entry.object
        version = entry.version
        self.snapshot.last_heard = max(self.snapshot.last_heard, entry.last_heard)
        key = (obj.kind, obj.namespace, obj.name)
        known = self._versions.get(key)
        self.found += 1
        # The files of a dump are written at different moments: the later version of an object wins.
        if known is None or (len(version), version) >= (len(known), known):
            self._versions[key] = version
            self.snapshot.add(obj)
            self.snapshot.kinds.add(obj.kind)
            if entry.template is not None:
                self.snapshot.whole_templates[key] = entry.template
            if self._locate:
                self.snapshot.origins[key] = Origin(file, entry.line)

    def finish(self) -> Snapshot:
        snapshot = self.snapshot
        for hint in self._damaged:
            snapshot.incomplete |= {hint.kind} if hint.kind else {"Node", "Pod"}
            for kind in _NAMESPACED:
                if hint.kind in (kind, None):
                    known = snapshot.namespaces.get(kind, {namespace for _, namespace, _ in snapshot.objects})
                    snapshot.namespaces[kind] = known - {hint.namespace} if hint.namespace else set()
        # Files for each namespace, such as a support bundle's, add up to the cluster.
        every = {name for kind, _, name in snapshot.objects if kind == "Namespace"}
        for kind, known in list(snapshot.namespaces.items()):
            if kind != "Pod" and len(every) > 1 and every <= known:
                del snapshot.namespaces[kind]
        # Having no Scheduler object is what marks a cluster as not OpenShift, unless it may have been lost.
        lost = "Scheduler" in snapshot.incomplete or (Hint() in self._damaged and snapshot.looks_like_openshift)
        if not lost:
            snapshot.kinds.add("Scheduler")
        return snapshot


def why_damaged(error: Exception) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]


def read_dumps(
    paths: Sequence[Path | str], progress: Callable[[str], None] = lambda name: None, locate: bool = False
) -> Snapshot:
    collector = _Collector(progress, locate)
    empty = []
    for path in paths:
        name = "standard input" if str(path) == "-" else path
        before = collector.found
        try:
            collector.read(path)
        except Unusable as error:
            raise StreamerError(f"Cannot use {name}: {error}. {HOW_TO_DUMP}") from None
        except DAMAGE as error:
            raise StreamerError(f"{name} is damaged, or is no dump: {why_damaged(error)}. {HOW_TO_DUMP}") from None
        if collector.found == before:
            empty.append(str(name))
    if not collector.found:
        unread = "".join(f" {reason}." for reason in collector.snapshot.unread[:3])
        raise StreamerError(f"Found no cluster objects in {', '.join(empty)}.{unread} {HOW_TO_DUMP}")
    collector.snapshot.unread += [f"{name} holds no cluster objects" for name in empty]
    return collector.finish()
