"""Two versions of Kafka's requests that aiokafka does not speak: topic ids, and the broker's release."""

from io import BytesIO
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response, ResponseHeader_v0
from aiokafka.protocol.metadata import MetadataRequest_v5
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

_TEXT = CompactString("utf-8")
_ID = Schema(("high", Int64), ("low", Int64))
_NODES = CompactArray(Int32)


def _rows(**fields: Any) -> Any:
    return CompactArray(*fields.items(), tagged_fields=())


def _message(**fields: Any) -> Any:
    return Schema(*fields.items(), tagged_fields=())


class _Metadata10Response(Response):
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = _message(
        throttle=Int32,
        brokers=_rows(node_id=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=_rows(
            error_code=Int16,
            topic=_TEXT,
            id=_ID,
            internal=Boolean,
            partitions=_rows(
                error_code=Int16, partition=Int32, leader=Int32, epoch=Int32, replicas=_NODES, isr=_NODES, away=_NODES
            ),
            operations=Int32,
        ),
        operations=Int32,
    )


class _Metadata10(RequestStruct):
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _Metadata10Response
    SCHEMA = _message(topics=_rows(id=_ID, name=_TEXT), create=Boolean, of_cluster=Boolean, of_topics=Boolean)


class Metadata(Request[MetadataRequest_v5 | _Metadata10]):
    """Asks about these topics, or about all. It never makes the broker create one."""

    API_KEY = 3

    def __init__(self, names: list[str] | None) -> None:
        self._names = names

    def build(self, version: Any) -> Any:
        if version is MetadataRequest_v5:
            return version(self._names, False)
        topics = None if self._names is None else [((0, 0), name) for name in self._names]
        return version(topics, False, False, False)


class _FeaturesResponse(Response):
    API_KEY = 18
    API_VERSION = 3
    SCHEMA = Schema(
        ("error_code", Int16),
        ("apis", _rows(key=Int16, lowest=Int16, highest=Int16)),
        ("throttle", Int32),
        tagged_fields=[(0, "features", _rows(name=_TEXT, lowest=Int16, highest=Int16))],
    )


class _Features(RequestStruct):
    API_KEY = 18
    API_VERSION = 3
    RESPONSE_TYPE = _FeaturesResponse
    SCHEMA = _message(software=_TEXT, version=_TEXT)

    def parse_response_header(self, buffer: BytesIO) -> Any:
        return ResponseHeader_v0.decode(buffer)  # this one answer keeps the old header in every version


class Features(Request[_Features]):
    API_KEY = 18

    def build(self, version: Any) -> Any:
        return version("streamer", "1")
