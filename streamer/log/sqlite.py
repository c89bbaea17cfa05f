"""The embedded log: one cluster in one SQLite file, with a table per topic and a file lock per role."""

import asyncio
import fcntl
import os
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from itertools import groupby, takewhile
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from streamer.clock import wall_clock
from streamer.formats import events
from streamer.log import tables, volume
from streamer.log.protocol import (
    KEYED,
    MISSING_KEY,
    SILENCES,
    TOPICS,
    WRITES,
    Entry,
    Fenced,
    Flaw,
    LogUnavailable,
    Outgoing,
    Overrun,
    Role,
    Room,
    SoleMember,
    Topic,
    TopicDeleted,
)
from streamer.log.settings import LogSettings
from streamer.log.volume import Volume
from streamer.model.errors import NewerFormat, StreamerError
from streamer.model.events import Gap

_APPLICATION_ID = 0x5354524D  # "STRM"
_VERSION = 1
_POLL = 0.04
_BATCH_BYTES = 1 << 20
_REWRITE_UP_TO = 512 << 20
_TIDY_EVERY = 1  # seconds
_T = TypeVar("_T")
_SCHEMA = [
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    *(f"CREATE TABLE {topic} {tables.COLUMNS}" for topic in TOPICS),
    f"CREATE UNIQUE INDEX {KEYED}_key ON {KEYED} (key)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
]


def _damaged(path: Path, error: Exception) -> StreamerError:
    return StreamerError(
        f"{path} is damaged or cut off: {error}. If it is a copy, make it again with `streamer export` or SQLite's "
        "`.backup`. If not, restore it, or start a new log."
    )


