"""A detector's checkpoint, and the slices in which it is stored."""

from typing import Literal

from msgspec import field

from streamer.formats.codec import Format, Stored, convert
from streamer.formats.events import FIRST_FIELDS, Gap, Write
from streamer.formats.objects import Kind, Node, Placement, Taint
from streamer.formats.policies import Settings
from streamer.formats.violations import Cause, Severity, Subject, Violation
from streamer.model import checkpoint as working


class Visibility(Stored, frozen=True):
    listed: set[Kind] = set()
    blind: dict[Kind, str] = {}
    last_seen: dict[Kind, int] = {}
    regained: dict[Kind, int] = {}
    skew: int = 0
    gap_count: int = 0
    gaps: list[Gap] = []
    fields: dict[Kind, tuple[str, ...]] = field(default_factory=FIRST_FIELDS.copy)
    context: str = ""


class Binding(Stored, frozen=True):
    node: str
    time: int
    preset: bool
    cordoned: bool
    lacked: tuple[Taint, ...] = ()


class Exposure(Stored, frozen=True):
    start: int
    cause: Cause | None
    lost: tuple[Taint, ...] = ()
    end: int | None = None
    pool: str = ""
    guard: Taint = Taint("", "")


class FormerNode(Stored, frozen=True):
    node: Node
    until: int
    deleted: bool


class Memory(Stored, frozen=True):
    changes: dict[str, dict[str, Cause]] = {}
    bindings: dict[str, Binding] = {}
    exposures: dict[str, list[Exposure]] = {}
    master_taints: set[Taint] = set()
    policy_changed: int | None = None
    bindings_kept: int = 0
    moment: int = 0
    at_moment: dict[str, int] = {}
    carried_by_all: dict[str, set[Taint]] = {}
    deleted: dict[str, Cause] = {}
    former_nodes: list[FormerNode] = []
    former_templates: dict[str, Placement] = {}
    began: int = 0


class Finding(Stored, frozen=True):
    severity: Severity
    problem: str
    message: str
    remedy: str


class Hold(Stored, frozen=True):
    rule: str
    target: tuple[Kind, str, str, str]
    subject: Subject
    since: int
    due: int
    cause: Cause | None
    witnessed: Finding | None = None
    from_the_start: bool = False


class Authors(Stored, frozen=True):
    actor: str | None
    impersonated: str | None
    candidates: tuple[str, ...]
    source_ip: str | None = None
    user_agent: str | None = None


class AuditMemory(Stored, frozen=True):
    writes: list[Write] = []
    named: dict[str, Authors] = {}
    waiting: dict[str, list[Violation]] = {}


class Checkpoint(Stored, frozen=True, kw_only=True):
    """Taken at the end of a full keyframe."""

    schema: Literal[1] = 1
    time: int
    visibility: Visibility = field(name="sight")
    history: Memory
    audit: AuditMemory
    holds: list[Hold]
    open: list[Violation]
    settings: Settings | None = None
    reconfigured: list[str] = []


class Part(Stored, frozen=True, kw_only=True):
    """A slice of the JSON of a checkpoint or, under the key `policy`, of a change of policy.

    All the parts of one are committed together.
    """

    schema: Literal[1] = 1
    time: int
    keyframe: int  # the offset in the events at which its keyframe starts
    violations: int  # an offset in the violations, at or before the first record that it does not reflect
    part: int
    parts: int
    text: str
    identities: dict[str, str] = {}  # of the two topics that those offsets are in


PART = Format(Part, "a checkpoint")
_FORMAT = Format(Checkpoint, "a checkpoint")
encode = _FORMAT.encode


def decode(data: bytes) -> working.Checkpoint:
    return convert(_FORMAT.decode(data), working.Checkpoint)
