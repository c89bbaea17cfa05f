"""The rows of `evidence`, as `-o jsonl` prints them. Each is about the period from `since` to `until`."""

from typing import Literal

from msgspec import Struct

from streamer.formats.policies import Accepted, PoolSettings
from streamer.formats.violations import Moment


class _Row(Struct, kw_only=True, tag_field="type"):
    since: Moment
    until: Moment


class VerdictRow(_Row, kw_only=True, tag="verdict"):
    verdict: Literal["held", "breached", "unknown"]
    cluster: str
    pool: str
    seen: float  # the share of the period, rounded down
    reasons: list[str]
    estimated: bool  # the source has no times, so these come from the objects


class PolicyInForce(_Row, kw_only=True, tag="policy"):
    origin: Literal["log", "config"]
    applied: bool  # False for what the log recorded, when --config was judged by instead
    summary: str
    pool: PoolSettings | None  # None for the masters, and for a policy without the pool
    exceptions: tuple[Accepted, ...]


class NodeInPool(_Row, kw_only=True, tag="node"):
    node: str


class PodStay(_Row, kw_only=True, tag="pod"):
    namespace: str
    name: str
    node: str
    workload: str
    in_pool: bool  # False for a confined pod that ran elsewhere
    allowed: bool | None  # None if that is unknown
    reason: str


class Unguarded(_Row, kw_only=True, tag="unguarded"):
    node: str
    guard: str
    cause: str | None
    actor: str | None
    impersonated: str | None
    candidates: tuple[str, ...]


class Unseen(_Row, kw_only=True, tag="gap"):
    reason: str
    arriving: bool = False  # it was watched, and what has arrived of it is among the rows


Row = PolicyInForce | NodeInPool | PodStay | Unguarded | Unseen
