"""A file of JSON or YAML, cut into single objects as it is read, so that a long list is never in memory whole."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from streamer.sources import files, yaml_text

CHUNK = 8 * files.MIB
_PIECE = 256 * 1024  # of a long list. It is parsed twice, which is quicker while it stays in the processor's cache.
_CUTS_TRIED = 8
_LOGS = re.compile(
    rb"^==== START logs(?:.*?==== END logs[^\n]*|.*)|^Cluster info dumped to [^\n]*", re.MULTILINE | re.DOTALL
)
_BETWEEN_DOCUMENTS = re.compile(rb"(?<=\})\s*\n(?=\{)|(?<=\n\})(?=\{)")
_JSON = re.compile(rb"\s*[\[{]")
_FLOW_YAML = re.compile(rb"\s*\{\s*[a-zA-Z]")
_NEXT_YAML_DOCUMENT = re.compile(rb"\n---(?:\s|\Z)")
_FIRST_ITEM = re.compile(rb'(?:\A\s*|"items"\s*:\s*)\[(\s*\{\s*"[^"]*")')
_TABLE = re.compile(rb"\s*(?:NAMESPACE +)?NAME {2,}[A-Z]")
_DESCRIPTION = re.compile(rb"\s*Name: {2,}\S")


class Unusable(ValueError):
    """The file is whole, but not in a form that can be judged."""


_GO_FIELD_NAMES = re.compile(
    rb'(?=.{0,400}?"(?i:resourceVersion|selfLink|metadata|ListMeta)").{0,600}?"Items"\s*:', re.DOTALL
)


class Header(Struct, rename="camel"):
    kind: str | None = None
    api_version: str | None = None
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET
    metadata: Raw = Raw()


class Item(NamedTuple):
    data: bytes | Raw  # JSON
    line: int
    list_kind: str | None = None  # where that is known already


class End(NamedTuple):
    """Marks the end of a document. The items since the last end were its members if it is a list, or else itself."""

    is_list: bool
    kind: str | None = None
    api_version: str | None = None


_Document = Header | list[Raw] | None
_document: msgspec.json.Decoder[_Document] = msgspec.json.Decoder(_Document)
_items = msgspec.json.Decoder(list[Raw])


def split(stream: IO[bytes], name: str) -> Iterator[Item | End]:
    """Yields each item of a JSON or YAML file, and the end of each document. Raises ValueError for a damaged file."""
    head = stream.read(CHUNK)
    if _TABLE.match(head) or _DESCRIPTION.match(head):
        form = "get` table" if _TABLE.match(head) else "describe`"
        raise Unusable(f"it is `kubectl {form} output, which leaves out what matters")
    # JSON is YAML too, so a file that goes on with `---` is read as that.
    if _JSON.match(head) and not _FLOW_YAML.match(head) and not _goes_on_as_yaml(head):
        yield from _json(head, stream, name)
        return
    for node in yaml_text.nodes(_WithoutLogs(head, stream, name), items="items"):  # type: ignore[arg-type]
        if node.is_item:
            yield Item(msgspec.json.encode(node.value), node.line)
        elif isinstance(node.value, dict | list):
            text = msgspec.json.encode(node.value)
            yield from _whole(text, _document.decode(text), node.line)


def _goes_on_as_yaml(head: bytes) -> bool:
    """Whether a `---` line starts another document. One in the logs of `kubectl cluster-info dump` does not."""
    return _NEXT_YAML_DOCUMENT.search(head) is not None and b"==== START logs" not in head


def _whole(text: bytes, document: _Document, line: int) -> Iterator[Item | End]:
    items = document.items if isinstance(document, Header) else document  # Go writes an empty list as null
    if items is msgspec.UNSET:
        if isinstance(document, Header) and not document.kind and _GO_FIELD_NAMES.match(text):
            raise Unusable("it is too old to judge")
        yield Item(text, line)
    place = 0
    for item in items or ():
        if len(text) < CHUNK:  # a larger file is no manifest, and nobody looks up its lines
            found = text.find(item, place)
            line = line + text.count(b"\n", place, found)
            place = found
        yield Item(item, line)
    header = document if isinstance(document, Header) else Header()
    yield End(items is not msgspec.UNSET, header.kind, header.api_version)


def _json(head: bytes, stream: IO[bytes], name: str) -> Iterator[Item | End]:
    rest = io.BytesIO()
    first = _FIRST_ITEM.search(head) if len(head) == CHUNK else None
    if first and (header := _list_header(head[: first.start(1)])):
        rest.write(head[: first.start(1)])
        head = head[first.start(1) :]
        size = CHUNK
        while len(head) < 4 * CHUNK and (more := stream.read(max(_PIECE, len(head)))):
            files.check_size(name, size := size + len(more))
            items, head = _leading_items(head + more, first[1].lstrip())
            yield from (
                Item(item, 1, header.kind if header.api_version in ("v1", "apps/v1") else None) for item in items
            )
    while head:
        rest.write(head)
        files.check_held(name, rest.tell())
        head = stream.read(CHUNK)
    data = rest.getvalue()
    try:
        documents = [(data, _document.decode(data))]
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
        documents = [(part, _document.decode(part)) for part in _BETWEEN_DOCUMENTS.split(_LOGS.sub(b"", data))]
    line = 1
    for text, document in documents:
        yield from _whole(text, document, line)
        line += text.count(b"\n") + 1


def _list_header(text: bytes) -> Header | None:
    """Returns the header of the file's first list, or None unless this text ends where that list's items begin."""
    try:
        return Header() if text.strip() == b"[" else msgspec.json.decode(text + b"]}", type=Header)
    except msgspec.DecodeError:
        return None


def _leading_items(text: bytes, opening: bytes) -> tuple[list[Raw], bytes]:
    """Parses the whole items at the start of the text, and returns them with the rest.

    Items begin alike. A cut at a look-alike inside one does not parse, so the one before it is tried.
    """
    cut = len(text)
    tries = 0
    while tries < _CUTS_TRIED and (cut := text.rfind(opening, 0, cut)) > 0:
        if (comma := text.rfind(b",", max(cut - 100, 0), cut)) >= 0 and not text[comma + 1 : cut].strip():
            try:
                return _items.decode(b"".join((b"[", memoryview(text)[:comma], b"]"))), text[cut:]
            except msgspec.DecodeError:
                tries += 1
    return [], text


class _WithoutLogs:
    """A stream without the containers' logs that `kubectl cluster-info dump` puts between its documents."""

    def __init__(self, head: bytes, stream: IO[bytes], name: str) -> None:
        self._head = head
        self._stream = stream
        self._name = name
        self._size = 0
        self._in_logs = False

    def read(self, _: Any) -> bytes:
        while text := (self._head or self._stream.read(CHUNK)) + self._stream.readline(files.MAX_LINE):
            self._head = b""
            self._size = self._size + len(text)
            files.check_size(self._name, self._size)
            if self._in_logs or b"==== START logs" in text or b"Cluster info dumped" in text:
                if self._in_logs:
                    text = b"==== START logs\n" + text
                self._in_logs = text.rfind(b"==== START logs") > text.rfind(b"==== END logs")
                text = _LOGS.sub(b"", text)
            if text:
                return text
        return b""
