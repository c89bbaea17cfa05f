"""Tells which write can have made a version that changed nothing about placement.

Such a version is not logged as a change. But it shows what a bystander's write did, which rules that write out as the
author of a change nearby.
"""

from zlib import crc32

import msgspec
from msgspec import Raw, Struct

from streamer.model.events import Part
from streamer.model.kinds import RESOURCES, Kind
from streamer.model.objects import Name


class _Metadata(Struct, gc=False):
    generation: Raw = Raw()
    labels: Raw = Raw()
    annotations: Raw = Raw()


class _Object(Struct, gc=False):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: Raw = Raw()
    status: Raw = Raw()


class _WatchEvent(Struct, gc=False):
    object: _Object


_object, _event = msgspec.json.Decoder(_Object), msgspec.json.Decoder(_WatchEvent)


class Versions:
    """Keeps a checksum of the spec, the metadata and the status of each object, as they last were."""

    def __init__(self) -> None:
        self._last: dict[tuple[Kind, Name], tuple[int, int, int]] = {}

    def listed(self, kind: Kind, name: Name, item: bytes | Raw) -> None:
        if RESOURCES[kind].audited:
            self._note(kind, name, _object.decode(item))

    def watched(self, kind: Kind, name: Name, watch_event: bytes) -> Part | None:
        """Which write made this version. Returns None if that is unknown, or is one that no audit event is kept of."""
        return self._note(kind, name, _event.decode(watch_event).object) if RESOURCES[kind].audited else None

    def deleted(self, kind: Kind, name: Name) -> None:
        self._last.pop((kind, name), None)

    def _note(self, kind: Kind, name: Name, obj: _Object) -> Part | None:
        metadata, before = obj.metadata, self._last.get((kind, name))
        spec = crc32(obj.spec, crc32(metadata.generation))
        notes, status = crc32(metadata.labels, crc32(metadata.annotations)), crc32(obj.status)
        self._last[kind, name] = spec, notes, status
        if before is None:
            return None
        if spec != before[0]:
            return "object"
        if status != before[2]:
            return "status" if kind == "Node" else None
        # A Deployment's controller annotates it through the status. Anybody else's annotation raises its generation.
        if notes == before[1] or kind == "Deployment":
            return None
        return "either" if kind == "Node" else "object"
