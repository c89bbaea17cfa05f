"""What the silences topic holds."""

from typing import Literal

from msgspec import field

from streamer.formats.codec import Format, Stored, Undecodable, convert, to_json
from streamer.model import silences as working


class Silence(Stored, frozen=True, kw_only=True):
    reason: str
    until: str
    rule: str = "*"
    cluster: str = "*"
    namespace: str = "*"
    node: str = "*"
    name: str = "*"
    namespace_labels: str | None = None
    start: str | None = field(default=None, name="from")
    node_labels: str | None = None
    pool: str | None = None
    incident: str | None = None
    began_at: tuple[str, ...] | None = None


class Author(Stored, frozen=True):
    name: str
    self_declared: bool


class SilenceChange(Stored, frozen=True, kw_only=True):
    """Somebody has added a silence, or has ended one early."""

    schema: Literal[1] = 1
    type: Literal["silence"] = "silence"
    id: str = field(name="silence_id")  # a SIEM's document has an `id` of its own
    time: int
    action: Literal["added", "ended"]
    by: Author
    silence: Silence


SILENCE_CHANGE = Format(SilenceChange, "a silence")


def encode(change: working.SilenceChange) -> bytes:
    return to_json(convert(change, SilenceChange))


def decode(data: bytes) -> working.SilenceChange:
    stored = SILENCE_CHANGE.decode(data)
    try:
        return convert(stored, working.SilenceChange)
    except ValueError as error:
        raise Undecodable(str(error)) from None