@contextmanager
def _unavailable(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise volume.no_room(path) if volume.is_full(path) else LogUnavailable(f"{path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise _damaged(path, error) from None


def _reading_mode(path: Path) -> str:
    """Picks the mode in which to open the log for reading.

    A reader makes two files beside the log. Where it cannot, nobody is writing unless they are there already.
    """
    alone = not Path(f"{path.resolve()}-wal").exists()
    return "ro&immutable=1" if alone and not os.access(path.resolve().parent, os.W_OK) else "ro"


def _make_private(path: Path) -> None:
    """Takes from other users the right to read a log that an earlier release has created."""
    for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        with suppress(FileNotFoundError, PermissionError):
            file.chmod(file.stat().st_mode & ~0o007)


def _unopenable(path: Path, error: Exception) -> Exception:
    if volume.is_full(path):
        return volume.no_room(path)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_CORRUPT:
        return _damaged(path, error)
    if code == sqlite3.SQLITE_NOTADB:
        return StreamerError(f"Cannot open {path} as a log: {error}. It is another kind of file, or is damaged.")
    return StreamerError(f"Cannot open {path} as a log: {error}. Give --log a file in a folder that you can write to.")


class SqliteLog:
    """Opens or creates the file, and refuses one that is no Streamer log or is from a later release."""

    def __init__(self, path: Path, settings: LogSettings, *, create: bool) -> None:
        self.path = path
        self.settings = settings
        self._mode = "rwc" if create else _reading_mode(path)
        if not create and not path.exists():
            raise StreamerError(f"There is no log at {path}. Give the --log that `streamer run` was started with.")
        try:
            if create:
                volume.release_spare_room(path)
            self.db = self.connect()
            if create:
                self._create()
            self._file = path.stat()
            application = tables.pragma(self.db, "application_id")
            version = tables.pragma(self.db, "user_version")
        except (sqlite3.Error, OSError) as error:
            raise _unopenable(path, error) from None
        if application != _APPLICATION_ID and volume.is_full(path):  # it was cut short while it was being made
            raise volume.no_room(path)
        if application != _APPLICATION_ID:
            raise StreamerError(f"{path} is a SQLite file, but not a Streamer log. Give --log another path.")
        if version > _VERSION:
            raise NewerFormat(str(path), version)
        if create:
            _make_private(path)
            with _unavailable(path):
                self.volume(self.db).make_room()
            if volume.is_full(path):
                raise volume.no_room(path)

    def volume(self, db: sqlite3.Connection) -> Volume:
        return Volume(db, self.path, self.settings.max_bytes)

    def deleted(self) -> bool:
        """Whether the file was deleted or replaced. SQLite would go on writing to a file that nobody can open."""
        return not (self.path.exists() and os.path.samestat(self._file, self.path.stat()))

    def connect(self, mode: str = "") -> sqlite3.Connection:
        uri = f"{self.path.absolute().as_uri()}?mode={mode or self._mode}"
        db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30, check_same_thread=False)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = FAST")  # or making room would first need as much again
        db.execute(f"PRAGMA journal_size_limit = {1 << 20}")
        return db

    def _create(self) -> None:
        def empty() -> bool:
            return self.db.execute("SELECT 1 FROM sqlite_master").fetchone() is None

        # Roles may start together, and SQLite does not wait for a lock when it changes the journal mode.
        with Path(f"{self.path}.create.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if empty():
                self.db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self.db.execute("PRAGMA journal_mode = WAL")
                self.db.executescript(f"BEGIN IMMEDIATE; {'; '.join(_SCHEMA)}; COMMIT")

    async def clusters(self) -> list[str]:
        if self.deleted():
            raise TopicDeleted(f"{self.path} was deleted or replaced")
        with _unavailable(self.path):
            name = tables.meta(self.db, "cluster")
        return [str(name)] if name else []

    def cluster(self, name: str) -> "SqliteCluster":
        return SqliteCluster(self, name)

    def member(self, role: Role, only: str | None) -> SoleMember:
        return SoleMember(self, only)

    async def reachable(self, cluster: str | None) -> bool:
        return True

    async def flaws(self, clusters: list[str]) -> list[Flaw]:
        return []

    async def aclose(self) -> None:
        self.db.close()


class SqliteCluster:
    """Opens writers and readers on the file's one cluster, and looks up how far each role has got."""

    def __init__(self, owner: SqliteLog, name: str) -> None:
        self._log = owner
        self._db = owner.db
        self.name = name

    async def prepare(self) -> None:
        with _unavailable(self._log.path):
            if tables.meta(self._db, "cluster") is None:
                self._db.execute("INSERT OR IGNORE INTO meta VALUES ('cluster', ?)", (self.name,))
            held = tables.meta(self._db, "cluster")
        if held != self.name:
            raise StreamerError(
                f"{self._log.path} is the log of cluster {held}, not {self.name}. Give each cluster its own --log."
            )

    @asynccontextmanager
    async def writer(self, role: Role, *, take_over: bool = False) -> AsyncIterator["_Writer"]:
        path = Path(f"{self._log.path.resolve()}.{role}.lock")
        if take_over:  # a frozen writer keeps its lock, and is fenced by the name in the log instead
            path.unlink(missing_ok=True)
        with path.open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StreamerError(
                    f"Another Streamer is already writing to {self._log.path} (it holds the {role} lock). Stop it, or "
                    "give this one another --log."
                ) from None
            with _unavailable(self._log.path):
                db = self._log.connect()
            # Leaving waits for the thread, so the lock outlasts a commit that was under way.
            with closing(db), ThreadPoolExecutor(1) as thread:
                writer = _Writer(self._log, db, thread, role)
                await writer.fence_others()
                yield writer

    async def add_silence(self, record: Outgoing) -> None:
        def store() -> None:
            with _unavailable(self._log.path), closing(self._log.connect("rw")) as db, db:
                db.execute("BEGIN IMMEDIATE")
                db.execute(f"CREATE TABLE IF NOT EXISTS {SILENCES} {tables.COLUMNS}")
                tables.append(db, SILENCES, [record])

        await asyncio.to_thread(store)

    async def exists(self, topic: Topic) -> bool:
        return topic in TOPICS or (await self.bounds(topic))[1] > 0

    @asynccontextmanager
    async def reader(self, offsets: Mapping[Topic, int]) -> AsyncIterator["_Reader"]:
        yield _Reader(self._log, dict(offsets))

    async def bounds(self, topic: Topic) -> tuple[int, int]:
        with _unavailable(self._log.path):
            return tables.number(self._db, f"first {topic}"), tables.number(self._db, f"end {topic}")

    async def position(self, role: Role) -> int | None:
        with _unavailable(self._log.path):
            position = tables.meta(self._db, f"position {role}")
        return None if position is None else int(position)

    async def room(self) -> Room:
        await self.check(())
        with _unavailable(self._log.path):
            return self._log.volume(self._db).room()

    async def identity(self, topic: Topic) -> str:
        return ""  # the topics go only together, and every stored offset with them

    async def wrote_to(self, role: Role) -> str:
        return ""

    async def check(self, topics: Iterable[Topic]) -> None:
        if self._log.deleted():
            raise StreamerError(f"{self._log.path} was deleted or replaced while in use. Start Streamer again.")


class _Reader:
    def __init__(self, owner: SqliteLog, positions: dict[Topic, int]) -> None:
        self._log = owner
        self.positions = positions

    async def read(self, wait: float) -> list[Entry]:
        deadline = time.monotonic() + wait
        await asyncio.sleep(0)
        while True:
            with _unavailable(self._log.path):
                batches = {topic: self._next(topic) for topic in self.positions}
            self.positions |= {topic: batch[-1].offset + 1 for topic, batch in batches.items() if batch}
            if any(batches.values()) or time.monotonic() >= deadline:
                return [entry for batch in batches.values() for entry in batch]
            await asyncio.sleep(_POLL)

    def _next(self, topic: Topic) -> list[Entry]:
        db = self._log.db
        position = self.positions[topic]
        end = tables.number(db, f"end {topic}")  # before the rows, so that every row below it must be there
        if position >= end:
            return []
        query = (
            f"SELECT offset, CAST(key AS BLOB), CAST(value AS BLOB) FROM {topic} WHERE offset >= ? ORDER BY offset "
            "LIMIT 2000"
        )
        entries = []
        size = 0
        expected = position
        resumes_at = end
        with closing(db.execute(query, (position,))) as rows:
            for offset, key, value in rows:
                if offset != expected and topic != KEYED:  # only there does a record replace an earlier one
                    resumes_at = offset
                    break
                entries.append(Entry(topic, offset, key, value))
                expected += 1
                if (size := size + len(value)) > _BATCH_BYTES:
                    break
        if entries:
            return entries
        if (first := tables.number(db, f"first {topic}")) > position:
            self.positions[topic] = first
            raise Overrun(f"{topic} from offset {position} to {first} expired before they were read")
        return [self._in_place_of(topic, position, resumes_at)]

    def _in_place_of(self, topic: Topic, start: int, end: int) -> Entry:
        """Stands in for rows that something other than retention has taken. Among the events, it is a gap."""
        if topic != "events":
            return Entry(topic, end - 1, MISSING_KEY, b"")
        # A row's own time is the log's. A damaged one has only the time at which it was stored.
        time = "SELECT coalesce(iif(json_valid(value), json_extract(value, '$.time'), NULL), stored) FROM events"
        before = self._log.db.execute(f"{time} WHERE offset < ? ORDER BY offset DESC LIMIT 1", (start,)).fetchone()
        after = self._log.db.execute(f"{time} WHERE offset >= ? ORDER BY offset LIMIT 1", (end,)).fetchone()
        times = [row[0] for row in (before, after) if row] or [0]
        reason = f"the rows from offset {start} to {end - 1} are missing from the log"
        gap = Gap(time=times[-1], since=times[0], kinds=(), reason=reason)
        return Entry(topic, end - 1, b"gap", events.encode(gap))


class _Writer:
    """Commits one role's records on a thread of its own, and refuses once another writer has taken the role."""

    def __init__(self, owner: SqliteLog, db: sqlite3.Connection, thread: ThreadPoolExecutor, role: Role) -> None:
        self._log = owner
        self._db = db
        self._thread = thread
        self._role = role
        self._name = uuid.uuid4().hex
        self._tidied = 0.0

    async def fence_others(self) -> None:
        await self._transaction(partial(tables.set_meta, self._db, f"writer {self._role}", self._name))

    async def _transaction(self, body: Callable[[], _T]) -> _T:
        def run() -> _T:
            with _unavailable(self._log.path):
                with suppress(FileNotFoundError):  # the commit will tell what is wrong
                    self._tidy()
                try:
                    with self._db:
                        self._db.execute("BEGIN IMMEDIATE")
                        return body()
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                        raise
                    self._log.volume(self._db).make_room_for_more()
                    raise volume.no_room(self._log.path) from None

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    def _tidy(self) -> None:
        """Moves the latest records into the file itself, so that a plain copy has them, and makes room."""
        own = self._log.volume(self._db)
        if time.monotonic() - self._tidied > _TIDY_EVERY or own.is_tight():
            self._tidied = time.monotonic()
            own.settle()
            own.make_room()

    async def commit(self, records: Iterable[Outgoing], position: int | None = None) -> list[int]:
        def append() -> list[int]:
            if tables.meta(self._db, f"writer {self._role}") != self._name:
                raise Fenced(f"another process has taken the {self._role} role in {self._log.path}")
            offsets = list[int]()
            for topic, run in groupby(records, attrgetter("topic")):
                offsets += tables.append(self._db, topic, run)
            if position is not None:
                tables.set_meta(self._db, f"position {self._role}", position)
            return offsets

        return await self._transaction(append)

    async def expire(self) -> None:
        cutoff = wall_clock() - self._log.settings.retention

        def step(topic: Topic) -> bool:
            """Drops a few thousand old rows at most, so that no other role waits long for the write lock."""
            keep = tables.number(self._db, "position watch" if topic == "events" else f"end {topic}")
            rows = self._db.execute(
                f"SELECT offset, stored FROM {topic} WHERE offset < ? ORDER BY offset LIMIT 5000", (keep,)
            )
            old = [offset for offset, _ in takewhile(lambda row: row[1] < cutoff, rows.fetchall())]
            if old:
                tables.drop_through(self._db, topic, old[-1])
            return bool(old)

        for topic in WRITES[self._role]:
            while await self._transaction(partial(step, topic)):
                await asyncio.sleep(0.01)
        while await asyncio.get_running_loop().run_in_executor(self._thread, self._give_space_back):
            await asyncio.sleep(0.01)

    def _give_space_back(self) -> bool:
        """Returns a little free space to the file system, and says whether there is more."""
        db = self._db
        with _unavailable(self._log.path):
            mode, free, pages, size = (
                tables.pragma(db, name) for name in ("auto_vacuum", "freelist_count", "page_count", "page_size")
            )
            if mode and free:
                db.executescript("PRAGMA incremental_vacuum(2000); PRAGMA wal_checkpoint(PASSIVE)")
            elif free > pages / 4 and (pages - free) * size < _REWRITE_UP_TO:
                # A file of the first release has to be rewritten once, and the other roles wait meanwhile.
                with suppress(sqlite3.OperationalError):
                    db.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(PASSIVE)")
            return bool(mode and free > 2000)
