"""An export: gzipped JSON lines, with this header first and an end mark last."""

from typing import Literal

from streamer.formats.codec import Format, Stored
from streamer.formats.events import Time
from streamer.formats.policies import PolicyChange
from streamer.model.objects import Object

END = b'{"format":"streamer-export-end"'  # how the last line begins


class EndMark(Stored, frozen=True, kw_only=True):
    format: Literal["streamer-export-end"] = "streamer-export-end"
    records: int | None = None  # how many lines of events come before it


class Header(Stored, frozen=True, kw_only=True):
    format: Literal["streamer-export"] = "streamer-export"
    schema: Literal[1] = 1
    cluster: str
    since: Time | None
    until: Time | None
    checkpoint_parts: int = 0  # that many lines follow, each a JSON string with a slice of the checkpoint
    policies: list[PolicyChange] = []  # since that checkpoint
    estimated: bool = False  # made from a capture without times
    counted: bool = False  # its end mark says how many records it has


HEADER = Format(Header, "the export")


class SnapshotHeader(Stored, frozen=True, kw_only=True):
    """Begins the export of one moment, in which a line for each object follows."""

    format: Literal["streamer-snapshot"] = "streamer-snapshot"
    schema: Literal[1] = 1
    kinds: list[str]  # those that were read
    incomplete: list[str] = []
    namespaces: dict[str, list[str]] = {}  # for a kind that was read in only these
    unread: list[str] = []
    taken: Time | None = None
    last_heard: Time = 0
    context: str | None = None


class SnapshotLine(Stored, frozen=True):
    object: Object


SNAPSHOT_HEADER = Format(SnapshotHeader, "the snapshot")
