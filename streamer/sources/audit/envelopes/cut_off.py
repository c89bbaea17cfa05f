"""An audit event that a cloud has cut off in one of its bodies. Who wrote to what comes first, and so survives."""

import re
from datetime import datetime, timedelta

import msgspec
from msgspec import Raw

_BODY = re.compile(rb',\s*"(?:requestObject|responseObject)"\s*:')
# The event's own times come after its bodies. The cloud's stands in for them, and may be in whole seconds.
_EARLIER = timedelta(seconds=2)
_LATER = timedelta(seconds=1)
_fields = msgspec.json.Decoder(dict[str, Raw])


def mended(text: bytes, logged: datetime | None) -> bytes:
    """Returns the text as it is, unless it is cut off. Then it returns the event without its bodies."""
    body = _BODY.search(text)
    if body is None or logged is None or not 2000 <= logged.year < 2200:
        return text
    try:
        _fields.decode(text)
        return text
    except ValueError:
        times = {"requestReceivedTimestamp": logged - _EARLIER, "stageTimestamp": logged + _LATER}
        return text[: body.start()] + b"," + msgspec.json.encode(times)[1:]
