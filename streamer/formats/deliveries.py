"""What the deliver role stores: how far each sink has got, and the records that one refused for good."""

from typing import Literal

from msgspec import Raw, field

from streamer.formats.codec import Format, Stored
from streamer.formats.silences import Silence
from streamer.formats.violations import Cause, Severity, Violation


class Headline(Stored, frozen=True):
    rule: str
    severity: Severity
    problem: str
    message: str
    of_node: bool


class Announcement(Stored, frozen=True):
    """An incident, as one channel has heard of it."""

    lead: Violation
    cause: Cause | None
    opened: int = 0
    resolved: int = 0
    repeats: int = 0
    victims: list[str] = []
    fixes: dict[str, str] = {}
    headlines: dict[str, Headline] = {}
    announced: bool = False
    new_victims: list[str] = []
    new_opened: int = 0
    new_resolved: int = 0
    new_author: bool = False
    due: int | None = None
    last_record: int = 0
    last_told: int = 0
    times_told: int = 0
    thread: str = ""
    owns_thread: bool = False
    shown_resolved: bool = False
    authors: list[str] = []
    named: dict[str, str] = {}
    corrections: list[str] = []


class Digest(Stored, frozen=True):
    incidents: dict[str, Announcement] = {}
    spent_until: int = 0
    folded: dict[str, dict[str, int]] = {}


class Cursor(Stored, frozen=True, kw_only=True, tag="cursor"):
    schema: Literal[1] = 1
    sink: str
    time: int = 0
    offsets: dict[str, int] = {}
    state: Literal["ok", "retrying", "paused"] = "ok"
    problem: str = ""
    overruns: list[str] = []
    overran_at: int = 0
    silences: list[Silence] = []
    digest: Digest = field(default_factory=Digest)
    identities: dict[str, str] = {}
    last_violation: str = ""
    repeats_until: str = ""
    paged: dict[str, int] = {}
    outdated: dict[str, int] = {}
    retired: bool = False
    silences_told: int = 0


class Rejection(Stored, frozen=True, kw_only=True, tag="rejection"):
    schema: Literal[1] = 1
    sink: str
    time: int
    id: str
    reason: str
    record: Raw


DELIVERY: Format[Cursor | Rejection] = Format(Cursor | Rejection, "a sink's cursor")  # type: ignore[arg-type]
