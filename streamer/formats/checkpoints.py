"""A detector's checkpoint, and the slices in which it is stored."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec import field
from msgspec.structs import force_setattr, replace

from streamer.formats import old_sentences
from streamer.formats.changes import How
from streamer.formats.codec import Format, Stored, Undecodable, convert, to_json
from streamer.formats.events import FIRST_FIELDS, Gap, Verb, Write, with_shared_client
from streamer.formats.objects import Kind, Node, Placement, Taint
from streamer.formats.policies import Settings
from streamer.formats.violations import Cause, Severity, Subject, Violation
from streamer.model import checkpoint as working
from streamer.model import events as working_events
from streamer.model import violations as working_violations


class Visibility(Stored, frozen=True):
    listed: set[Kind] = set()
    blind: dict[Kind, str] = {}
    last_seen: dict[Kind, int] = {}
    regained: dict[Kind, int] = {}
    complete: dict[Kind, int] = {}
    unread: dict[Kind, str] = {}
    skew: int = 0
    gap_count: int = 0
    gaps: list[Gap] = []
    fields: dict[Kind, tuple[str, ...]] = field(default_factory=FIRST_FIELDS.copy)
    context: str = ""


class Creation(Stored, frozen=True, omit_defaults=True):
    time: int
    earliest: int | None = None
    listed: bool = False
    preset: str = ""


class Binding(Stored, frozen=True):
    node: str
    time: int
    preset: bool
    cordoned: bool
    lacked: tuple[Taint, ...] = ()
    creation: Creation | None = None


class UnguardedPeriod(Stored, frozen=True):
    start: int
    cause: Cause | None
    lost: tuple[Taint, ...] = ()
    end: int | None = None
    pool: str = ""
    guard: Taint = Taint("", "")


class NodeAsItWas(Node, frozen=True, kw_only=True, tag="Node"):
    """A node in a checkpoint. No SIEM reads that, so its amounts stay numbers and need no conversion."""

    allocatable: tuple[tuple[str, int], ...] = ()  # type: ignore[assignment]


class FormerNode(Stored, frozen=True):
    node: NodeAsItWas
    until: int
    deleted: bool


class Rejection(Stored, frozen=True):
    uid: str
    time: int
    workload: tuple[str, str, str]
    reason: str
    says: str


class Going(Stored, frozen=True, kw_only=True, omit_defaults=True):
    pod: Subject
    node: str
    workload: tuple[str, str, str]
    time: int
    earliest: int | None = None
    listed: bool = False
    after: int = 0
    stamp: int = 0
    created: int = 0
    was_ready: bool = False
    placement: Placement = Placement()
    revision: str = ""
    condition: str = ""
    says: str = ""
    how: How = "unknown"
    behind: Cause | None = None
    certain: bool = False
    preemptor: str = ""
    in_service: bool = False
    mended: bool = False


class Memory(Stored, frozen=True):
    changes: dict[str, dict[str, Cause]] = {}
    creations: dict[str, Creation] = {}
    bindings: dict[str, Binding] = {}
    unguarded_periods: dict[str, list[UnguardedPeriod]] = field(name="exposures", default={})
    master_taints: set[Taint] = set()
    policy_changed: int | None = None
    bindings_kept: int = 0
    moment: int = 0
    at_moment: dict[str, int] = {}
    carried_by_all: dict[str, set[Taint]] = {}
    deleted: dict[str, Cause] = {}
    former_nodes: list[FormerNode] = []
    began: int = 0
    tenants: dict[str, dict[str, set[str]]] = {}
    short_since: dict[str, int] = {}
    rejections: dict[str, list[Rejection]] = {}
    unsettled: list[Going] = []
    departures: dict[str, list[Going]] = {}


class Step(Stored, frozen=True):
    commands: tuple[str, ...] = ()
    note: str = ""


class Finding(Stored, frozen=True):
    severity: Severity
    problem: str
    message: str
    remedy: tuple[Step, ...] | str
    group: tuple[str, ...] = ()
    case: str = ""
    pools: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.remedy, str):  # before version 3
            force_setattr(self, "remedy", tuple(Step(*each) for each in old_sentences.steps_in(self.remedy)))


class Target(Stored, frozen=True, array_like=True):
    kind: Kind
    namespace: str
    name: str
    node: str


class Hold(Stored, frozen=True):
    rule: str
    target: Target
    subject: Subject
    since: int
    due: int
    cause: Cause | None
    witnessed: Finding | None = None
    from_the_start: bool = False


class Version(Stored, frozen=True, kw_only=True, omit_defaults=True):
    after: int
    seen: int
    due: int
    verb: Verb | Literal["evict"]
    part: Literal["object", "status", "either"]
    resource_version: str = ""
    cause: str = ""
    late: bool = False
    listed: bool = False
    manager: str = ""
    stamp: int = 0
    possible: tuple[str, ...] = ()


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
    versions: dict[str, list[Version]] = {}


class RecentIncident(Stored, frozen=True):
    id: str
    last: int
    changed: int = 0


class Checkpoint(Stored, frozen=True, kw_only=True):
    """What the detector knew at the end of a full keyframe, apart from the objects."""

    schema: Literal[1] = 1
    time: int
    visibility: Visibility = field(name="sight")
    history: Memory
    audit: AuditMemory
    holds: list[Hold]
    open: list[Violation]
    settings: Settings | None = None
    reconfigured: list[str] = []
    incidents: dict[str, RecentIncident] = {}


Section = Literal[
    "open", "holds", "changes", "creations", "bindings", "exposures", "waiting", "writes", "named", "versions"
]


class Part(Stored, frozen=True, kw_only=True):
    """A piece of a checkpoint or, under the key `policy`, of a change of policy. All are committed together.

    The texts of the parts with no `section` add up to its JSON. In version 2, which is for large checkpoints, the
    long collections are left empty there, and each other part holds some members of one, as base64 of zlib of JSON.
    Version 3 treats the evidence about authors in the same way, and has a held finding's remedy as steps.
    """

    schema: Literal[1, 2, 3] = 3
    time: int
    keyframe: int  # the offset in the events at which its keyframe starts
    violations: int  # an offset in the violations, at or before the first record that it does not reflect
    part: int
    parts: int
    text: str
    identities: dict[str, str] = {}  # of the two topics that those offsets are in
    section: Section | None = None


PART = Format(Part, "a checkpoint", version=3)
_FORMAT = Format(Checkpoint, "a checkpoint")
encode = _FORMAT.encode


def decode(data: bytes) -> working.Checkpoint:
    stored = _FORMAT.decode(data)
    del data  # it can be megabytes, and a second copy of everything is about to be made
    return convert(stored, working.Checkpoint)


# The stored and the working form of some members of each section.
_SECTIONS: dict[Section, tuple[Any, Any]] = {
    "open": (list[Violation], list[working_violations.Violation]),
    "holds": (list[Hold], list[working.Hold]),
    "changes": (list[tuple[str, dict[str, Cause]]], list[tuple[str, dict[str, working_violations.Cause]]]),
    "creations": (list[tuple[str, Creation]], list[tuple[str, working.Creation]]),
    "bindings": (list[tuple[str, Binding]], list[tuple[str, working.Binding]]),
    "exposures": (list[tuple[str, list[UnguardedPeriod]]], list[tuple[str, list[working.UnguardedPeriod]]]),
    "waiting": (list[tuple[str, Violation]], list[tuple[str, working_violations.Violation]]),
    "writes": (list[Write], list[working_events.Write]),
    "named": (list[tuple[str, Authors]], list[tuple[str, working.Authors]]),
    "versions": (list[tuple[str, Version]], list[tuple[str, working.Version]]),
}
_LARGE = 5000  # members, in all
_MEMBERS = 500  # in a part, unless they would make it longer than this many characters:
PART_LENGTH = 200_000  # even escaped, it fits a Kafka record


def _packed(section: Section, members: list[Any]) -> Iterator[tuple[Section, str]]:
    text = b64encode(zlib.compress(to_json(convert(members, _SECTIONS[section][0])), 3)).decode()
    if len(text) <= PART_LENGTH or len(members) == 1:
        yield section, text
    else:
        yield from _packed(section, members[: len(members) // 2])
        yield from _packed(section, members[len(members) // 2 :])


def split(checkpoint: working.Checkpoint) -> tuple[bytes, list[tuple[Section, str]]]:
    """Returns a checkpoint's JSON and, if it is large, the compressed sections that are left out of that."""
    history = checkpoint.history
    audit = checkpoint.audit
    sections: dict[Section, Collection[Any]] = {
        "open": checkpoint.open,
        "holds": checkpoint.holds,
        "changes": history.changes.items(),
        "creations": history.creations.items(),
        "bindings": history.bindings.items(),
        "exposures": history.unguarded_periods.items(),
        "waiting": [(obj, violation) for obj, violations in audit.waiting.items() for violation in violations],
        "writes": audit.writes,
        "named": audit.named.items(),
        "versions": [(obj, version) for obj, versions in audit.versions.items() for version in versions],
    }
    if sum(map(len, sections.values())) < _LARGE:
        return encode(checkpoint), []
    parts: list[tuple[Section, str]] = []
    for section, collection in sections.items():
        members = iter(collection)
        while some := list(islice(members, _MEMBERS)):
            parts += _packed(section, some)
    history = replace(history, changes={}, creations={}, bindings={}, unguarded_periods={})
    rest = replace(checkpoint, open=[], holds=[], history=history, audit=working.AuditMemory())
    return encode(rest), parts


