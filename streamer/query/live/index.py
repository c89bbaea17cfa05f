"""Violations and their incidents, arranged to be filtered and paged.

It is a temporary SQLite file, so a storm costs neither memory nor a slow first page.
"""

import sqlite3
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

from msgspec.structs import replace

from streamer.formats import violations
from streamer.model.incidents import Case, Incident, weight
from streamer.model.times import iso
from streamer.model.violations import Violation
from streamer.query.live.filters import Filters

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -20000;
CREATE TABLE violations (
    id TEXT UNIQUE, incident TEXT, open INT, weight INT, cluster, severity, rule, namespace, node, actor, text,
    since, opened, ended, reason, record BLOB
);
CREATE INDEX newest ON violations (opened, id);
CREATE INDEX newest_by_state ON violations (open, opened, id);
CREATE INDEX newest_by_cluster ON violations (cluster, opened, id);
CREATE INDEX worst ON violations (incident, open, weight);
CREATE TABLE incidents (id TEXT PRIMARY KEY, cluster, open INT, weight INT, last);
CREATE INDEX worst_incidents ON incidents (cluster, open, weight, last);
CREATE TABLE counts (incident TEXT, rule, open INT, number INT, PRIMARY KEY (incident, rule, open)) WITHOUT ROWID;
"""
_WORST_FIRST = "ORDER BY open DESC, weight DESC"


def _where(filters: Filters) -> tuple[str, list[Any]]:
    tests: dict[str, Any] = {
        f"{name} = ?": getattr(filters, name) for name in ("cluster", "severity", "rule", "namespace", "node")
    }
    tests |= {"instr(actor, ?)": filters.actor.lower(), "instr(text || actor, ?)": filters.q.lower()}
    tests |= {
        "(open OR ended >= ?)": filters.since and iso(filters.since),
        "since <= ?": filters.until and iso(filters.until),
    }
    given = {test: value for test, value in tests.items() if value}
    given |= {"open = ?": filters.state == "open"} if filters.state else {}
    return " AND ".join(given) or "1", list(given.values())


def _case(record: bytes, ended: str | None, reason: Any) -> Case:
    opened = violations.decode(record)
    return Case(opened, replace(opened, state="resolved", time=ended, reason=reason) if ended else None)


class Index:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._open: dict[str, Counter[str]] = {}  # by cluster, then by severity

    def close(self) -> None:
        self._db.close()

    def add(self, records: Iterable[Violation]) -> None:
        """Takes violation records. One that it has seen before changes nothing."""
        with self._db as db:
            for record in records:
                known = db.execute(
                    "SELECT incident, open, record FROM violations WHERE id = ?", (record.id,)
                ).fetchone()
                if known is None and record.state == "attributed":
                    continue
                incident, is_open, text = known or self._insert(
                    replace(record, state="open", time=record.opened, reason=None)
                )
                if record.state == "attributed":
                    signed = violations.encode(replace(violations.decode(text), cause=record.cause))
                    db.execute(
                        "UPDATE violations SET record = ?, actor = ? WHERE id = ?", (signed, _actor(record), record.id)
                    )
                elif record.state == "resolved" and is_open:
                    ending = (record.time, record.reason, record.id)
                    db.execute("UPDATE violations SET open = 0, ended = ?, reason = ? WHERE id = ?", ending)
                    self._count(incident, record, True, -1)
                    self._count(incident, record, False, 1)
                    self._sum_up(incident, record.time)

    def _insert(self, violation: Violation) -> tuple[str, bool, bytes]:
        db, cluster, incident, text = self._db, violation.cluster, violation.incident, violations.encode(violation)
        db.execute("INSERT OR IGNORE INTO incidents VALUES (?, ?, 0, 0, '')", (incident, cluster))
        rank, of_node = weight(violation)
        words = (violation.id, violation.rule, violation.problem, violation.message, violation.victim)
        row = (
            *(violation.id, incident, 2 * rank + of_node, cluster, violation.severity, violation.rule),
            *(violation.subject.namespace, violation.node, _actor(violation)),
            " ".join([*words, violation.cause.summary if violation.cause else "", ""]).lower(),
            *(violation.since, violation.opened, text),
        )
        db.execute("INSERT INTO violations VALUES (?, ?, 1, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?)", row)
        self._count(incident, violation, True, 1)
        self._sum_up(incident, violation.opened)
        return incident, True, text

    def _count(self, incident: str, violation: Violation, is_open: bool, step: int) -> None:
        self._db.execute(
            "INSERT INTO counts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET number = number + excluded.number",
            (incident, violation.rule, is_open, step),
        )
        if is_open:
            self._open.setdefault(violation.cluster, Counter())[violation.severity] += step

    def _sum_up(self, incident: str, time: str) -> None:
        self._db.execute(
            f"UPDATE incidents SET last = max(last, ?2), (open, weight) = (SELECT open, weight FROM violations "
            f"WHERE incident = ?1 {_WORST_FIRST} LIMIT 1) WHERE id = ?1",
            (incident, time),
        )

    def end_others(self, cluster: str, still_open: Container[str], time: str) -> None:
        rows = self._db.execute("SELECT id FROM violations WHERE cluster = ? AND open", (cluster,)).fetchall()
        cases = filter(None, (self.case(id_) for (id_,) in rows if id_ not in still_open))
        self.add(replace(case.opened, state="resolved", time=time) for case in cases)

    def forget(self, cluster: str, ended_before: int) -> None:
        chosen = "SELECT id FROM incidents WHERE cluster = ? AND NOT open AND last < ?"
        with self._db as db:
            for table, column in (("violations", "incident"), ("counts", "incident"), ("incidents", "id")):
                db.execute(f"DELETE FROM {table} WHERE {column} IN ({chosen})", (cluster, iso(ended_before)))

    def case(self, id_: str) -> Case | None:
        row = self._db.execute("SELECT record, ended, reason FROM violations WHERE id = ?", (id_,)).fetchone()
        return _case(*row) if row else None

    def page(self, filters: Filters, limit: int, after: tuple[str, str] | None) -> list[Violation]:
        """Returns the latest record of each violation, newest first. `after` is the opening and the id of the last one
        shown.
        """
        where, values = _where(filters)
        rows = self._db.execute(
            f"SELECT record, ended, reason FROM violations WHERE {where} AND (opened, id) < (?, ?) "
            "ORDER BY opened DESC, id DESC LIMIT ?",
            (*values, *(after or ("~", "")), limit),
        )
        return [(case := _case(*row)).resolved or case.opened for row in rows]

    def open_counts(self, cluster: str, filters: Filters) -> Counter[str]:
        """Counts the open violations that match, by severity."""
        if not filters.narrow:
            return +self._open.get(cluster, Counter())
        where, values = _where(replace(filters, cluster=cluster, state="open"))
        return Counter(
            dict(self._db.execute(f"SELECT severity, count(*) FROM violations WHERE {where} GROUP BY 1", values))
        )

    def incidents(self, cluster: str, filters: Filters, limit: int, cases: int) -> tuple[list[Incident], bool]:
        """Open ones first, and then the worst, each with its worst few cases; and whether there are more."""
        where, values = _where(replace(filters, cluster=cluster))
        if filters.narrow or filters.state == "resolved":
            query = (
                f"SELECT incident FROM violations WHERE {where} GROUP BY incident "
                "ORDER BY max(100 * open + weight) DESC, max(opened) DESC LIMIT ?"
            )
            ids = self._db.execute(query, (*values, limit + 1)).fetchall()
        else:
            query = f"SELECT id FROM incidents WHERE {where} {_WORST_FIRST}, last DESC LIMIT ?"
            ids = self._db.execute(query, (*values, limit + 1)).fetchall()
            filters = Filters()
        return [self._incident(id_, filters, cases) for (id_,) in ids[:limit]], len(ids) > limit

    def _incident(self, id_: str, filters: Filters, limit: int) -> Incident:
        where, values = _where(replace(filters, cluster=""))
        chosen = f"FROM violations INDEXED BY worst WHERE incident = ? AND {where}"
        rows = self._db.execute(f"SELECT record, ended, reason {chosen} {_WORST_FIRST} LIMIT ?", (id_, *values, limit))
        cases = sorted((_case(*row) for row in rows), key=lambda case: case.opened.opened)
        query = (
            f"SELECT rule, open, count(*) {chosen} GROUP BY 1, 2"
            if values
            else "SELECT rule, open, number FROM counts WHERE incident = ?"
        )
        every = Counter(
            {(rule, bool(is_open)): number for rule, is_open, number in self._db.execute(query, (id_, *values))}
        )
        return Incident(cases, every - Counter((case.opened.rule, not case.resolved) for case in cases))


def _actor(violation: Violation) -> str:
    return violation.cause.author.lower() if violation.cause else ""
