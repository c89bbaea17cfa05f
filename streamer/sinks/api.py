"""What a sink is. Retrying, pacing and cursors are not its business."""

import asyncio
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

from streamer.formats import silences, violations
from streamer.formats.changes import ChangeRecord
from streamer.formats.codec import convert
from streamer.model.events import Trailed
from streamer.model.secrets import Secret, parts_of
from streamer.model.silences import SilenceChange
from streamer.model.text import clean, shorten
from streamer.model.times import iso
from streamer.model.violations import Violation
from streamer.sinks.settings import SinkSettings


class Item(NamedTuple):
    """A record on its way out."""

    id: str  # the same on every attempt, and on no other record
    cluster: str
    record: Violation | Trailed | SilenceChange
    json: bytes
    told: ChangeRecord | None = None  # of a change: the difference, and its author

    @classmethod
    def of(cls, violation: Violation, json: bytes | None = None) -> "Item":
        return cls(violation.record_id, violation.cluster, violation, json or violations.encode(violation))

    @classmethod
    def of_silence(cls, cluster: str, change: SilenceChange) -> "Item":
        told = ChangeRecord(
            time=iso(change.time),
            cluster=cluster,
            verb="create" if change.action == "added" else "delete",
            object=convert(change.subject, violations.Subject),
            summary=str(change),
            actor=str(change.by),
        )
        return cls(f"{change.id}-{change.action}", cluster, change, silences.encode(change), told)


class Page(NamedTuple):
    """The alert of an incident."""

    id: str
    lead: Violation | None  # None: it is over


class Links(NamedTuple):
    """Where a reader finds the whole story."""

    external_url: str | None = None
    log: str = ""  # as it would be given to a command

    def violation(self, id_: str) -> str | None:
        return self.external_url and f"{self.external_url.rstrip('/')}/violations/{id_}"

    def incident(self, id_: str) -> str | None:
        return self.external_url and f"{self.external_url.rstrip('/')}/incidents/{quote(id_)}"

    def cluster(self, name: str) -> str | None:
        return self.external_url and f"{self.external_url.rstrip('/')}/clusters/{quote(name)}"

    def explain(self, violation: Violation) -> str:
        return shlex.join(
            ["streamer", "explain", *filter(None, [self.log]), violation.id, "--cluster", violation.cluster]
        )

    def status(self, cluster: str) -> str:
        log = ["--log", self.log] if self.log else []
        return shlex.join(["streamer", "status", *log, "--cluster", cluster, "--detail"])


NO_LINKS = Links()


class SendResult(Enum):
    ACCEPTED = "accepted"
    RETRY = "retry"  # the receiver is down or busy
    PAUSE = "pause"  # the credential or the address is wrong, and a person must mend it
    REJECTED = "rejected"  # this record will never be taken
    SPLIT = "split"  # something in this batch will never be taken


class Outcome(NamedTuple):
    verdict: SendResult
    reason: str = ""
    retry_after: float = 0
    each: Sequence[SendResult] = ()  # per record, when they fared differently


ACCEPTED = Outcome(SendResult.ACCEPTED)
T = TypeVar("T")


class Sink(ABC, Generic[T]):
    """Sends batches to one receiver, and says of each attempt how it went."""

    audience: ClassVar[Literal["siem", "pager", "incident pager", "chat"]] = "siem"
    batch: ClassVar[int] = 1
    per_second: ClassVar[float | None] = None  # the service's own limit
    keeps_order: ClassVar[bool] = True  # False: it may take a later record of a batch and refuse an earlier one
    threads = False
    resend_seconds: float = 0  # of a pager whose alerts lapse

    def __init__(self, settings: SinkSettings) -> None:
        self.settings = settings
        self.links = NO_LINKS
        self._next_turn = 0.0

    @abstractmethod
    async def send(self, batch: Sequence[T]) -> Outcome:
        """Tries once to send the batch."""

    async def close(self) -> None:
        pass

    async def turn(self) -> None:
        """Wait for the rate limit, which all the clusters of a process share."""
        if rate := self.settings.max_per_second or self.per_second:
            now = time.monotonic()
            mine = max(self._next_turn, now)
            self._next_turn = mine + 1 / rate
            await asyncio.sleep(mine - now)

    def scrub(self, text: str) -> str:
        """Takes this sink's secrets out of a message. Receivers and libraries quote what they were sent."""
        for value in parts_of(self.settings):
            if isinstance(value, Secret):
                whole = value.reveal()
                url = urlsplit(whole if whole.startswith(("http://", "https://")) else "")
                pieces = [
                    whole,
                    whole.rpartition(" ")[2],  # of a header such as `Bearer TOKEN`
                    url.path,
                    url.query,
                    url.password or "",
                    *url.path.split("/")[-1:],
                    *url.query.split("&"),
                ]
                for piece in pieces:
                    if piece == whole or len(piece) > 5:
                        text = text.replace(piece, "[secret]") if piece else text
        return shorten(clean(text), 400)
