"""What a page or a list is narrowed to."""

from collections.abc import Mapping

from msgspec import Struct

from streamer.formats.changes import ChangeRecord
from streamer.model.times import parse_moment
from streamer.model.violations import RANK

CHOICES = {"state": ("open", "resolved"), "severity": tuple(RANK)}
MAX_LENGTH = 500


class BadParameter(ValueError):
    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"{name[:50]}: {why}")
        self.name = name[:50]


class Filters(Struct, frozen=True, kw_only=True):
    """`actor` and `q` are parts of a text, in any case. The others are exact."""

    state: str = ""
    cluster: str = ""
    severity: str = ""
    rule: str = ""
    namespace: str = ""
    node: str = ""
    actor: str = ""
    q: str = ""
    since: int | None = None
    until: int | None = None

    @classmethod
    def parse(cls, given: Mapping[str, str], now: int) -> "Filters":
        values: dict[str, str | int] = {}
        for name in cls.__struct_fields__:
            if not (text := given.get(name, "").strip()):
                continue
            if text not in CHOICES.get(name, (text,)):
                raise BadParameter(name, f"it takes one of {', '.join(CHOICES[name])}")
            if len(text) > MAX_LENGTH or not text.isprintable():
                raise BadParameter(name, f"it takes up to {MAX_LENGTH} printable characters")
            try:
                values[name] = parse_moment(text, now) if name in ("since", "until") else text
            except ValueError as error:
                raise BadParameter(name, str(error)) from None
        found = cls(**values)  # type: ignore[arg-type]
        if found.since and found.until and found.since > found.until:
            raise BadParameter("since", "it is after until")
        return found

    @property
    def narrow(self) -> bool:
        """Whether it filters by anything other than the cluster and the state."""
        return self != Filters(cluster=self.cluster, state=self.state)

    def has_text(self, *texts: str) -> bool:
        return self.q.lower() in " ".join(texts).lower()

    def keeps(self, change: ChangeRecord) -> bool:
        """A gap may hide anything."""
        if (obj := change.object) is None:
            return True
        authors = " ".join(filter(None, (change.actor, change.impersonated, *change.candidates)))
        return (
            self.namespace in ("", obj.name if obj.kind == "Namespace" else obj.namespace)
            and (not self.node or (obj.kind, obj.name) == ("Node", self.node))
            and self.actor.lower() in authors.lower()
            and self.has_text(change.summary, authors)
        )
