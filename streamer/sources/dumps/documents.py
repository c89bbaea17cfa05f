"""The cluster objects in one file of a dump."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from streamer.model.objects import Kind, Object
from streamer.sources import yaml_text
from streamer.sources.resources import kind_of
from streamer.sources.trim import DECODERS, RawNode, RawObject

_LOGS = re.compile(
    rb"^==== START logs(?:.*?==== END logs[^\n]*|.*)|^Cluster info dumped to [^\n]*", re.MULTILINE | re.DOTALL
)
_BETWEEN_DOCUMENTS = re.compile(rb"(?<=\})\s*\n(?=\{)|(?<=\n\})(?=\{)")
_JSON = re.compile(rb"\s*[\[{]")
_TABLE = re.compile(rb"\s*(?:NAMESPACE +)?NAME {2,}[A-Z]")
_DESCRIPTION = re.compile(rb"\s*Name: {2,}\S")
_BEFORE_1_0, _OF_BEFORE_1_0 = ("v1beta1", "v1beta2", "v1beta3"), re.compile("(Minion|Node|Pod)?(List)?")
_BEFORE_1_6 = re.compile(r"v(0\.|1\.[0-5]\.)")


class Unusable(ValueError):
    """The file is whole, but not in a form that can be judged."""


class TooOld(Unusable):
    """From a Kubernetes in which placement worked otherwise."""


class Found(NamedTuple):
    """One document: a single object, or a list."""

    objects: list[tuple[Object, str]]  # each with its resourceVersion
    list_of: Kind | None  # the kind that a typed list stands for even when it is empty
    is_list: bool


class _Header(Struct, rename="camel"):
    kind: str | None = None
    api_version: str | None = None
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET
    metadata: Raw = Raw()


_any_object: msgspec.json.Decoder[RawObject] = msgspec.json.Decoder(RawObject, strict=False)
_document: msgspec.json.Decoder[_Header | list[Raw] | None] = msgspec.json.Decoder(_Header | list[Raw] | None)


def _json_documents(data: bytes) -> Iterator[tuple[bytes, _Header | list[Raw] | None]]:
    if _JSON.match(data):
        try:
            yield data, _document.decode(data)
            return
        except msgspec.DecodeError as error:
            if "trailing characters" in str(error):
                parts = _BETWEEN_DOCUMENTS.split(_LOGS.sub(b"", data))
                yield from ((part, _document.decode(part)) for part in parts)
                return
            if not re.match(rb"\s*\{\s*[a-zA-Z]", data):  # else YAML in flow style
                raise
    if _TABLE.match(data) or _DESCRIPTION.match(data):
        raise Unusable(
            f"it is `kubectl {'get` table' if _TABLE.match(data) else 'describe`'} output, which leaves out "
            "what matters"
        )
    for document in yaml_text.documents(
        _LOGS.sub(b"", data) if b"==== START logs" in data or b"Cluster info dumped" in data else data
    ):
        if isinstance(document, dict | list):
            encoded = msgspec.json.encode(document)
            yield encoded, _document.decode(encoded)


def _object(data: bytes | Raw, presumed: Kind | None) -> tuple[Object, str] | None:
    try:
        raw = (DECODERS[presumed] if presumed else _any_object).decode(data)
    except msgspec.ValidationError:
        header = msgspec.json.decode(data, type=_Header | str | int | float | bool | list[Raw] | None)
        kind = isinstance(header, _Header) and (
            kind_of(header.kind, header.api_version or "") if header.kind else presumed
        )
        if not kind:
            return None
        raw = DECODERS[kind].decode(data)
    if raw.api_version.startswith("v1beta"):
        raise TooOld(f"its API version, {raw.api_version}, is too old to judge")
    obj = raw.trim()
    if raw.api_version not in ("v1", "apps/v1") and not kind_of(obj.kind, raw.api_version):
        return None
    if not obj.name:
        raise msgspec.ValidationError(f"a {obj.kind} has no metadata.name")
    if isinstance(raw, RawNode) and (
        _BEFORE_1_6.match(raw.trim().kubelet) or b'"scheduler.alpha.kubernetes.io/taints"' in bytes(data)
    ):
        raise TooOld("it is from before Kubernetes 1.6, when taints were annotations, and so too old to judge")
    return obj, raw.metadata.resource_version or ""


def read_documents(data: bytes, presumed: Kind | None) -> Iterator[Found]:
    """`presumed` is the kind of objects that do not state theirs. Raises ValueError for a damaged file."""
    for text, document in _json_documents(data):
        if isinstance(document, list):
            items, list_of = document, presumed
        elif document is None:  # Go writes an empty list so
            items, list_of = [], presumed
        elif document.api_version in _BEFORE_1_0 and _OF_BEFORE_1_0.fullmatch(document.kind or ""):
            raise TooOld(f"its API version, {document.api_version}, is too old to judge")
        elif document.items is not msgspec.UNSET:
            items, list_of = document.items or [], presumed
            if document.kind not in (None, "List"):
                list_of = kind_of(str(document.kind).removesuffix("List"), document.api_version or "")
                if list_of is None:
                    continue
        else:
            single = _object(text, presumed) if document.metadata else None
            yield Found([single] if single else [], None, is_list=False)
            continue
        found = [obj for item in items if (obj := _object(item, list_of))]
        yield Found(found, list_of, is_list=True)
