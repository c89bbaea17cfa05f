"""What a page or a list is narrowed to."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from streamer.formats.changes import ChangeRecord
from streamer.model.text import count
from streamer.model.times import parse_moment
from streamer.model.violations import RANK

CHOICES = {"state": ("open", "resolved"), "severity": tuple(RANK)}
EXACT = ("state", "cluster", "severity", "rule", "namespace", "node")
EVER = 1  # what `since=all` stands for
MAX_LENGTH = 500
_MOST_VALUES = 50


class BadParameter(ValueError):
    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"{name[:50]}: {why}")
        self.name = name[:50]
        self.why = why


def _checked(name: str, texts: list[str]) -> list[str]:
    for text in texts:
        if text not in CHOICES.get(name, (text,)):
            raise BadParameter(name, f"it takes one of {', '.join(CHOICES[name])}")
        if len(text) > MAX_LENGTH or not text.isprintable():
            raise BadParameter(name, f"it takes up to {MAX_LENGTH} printable characters")
    if len(texts) > (limit := _MOST_VALUES if name in EXACT else 1):
        raise BadParameter(name, f"it takes {count(limit, 'value')} at most")
    return texts


def filters_among(parameters: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The values that were given for each filter, without the empty ones that a form sends."""
    given: dict[str, list[str]] = {}
    for name, text in dict.fromkeys((name, text.strip()) for name, text in parameters):
        if text and name in Filters.__struct_fields__:
            given.setdefault(name, []).append(text)
    return given


class Filters(Struct, frozen=True, kw_only=True):
    """What a request narrows a list to.

    `actor` and `q` are parts of a text, in any case. The others are exact, and any one of their values will do.
    """

    state: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    severity: tuple[str, ...] = ()
    rule: tuple[str, ...] = ()
    namespace: tuple[str, ...] = ()
    node: tuple[str, ...] = ()
    actor: str = ""
    q: str = ""
    since: int | None = None
    until: int | None = None

    @classmethod
    def parse(cls, parameters: Iterable[tuple[str, str]], now: int) -> "Filters":
        values: dict[str, Any] = {}
        for name, texts in filters_among(parameters).items():
            values[name] = tuple(_checked(name, texts)) if name in EXACT else _checked(name, texts)[0]
        for name in values.keys() & {"since", "until"}:
            try:
                values[name] = EVER if (name, values[name]) == ("since", "all") else parse_moment(values[name], now)
            except ValueError as error:
                raise BadParameter(name, str(error)) from None
        found = cls(**values)
        if found.since and found.until and found.since > found.until:
            raise BadParameter("since", "it is after until")
        return found

    def admits(self, name: str, value: str | None) -> bool:
        """Whether one of the exact filters lets this value through."""
        wanted: tuple[str, ...] = getattr(self, name)
        return not wanted or value in wanted

    @property
    def narrow(self) -> bool:
        """Whether it filters by anything other than the cluster and the state."""
        return self != Filters(cluster=self.cluster, state=self.state)

    def has_text(self, *texts: str) -> bool:
        return self.q.lower() in " ".join(texts).lower()

    def keeps(self, change: ChangeRecord) -> bool:
        """Whether a change passes the filters. A gap always does, since it may hide anything."""
        if (obj := change.object) is None:
            return True
        authors = " ".join(filter(None, (change.actor, change.impersonated, *change.candidates)))
        return (
            self.admits("namespace", obj.name if obj.kind == "Namespace" else obj.namespace)
            and self.admits("node", obj.name if obj.kind == "Node" else None)
            and self.actor.lower() in authors.lower()
            and self.has_text(change.summary, authors)
        )
