"""EKS, by way of CloudWatch Logs: `filter-log-events`, a subscription's payload, and a Firehose record."""

import zlib

import msgspec
from msgspec import Raw, Struct, field

from streamer.sources.files import MAX_LINE

GZIP_IN_BASE64 = b"H4sI"


class _Entry(Struct):
    message: str


class _Page(Struct):
    events: list[_Entry] = field(default_factory=list)
    log_events: list[_Entry] = field(name="logEvents", default_factory=list)


class _Record(Struct):
    data: bytes = b""
    awslogs: "_Record | None" = None  # as a Lambda gets it


_documents = msgspec.json.Decoder(Raw)


def _messages(text: bytes | Raw) -> list[bytes]:
    """The control plane's other streams, and CloudWatch's probes, are plain text."""
    page = msgspec.json.decode(text, type=_Page)
    return [entry.message.encode() for entry in page.events + page.log_events if entry.message.startswith('{"')]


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
