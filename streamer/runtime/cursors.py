"""What the deliver role stores: how far each sink has got, and the records that one refused for good."""

from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from streamer.log.protocol import MAX_RECORD, ClusterLog, Outgoing, Topic, scan
from streamer.model import stored
from streamer.model.times import iso
from streamer.sinks.api import Item
from streamer.sinks.digest import Digest
from streamer.sinks.settings import Silence


class Cursor(Struct, kw_only=True, tag="cursor"):
    schema: Literal[1] = 1
    sink: str
    time: int = 0
    offsets: dict[Topic, int] = field(default_factory=dict)  # all before is accepted, rejected or in `digest`
    state: Literal["ok", "retrying", "paused"] = "ok"
    problem: str = ""
    overruns: list[str] = field(default_factory=list)  # the latest few
    silences: list[Silence] = field(default_factory=list)  # those whose end is still to be told
    digest: Digest = field(default_factory=Digest)
    identities: dict[Topic, str] = field(default_factory=dict)  # of the topics that the offsets are in
    last_violation: str = ""  # the time of the last record read
    repeats_until: str = ""  # a deleted topic is written again, and chat must not count its records twice


class Rejection(Struct, kw_only=True, tag="rejection"):
    schema: Literal[1] = 1
    sink: str
    time: int
    id: str
    reason: str
    record: Raw

    @classmethod
    def of(cls, sink: str, what: Any, reason: str, now: int) -> "Rejection":
        record = what.json if isinstance(what, Item) else msgspec.json.encode(what)
        return cls(
            sink=sink,
            time=now,
            id=what.id,
            reason=reason,
            record=Raw(record if len(record) < MAX_RECORD - 2000 else b"null"),
        )


class Deliveries(NamedTuple):
    cursors: dict[str, Cursor]
    rejections: list[Rejection]


_decoder: msgspec.json.Decoder[Cursor | Rejection] = msgspec.json.Decoder(Cursor | Rejection)


def outgoing(record: Cursor | Rejection) -> Outgoing:
    kind = str(record.__struct_config__.tag)
    key = f"{kind}/{record.sink}" + (f"/{record.id}" if isinstance(record, Rejection) else "")
    return Outgoing("deliveries", key, msgspec.json.encode(record), kind, f"{key}/{record.time}", iso(record.time))


async def read_deliveries(cluster: ClusterLog, *, rejections: bool) -> Deliveries:
    latest: dict[bytes | None, Cursor | Rejection] = {}
    async for entries in scan(cluster, "deliveries"):
        for entry in entries:
            if rejections or (entry.key or b"").startswith(b"cursor/"):
                try:
                    latest[entry.key] = stored.decode(_decoder, entry.value, "a sink's cursor")
                except stored.Undecodable:
                    continue  # the cursor before it stands: that may repeat records, but loses none
    return Deliveries(
        {record.sink: record for record in latest.values() if isinstance(record, Cursor)},
        [record for record in latest.values() if isinstance(record, Rejection)],
    )
