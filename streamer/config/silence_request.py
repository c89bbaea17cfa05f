"""A silence that somebody asks for, on the command line or in the console."""

from collections.abc import Mapping
from typing import Any

import msgspec

from streamer.config.mistakes import silence_mistakes
from streamer.log.silences import BadSilence
from streamer.model.silences import Silence
from streamer.model.times import iso, millis, parse_span


def _moment(key: str, text: str) -> int:
    try:
        return millis(text.upper())
    except ValueError:
        raise BadSilence(f"`{key}` takes a time such as 2027-03-01T22:00:00Z, not {text[:50]!r}.") from None


def requested_silence(given: Mapping[str, str | None], now: int) -> Silence:
    """Takes the keys of a silence in the configuration, with `for` in place of `until` if need be."""
    keys: dict[str, Any] = {key: value.strip() for key, value in given.items() if value and value.strip()}
    if ("for" in keys) == ("until" in keys):
        raise BadSilence("Say how long the silence lasts, with either `for` or `until`.")
    start = _moment("from", keys["from"]) if "from" in keys else now
    if "until" in keys:
        until = _moment("until", keys["until"])
    elif span := parse_span(keys.pop("for")):
        until = start + span
    else:
        raise BadSilence("`for` takes a length of time such as 90m, 2h or 3d.")
    try:
        silence = msgspec.convert({"reason": " "} | keys | {"from": iso(start), "until": iso(until)}, Silence)
    except (ValueError, OverflowError) as error:
        raise BadSilence(f"That is no silence: {error}.") from None
    for _, mistake in silence_mistakes(silence):
        raise BadSilence(f"That silence would mute nothing: {mistake}.")
    return silence
