"""The tables of a SQLite log: one for each topic, and `meta` for where each begins and ends."""

import sqlite3
from collections.abc import Iterable

from streamer.clock import wall_clock
from streamer.log.protocol import KEYED, Outgoing, Topic

COLUMNS = "(offset INTEGER PRIMARY KEY, stored INTEGER NOT NULL, key TEXT, value TEXT NOT NULL)"


def meta(db: sqlite3.Connection, name: str) -> str | int | None:
    row = db.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def set_meta(db: sqlite3.Connection, name: str, value: str | int) -> None:
    db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (name, value))


def number(db: sqlite3.Connection, name: str) -> int:
    return int(meta(db, name) or 0)


def pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def append(db: sqlite3.Connection, topic: Topic, records: Iterable[Outgoing]) -> range:
    """Stores records at the end of a topic. Returns the offsets that they were given."""
    end = number(db, f"end {topic}")
    verb = "REPLACE" if topic == KEYED else "INSERT"
    now = wall_clock()
    rows = ((offset, now, record.key, record.value) for offset, record in enumerate(records, end))
    added = db.executemany(f"{verb} INTO {topic} VALUES (?, ?, ?, CAST(? AS TEXT))", rows).rowcount
    set_meta(db, f"end {topic}", end + added)
    return range(end, end + added)


def drop_through(db: sqlite3.Connection, topic: Topic, offset: int) -> None:
    """Deletes the start of a topic. A reader that has not got past it is told by `first`."""
    db.execute(f"DELETE FROM {topic} WHERE offset <= ?", (offset,))
    set_meta(db, f"first {topic}", offset + 1)
