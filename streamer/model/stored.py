"""Reading versioned JSON: whatever Streamer stores says which format it is in."""

from typing import TypeVar

import msgspec

from streamer.model.errors import NewerFormat

VERSION = 1
_T = TypeVar("_T")


class Undecodable(ValueError):
    """Not a record of ours, or a damaged one."""


class _Versioned(msgspec.Struct):
    schema: int


def decode(decoder: msgspec.json.Decoder[_T], data: bytes, what: str) -> _T:
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError) as error:
        try:
            version = msgspec.json.decode(data, type=_Versioned).schema
        except (ValueError, RecursionError):
            version = VERSION
        if version > VERSION:
            raise NewerFormat(what, version) from None
        raise Undecodable(str(error)) from None
