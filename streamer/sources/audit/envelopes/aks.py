"""AKS, by way of Azure Monitor: a record of a storage blob, and a batch of them from Event Hubs."""

from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Raw, Struct

from streamer.sources.audit.envelopes.cut_off import mended


class _Properties(Struct):
    log: str = ""


class _Record(Struct):
    properties: _Properties
    category: str = "kube-audit"
    time: str = ""


class _Batch(Struct):
    records: list[Raw]


def _event(text: bytes | Raw) -> list[bytes]:
    record = msgspec.json.decode(text, type=_Record)
    if not record.category.startswith("kube-audit"):
        return []
    logged = None
    with suppress(ValueError):
        logged = datetime.fromisoformat(record.time)
    return [mended(record.properties.log.encode(), logged)]


def _records(text: bytes | Raw) -> list[Raw]:
    """Returns the `records` of a batch. Firehose names its list so too."""
    return msgspec.json.decode(text, type=_Batch).records


BY_KEY = {"properties": _event, "records": _records}
