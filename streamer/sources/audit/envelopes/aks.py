"""AKS, by way of Azure Monitor: a record of a storage blob, and a batch of them from Event Hubs."""

import msgspec
from msgspec import Raw, Struct


class _Properties(Struct):
    log: str = ""


class _Record(Struct):
    properties: _Properties
    category: str = "kube-audit"


class _Batch(Struct):
    records: list[Raw]


def _event(text: bytes | Raw) -> list[bytes]:
    record = msgspec.json.decode(text, type=_Record)
    return [record.properties.log.encode()] if record.category.startswith("kube-audit") else []


def _records(text: bytes | Raw) -> list[Raw]:
    """Firehose names its list so too."""
    return msgspec.json.decode(text, type=_Batch).records


BY_KEY = {"properties": _event, "records": _records}