def verify(parts: Iterable[tuple[Section, str]]) -> None:
    """Raises Undecodable if a part fails zlib's checksum."""
    try:
        for _, text in parts:
            zlib.decompress(b64decode(text))
    except (ValueError, zlib.error) as error:
        raise Undecodable(str(error)) from None


def unpack(section: Section, text: str) -> list[Any]:
    stored, into = _SECTIONS[section]
    try:
        members: list[Any] = convert(msgspec.json.decode(zlib.decompress(b64decode(text)), type=stored), into)
    except (ValueError, zlib.error) as error:
        raise Undecodable(str(error)) from None
    return members


def join(checkpoint: working.Checkpoint, parts: Iterable[tuple[Section, str]]) -> None:
    """Puts the sections back."""
    shared = working_violations.Sharing()
    known = dict[str, working_violations.Violation]()
    for section, text in parts:
        members = unpack(section, text)
        if section == "open":
            known |= {violation.id: shared.violation(violation) for violation in members}
        elif section == "holds":
            checkpoint.holds += (replace(hold, cause=shared.one(hold.cause)) for hold in members)
        elif section == "waiting":
            for obj, violation in members:
                same = known.get(violation.id)
                kept = same if same and same == violation else shared.violation(violation)
                checkpoint.audit.waiting.setdefault(obj, []).append(kept)
        elif section == "bindings":
            for key, binding in members:
                binding.node = shared.one(binding.node)
                binding.lacked = shared.one(binding.lacked)
                checkpoint.history.bindings[key] = binding
        elif section == "writes":
            checkpoint.audit.writes += map(with_shared_client, members)
        elif section == "named":
            checkpoint.audit.named.update((shared.one(cause), shared.one(authors)) for cause, authors in members)
        elif section == "versions":
            for obj, version in members:
                version.cause = shared.one(version.cause)
                version.manager = shared.one(version.manager)
                checkpoint.audit.versions.setdefault(obj, []).append(version)
        elif section == "exposures":
            checkpoint.history.unguarded_periods.update(members)
        else:
            getattr(checkpoint.history, section).update(members)
    checkpoint.open += known.values()
