"""Tells from a stored record's key and bytes whether it is worth decoding, which is most of the cost of reading."""

import re
from collections.abc import Collection

import msgspec

from streamer.log.protocol import Entry
from streamer.model.kinds import KINDS, Kind

_GOING = re.compile(rb'"(?:terminating_since|finished)":|"verb":"delete"')


class Sieve:
    """Lets every record through that is not about objects. It can be narrowed while the log is being read."""

    def __init__(self) -> None:
        self._keys: tuple[bytes, ...] | None = None
        self._marks: list[bytes] = []
        self.going_pods = False  # lets through the pods that have ended, or have been told to

    def narrow(self, kinds: Collection[Kind], name: str = "") -> None:
        self._keys = None if len(kinds) == len(KINDS) and not name else tuple(f"{kind}/".encode() for kind in kinds)
        named = b',"name":' + msgspec.json.encode(name) if name else b""
        self._marks = [f'{{"kind":"{kind}"'.encode() + named for kind in kinds]

    def wants(self, entry: Entry) -> bool:
        key = entry.key or b""
        if self.going_pods and (key == b"listed" or key.startswith(b"Pod/")) and _GOING.search(entry.value):
            return True
        if key == b"listed" and self._keys is not None:
            return any(mark in entry.value for mark in self._marks)
        return self._keys is None or b"/" not in key or key.startswith(self._keys)

    def sift(self, entries: list[Entry]) -> list[Entry]:
        """The last is kept, to show how far the log goes."""
        if self._keys is None or not entries:
            return entries
        # Most records are pods, and this spares them a call.
        pods = b"" if b"Pod/" in self._keys or self.going_pods else b"Pod/"
        return [e for e in entries[:-1] if (e.key or b"-")[:4] != pods and self.wants(e)] + entries[-1:]
