"""A change with its author, as `changes -o jsonl` prints it, the API serves it and a SIEM gets it."""

from typing import Literal

from streamer.formats.codec import Stored
from streamer.formats.violations import Moment, Subject

How = Literal[
    "evicted", "deleted", "preempted", "tainted", "deselected", "node-deleted",
    "rollout", "scaled-down", "owner-deleted", "kubelet", "unknown",
]  # fmt: skip


class Departure(Stored, frozen=True, kw_only=True):
    """Why a pod went. `actor` made the change behind that, and `via` is the controller that carried it out."""

    how: How
    summary: str
    node: str
    actor: str | None = None
    candidates: tuple[str, ...] = ()
    via: str | None = None
    preemptor: str | None = None


class ChangeRecord(Stored, frozen=True, kw_only=True):
    """A change to placement, a refused write, or a gap.

    With `earliest`, it happened at some point from then to `time`. A `gap` has no object, and may hide changes.
    """

    time: Moment
    cluster: str
    verb: Literal["create", "update", "delete", "refused", "gap"]
    object: Subject | None
    summary: str
    old: tuple[str, ...] = ()
    new: tuple[str, ...] = ()
    earliest: Moment | None = None
    actor: str | None = None
    impersonated: str | None = None
    candidates: tuple[str, ...] = ()
    source_ip: str | None = None
    user_agent: str | None = None
    departure: Departure | None = None  # on the change at which a bound pod is first told to go, or is found gone
    correction: bool = False  # a SIEM has had this change before, with another author or with none
