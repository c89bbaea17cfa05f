"""What each audience is sent, given the records routed to it: a SIEM all of them, a pager what fires, chat a digest."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any

from streamer.delivery.cursors import Cursor
from streamer.delivery.digest import Digest
from streamer.log.packed import Packed
from streamer.model.incidents import FRESH_AFTER
from streamer.model.times import SECOND, millis
from streamer.model.violations import RANK, Violation, track_open
from streamer.sinks.api import Item, Links, Page, Sink
from streamer.sinks.chat import Message
from streamer.sinks.settings import Silence

_AT_ONCE = 2000
_VICTIMS_FOLLOW = 15 * SECOND  # a guard can be back before the pods that it let in are reported
_PAGES_KEPT = 20_000  # so that the cursor fits one record


class Outlet:
    """Decides what a sink is sent. This base class suits a SIEM, which gets everything at once, whatever is
    silenced.
    """

    def __init__(self) -> None:
        self.silences: Sequence[Silence] = ()  # those in force

    @property
    def busy(self) -> bool:
        """More is due at once."""
        return False

    @property
    def needs_recall_at_start(self) -> bool:
        """Whether its cursor alone cannot tell it what is open."""
        return False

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


def _violations(items: Sequence[Item]) -> Iterable[tuple[Item, Violation]]:
    return ((item, item.record) for item in items if isinstance(item.record, Violation))


class Firing(Outlet):
    """Serves a pager whose alerts lapse unless they are sent again."""

    def __init__(self, every: int) -> None:
        super().__init__()
        self._open, self._round = Packed(), list[str]()
        self._every, self._last = every, 0

    @property
    def busy(self) -> bool:
        return bool(self._round)

    def take(self, items: Sequence[Item], now: int) -> Sequence[Item]:
        wanted = []
        for item, record in _violations(items):
            track_open(self._open, [record])
            # An attribution that follows the resolution must not fire the alert again.
            if (record.state == "resolved" or record.id in self._open) and not self.muted(record):
                wanted.append(item)
        return wanted

    def due(self, now: int, everything: bool = False) -> Sequence[Item]:
        if not (everything or self._round or 0 <= now - self._last < self._every):
            self._round, self._last = list(self._open), now
        some, self._round = self._round[:_AT_ONCE], self._round[_AT_ONCE:]
        return [Item.of(each) for each in filter(None, map(self._open.get, some)) if not self.muted(each)]

    def recall(self, still_open: Packed, untold: Iterable[Violation], now: int) -> None:
        self._open, self._last = still_open, 0


class Paging(Outlet):
    """Serves a pager that keeps an alert until it is resolved. Each incident is one alert."""

    def __init__(self, paged: dict[str, int]) -> None:
        super().__init__()
        self._paged = paged  # stored with the cursor, so it changes only once the pager has accepted
        self._asked = dict(paged)
        self._open: dict[str, set[str]] = {}
        self._empty_since = dict.fromkeys(paged, 0)
        self._last_opened: dict[str, int] = {}
        self._untold: list[Page] = []

    def _page(self, violation: Violation, recalled: bool = False) -> list[Page]:
        """Pages for an incident that is new, has got worse, or wakes after a quiet spell in which somebody may have
        closed it.
        """
        incident, rank, opened = violation.incident, RANK[violation.severity], millis(violation.opened)
        last = self._last_opened.get(incident, opened)
        self._last_opened[incident] = max(last, opened)
        self._open.setdefault(incident, set()).add(violation.id)
        self._empty_since.pop(incident, None)
        if self.muted(violation) or (
            rank <= self._asked.get(incident, -1) and (recalled or opened - last <= FRESH_AFTER)
        ):
            return []
        self._asked[incident] = rank
        return [Page(incident, violation)]

    def take(self, items: Sequence[Item], now: int) -> Sequence[Page]:
        pages = []
        for _, record in _violations(items):
            if record.state == "open":
                pages += self._page(record)
            elif record.state == "resolved" and (incident := record.incident) in self._open:
                self._open[incident].discard(record.id)
                if not self._open[incident]:
                    del self._open[incident]
                    self._empty_since[incident] = now
        return pages

    def due(self, now: int, everything: bool = False) -> Sequence[Page]:
        over = [
            incident for incident, since in self._empty_since.items() if everything or now - since >= _VICTIMS_FOLLOW
        ]
        pages, self._untold = self._untold, []
        for incident in over:
            del self._empty_since[incident]
            self._last_opened.pop(incident, None)
            if self._asked.pop(incident, None) is not None:
                pages.append(Page(incident, None))
        return pages

    def sent(self, what: Page, now: int) -> None:
        if what.lead is None:
            self._paged.pop(what.id, None)
        elif len(self._paged) < _PAGES_KEPT:
            self._paged[what.id] = RANK[what.lead.severity]

    def recall(self, still_open: Packed, untold: Iterable[Violation], now: int) -> None:
        self._open, self._empty_since = {}, dict.fromkeys(self._asked, now)
        self._untold += (page for violation in still_open.values() for page in self._page(violation, recalled=True))


class Chat(Outlet):
    def __init__(self, digest: Digest, links: Links) -> None:
        super().__init__()
        self._digest, self._links = digest, links

    @property
    def needs_recall_at_start(self) -> bool:
        return self._digest.has_lost_track

    def take(self, items: Sequence[Item], now: int) -> Sequence[Message]:
        for _, record in _violations(items):
            if not self.muted(record):
                self._digest.add(record, now)
        return ()

    def due(self, now: int, everything: bool = False) -> Sequence[Message]:
        return self._digest.due(now, everything, self._links)

    def sent(self, what: Message, now: int) -> None:
        self._digest.told(what, now)

    def recall(self, still_open: Packed, untold: Iterable[Violation], now: int) -> None:
        self._digest.recount(still_open.values(), filterfalse(self.muted, untold), now)


def outlet_for(sink: Sink[Any], cursor: Cursor) -> Outlet:
    match sink.audience:
        case "pager":
            return Firing(round(sink.resend_seconds * 1000))
        case "chat":
            return Chat(cursor.digest, sink.links)
        case "incident pager":
            return Paging(cursor.paged)
    return Outlet()
