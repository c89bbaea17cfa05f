"""Violations by id, compressed: those of a storm are nearly alike, and take a tenth of the room so."""

import zlib
from collections.abc import Iterator, MutableMapping

from streamer.formats import violations
from streamer.model.violations import Violation

_WINDOW = 12  # bits; a small one is quick to set up


class Packed(MutableMapping[str, Violation]):
    """A mapping that compresses each violation against the first one of its rule."""

    def __init__(self) -> None:
        self._records: dict[str, tuple[bytes, bytes]] = {}  # each with the record that it is compressed against
        self._models: dict[str, bytes] = {}  # by rule

    def __setitem__(self, id_: str, violation: Violation) -> None:
        text = violations.encode(violation)
        model = self._models.setdefault(violation.rule, text[-(2**_WINDOW) :])
        packer = zlib.compressobj(1, wbits=-_WINDOW, memLevel=2, zdict=model)
        self._records[id_] = packer.compress(text) + packer.flush(), model

    def __getitem__(self, id_: str) -> Violation:
        data, model = self._records[id_]
        return violations.decode(zlib.decompressobj(-_WINDOW, model).decompress(data))

    def __delitem__(self, id_: str) -> None:
        del self._records[id_]

    def __contains__(self, id_: object) -> bool:
        return id_ in self._records

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)
