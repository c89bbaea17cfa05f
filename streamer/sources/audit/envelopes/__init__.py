"""The wrappings in which platforms hand out audit events. Each module knows one, by the keys that it has."""

from collections.abc import Callable, Iterable

import msgspec
from msgspec import Raw

from streamer.sources.audit.envelopes import aks, eks, gke, kubernetes

Unwrap = Callable[[bytes | Raw], Iterable[bytes | Raw]]
_BY_KEY: dict[str, Unwrap] = {key: how for each in (kubernetes, eks, gke, aks) for key, how in each.BY_KEY.items()}
_outside = msgspec.json.Decoder(dict[str, Raw] | list[Raw])


def unwrap(text: bytes | Raw) -> Iterable[bytes | Raw]:
    """What is one layer further in. Raises ValueError for what is damaged, or is no envelope."""
    if bytes(memoryview(text)[:4]) == eks.GZIP_IN_BASE64:
        return eks.payload(msgspec.convert(bytes(text).decode().strip(), bytes))
    outside = _outside.decode(text)
    if isinstance(outside, list):
        return outside
    for key, opener in _BY_KEY.items():
        if key in outside:
            return opener(text)
    raise ValueError("no audit event, and no known envelope")
