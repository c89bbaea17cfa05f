"""Silences: those of the configuration, and those that people store in the log."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from streamer.model.labels import namespace_selected, parse_selector, selects
from streamer.model.settings import Section
from streamer.model.times import millis
from streamer.model.violations import OWN_ALARMS, Subject, Violation

MATCHERS = ("rule", "cluster", "namespace", "node", "name", "namespace_labels", "node_labels", "pool", "incident")


def check_selector(key: str, selector: str | None) -> None:
    if selector is not None and not parse_selector(selector):
        raise ValueError(f"{key} {selector!r} is no label selector. Write it as for `kubectl get -l`")


def in_labelled_namespace(violation: Violation, selector: str | None) -> bool:
    return selector is None or namespace_selected(selector, violation.subject.namespace, violation.namespace_labels)


def _on_labelled_node(violation: Violation, selector: str | None) -> bool:
    """Whether the violation's node matches the selector. Without its labels it matches none, not even `!key`."""
    if selector is None:
        return True
    labels = dict(pair.partition("=")[::2] for pair in violation.node_labels)
    return bool(labels) and selects(parse_selector(selector) or (), labels)


class Silence(Section, frozen=True, kw_only=True):
    """Mutes chat and pagers for what matches every pattern given. A date alone stands for its first moment, in UTC."""

    reason: Annotated[str, Meta(min_length=1)]
    until: Annotated[str, Meta(extra_json_schema={"pattern": "^[0-9]{4}"})]
    start: str | None = field(default=None, name="from")
    rule: str = "*"
    cluster: str = "*"
    namespace: str = "*"
    node: str = "*"
    name: str = "*"
    namespace_labels: str | None = None
    node_labels: str | None = None
    pool: str | None = None
    incident: str | None = None
    began_at: tuple[str, ...] | None = None  # with `incident`: the nodes at which that had begun by then

    def __post_init__(self) -> None:
        check_selector("namespace_labels", self.namespace_labels)
        check_selector("node_labels", self.node_labels)
        for key, moment in (("until", self.until), ("from", self.start or self.until)):
            try:
                millis(moment)
            except ValueError:
                raise ValueError(f"{key} must look like 2027-06-01 or 2027-06-01T12:00:00Z, not {moment!r}") from None

    def in_force(self, now: int) -> bool:
        return (self.start is None or millis(self.start) <= now) and now < millis(self.until)

    def covers(self, violation: Violation) -> bool:
        if violation.rule in OWN_ALARMS and self.rule != violation.rule:
            return False
        if self.began_at is not None and violation.origin and violation.origin not in self.began_at:
            return False
        subject = violation.subject
        values = (violation.rule, violation.cluster, subject.namespace or "", violation.node or "", subject.name)
        patterns = (self.rule, self.cluster, self.namespace, self.node, self.name)
        return (
            all(map(fnmatchcase, values, patterns))
            and self.incident in (None, violation.incident)
            and (self.pool is None or any(fnmatchcase(pool, self.pool) for pool in violation.pools))
            and in_labelled_namespace(violation, self.namespace_labels)
            and _on_labelled_node(violation, self.node_labels)
        )

    def covers_whole(self, lead: Violation, incident: str, last_news: int) -> bool:
        """Whether it mutes all that is waiting to be told of an incident, which last had news at that time."""
        if lead.rule in OWN_ALARMS:
            return self.covers(lead)
        if self.began_at is not None and self.start and last_news > millis(self.start):
            return False  # only what it does not cover has been let through since
        narrower = any(getattr(self, key) not in (None, "*") for key in MATCHERS if key not in ("cluster", "incident"))
        return not narrower and fnmatchcase(lead.cluster, self.cluster) and self.incident in (None, incident)

    @property
    def scope(self) -> str:
        given = [f"{key}={value}" for key in MATCHERS if (value := getattr(self, key)) not in (None, "*")]
        return ", ".join(given) or "everything"


class Author(Struct, frozen=True):
    name: str
    self_declared: bool  # False only for a name that a trusted proxy gave

    def __str__(self) -> str:
        return f"{self.name} (self-declared)" if self.self_declared else self.name


class SilenceChange(Struct, frozen=True, kw_only=True):
    """A record of the log: somebody has added a silence, or has ended one early."""

    id: str = field(name="silence_id")
    time: int
    action: Literal["added", "ended"]
    by: Author
    silence: Silence

    @property
    def subject(self) -> Subject:
        return Subject("Silence", None, self.id)

    def __str__(self) -> str:
        silence = self.silence
        period = f" from {silence.start} until {silence.until}" if self.action == "added" else ""
        return f"{self.by} {self.action} silence {self.id} of {silence.scope}{period}: {silence.reason}"
