"""The violation record: what is wrong, which change caused it, who made that change, and the fix."""

from collections.abc import Iterable, MutableMapping
from hashlib import sha256
from typing import Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from streamer.model.differences import Difference, summarize
from streamer.model.events import Verb
from streamer.model.objects import Object, path
from streamer.model.steps import Remedy

Severity = Literal["info", "warning", "critical"]
RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}
Reason = Literal["fixed", "deleted", "reconfigured"]
Moment = str  # RFC 3339 of a fixed width, which sorts as its time does
_T = TypeVar("_T")
# The `case` of a finding whose `group` names the fault itself, such as a webhook. Those of one group are one incident,
# whatever their rules and whichever change ran into that fault.
SHARED_FAULT = "shared-fault"
UNWATCHED = "cluster-unwatched"
RECORDS_LOST = "records-lost"
SET_ASIDE = "rule-set-aside"
DROPPED = "protection-dropped"
CUT_SHORT = "retention-cut-short"
NOT_APPLIED = "config-not-applied"
OWN_ALARMS = (UNWATCHED, RECORDS_LOST, SET_ASIDE, DROPPED, CUT_SHORT, NOT_APPLIED)  # they are about Streamer itself


class Subject(Struct, frozen=True, gc=False):
    kind: str
    namespace: str | None
    name: str
    uid: str = ""

    @classmethod
    def of(cls, obj: Object) -> "Subject":
        return cls(obj.kind, obj.namespace or None, obj.name, obj.uid)

    def __str__(self) -> str:
        return path(self.kind, self.namespace, self.name)


class Cause(Struct, frozen=True, gc=False, kw_only=True):
    """The change that made a fault possible. With `earliest`, it was made at some point from then to `time`."""

    time: Moment
    summary: str
    actor: str | None = None
    impersonated: str | None = None  # the identity that the actor assumed
    candidates: tuple[str, ...] = ()  # when the audit log does not single out one user
    object: Subject
    verb: Verb
    earliest: Moment | None = None
    sequence: int = 0  # among the changes to its object in that millisecond, as when a backlog arrives at once
    source_ip: str | None = None
    user_agent: str | None = None
    differences: tuple[Difference, ...] = ()  # the facts that `summary` is made from

    def about(self, differences: Iterable[Difference]) -> "Cause":
        """The same write, told by these differences."""
        obj = self.object
        told = tuple(dict.fromkeys(differences))
        return replace(self, differences=told, summary=summarize(obj.kind, obj.namespace, obj.name, told))

    @property
    def key(self) -> str:
        """Identifies the write: it is the same for everything that one write changed, and for nothing else."""
        return f"{self.time} {self.verb} {self.object}{f' #{self.sequence}' if self.sequence else ''}"

    @property
    def order(self) -> tuple[Moment, int]:
        return self.time, self.sequence

    @property
    def author(self) -> str:
        if self.actor:
            return f"{self.actor} (as {self.impersonated})" if self.impersonated else self.actor
        return f"possibly {' or '.join(self.candidates)}" if self.candidates else ""

    def __str__(self) -> str:
        when = f"between {self.earliest} and {self.time}" if self.earliest else f"at {self.time}"
        return f"{self.summary} {when}{self.author and ' by '}{self.author}"


class Violation(Struct, frozen=True, gc=False, kw_only=True):
    """One fault. It is written when it opens, and again with the same `id` when it is attributed or resolved."""

    id: str
    incident: str  # shared by the violations that one action led to
    state: Literal["open", "attributed", "resolved"] = "open"
    rule: str
    severity: Severity
    cluster: str
    time: Moment  # of this record
    since: Moment  # when the fault began
    opened: Moment
    subject: Subject
    node: str | None
    problem: str  # what is wrong, without naming the victim: alike violations share it
    message: str
    remedy: str  # one step on each line
    cause: Cause | None
    reason: Reason | None = None
    runbook_url: str | None = None
    namespace_labels: tuple[str, ...] = ()  # `key=value`, as they were when it opened
    node_labels: tuple[str, ...] = ()  # likewise
    pools: tuple[str, ...] = ()  # that it is about, or that its node was in; the masters are one
    group: tuple[str, ...] = ()  # as in `Finding`
    case: str = ""  # as in `Finding`
    revision: int = 0  # how many `attributed` records it has had, this one included
    workload: str = ""  # Kind/name, if the subject is a pod that has one

    @property
    def record_id(self) -> str:
        """Tells this record from every other, also from an earlier attribution that it corrects."""
        if self.state == "attributed" and self.revision > 1:
            return f"{self.id}-attributed-{self.revision}"
        return f"{self.id}-{self.state}"

    @property
    def origin(self) -> str:
        """Names the node at which it began: the one that was changed, or else its own. It is empty if there is none."""
        if self.cause is None or self.cause.object.kind == "Pod":
            return self.node or ""
        return self.cause.object.name if self.cause.object.kind == "Node" else ""

    @property
    def victim(self) -> str:
        on = f" on {self.node}" if self.node and self.subject.kind != "Node" else ""
        return f"{self.subject}{on}"


class Finding(Struct, frozen=True):
    """What a rule says of a violation. The two texts are for people alone: no code reads them."""

    severity: Severity
    problem: str  # shared by alike findings, so it does not name the victim
    message: str
    remedy: Remedy
    # What alike findings share, such as their workload. Where no change is to blame, those of one rule and one group
    # are one incident.
    group: tuple[str, ...] = ()
    case: str = ""  # which case of its rule this is, for a rule that must know that later
    pools: tuple[str, ...] = ()  # the declared ones that it is about, for a finding whose node is in none of them


def stable_id(*identity: object) -> str:
    """The id of a violation or an incident. The same facts give the same id, in any process."""
    return sha256("\0".join(map(str, identity)).encode()).hexdigest()[:16]


def latest(*causes: Cause | None) -> Cause | None:
    return max(filter(None, causes), key=lambda cause: cause.order, default=None)


def track_open(still_open: MutableMapping[str, Violation], records: Iterable[Violation]) -> None:
    """Bring a map of the open violations up to date. An attribution can follow the resolution, and reopens nothing."""
    for record in records:
        if record.state == "resolved":
            if record.id in still_open:
                del still_open[record.id]
        elif record.state == "open":
            still_open[record.id] = record
        elif record.id in still_open:
            still_open[record.id] = replace(still_open[record.id], cause=record.cause, revision=record.revision)


class Sharing:
    """Lets violations that were read back share what they have in common, as they did when they were made."""

    def __init__(self) -> None:
        self._recent: dict[Any, Any] = {}

    def one(self, value: _T) -> _T:
        if len(self._recent) > 10_000:
            self._recent.clear()
        shared: _T = self._recent.setdefault(value, value)
        return shared

    def violation(self, violation: Violation) -> Violation:
        alike = (
            "incident",
            "group",
            "rule",
            "severity",
            "cluster",
            "time",
            "since",
            "opened",
            "node",
            "problem",
            "cause",
            "namespace_labels",
            "node_labels",
            "pools",
            "workload",
        )
        subject = violation.subject
        return replace(
            violation,
            subject=Subject(self.one(subject.kind), self.one(subject.namespace), subject.name, subject.uid),
            **{name: self.one(getattr(violation, name)) for name in alike},
        )
