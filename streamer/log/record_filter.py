"""Tells from a stored record's key and bytes whether it is worth decoding, which is most of the cost of reading."""

import re
from bisect import bisect_left
from collections.abc import Collection

import msgspec

from streamer.log.protocol import Entry
from streamer.model.kinds import KINDS, Kind

_GOING = re.compile(rb'"(?:terminating_since|finished)":|"verb":"delete"')
_NO_POD = re.compile(rb'(?<!"owner":)\{"kind":"(?!Pod")')


class RecordFilter:
    """Lets every record through that is not about objects. It can be narrowed while the log is being read."""

    def __init__(self) -> None:
        self._keys: tuple[bytes, ...] | None = None
        self._marks: list[bytes] = []
        self.going_pods = False  # lets through the pods that have ended, or have been told to
        self._pod_keys: tuple[bytes, ...] = ()
        self._namespace_marks: list[bytes] = []
        self._all_pods_from = 0

    def narrow(self, kinds: Collection[Kind], name: str = "") -> None:
        self._keys = None if len(kinds) == len(KINDS) and not name else tuple(f"{kind}/".encode() for kind in kinds)
        named = b',"name":' + msgspec.json.encode(name) if name else b""
        self._marks = [f'{{"kind":"{kind}"'.encode() + named for kind in kinds]

    def narrow_pods(self, namespaces: Collection[str], until: int) -> None:
        """Leaves out the pods of other namespaces, and the audit events about them, before that offset."""
        self._pod_keys = tuple(f"Pod/{namespace}/".encode() for namespace in namespaces)
        self._namespace_marks = [b'"namespace":' + msgspec.json.encode(namespace) for namespace in namespaces]
        self._all_pods_from = until

    def wants(self, entry: Entry) -> bool:
        key = entry.key or b""
        if self.going_pods and (key == b"listed" or key.startswith(b"Pod/")) and _GOING.search(entry.value):
            return True
        if key == b"listed" and self._keys is not None:
            return any(mark in entry.value for mark in self._marks)
        return self._keys is None or b"/" not in key or key.startswith(self._keys)

    def _is_of_other_pods(self, entry: Entry) -> bool:
        """Judges a part of a keyframe or an audit event. Neither has the object in its key."""
        value = entry.value
        if entry.key not in (b"listed", b"write") or any(mark in value for mark in self._namespace_marks):
            return False
        return b'"kind":"Pod"' in value and not _NO_POD.search(value)

    def sift(self, entries: list[Entry]) -> list[Entry]:
        """Returns the entries that are worth decoding, and the last, to show how far the log goes."""
        if entries and entries[0].offset < self._all_pods_from:
            entries = self._without_other_pods(entries)
        if self._keys is None or not entries:
            return entries
        # Most records are pods, and this spares them a call.
        pods = b"" if b"Pod/" in self._keys or self.going_pods else b"Pod/"
        return [e for e in entries[:-1] if (e.key or b"-")[:4] != pods and self.wants(e)] + entries[-1:]

    def _without_other_pods(self, entries: list[Entry]) -> list[Entry]:
        early = bisect_left(entries, self._all_pods_from, key=lambda entry: entry.offset)
        ours = self._pod_keys
        kept = [e for e in entries[:early] if (key := e.key or b"-")[:4] != b"Pod/" or key.startswith(ours)]
        return [entry for entry in kept if not self._is_of_other_pods(entry)] + entries[early:]
