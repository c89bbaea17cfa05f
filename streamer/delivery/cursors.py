"""How far each sink has got, and the records that one refused for good."""

from collections.abc import Container, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from streamer.delivery.digest import Digest
from streamer.formats import deliveries
from streamer.formats.codec import convert, to_json
from streamer.log.protocol import MAX_RECORD, Outgoing, Topic
from streamer.model.silences import Silence
from streamer.model.times import iso
from streamer.sinks.api import Item


class Cursor(Struct, kw_only=True):
    type = "cursor"
    sink: str
    time: int = 0
    offsets: dict[Topic, int] = field(default_factory=dict)  # all before is accepted, rejected or in `digest`
    state: Literal["ok", "retrying", "paused"] = "ok"
    problem: str = ""
    overruns: list[str] = field(default_factory=list)  # the latest few
    overran_at: int = 0  # when the last of those was found
    silences: list[Silence] = field(default_factory=list)  # those whose end is still to be told
    silences_told: int = 0  # how many changes to the log's silences a SIEM has had
    digest: Digest = field(default_factory=Digest)
    identities: dict[str, str] = field(default_factory=dict)  # of the topics that the offsets are in
    last_violation: str = ""  # the time of the last record read
    repeats_until: str = ""  # a deleted topic is written again, and chat must not count its records twice
    paged: dict[str, int] = field(default_factory=dict)  # the rank of each alert that a pager is yet to see resolved
    outdated: dict[str, int] = field(default_factory=dict)  # when each of those that is out of date is sent again
    retired: bool = False  # its sink is not configured now; should it return, it goes on from here

    @classmethod
    def resume(cls, sink: str, stored: deliveries.Cursor | None) -> "Cursor":
        cursor = convert(stored, cls) if stored else cls(sink=sink)
        cursor.retired = False
        return cursor

    def outgoing(self) -> Outgoing:
        return _outgoing(convert(self, deliveries.Cursor), "cursor", self.sink)


def rejection(sink: str, what: Any, reason: str, now: int) -> Outgoing:
    text = what.json if isinstance(what, Item) else msgspec.json.encode(what)
    record = Raw(text if len(text) < MAX_RECORD - 2000 else b"null")
    stored = deliveries.Rejection(sink=sink, time=now, id=what.id, reason=reason, record=record)
    return _outgoing(stored, "rejection", f"{sink}/{what.id}")


def _outgoing(record: deliveries.Cursor | deliveries.Rejection, kind: str, name: str) -> Outgoing:
    key = f"{kind}/{name}"
    return Outgoing("deliveries", key, to_json(record), kind, f"{key}/{record.time}", iso(record.time))


def retirements(stored: Mapping[str, deliveries.Cursor], configured: Container[str]) -> list[Outgoing]:
    """So that a sink that was taken out is not said to be failing."""
    gone = (cursor for name, cursor in stored.items() if name not in configured and not cursor.retired)
    return [_outgoing(replace(cursor, retired=True), "cursor", cursor.sink) for cursor in gone]
