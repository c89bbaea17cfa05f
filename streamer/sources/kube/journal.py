"""The watcher's view of its own log: what has been written, what is waiting to be, and the clock that stamps it."""

import asyncio
import time
from collections.abc import Callable

from streamer.model.events import Change, Event, KeyframeEnd, KeyframeStart, Listed, Started, Tick
from streamer.model.kinds import KINDS, REQUIRED_KINDS, Kind
from streamer.model.objects import FIELDS, Name, Object

# Reading from the API server pauses while this many objects wait for the log, which bounds memory in an outage.
_BACKLOG = 5000
_SLEW = 0.1
_LONGEST_HANG = 35_000  # for logs whose ticks do not say how far they are complete


class Clock:
    """Epoch milliseconds that neither go back nor jump: a jump would end holds that had not been waited out."""

    def __init__(
        self, not_before: int, wall: Callable[[], float] = time.time, steady: Callable[[], float] = time.monotonic
    ) -> None:
        self._wall = wall
        self._steady = steady
        self._now = max(wall(), not_before / 1000 + 0.001)
        self._read = steady()

    def now(self) -> int:
        read = self._steady()
        elapsed = read - self._read
        self._read = read
        self._now = min(max(self._wall(), self._now + elapsed * (1 - _SLEW)), self._now + elapsed * (1 + _SLEW))
        return int(self._now * 1000)

    def behind_wall(self) -> int:
        return round(self._wall() * 1000) - self.now()


class Journal:
    """Queues records for the log, and keeps the cluster as they describe it.

    Every record passes through `recall`, old or new, so a restarted watcher knows what the last one knew.
    """

    def __init__(self) -> None:
        self.objects: dict[Kind, dict[Name, Object]] = {kind: {} for kind in KINDS}
        self.versions: dict[Kind, str] = {}  # where each watch can resume
        self.listed: set[Kind] = set()
        self.fields: dict[Kind, tuple[str, ...]] = {}  # that the objects were stored with
        self.last_seen: dict[Kind, int] = {}
        self.complete: dict[Kind, int] = {}
        self.time = 0
        self.keyframe_time: int | None = None
        self.run = self.cluster_uid = ""
        self._begun: dict[Kind, tuple[str, ...]] = {}
        self._waiting: list[Event] = []
        self._written = self._committed = 0
        self._commit = asyncio.Event()
        self._weight = 0
        self._filled = asyncio.Event()
        self._drained = asyncio.Event()

    def recall(self, record: Event) -> None:
        self.time = record.time
        match record:
            case Change(object=obj):
                self.objects[obj.kind].pop((obj.namespace, obj.name), None)
                if record.verb != "delete":
                    self.objects[obj.kind][obj.namespace, obj.name] = obj
                if record.resource_version:
                    self.versions[obj.kind] = record.resource_version
            case Listed():
                for obj in record.objects:
                    # Swapping in an equal object would leave its key holding a second copy of the name.
                    if self.objects[obj.kind].get(name := (obj.namespace, obj.name)) != obj:
                        self.objects[obj.kind][name] = obj
            case Tick():
                self.versions = dict(record.versions)
                self.complete |= record.complete
                for kind in record.unread:
                    self.listed.discard(kind)
                    self.objects[kind].clear()
                    self.fields.pop(kind, None)
                self.last_seen |= {kind: record.time for kind in KINDS if kind not in record.blind}
            case Started():
                self.run = record.run
                self.cluster_uid = record.cluster_uid
            case KeyframeStart():
                self._begun |= {kind: record.fields.get(kind, FIELDS[kind]) for kind in record.kinds}
                if record.full:
                    self.run = record.run
                    self.cluster_uid = record.cluster_uid
                else:
                    self.versions = {kind: v for kind, v in self.versions.items() if kind not in record.kinds}
            case KeyframeEnd():
                self.fields |= {kind: self._begun[kind] for kind in record.kinds if kind in self._begun}
                self.listed.update(self.fields)
                if record.full and self.listed.issuperset(record.kinds):
                    self.keyframe_time = record.time

    def was_watched(self, kind: Kind) -> bool:
        """Whether the log has followed that kind before, so that a new list of it may hide changes."""
        return kind in self.listed or kind in self.complete or (kind in REQUIRED_KINDS and kind in self.last_seen)

    def sure_until(self, kind: Kind) -> int:
        """Where a gap must begin. A watch that looks alive may hang or lag, so its last sign of life is too late."""
        return self.complete.get(kind) or max(self.last_seen.get(kind, self.time) - _LONGEST_HANG, 0)

    def write(self, record: Event) -> None:
        self.recall(record)
        self._waiting.append(record)
        self._written += 1
        self._weight += len(record.objects) if type(record) is Listed else 1
        self._filled.set()

    async def room(self, share: float = 1) -> None:
        """Wait until the backlog is below this share of its limit."""
        while self._weight >= _BACKLOG * share:
            self._drained.clear()
            await self._drained.wait()

    async def take(self) -> list[Event]:
        await self._filled.wait()
        self._filled.clear()
        self._drained.set()
        taken = self._waiting
        self._waiting = []
        self._weight = 0
        return taken

    def committed(self, records: int) -> None:
        self._committed += records
        self._commit.set()

    async def stored(self) -> None:
        """Wait until all that has been written so far is in the log."""
        wanted = self._written
        while self._committed < wanted:
            self._commit.clear()
            await self._commit.wait()
