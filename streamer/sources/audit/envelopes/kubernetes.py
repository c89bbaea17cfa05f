"""The API server's `EventList`, and OpenShift's log forwarder, which leaves each event as it is but mixes in others."""

import msgspec
from msgspec import Raw, Struct


class _EventList(Struct):
    items: list[Raw] | None


def _items(text: bytes | Raw) -> list[Raw]:
    return msgspec.json.decode(text, type=_EventList).items or []


def _other_log(_: bytes | Raw) -> list[Raw]:
    """Skips a record of auditd or OVN, which share the forwarder's audit input."""
    return []


BY_KEY = {"items": _items, "log_type": _other_log}
