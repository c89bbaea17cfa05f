"""What each audience is sent of the records routed to it: a SIEM all, Alertmanager what fires, and chat a digest."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any

from streamer.delivery.digest import Digest
from streamer.log.packed import Packed
from streamer.model.silences import Silence
from streamer.model.violations import Violation, track_open
from streamer.sinks.api import Item, Links
from streamer.sinks.chat import Message

_AT_ONCE = 2000


class Dispatcher:
    """Decides what a sink is sent, and when. This base class suits a SIEM, which gets all at once, silenced or not."""

    def __init__(self) -> None:
        self.silences: Sequence[Silence] = ()  # those in force

    @property
    def busy(self) -> bool:
        """More is due at once."""
        return False

    @property
    def holds_records_back(self) -> bool:
        """Whether it has taken records that it has neither sent nor stored, so that the cursor must not pass them."""
        return False

    @property
    def needs_recall(self) -> bool:
        """Whether its cursor alone cannot tell it what is open."""
        return False

    def needs_samples(self, now: int) -> bool:
        """Whether it must be shown the open violations, to have the words for what is due."""
        return False

    def take_samples(self, still_open: Packed) -> None:
        pass

    def take(self, items: Sequence[Item], now: int) -> Sequence[Any]:
        """What to send at once."""
        return items

    def due(self, now: int, everything: bool = False) -> Sequence[Any]:
        """What to send because time has passed."""
        return ()

    def sent(self, what: Any, now: int) -> None:
        pass

    def recall(self, still_open: Packed, untold: Iterable[Violation], now: int) -> None:
        """Called with all that is open, after a silence or an overrun has hidden some; for a pager at the start too."""

    def muted(self, violation: Violation) -> bool:
        return any(silence.covers(violation) for silence in self.silences)

    def wholly_muted(self, incident: str, lead: Violation, last_news: int) -> bool:
        """Whether news of the incident that is already waiting must be kept back too."""
        return any(silence.covers_whole(lead, incident, last_news) for silence in self.silences)


def violations_among(items: Sequence[Item]) -> Iterable[tuple[Item, Violation]]:
    return ((item, item.record) for item in items if isinstance(item.record, Violation))


class Firing(Dispatcher):
    """Serves a pager whose alerts lapse unless they are sent again."""

    def __init__(self, every: int) -> None:
        super().__init__()
        self._open = Packed()
        self._round = list[str]()
        self._every = every
        self._last = 0

    @property
    def busy(self) -> bool:
        return bool(self._round)

    def take(self, items: Sequence[Item], now: int) -> Sequence[Item]:
        wanted = []
        for item, record in violations_among(items):
            track_open(self._open, [record])
            # An attribution that follows the resolution must not fire the alert again.
            if (record.state == "resolved" or record.id in self._open) and not self.muted(record):
                wanted.append(item)
        return wanted

    def due(self, now: int, everything: bool = False) -> Sequence[Item]:
        if not (everything or self._round or 0 <= now - self._last < self._every):
            self._round = list(self._open)
            self._last = now
        some = self._round[:_AT_ONCE]
        self._round = self._round[_AT_ONCE:]
        return [Item.of(each) for each in filter(None, map(self._open.get, some)) if not self.muted(each)]

    def recall(self, still_open: Packed, untold: Iterable[Violation], now: int) -> None:
        self._open = still_open
        self._last = 0


class Chat(Dispatcher):
    """Serves a channel, through the digest that its cursor stores."""

    def __init__(self, digest: Digest, links: Links) -> None:
        super().__init__()
        self._digest = digest
        self._links = links
        self._must_recount = digest.has_lost_track
        self._lacking_samples: set[str] = set()  # the incidents whose next message could only tell of what is mended
        self._repairs_made: dict[str, set[str]] = {}  # by incident: the steps that a new sample must not repeat

    @property
    def needs_recall(self) -> bool:
        return self._must_recount

    def needs_samples(self, now: int) -> bool:
        incidents = filter(None, map(self._digest.incidents.get, self._lacking_samples))
        return any(each.still_open and (each.due or now + 1) <= now for each in incidents)

    def take(self, items: Sequence[Item], now: int) -> Sequence[Message]:
        for _, record in violations_among(items):
            if self.muted(record):
                continue
            self._digest.add(record, now)
            if record.state == "resolved":
                self._note_end(record)
        return ()

    def _note_end(self, resolved: Violation) -> None:
        incident = self._digest.incidents.get(resolved.incident)
        if incident is None or not incident.still_open:
            self._lacking_samples.discard(resolved.incident)
            self._repairs_made.pop(resolved.incident, None)
            return
        if incident.lacks_samples_after(resolved):
            self._lacking_samples.add(resolved.incident)
        if resolved.subject.kind == "Node":
            self._repairs_made.setdefault(resolved.incident, set()).update(resolved.remedy.splitlines())

    def due(self, now: int, everything: bool = False) -> Sequence[Message]:
        incidents = self._digest.incidents.items()
        muted = {key for key, each in incidents if self.wholly_muted(key, each.lead, each.last_record)}
        return self._digest.due(now, everything, self._links, muted)

    def sent(self, what: Message, now: int) -> None:
        self._digest.told(what, now)

    def recall(self, still_open: Packed, untold: Iterable[Violation], now: int) -> None:
        self._digest.recount(still_open.values(), filterfalse(self.muted, untold), now)
        self._must_recount = False
        self.take_samples(still_open)

    def take_samples(self, still_open: Packed) -> None:
        for violation in filterfalse(self.muted, still_open.values()):
            if incident := self._digest.incidents.get(violation.incident):
                incident.keep_sample(violation, self._repairs_made.get(violation.incident, ()))
        self._lacking_samples.clear()
