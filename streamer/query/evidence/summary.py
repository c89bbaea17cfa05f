"""The rows of `evidence` as tables for people: pods by workload, and no table longer than can be read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.formats.evidence import NodeInPool, PodStay, PolicyInForce, Row, Unguarded, Unseen, VerdictRow
from streamer.model.text import count

_MOST_NAMED = 10_000  # pods, in each table


class Line(NamedTuple):
    since: str
    until: str
    what: str
    detail: str
    pods: tuple[str, ...] = ()  # of a workload: each, with its node


@dataclass
class Table:
    title: str
    if_empty: str
    lines: list[Line] = field(default_factory=list)
    left_out: int = 0
    of_faults: bool = False


@dataclass
class _Workload:
    since: str
    until: str
    example: PodStay
    pods: int = 0
    named: list[str] = field(default_factory=list)


def _line_of(workload: _Workload) -> Line:
    pod = workload.example
    more = f" and {workload.pods - 1:,} more" if workload.pods > 1 else ""
    detail = (
        f"{count(workload.pods, 'pod')}{'' if pod.in_pool else ' outside the pool'}: {pod.name} on {pod.node}{more}"
    )
    what = f"{pod.namespace}: {pod.workload or 'no workload'}"
    return Line(
        workload.since, workload.until, what, f"{detail}; {pod.reason}" if pod.reason else detail, tuple(workload.named)
    )


class Summary:
    """Sorts rows into tables as they come, and counts those that do not fit."""

    def __init__(self, limit: int) -> None:
        """`limit` is the most lines that a table has. The rows beyond it are only counted."""
        self._limit = limit
        self._named = Counter[bool | None]()
        self._pods = {
            False: Table("Pods that were not allowed", "None.", of_faults=True),
            None: Table("Pods of which that is unknown", ""),
            True: Table("Pods that were allowed", "None ran."),
        }
        self._unguarded = Table("Missing guards", "None.")
        self._gaps = Table("Not seen", "Nothing.")
        self._arriving = Table("Watched, and perhaps not complete", "")
        self._policies = Table("Policy", "None.")
        self._nodes = Table("Nodes", "None.")
        self._workloads: dict[bool | None, dict[tuple[object, ...], _Workload]] = {key: {} for key in self._pods}

    def add(self, row: Row) -> None:
        match row:
            case PodStay():
                self._add_pod(row)
            case NodeInPool():
                self._put(self._nodes, row, row.node, "")
            case Unseen():
                self._put(self._arriving if row.arriving else self._gaps, row, row.reason, "")
            case PolicyInForce():
                origin = "given with --config" if row.origin == "config" else "recorded in the log"
                self._put(self._policies, row, origin if row.applied else f"{origin}, and not judged by", row.summary)
            case Unguarded():
                author = row.actor or (
                    f"possibly {' or '.join(row.candidates)}" if row.candidates else "someone unknown"
                )
                author += f" (as {row.impersonated})" if row.impersonated else ""
                detail = f"{row.cause}, by {author}" if row.cause else "the source does not show the cause"
                self._put(self._unguarded, row, f"{row.node} lacked {row.guard}", detail)

    def _put(self, table: Table, row: Row, what: str, detail: str) -> None:
        if len(table.lines) < self._limit:
            table.lines.append(Line(row.since, row.until, what, detail))
        else:
            table.left_out += 1

    def _add_pod(self, pod: PodStay) -> None:
        workloads = self._workloads[pod.allowed]
        key = (pod.namespace, pod.workload, pod.in_pool, pod.reason)
        if key not in workloads and len(workloads) >= self._limit:
            self._pods[pod.allowed].left_out += 1
            return
        workload = workloads.setdefault(key, _Workload(pod.since, pod.until, pod))
        workload.since = min(workload.since, pod.since)
        workload.until = max(workload.until, pod.until)
        workload.pods += 1
        self._named[pod.allowed] += 1
        if self._named[pod.allowed] <= _MOST_NAMED:
            workload.named.append(f"{pod.name} on {pod.node}")
        else:
            self._pods[pod.allowed].left_out += 1

    def tables(self) -> list[Table]:
        """Returns the tables to show. What speaks against the pool comes first."""
        for allowed, table in self._pods.items():
            table.lines = list(map(_line_of, self._workloads[allowed].values()))
        faults = [self._pods[False], self._unguarded, self._gaps, self._arriving, self._pods[None]]
        tables = [
            table for table in (*faults, self._policies, self._nodes, self._pods[True]) if table.lines or table.if_empty
        ]
        for table in tables:
            table.lines.sort()
        return tables


def share_seen(verdict: VerdictRow) -> str:
    """Gives the share that was seen as a percentage. It rounds down, so that 100% means all of the period."""
    if 0 < verdict.seen < 0.001:
        return "under 0.1%"
    return f"{round(verdict.seen * 10**6) // 1000 / 10:g}%"
