"""Between a working type and its stored form.

A stored type has the attributes of its working type. To rename one, rename both, and keep the name in the file with
`field(name=…)`. A test holds each pair against the other, and the stored types against the released schemas.
"""

from typing import Any, Generic, TypeVar

import msgspec

from streamer.model.errors import NewerFormat

_T = TypeVar("_T")
to_json = msgspec.json.Encoder().encode


class Undecodable(ValueError):
    """The bytes are not a record of ours, or are a damaged one."""


class Stored(msgspec.Struct, frozen=True, gc=False):
    pass


class _Versioned(msgspec.Struct):
    schema: int


def convert(value: Any, into: type[_T]) -> _T:
    return msgspec.convert(value, into, from_attributes=True)


class Format(Generic[_T]):
    def __init__(self, stored: type[_T], what: str, version: int = 1) -> None:
        self.stored = stored
        self._what = what
        self._version = version
        self._decode = msgspec.json.Decoder(stored).decode

    def encode(self, working: Any) -> bytes:
        return to_json(convert(working, self.stored))

    def decode(self, data: bytes) -> _T:
        try:
            return self._decode(data)
        except (ValueError, RecursionError) as error:
            try:
                version = msgspec.json.decode(data, type=_Versioned).schema
            except (ValueError, RecursionError):
                version = self._version
            if version > self._version:
                raise NewerFormat(self._what, version) from None
            raise Undecodable(str(error)) from None
