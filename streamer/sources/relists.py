"""Notices that a captured watch was started again, and so missed whatever happened in between."""

from collections.abc import Iterator

from streamer.model.events import Event, Gap, KeyframeEnd, KeyframeStart, Listed, Verb
from streamer.model.kinds import Kind
from streamer.model.objects import Object
from streamer.model.times import SETTLE

_SAMPLE = 5000
_REASON = "the captured watch was started again"


class Relists:
    """Follows one kind. A watch that starts again sends ADDED for objects that the capture has already.

    It then sends every object, so knowing a sample of them is enough. That burst is a keyframe: whatever it lacks was
    deleted meanwhile.
    """

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._sample: set[str] = set()  # the uids of some objects that exist
        self._burst: list[Object] = []  # the latest ADDED ones, which may be the start of a list
        self._before_burst = 0
        self._last = 0
        self.listing_until = 0  # zero unless a list is going on

    def listed(self, time: int, obj: Object) -> None:
        self._last = time
        if len(self._sample) < _SAMPLE and obj.uid:
            self._sample.add(obj.uid)

    def see(self, time: int, verb: Verb, obj: Object) -> list[Event]:
        """Takes a watch event. Returns the records that must come before its own."""
        if verb != "create" or time - self._last >= SETTLE or len(self._burst) == _SAMPLE:
            self._burst.clear()
            self._before_burst = self._last
        if verb == "delete":
            self._sample.discard(obj.uid)
            self._last = time
            return []
        records = self._created(time, obj) if verb == "create" else []
        self.listed(time, obj)
        return records

    def _created(self, time: int, obj: Object) -> list[Event]:
        records: list[Event] = []
        if obj.uid in self._sample and not self.listing_until:
            records.append(Gap(time=time, since=self._before_burst, kinds=(self._kind,), reason=_REASON))
            records.append(KeyframeStart(time=time, kinds=(self._kind,)))
            records.append(Listed(time=time, objects=list(self._burst)))
        if records or self.listing_until:
            self.listing_until = time + SETTLE
        self._burst.append(obj)
        return records

    def end_list(self, time: int) -> Iterator[Event]:
        self.listing_until = 0
        yield KeyframeEnd(time=time, kinds=(self._kind,))
