"""Keeps a SQLite log within its volume and within `log.max_size`, by dropping its oldest history."""

import math
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from streamer.clock import wall_clock
from streamer.log import tables
from streamer.log.protocol import Room, Topic, VolumeFull

_MIB = 2**20
_MOST_LEFT_FREE = 256 * _MIB  # for the write-ahead log, which a storm's commit makes large
_LARGEST_STEP = 2 * _MIB
_TO_WRITE = 128 * 1024  # with less than this free, hardly a commit succeeds
_SPARE = 512 * 1024
_Spared = Literal["every reader", "the detector", "nobody"]


def _spare_file(path: Path) -> Path:
    """Names a file that only holds some room back, since even a deletion cannot be committed on a full volume."""
    return path.with_name(f"{path.name}.spare")


def is_full(path: Path) -> bool:
    try:
        return shutil.disk_usage(path.absolute().parent).free < _TO_WRITE
    except OSError:
        return False


def release_spare_room(path: Path) -> None:
    if is_full(path):
        _spare_file(path).unlink(missing_ok=True)


def no_room(path: Path) -> VolumeFull:
    return VolumeFull(f"the volume of {path} is full")


class Volume:
    """Measures and frees the room of one log, through a writer's connection."""

    def __init__(self, db: sqlite3.Connection, path: Path, max_bytes: int | None) -> None:
        self._db = db
        self._path = path
        self._max_bytes = max_bytes

    def _ahead(self) -> int:
        """Returns the size of the write-ahead log."""
        with suppress(FileNotFoundError):
            return Path(f"{self._path}-wal").stat().st_size
        return 0

    def is_tight(self) -> bool:
        """Whether the write-ahead log could soon outgrow the room that it needs to be moved into the file."""
        return 4 * self._ahead() > shutil.disk_usage(self._path.absolute().parent).free

    def settle(self) -> None:
        """Moves the latest records into the file itself. Where room is short, it frees what they took too."""
        with suppress(sqlite3.OperationalError):  # the next commit will tell what is wrong
            self._db.execute(f"PRAGMA wal_checkpoint({'TRUNCATE' if self.is_tight() else 'PASSIVE'})")

    def room(self) -> Room:
        db = self._db
        page = tables.pragma(db, "page_size")
        used = (tables.pragma(db, "page_count") - tables.pragma(db, "freelist_count")) * page
        disk = shutil.disk_usage(self._path.absolute().parent)
        left_free = min(disk.total // 3, _MOST_LEFT_FREE)
        limit = self._path.stat().st_size + self._ahead() + disk.free - left_free
        oldest = db.execute("SELECT stored FROM events ORDER BY offset LIMIT 1").fetchone()
        return Room(
            used=used,
            limit=max(min(limit, self._max_bytes or limit), 0),
            cut_at=tables.number(db, "cut short"),
            oldest=oldest[0] if oldest else 0,
        )

    def make_room_for_more(self) -> None:
        """Halves the log, after a commit has turned out to be larger than the room that is kept free."""
        self.settle()
        self.make_room(self.room().used // 2)

    def make_room(self, at_most: float = math.inf) -> None:
        """Drops history until the log is within its limit, or has only what a restart needs."""
        release_spare_room(self._path)
        db = self._db
        commit_failed = at_most < math.inf
        while (room := self.room()).used > min(room.limit, at_most):
            step = min(max(room.used // 50, 64 * 1024), _LARGEST_STEP)
            self.settle()
            # A sink that is a moment behind is waited for, as long as the log is only a little over its limit.
            ways: list[_Spared] = ["every reader"]
            if room.used > min(room.limit * 1.2, at_most) or is_full(self._path):
                ways.append("the detector")
            # What has not been judged may hold an alert, so it goes only if the watcher could not go on otherwise.
            if commit_failed or is_full(self._path) or room.used > 1.2 * (self._max_bytes or math.inf):
                ways.append("nobody")
            with db:
                db.execute("BEGIN IMMEDIATE")
                if not any(self._drop(step, spared) for spared in ways):
                    return
                tables.set_meta(db, "cut short", wall_clock())
            commit_failed = False
            db.executescript("PRAGMA incremental_vacuum(1000); PRAGMA wal_checkpoint(PASSIVE)")
        self._hold_room_back()

    def _hold_room_back(self) -> None:
        spare = _spare_file(self._path)
        if not spare.exists() and shutil.disk_usage(spare.absolute().parent).free > 2 * _SPARE:
            with suppress(OSError):
                spare.write_bytes(os.urandom(_SPARE))  # zeros would take no room where files are compressed

    def _needed_from(self, spared: _Spared) -> dict[Topic, int]:
        """Returns, for each topic that can be cut, the first offset that must stay."""
        db = self._db
        last_checkpoint = db.execute(
            "SELECT offset, json_extract(value, '$.violations'), json_extract(value, '$.keyframe') FROM checkpoints "
            "WHERE key != 'policy' AND json_valid(value) AND json_extract(value, '$.part') = 0 "
            "ORDER BY offset DESC LIMIT 1"
        ).fetchone() or (0, 0, None)
        needed: dict[Topic, int] = {
            "events": tables.number(db, "position watch"),
            "checkpoints": last_checkpoint[0],
            "violations": last_checkpoint[1],
        }
        if spared != "nobody" and last_checkpoint[2] is not None:  # the detector starts again from there
            needed["events"] = min(needed["events"], last_checkpoint[2])
        if spared == "every reader":
            query = (
                "SELECT min(json_extract(value, ?)) FROM deliveries WHERE key LIKE 'cursor/%' AND json_valid(value) "
                "AND NOT coalesce(json_extract(value, '$.retired'), 0)"
            )
            for topic, offset in needed.items():
                (cursor,) = db.execute(query, (f"$.offsets.{topic}",)).fetchone()
                needed[topic] = offset if cursor is None else min(offset, cursor)
        return needed

    def _drop(self, size: int, spared: _Spared) -> bool:
        """Drops about that many bytes from the topic whose first record is oldest. Returns False if none can go.

        Alerts that a sink has not taken are the last to go. A sink that is passed reports that itself.
        """
        db = self._db
        needed = self._needed_from(spared)
        oldest: dict[Topic, int] = {}
        for topic, end in needed.items():
            first = db.execute(
                f"SELECT stored FROM {topic} WHERE offset < ? ORDER BY offset LIMIT 1", (end,)
            ).fetchone()
            if first:
                oldest[topic] = first[0]
        if spared != "every reader" and "events" in oldest:
            oldest = {"events": oldest["events"]}
        if not oldest:
            return False
        topic = min(oldest, key=oldest.__getitem__)
        # A checkpoint is of use for as long as its keyframe is, so it goes only with the events.
        others = [stored for other, stored in oldest.items() if other != topic and topic != "events"]
        query = f"SELECT offset, stored, length(value) FROM {topic} WHERE offset < ? ORDER BY offset LIMIT 5000"
        last = -1
        with closing(db.execute(query, (needed[topic],))) as rows:
            for offset, stored, length in rows:
                if last >= 0 and (size <= 0 or stored > min(others, default=stored)):
                    break
                last = offset
                size -= length
        tables.drop_through(db, topic, last)
        return True
