"""EKS, by way of CloudWatch Logs: `filter-log-events`, a subscription's payload, and a Firehose record."""

import zlib
from datetime import UTC, datetime

import msgspec
from msgspec import Raw, Struct, field

from streamer.sources.audit.envelopes.cut_off import mended
from streamer.sources.files import MAX_LINE

GZIP_IN_BASE64 = b"H4sI"


class _Entry(Struct):
    message: str
    timestamp: int = 0  # in milliseconds

    def event(self) -> bytes:
        logged = datetime.fromtimestamp(self.timestamp / 1000, UTC) if 0 < self.timestamp < 2**43 else None
        return mended(self.message.encode(), logged)


class _Page(Struct):
    events: list[_Entry] = field(default_factory=list)
    log_events: list[_Entry] = field(name="logEvents", default_factory=list)


class _Record(Struct):
    data: bytes = b""
    awslogs: "_Record | None" = None  # as a Lambda gets it


_documents = msgspec.json.Decoder(Raw)


def _messages(text: bytes | Raw) -> list[bytes]:
    """Returns the JSON messages. The control plane's other streams, and CloudWatch's probes, are plain text."""
    page = msgspec.json.decode(text, type=_Page)
    return [entry.event() for entry in page.events + page.log_events if entry.message.startswith('{"')]


def payload(data: bytes) -> list[Raw]:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = zlib.decompressobj(wbits=31).decompress(data, MAX_LINE)
        except zlib.error as error:
            raise ValueError(error) from None
    return _documents.decode_lines(data)


def _record(text: bytes | Raw) -> list[Raw]:
    record = msgspec.json.decode(text, type=_Record)
    return payload((record.awslogs or record).data)


BY_KEY = {"events": _messages, "logEvents": _messages, "data": _record, "awslogs": _record}
