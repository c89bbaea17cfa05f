"""What each audience is sent, given the records routed to it: a SIEM all of them, a pager what fires, chat a digest."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any

from streamer.delivery.digest import Digest
from streamer.model.violations import Violation, track_open
from streamer.sinks.api import Item, Sink
from streamer.sinks.chat import Message
from streamer.sinks.settings import Silence


class Outlet:
    """The SIEM's: everything, at once, and no silence applies."""

    def __init__(self) -> None:
        self.silences: Sequence[Silence] = ()  # those in force

    def take(self, items: Sequence[Item], now: int) -> Sequence[Any]:
        """What to send at once."""
        return items

    def due(self, now: int, everything: bool = False) -> Sequence[Any]:
        """What to send because time has passed."""
        return ()

    def sent(self, what: Any, now: int) -> None:
        pass

    def recall(self, still_open: Sequence[Violation], untold: Sequence[Violation], now: int) -> None:
        """Called with all that is open, after a silence or an overrun has hidden some; for a pager at the start too."""

    def muted(self, violation: Violation) -> bool:
        return any(silence.covers(violation) for silence in self.silences)


def _violations(items: Sequence[Item]) -> Iterable[tuple[Item, Violation]]:
    return ((item, item.record) for item in items if isinstance(item.record, Violation))


class Firing(Outlet):
    def __init__(self, every: int) -> None:
        super().__init__()
        self._open: dict[str, Violation] = {}
        self._every, self._last = every, 0

    def take(self, items: Sequence[Item], now: int) -> Sequence[Item]:
        wanted = []
        for item, record in _violations(items):
            track_open(self._open, [record])
            # An attribution that follows the resolution must not fire the alert again.
            if (record.state == "resolved" or record.id in self._open) and not self.muted(record):
                wanted.append(item)
        return wanted

    def due(self, now: int, everything: bool = False) -> Sequence[Item]:
        if everything or 0 <= now - self._last < self._every:
            return ()
        self._last = now
        return [Item.of(violation) for violation in self._open.values() if not self.muted(violation)]

    def recall(self, still_open: Sequence[Violation], untold: Sequence[Violation], now: int) -> None:
        self._open = {violation.id: violation for violation in still_open}
        self._last = 0


class Chat(Outlet):
    def __init__(self, digest: Digest) -> None:
        super().__init__()
        self._digest = digest

    def take(self, items: Sequence[Item], now: int) -> Sequence[Message]:
        for _, record in _violations(items):
            if not self.muted(record):
                self._digest.add(record, now)
        return ()

    def due(self, now: int, everything: bool = False) -> Sequence[Message]:
        return self._digest.due(now, everything)

    def sent(self, what: Message, now: int) -> None:
        self._digest.told(what, now)

    def recall(self, still_open: Sequence[Violation], untold: Sequence[Violation], now: int) -> None:
        self._digest.recount(still_open, filterfalse(self.muted, untold), now)


def outlet_for(sink: Sink[Any], digest: Digest) -> Outlet:
    match sink.audience:
        case "pager":
            return Firing(round(sink.resend_seconds * 1000))
        case "chat":
            return Chat(digest)
    return Outlet()
