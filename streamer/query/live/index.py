"""Violations and their incidents, arranged to be filtered and paged.

It is a temporary SQLite file, so a storm costs neither memory nor a slow first page.
"""

import sqlite3
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from streamer.formats import violations
from streamer.model.incidents import Case, Incident, causes_of_cases, weight
from streamer.model.times import HOUR, iso
from streamer.model.violations import Cause, Violation
from streamer.query.live.filters import EXACT, Filters

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -20000;
CREATE TABLE violations (
    id TEXT UNIQUE, incident TEXT, open INT, weight INT, cluster, severity, rule, namespace, node, actor, text,
    since, opened, ended, reason, record BLOB, cause
);
CREATE INDEX newest ON violations (opened, id);
CREATE INDEX newest_by_state ON violations (open, opened, id);
CREATE INDEX newest_by_cluster ON violations (cluster, opened, id);
CREATE INDEX worst ON violations (incident, open, weight);
CREATE INDEX causes ON violations (incident, cause);
CREATE INDEX nodes ON violations (node, cluster, open);
CREATE TABLE incidents (id TEXT PRIMARY KEY, cluster, open INT, weight INT, last, began);
CREATE INDEX newest_incidents ON incidents (began, id);
CREATE INDEX worst_incidents ON incidents (cluster, open, weight, last);
CREATE TABLE counts (incident TEXT, rule, open INT, number INT, PRIMARY KEY (incident, rule, open)) WITHOUT ROWID;
"""
_WORST_FIRST = "ORDER BY open DESC, weight DESC"
SHORTEST_PREFIX = 6
_OFFERED = 200  # values of each filter, for each cluster
_NODES_IN_A_FIX = 200


def _where(filters: Filters) -> tuple[str, list[Any]]:
    tests: dict[str, Sequence[Any]] = {}
    for name in EXACT:
        column = name
        wanted = getattr(filters, name)
        if name == "state":
            column = "open"
            wanted = [state == "open" for state in wanted]
        if wanted:
            tests[f"{column} IN ({', '.join('?' * len(wanted))})"] = wanted
    single = {
        "instr(actor, ?)": filters.actor.lower(),
        "instr(text || actor, ?)": filters.q.lower(),
        "(open OR ended >= ?)": filters.since and iso(filters.since),
        "since <= ?": filters.until and iso(filters.until),
    }
    tests |= {test: [value] for test, value in single.items() if value}
    return " AND ".join(tests) or "1", [value for values in tests.values() for value in values]


def _case(record: bytes, ended: str | None, reason: Any) -> Case:
    opened = violations.decode(record)
    return Case(opened, replace(opened, state="resolved", time=ended, reason=reason) if ended else None)


class Index:
    """Keeps one row for each violation of every cluster, with running counts for each incident."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._open: dict[str, Counter[str]] = {}  # by cluster, then by severity
        self._values: dict[str, dict[str, set[str]]] = {}  # by cluster, then by filter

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
                self._note_values(record)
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

    def _note_values(self, record: Violation) -> None:
        known = self._values.setdefault(record.cluster, {})
        author = record.cause.actor if record.cause else None
        own = {"rule": record.rule, "namespace": record.subject.namespace, "node": record.node, "actor": author}
        for name, value in own.items():
            if value and len(values := known.setdefault(name, set())) < _OFFERED:
                values.add(value)

    def values(self, clusters: Iterable[str]) -> dict[str, list[str]]:
        """Some of the values that each filter would find in these clusters."""
        found: dict[str, set[str]] = {}
        for cluster in clusters:
            for name, values in self._values.get(cluster, {}).items():
                found.setdefault(name, set()).update(values)
        return {name: sorted(values)[:_OFFERED] for name, values in found.items()}

    def _insert(self, violation: Violation) -> tuple[str, bool, bytes]:
        db = self._db
        cluster = violation.cluster
        incident = violation.incident
        text = violations.encode(violation)
        db.execute("INSERT OR IGNORE INTO incidents VALUES (?, ?, 0, 0, '', ?)", (incident, cluster, violation.opened))
        rank, of_node = weight(violation)
        words = (violation.id, violation.rule, violation.problem, violation.message, violation.victim)
        row = (
            *(violation.id, incident, 2 * rank + of_node, cluster, violation.severity, violation.rule),
            *(violation.subject.namespace, violation.node, _actor(violation)),
            " ".join([*words, violation.cause.summary if violation.cause else "", ""]).lower(),
            *(violation.since, violation.opened, text, violation.cause and violation.cause.key),
        )
        db.execute("INSERT INTO violations VALUES (?, ?, 1, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?, ?)", row)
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

    def drop(self, cluster: str) -> None:
        with self._db as db:
            db.execute("DELETE FROM counts WHERE incident IN (SELECT id FROM incidents WHERE cluster = ?)", (cluster,))
            for table in ("violations", "incidents"):
                db.execute(f"DELETE FROM {table} WHERE cluster = ?", (cluster,))
        self._open.pop(cluster, None)
        self._values.pop(cluster, None)

    def _whole_id(self, table: str, start: str) -> str | None:
        """The id that is so, or the only one that begins so."""
        start = start.lower()
        query = f"SELECT id FROM {table} WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT 2"
        ids: list[str] = [id_ for (id_,) in self._db.execute(query, (start,))]
        if start in ids:
            return start
        return ids[0] if len(ids) == 1 and len(start) >= SHORTEST_PREFIX else None

    def case(self, id_: str) -> Case | None:
        query = "SELECT record, ended, reason FROM violations WHERE id = ?"
        row = self._db.execute(query, (self._whole_id("violations", id_),)).fetchone()
        return _case(*row) if row else None

    def incident(self, id_: str, cases: int, skip: int = 0) -> Incident | None:
        """Finds an incident by its id or the start of that, with its worst few cases, the open ones first."""
        whole = self._whole_id("incidents", id_)
        return self._incident(whole, Filters(), cases, skip) if whole else None

    def causes(self, incident: str, limit: int) -> tuple[list[Cause], int]:
        """The first few changes behind an incident, and how many there are."""
        chosen = "FROM violations INDEXED BY causes WHERE incident = ? AND cause IS NOT NULL"
        ((total,),) = self._db.execute(f"SELECT count(DISTINCT cause) {chosen}", (incident,))
        # Beside max(), SQLite takes the other columns from the row that has that value.
        query = (
            f"SELECT record, ended, reason, max(open) AS unmended {chosen} GROUP BY cause ORDER BY unmended DESC, cause"
        )
        rows = self._db.execute(f"{query} LIMIT ?", (incident, limit))
        return causes_of_cases(_case(*row[:3]) for row in rows), total

    def nodes_hit(self, cluster: str) -> set[str]:
        """The nodes that have an open violation."""
        query = "SELECT DISTINCT node FROM violations INDEXED BY nodes WHERE node > '' AND cluster = ? AND open"
        return {node for (node,) in self._db.execute(query, (cluster,))} if self._open.get(cluster) else set()

    def open_at(self, cluster: str, time: int) -> tuple[Counter[str], set[str]]:
        """Counts by severity the violations that were open at a past moment, and names their nodes."""
        query = "SELECT severity, node FROM violations WHERE cluster = ?1 AND opened <= ?2 AND (open OR ended > ?2)"
        rows = self._db.execute(query, (cluster, iso(time))).fetchall()
        return Counter(severity for severity, _ in rows), {node for _, node in rows if node}

    def opened_each_hour(self, cluster: str, until: int, hours: int) -> list[int]:
        """Counts the violations that opened in each of the last hours, oldest first."""
        query = "SELECT count(*) FROM violations WHERE cluster = ? AND opened > ? AND opened <= ?"
        bounds = [iso(until - hour * HOUR) for hour in range(hours, -1, -1)]
        return [self._db.execute(query, (cluster, *hour)).fetchone()[0] for hour in pairwise(bounds)]

    def names_node(self, node: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM violations WHERE node = ? LIMIT 1", (node,)).fetchone())

    def incident_page(self, filters: Filters, limit: int, after: tuple[str, str] | None) -> list[tuple[str, Incident]]:
        """Incidents of which a violation matches, newest first, each with the time at which it began.

        `state` is that of the incident itself.
        """
        own, own_values = _where(Filters(cluster=filters.cluster, state=filters.state))
        where, values = _where(replace(filters, cluster=(), state=()))
        rows = self._db.execute(
            f"SELECT began, id FROM incidents WHERE {own} AND (began, id) < (?, ?) AND EXISTS (SELECT 1 FROM "
            "violations "
            f"INDEXED BY worst WHERE incident = incidents.id AND {where}) ORDER BY began DESC, id DESC LIMIT ?",
            (*own_values, *(after or ("~", "")), *values, limit),
        )
        return [(began, self._incident(id_, Filters(), 1)) for began, id_ in rows.fetchall()]

    def began(self, incident: str) -> str:
        return str(self._db.execute("SELECT began FROM incidents WHERE id = ?", (incident,)).fetchone()[0])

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
        if not filters.admits("state", "open"):
            return Counter()
        if not filters.narrow:
            return +self._open.get(cluster, Counter())
        where, values = _where(replace(filters, cluster=(cluster,), state=("open",)))
        return Counter(
            dict(self._db.execute(f"SELECT severity, count(*) FROM violations WHERE {where} GROUP BY 1", values))
        )

    def incidents(self, cluster: str, filters: Filters, limit: int, cases: int) -> tuple[list[Incident], bool]:
        """Returns the incidents, open and worst first, each with its worst few cases; and whether there are more."""
        where, values = _where(replace(filters, cluster=(cluster,)))
        if filters.narrow or filters.state == ("resolved",):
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

    def _incident(self, id_: str, filters: Filters, limit: int, skip: int = 0) -> Incident:
        """Loads an incident with some cases that match. It counts all of them, so that every page says the same."""
        where, values = _where(replace(filters, cluster=()))
        chosen = f"FROM violations INDEXED BY worst WHERE incident = ? AND {where}"
        query = f"SELECT record, ended, reason {chosen} {_WORST_FIRST} LIMIT ? OFFSET ?"
        rows = self._db.execute(query, (id_, *values, limit, skip))
        cases = sorted((_case(*row) for row in rows), key=lambda case: case.opened.opened)
        counts = self._db.execute("SELECT rule, open, number FROM counts WHERE incident = ?", (id_,))
        every = Counter({(rule, bool(is_open)): number for rule, is_open, number in counts})
        matching = self._db.execute(f"SELECT count(*) {chosen}", (id_, *values)).fetchone()[0] if values else None
        left_out = every - Counter((case.opened.rule, not case.resolved) for case in cases)
        return Incident(cases, left_out, matching, self._cases_of_nodes(id_) if left_out and limit > 1 else [])

    def _cases_of_nodes(self, incident: str) -> list[Case]:
        """Returns some of the incident's cases whose subject is a node. Those have the odd weights."""
        query = (
            "SELECT record, ended, reason FROM violations INDEXED BY worst WHERE incident = ? AND open IN (0, 1) AND "
            "weight IN (1, 3, 5) ORDER BY open DESC LIMIT ?"
        )
        return [_case(*row) for row in self._db.execute(query, (incident, _NODES_IN_A_FIX))]


def _actor(violation: Violation) -> str:
    return violation.cause.author.lower() if violation.cause else ""
