"""What a back end must do. Each cluster has its own topics; each topic has one order and, the silences aside, one
writer.

Offsets rise but may skip. A reader sees only what is committed.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol, get_args

Topic = Literal["events", "violations", "checkpoints", "notices", "deliveries", "silences"]
SILENCES: Topic = "silences"  # no role owns it, and it is made only when the first silence is stored
TOPICS: tuple[Topic, ...] = tuple(topic for topic in get_args(Topic) if topic != SILENCES)  # that every log has
KEYED: Topic = "deliveries"  # only the latest record under each key need be kept
ALERT_TOPICS: tuple[Topic, ...] = ("violations", "notices")
Role = Literal["watch", "detect", "deliver"]
WRITES: dict[Role, tuple[Topic, ...]] = {
    "watch": ("events",),
    "detect": ("violations", "checkpoints"),
    "deliver": ("notices", "deliveries"),
}
MAX_RECORD = 900_000  # bytes; Kafka's default limit is 1 MiB
MISSING_KEY = b"missing"  # of an entry that stands in for rows that are gone from the middle of a topic
_STALL = 30


class LogUnavailable(Exception):
    """The log cannot be reached at the moment. After a failed commit, only the log shows whether it took effect."""


class VolumeFull(LogUnavailable):
    """The log's volume has no room, and the log has no history left that it could drop."""


class Fenced(LogUnavailable):
    """Another writer has taken the role, or this one's transaction timed out."""


class TopicDeleted(LogUnavailable):
    """A topic was deleted. Offsets in it mean nothing any more, even if it has been created again."""


class Overrun(Exception):
    """Retention removed records before they were read. The reader has moved on to the oldest that is left."""


class Outgoing(NamedTuple):
    topic: Topic
    key: str
    value: bytes
    type: str
    id: str
    time: str


class Entry(NamedTuple):
    topic: Topic
    offset: int
    key: bytes | None
    value: bytes


class Flaw(NamedTuple):
    text: str
    loses_data: bool


class Room(NamedTuple):
    """How full a log is that keeps itself within a limit."""

    used: int  # bytes
    limit: int  # what it may use: `log.max_size`, or less if its volume has less
    cut_at: int  # when it last dropped history to stay within that; zero if it never has
    oldest: int  # when its oldest event was stored


class Reader(Protocol):
    positions: dict[Topic, int]  # the next offset to read

    async def read(self, wait: float) -> list[Entry]:
        """A bounded batch; empty if nothing came in `wait` seconds."""


class Writer(Protocol):
    async def commit(self, records: Iterable[Outgoing], position: int | None = None) -> list[int]:
        """Store the records and the role's position in the events, all or none. Returns the records' offsets.

        They are taken a few at a time, so that a storm's need never be in memory together.
        """

    async def expire(self) -> None:
        """Apply retention to this role's topics. The events from the watcher's position on always stay."""


class ClusterLog(Protocol):
    """One cluster's topics, and each role's position in its events."""

    name: str

    async def prepare(self) -> None:
        """Create what is missing, and refuse what is unfit."""

    def writer(self, role: Role, *, take_over: bool = False) -> AbstractAsyncContextManager[Writer]:
        """Opens the one writer of a role.

        Once entered, no earlier writer of this role can commit, and its last commit is settled. A back end that can
        tell that one is still running refuses, unless it is told to `take_over`.
        """

    async def add_silence(self, record: Outgoing) -> None:
        """Appends to the silences, which any process may do at any time. They are kept for ever."""

    async def exists(self, topic: Topic) -> bool: ...

    def reader(self, offsets: Mapping[Topic, int]) -> AbstractAsyncContextManager[Reader]: ...

    async def bounds(self, topic: Topic) -> tuple[int, int]:
        """The oldest offset, and the one after the last that is committed."""

    async def position(self, role: Role) -> int | None: ...

    async def room(self) -> Room | None:
        """Returns None if the back end sees to its own room."""

    async def identity(self, topic: Topic) -> str:
        """Returns a mark to store beside an offset, which changes when the topic is deleted. It is empty if there is
        none.
        """

    async def wrote_to(self, role: Role) -> str:
        """The identity of the role's first topic when it last stored its position."""

    async def check(self, topics: Iterable[Topic]) -> None:
        """Fails if one of these topics has been deleted since the log was opened."""


class Member(Protocol):
    """One of the processes that share a role."""

    async def clusters(self) -> set[str]:
        """Returns the clusters that fall to this member. It takes a moment, so that it can be called in a loop."""

    async def confirm(self, name: str) -> None:
        """Returns once it is safe to fence the cluster's last writer."""

    async def aclose(self) -> None: ...


class Log(Protocol):
    """An open log, which lists its clusters and shares them among the processes of a role."""

    async def clusters(self) -> list[str]:
        """Lists the clusters. Raises TopicDeleted if the whole log is gone, and must be opened again."""

    def cluster(self, name: str) -> ClusterLog: ...

    def member(self, role: Role, only: str | None) -> Member: ...

    async def reachable(self, cluster: str | None) -> bool:
        """Whether a sound process could read and write now."""

    async def flaws(self, clusters: list[str]) -> list[Flaw]:
        """Returns what is wrong with the log's set-up, for `doctor`."""

    async def aclose(self) -> None: ...


class SoleMember:
    """Stands in for a group where a role is not shared out. It has the given cluster, or whatever the log holds."""

    def __init__(self, log: Log, only: str | None) -> None:
        self._log = log
        self._names = {only} if only else set()
        self._pause = 0.0

    async def clusters(self) -> set[str]:
        await asyncio.sleep(self._pause)
        self._names = self._names or set(await self._log.clusters())
        self._pause = 1 if self._names else 0.1
        return self._names

    async def confirm(self, name: str) -> None:
        pass

    async def aclose(self) -> None:
        pass


def replaced(stored: str, current: str) -> bool:
    """Whether two identities of a topic show that it was deleted and created again."""
    return bool(stored and current) and stored != current


async def scan(
    log: ClusterLog, topic: Topic, start: int = 0, end: int | None = None
) -> AsyncGenerator[list[Entry], None]:
    """Reads a topic from `start`, or from its oldest record if that is later, up to `end` or its present end."""
    first, last = await log.bounds(topic)
    start = max(start, first)
    end = last if end is None else min(end, last)
    if start >= end:
        return
    async with log.reader({topic: start}) as reader:
        progressed = time.monotonic()
        while (before := reader.positions[topic]) < end:
            try:
                entries = await reader.read(0.05)
            except Overrun:
                raise LogUnavailable(f"retention removed {topic} of {log.name} while they were being read") from None
            if entries:
                yield entries if entries[-1].offset < end else [entry for entry in entries if entry.offset < end]
            if reader.positions[topic] > before:
                progressed = time.monotonic()
            elif time.monotonic() - progressed > _STALL:
                raise LogUnavailable(f"reading {topic} of {log.name} has stalled at offset {before}")
