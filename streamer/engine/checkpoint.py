"""What the engine knows that a keyframe cannot tell it. Stored, so versioned."""

from typing import Literal

from msgspec import Struct, field

from streamer.engine.attribution import AuditMemory
from streamer.engine.history import Memory
from streamer.engine.ledger import Hold
from streamer.model.events import Gap
from streamer.model.objects import Kind
from streamer.model.violations import Violation


class Sight(Struct):
    """How far each kind can be trusted."""

    listed: set[Kind] = field(default_factory=set)
    blind: dict[Kind, str] = field(default_factory=dict)
    last_seen: dict[Kind, int] = field(default_factory=dict)  # before the latest blind period
    regained: dict[Kind, int] = field(default_factory=dict)
    skew: int = 0
    gap_count: int = 0
    gaps: list[Gap] = field(default_factory=list)  # the latest few


class Checkpoint(Struct, kw_only=True):
    """Taken at the end of a full keyframe."""

    schema: Literal[1] = 1
    time: int
    sight: Sight
    history: Memory
    audit: AuditMemory
    holds: list[Hold]
    open: list[Violation]
