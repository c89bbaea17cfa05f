"""Tells which write can have made a version: to which part of the object, and under which manager.

A version that changed nothing about placement is not logged as a change. But it shows what a bystander's write did,
which rules that write out as the author of a change nearby.

When a write changes some field, the API server gives its manager's entry in managedFields the present time. So if
exactly one entry is new or later, that is the write's. A write that only removes fields, or that follows the same
manager's within a second, shows nothing.
"""

from typing import NamedTuple
from zlib import crc32

import msgspec
from msgspec import Raw, Struct

from streamer.model.events import Part, managed_entry
from streamer.model.kinds import RESOURCES, Kind
from streamer.model.objects import Name


class _Managed(Struct, frozen=True, gc=False):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    time: str | None = None


class Made(NamedTuple):
    """Which write made a version. `part` is None if it is unknown, or is one that no audit event is kept of."""

    part: Part | None = None
    manager: str = ""


class _Metadata(Struct, gc=False, rename="camel"):
    managed_fields: list[_Managed] | None = None
    generation: Raw = Raw()
    labels: Raw = Raw()
    annotations: Raw = Raw()


class _Object(Struct, gc=False):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: Raw = Raw()
    status: Raw = Raw()


class _WatchEvent(Struct, gc=False):
    object: _Object


_MADE_UP = ("before-first-apply", "ancient-changes", "unknown")
_object = msgspec.json.Decoder(_Object)
_event = msgspec.json.Decoder(_WatchEvent)


class Versions:
    """Keeps checksums of the spec, the metadata and the status of each object, and of who manages its fields."""

    def __init__(self) -> None:
        self._last: dict[tuple[Kind, Name], tuple[int, int, int, tuple[int, ...]]] = {}

    def listed(self, kind: Kind, name: Name, item: bytes | Raw) -> None:
        if RESOURCES[kind].audited:
            self._note(kind, name, _object.decode(item))

    def watched(self, kind: Kind, name: Name, watch_event: bytes) -> Made:
        return self._note(kind, name, _event.decode(watch_event).object) if RESOURCES[kind].audited else Made()

    def deleted(self, kind: Kind, name: Name) -> None:
        self._last.pop((kind, name), None)

    def _note(self, kind: Kind, name: Name, obj: _Object) -> Made:
        metadata = obj.metadata
        before = self._last.get((kind, name))
        spec = crc32(obj.spec, crc32(metadata.generation))
        notes = crc32(metadata.labels, crc32(metadata.annotations))
        status = crc32(obj.status)
        entries = metadata.managed_fields or ()
        self._last[kind, name] = spec, notes, status, tuple(map(hash, entries))
        if before is None:
            return Made()
        fresh = [entry for entry in entries if hash(entry) not in before[3]]
        manager = ""
        # The API server makes up entries of its own, for fields that nobody owned and when there are too many.
        if len(fresh) == 1 and before[3] and fresh[0].manager not in _MADE_UP:
            manager = managed_entry(fresh[0].manager, fresh[0].subresource == "status")
        if spec != before[0]:
            return Made("object", manager)
        if status != before[2]:
            return Made("status" if kind == "Node" else None, manager)
        # A Deployment's controller annotates it through the status. Anybody else's annotation raises its generation.
        if notes == before[1] or kind == "Deployment":
            return Made(None, manager)
        return Made("either" if kind == "Node" else "object", manager)
