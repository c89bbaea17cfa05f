"""Which policy was in force for a pool, and when."""

from fnmatch import filter as matching
from itertools import pairwise
from typing import Literal

from msgspec.structs import replace

from streamer.formats import policies as stored
from streamer.formats.codec import convert
from streamer.formats.evidence import PolicyInForce
from streamer.model.checkpoint import MASTERS, PolicyChange
from streamer.model.settings import PoolSettings, Settings
from streamer.model.times import iso
from streamer.query.evidence.occupancy import pool_key
from streamer.query.recording.replay import Recording

_OF_POOLS = ("pod-in-reserved-pool", "pod-outside-pool", "pool-taint-missing")
_OF_MASTERS = ("pod-on-master", "blanket-toleration-on-master", "master-taint-missing")


def recorded_policies(recording: Recording) -> list[PolicyChange]:
    """The log's own policies, oldest first. The first stands for all the time before it, as it does in a replay."""
    first = recording.checkpoint.settings if recording.checkpoint else None
    changes = [PolicyChange(time=0, settings=first)] if first else []
    changes += recording.policies
    return [replace(changes[0], time=0), *changes[1:]] if changes else []


def _describe(pool: PoolSettings) -> str:
    def listed(key: str, absent: str) -> str:
        entries = getattr(pool, key)
        return absent if entries is None else ", ".join(map(str, entries)) or "none"

    return (
        f"Nodes: {pool.nodes}. Guards: {listed('taints', '')}. "
        f"Allowed: {listed('allow', 'whatever tolerates every guard')}. "
        f"DaemonSets allowed: {listed('allow_daemonsets', 'any')}. Confined: {listed('confine', '')}."
    )


def _row(name: str, settings: Settings, origin: Literal["log", "config"], applied: bool) -> PolicyInForce:
    pool = next((pool for pool in settings.pools if pool.name == name), None)
    rules = _OF_MASTERS if pool_key(name, settings) == MASTERS else _OF_POOLS
    if pool:
        sentences = [_describe(pool), *replace(settings, pools=(pool,)).impossible_entries()]
    elif rules == _OF_MASTERS:
        more = {"Further guard keys": settings.guard_keys, "Further platform namespaces": settings.platform_namespaces}
        sentences = [f"Masters: {settings.masters}.", *(f"{what}: {', '.join(v)}." for what, v in more.items() if v)]
    else:
        sentences = [f"There is no pool named {name}."]
    sentences += [f"The rule {rule} was off, so nobody was alerted." for rule in rules if not settings.enabled(rule)]
    exceptions = tuple(each for each in settings.exceptions if matching(rules, each.rule))
    for each in exceptions:
        sentences.append(f"Exception {each}{f' until {each.until}' if each.until else ''}: {each.reason}.")
    return PolicyInForce(
        since="",
        until="",
        origin=origin,
        applied=applied,
        summary=" ".join(sentences),
        pool=convert(pool, stored.PoolSettings) if pool else None,
        exceptions=convert(exceptions, tuple[stored.Accepted, ...]),
    )


def spans(changes: list[PolicyChange], start: int, end: int) -> list[tuple[Settings, int, int]]:
    """Each of the policies with that part of the period in which it was in force."""
    ends = [later.time for _, later in pairwise(changes)] + [end + 1]
    return [
        (change.settings, max(change.time, start), min(until, end))
        for change, until in zip(changes, ends, strict=False)
        if change.time <= end and until > start
    ]


class PolicyHistory:
    """Gathers the rows of the policies. One that a later change leaves as it is, for this pool, goes on as one row."""

    def __init__(self, pool: str) -> None:
        self._pool = pool
        self.rows: list[PolicyInForce] = []

    def add(self, settings: Settings, start: int, end: int, origin: Literal["log", "config"], applied: bool) -> None:
        row = replace(_row(self._pool, settings, origin, applied), since=iso(start), until=iso(end))
        last = next((each for each in reversed(self.rows) if each.origin == origin), None)
        if last and last.until == row.since and replace(last, since=row.since, until=row.until) == row:
            last.until = row.until
        else:
            self.rows.append(row)
