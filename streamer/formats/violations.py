"""The violation record, as it is stored, printed by `-o jsonl` and sent to a SIEM."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from streamer.formats import old_sentences
from streamer.formats.codec import Format, Stored, convert
from streamer.formats.events import Verb
from streamer.model import violations as working

Severity = Literal["info", "warning", "critical"]
Moment = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$")]


class Subject(Stored, frozen=True):
    kind: str
    namespace: str | None
    name: str
    uid: str = ""


class Difference(Stored, frozen=True, omit_defaults=True):
    """One thing that a write changed. There is no `old` for what it added, and no `new` for what it removed."""

    what: str
    key: str = ""
    old: str | None = None
    new: str | None = None


class Cause(Stored, frozen=True, kw_only=True):
    """The change that made a fault possible. With `earliest`, it was made at some point from then to `time`."""

    time: Moment
    summary: str
    actor: str | None = None
    impersonated: str | None = None
    candidates: tuple[str, ...] = ()
    object: Subject
    verb: Verb
    earliest: Moment | None = None
    sequence: int = 0
    source_ip: str | None = None
    user_agent: str | None = None
    differences: tuple[Difference, ...] = ()

    def __post_init__(self) -> None:
        if not self.differences:
            facts = old_sentences.differences_in(self.summary)
            force_setattr(self, "differences", tuple(Difference(*each) for each in facts))


class Violation(Stored, frozen=True, kw_only=True):
    """One fault. It is written when it opens, and again with the same `id` when it is attributed or resolved."""

    schema: Literal[1] = 1
    id: str
    incident: str = ""
    state: Literal["open", "attributed", "resolved"] = "open"
    rule: str
    severity: Severity
    cluster: str
    time: Moment
    since: Moment
    opened: Moment
    subject: Subject
    node: str | None
    problem: str
    message: str
    remedy: str
    cause: Cause | None
    reason: Literal["fixed", "deleted", "reconfigured"] | None = None
    runbook_url: str | None = None
    namespace_labels: tuple[str, ...] = ()
    node_labels: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    case: str = ""
    revision: int = 0
    workload: str = ""

    def __post_init__(self) -> None:
        if self.incident:
            return
        case, group = old_sentences.case_in(self.rule, self.message)
        force_setattr(self, "incident", working.stable_id(self.cluster, self.problem))
        force_setattr(self, "case", case)
        force_setattr(self, "group", group)


_FORMAT = Format(Violation, "a violation record")
encode = _FORMAT.encode


def decode(data: bytes) -> working.Violation:
    return convert(_FORMAT.decode(data), working.Violation)
