"""The cluster objects in one file of a dump."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

import msgspec
from msgspec import Raw

from streamer.model.kinds import RESOURCES, Kind, kind_of, refuse_misspelling
from streamer.model.objects import Node, Object
from streamer.sources.dumps.splitting import End, Header, Item, Unusable, split
from streamer.sources.trim import DECODERS, RawObject
from streamer.sources.trim.events import RawEvent
from streamer.sources.trim.nodes import RawNode
from streamer.sources.trim.pods import RawPod
from streamer.sources.trim.workloads import RawCronJob, RawWorkload

_BEFORE_1_0 = ("v1beta1", "v1beta2", "v1beta3")
_OF_BEFORE_1_0 = re.compile("(Minion|Node|Pod)?(List)?")
_BEFORE_1_6 = re.compile(r"v(0\.|1\.[0-5]\.)")


class TooOld(Unusable):
    """The dump is from a Kubernetes in which placement worked otherwise."""


class Entry(NamedTuple):
    object: Object
    version: str
    line: int
    last_heard: int
    template: bytes | None


class Found(NamedTuple):
    """One document: a single object, or a list."""

    entries: list[Entry]
    list_of: Kind | None  # the kind that a typed list stands for even when it is empty


_any_object: msgspec.json.Decoder[RawObject] = msgspec.json.Decoder(RawObject, strict=False)
_header = msgspec.json.Decoder(Header | str | int | float | bool | list[Raw] | None)


def entry_of(item: Item, presumed: Kind | None = None) -> Entry | None:
    """Decodes one item, or returns None if its kind is not ours. `presumed` is the kind of one that states none."""
    try:
        raw = (DECODERS[presumed] if presumed else _any_object).decode(item.data)
    except msgspec.ValidationError:
        header = _header.decode(item.data)
        if not isinstance(header, Header):
            return None
        kind = kind_of(header.kind, header.api_version or "") if header.kind else presumed
        if header.kind and header.metadata:
            refuse_misspelling(header.kind, header.api_version or "")
        if not kind or RESOURCES[kind].best_effort:
            return None
        raw = DECODERS[kind].decode(item.data)
    obj = raw.trim()
    if type(raw) is RawEvent:
        ours = raw.api_version in ("v1", "") and bool(obj.name)
        return Entry(obj, raw.metadata.resource_version or "", item.line, raw.last_heard(), None) if ours else None
    if raw.api_version.startswith("v1beta"):
        raise TooOld(f"its API version, {raw.api_version}, is too old to judge")
    if raw.api_version not in ("v1", "apps/v1") and not kind_of(obj.kind, raw.api_version):
        return None
    if not obj.name:
        raise msgspec.ValidationError(f"a {obj.kind} has no metadata.name")
    if isinstance(obj, Node) and (
        _BEFORE_1_6.match(obj.kubelet) or b'"scheduler.alpha.kubernetes.io/taints"' in bytes(item.data)
    ):
        raise TooOld("it is from before Kubernetes 1.6, when taints were annotations, and so too old to judge")
    return Entry(
        obj,
        raw.metadata.resource_version or "",
        item.line,
        raw.last_heard() if isinstance(raw, RawNode | RawPod) else 0,
        raw.template() if isinstance(raw, RawWorkload | RawCronJob) else None,
    )


def _kindless(item: Item) -> bool:
    header = _header.decode(item.data)
    return isinstance(header, Header) and not header.kind and bool(header.metadata)


def read_documents(stream: IO[bytes], name: str, presumed: Kind | None) -> Iterator[Found]:
    """Yields the objects of each document in a file.

    `presumed` is the kind of objects that do not state theirs. Raises ValueError for a damaged file.
    """
    entries: list[Entry] = []
    kindless: list[Item] = []  # a list may state its kind after its items
    for part in split(stream, name):
        if type(part) is not End:
            assert type(part) is Item
            if entry := entry_of(part, kind_of(part.list_kind.removesuffix("List"), "") if part.list_kind else None):
                entries.append(entry)
            elif _kindless(part):
                kindless.append(part)
            continue
        if part.api_version in _BEFORE_1_0 and _OF_BEFORE_1_0.fullmatch(part.kind or ""):
            raise TooOld(f"its API version, {part.api_version}, is too old to judge")
        kind = presumed
        if part.is_list and part.kind not in (None, "List"):
            kind = kind_of(str(part.kind).removesuffix("List"), part.api_version or "")
        entries += filter(None, (entry_of(item, kind) for item in kindless))
        yield Found(entries, kind if part.is_list else None)
        entries = []
        kindless = []
