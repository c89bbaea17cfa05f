"""What each audience is sent, given the records routed to it: a SIEM all of them, a pager what fires, chat a digest."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any

from msgspec.structs import replace

from streamer.delivery.cursors import Cursor
from streamer.delivery.digest import Digest
from streamer.log.packed import Packed
from streamer.model.checkpoint import NOBODY
from streamer.model.incidents import FRESH_AFTER
from streamer.model.silences import Silence
from streamer.model.times import SECOND, millis
from streamer.model.violations import RANK, Violation, track_open
from streamer.sinks.api import Item, Links, Page, Sink
from streamer.sinks.chat import Message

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
    def holds_records_back(self) -> bool:
        """Whether it has taken records that it has neither sent nor stored, so that the cursor must not pass them."""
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

    def wholly_muted(self, incident: str, lead: Violation, last_news: int) -> bool:
        """Whether news of the incident that is already waiting must be kept back too."""
        return any(silence.covers_whole(lead, incident, last_news) for silence in self.silences)


def violations_among(items: Sequence[Item]) -> Iterable[tuple[Item, Violation]]:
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
        for item, record in violations_among(items):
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
    """Serves a pager that keeps an alert until it is resolved. Each incident is one alert.

    A pager takes only a few requests a second, so pages wait in a queue, and the worst goes first.
    """

    def __init__(self, paged: dict[str, int]) -> None:
        super().__init__()
        self._paged = paged  # stored with the cursor, so it changes only once the pager has accepted
        self._asked = dict(paged)  # the rank of each alert that is live or queued
        self._queue: dict[str, Page] = {}  # at most one for each incident
        self._open: dict[str, set[str]] = {}  # the ids of each incident's open violations
        self._empty_since = dict.fromkeys(paged, 0)
        self._last_opened: dict[str, int] = {}
        self._leads: dict[str, Violation] = {}  # the violation that each alert tells of

    @property
    def busy(self) -> bool:
        return bool(self._queue)

    @property
    def holds_records_back(self) -> bool:
        return bool(self._queue)

    def _page(self, violation: Violation, recalled: bool = False) -> None:
        """Pages for an incident that is new or has got worse, or that wakes after a quiet spell.

        Somebody may have closed its alert during that spell.
        """
        incident, rank, opened = violation.incident, RANK[violation.severity], millis(violation.opened)
        last = self._last_opened.get(incident, opened)
        self._last_opened[incident] = max(last, opened)
        self._open.setdefault(incident, set()).add(violation.id)
        self._empty_since.pop(incident, None)
        if self.muted(violation):
            return
        if rank > self._asked.get(incident, -1) or (not recalled and opened - last > FRESH_AFTER):
            self._asked[incident], self._leads[incident] = rank, violation
            self._queue[incident] = Page(incident, violation)
        elif rank == self._asked[incident] and incident not in self._leads:
            # The alert went out before a restart, and whether it had its author then is not known.
            self._leads[incident] = replace(violation, cause=violation.cause and NOBODY.sign(violation.cause))

    def _add_author(self, attributed: Violation) -> None:
        """Sends a live alert again if its cause has a new author. The pager updates the alert, and wakes nobody."""
        lead, cause = self._leads.get(attributed.incident), attributed.cause
        if lead and lead.cause and cause and cause.key == lead.cause.key and cause.author != lead.cause.author:
            self._leads[lead.incident] = replace(lead, cause=cause.about(lead.cause.differences))
            if not self.muted(lead):
                self._queue[lead.incident] = Page(lead.incident, self._leads[lead.incident])

    def take(self, items: Sequence[Item], now: int) -> Sequence[Page]:
        for _, record in violations_among(items):
            if record.state == "open":
                self._page(record)
            elif record.state == "attributed":
                self._add_author(record)
            elif record.incident in self._open:
                self._open[record.incident].discard(record.id)
                if not self._open[record.incident]:
                    del self._open[record.incident]
                    self._empty_since[record.incident] = now
        return ()

    def due(self, now: int, everything: bool = False) -> Sequence[Page]:
        """Gives one page at a time, so that a worse one that is read meanwhile can overtake the rest."""
        if self.silences:
            self._withdraw_muted_pages()
        pages = self._pop(len(self._queue)) if everything else []
        self._queue_resolutions(now, everything)
        return pages + self._pop(len(self._queue) if everything else 1)

    def _withdraw_muted_pages(self) -> None:
        """What is still open when the silence ends is paged for then."""
        for incident, page in list(self._queue.items()):
            if page.lead and self.wholly_muted(incident, page.lead, millis(page.lead.opened)):
                del self._queue[incident]
                if incident in self._paged:
                    self._asked[incident] = self._paged[incident]
                else:
                    self._asked.pop(incident, None)

    def _pop(self, number: int) -> list[Page]:
        pages = heapq.nlargest(number, self._queue.values(), key=_urgency)
        for page in pages:
            del self._queue[page.id]
        return pages

    def _queue_resolutions(self, now: int, everything: bool) -> None:
        for incident, since in list(self._empty_since.items()):
            if incident not in self._queue and (everything or now - since >= _VICTIMS_FOLLOW):
                del self._empty_since[incident]
                self._last_opened.pop(incident, None)
                self._leads.pop(incident, None)
                if self._asked.pop(incident, None) is not None:
                    self._queue[incident] = Page(incident, None)

    def sent(self, what: Page, now: int) -> None:
        if what.lead is None:
            self._paged.pop(what.id, None)
        elif len(self._paged) < _PAGES_KEPT:
            self._paged[what.id] = RANK[what.lead.severity]

    def recall(self, still_open: Packed, untold: Iterable[Violation], now: int) -> None:
        self._open, self._empty_since = {}, dict.fromkeys(self._asked, now)
        for violation in still_open.values():
            self._page(violation, recalled=True)


def _urgency(page: Page) -> int:
    return RANK[page.lead.severity] if page.lead else -1


class Chat(Outlet):
    def __init__(self, digest: Digest, links: Links) -> None:
        super().__init__()
        self._digest, self._links = digest, links

    @property
    def needs_recall_at_start(self) -> bool:
        return self._digest.has_lost_track

    def take(self, items: Sequence[Item], now: int) -> Sequence[Message]:
        for _, record in violations_among(items):
            if not self.muted(record):
                self._digest.add(record, now)
        return ()

    def due(self, now: int, everything: bool = False) -> Sequence[Message]:
        incidents = self._digest.incidents.items()
        muted = {key for key, each in incidents if self.wholly_muted(key, each.lead, each.last_record)}
        return self._digest.due(now, everything, self._links, muted)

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
