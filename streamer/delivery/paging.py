"""What a pager with incidents is sent: one alert for each, which tells of what is open now."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from msgspec.structs import replace

from streamer.delivery.dispatchers import Dispatcher, violations_among
from streamer.log.packed import Packed
from streamer.model.checkpoint import NOBODY
from streamer.model.incidents import FRESH_AFTER, Case, fix_lines, weight
from streamer.model.times import MINUTE, SECOND, millis
from streamer.model.violations import RANK, Violation, track_open
from streamer.sinks.api import Item, Page

_VICTIMS_FOLLOW = 15 * SECOND  # a guard can be back before the pods that it let in are reported
_NEXT_POD_AFTER = 5 * MINUTE  # an alert that names a mended pod misleads nobody, and pods are mended one by one
_NODES_IN_A_FIX = 20
_AFTER_THE_SILENCE = 2**53  # in place of the time of an update that must wait for that
# These keep the cursor within one record.
_PAGES_KEPT = 20_000
_UPDATES_KEPT = 2000


class Paging(Dispatcher):
    """Serves a pager that keeps an alert until it is resolved. Each incident is one alert.

    A pager takes only a few requests a second, so pages wait in a queue, and the worst goes first. An alert is
    sent again, which updates it and wakes nobody, when its words or its fix have gone out of date.
    """

    def __init__(self, paged: dict[str, int], update_at: dict[str, int]) -> None:
        super().__init__()
        self._paged = paged  # stored with the cursor, so it changes only once the pager has accepted
        self._asked = dict(paged)  # the rank of each alert that is live or queued
        self._queue: dict[str, Page] = {}  # at most one for each incident
        self._violations = Packed()  # all that are open
        self._open: dict[str, dict[str, tuple[int, bool]]] = {}  # by incident: the weight of each open one, by its id
        self._mended_nodes: dict[str, dict[tuple[str, str], Case]] = {}  # by incident, and then by rule and node
        self._update_at = update_at  # for each alert that has gone out of date; it is stored with the cursor too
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
        incident = violation.incident
        rank = RANK[violation.severity]
        opened = millis(violation.opened)
        last = self._last_opened.get(incident, opened)
        self._last_opened[incident] = max(last, opened)
        self._open.setdefault(incident, {})[violation.id] = weight(violation)
        self._empty_since.pop(incident, None)
        if self.muted(violation):
            return
        if rank > self._asked.get(incident, -1) or (not recalled and opened - last > FRESH_AFTER):
            self._asked[incident] = rank
            self._leads[incident] = violation
            self._queue[incident] = Page(incident, violation)
        elif rank == self._asked[incident] and incident not in self._leads:
            # The alert went out before a restart, and whether it had its author then is not known.
            self._leads[incident] = replace(violation, cause=violation.cause and NOBODY.sign(violation.cause))

    def _add_author(self, attributed: Violation) -> None:
        """Sends a live alert again if its cause has a new author. The pager updates the alert, and wakes nobody."""
        lead = self._leads.get(attributed.incident)
        cause = attributed.cause
        if lead and lead.cause and cause and cause.key == lead.cause.key and cause.author != lead.cause.author:
            self._leads[lead.incident] = replace(lead, cause=cause.about(lead.cause.differences))
            if lead.id not in self._violations and lead.incident in self._open and lead.incident not in self._queue:
                self._plan_update(lead.incident, 0)
            elif not self.muted(lead):
                self._queue[lead.incident] = Page(lead.incident, self._leads[lead.incident])

    def _note_end(self, resolved: Violation, now: int) -> None:
        incident = resolved.incident
        self._open[incident].pop(resolved.id, None)
        if resolved.subject.kind == "Node":
            self._mended_nodes.setdefault(incident, {})[resolved.rule, resolved.victim] = Case(resolved, resolved)
        if not self._open[incident]:
            del self._open[incident]
            self._empty_since[incident] = now

    def _plan_update(self, incident: str, due: int) -> None:
        if incident in self._asked and (incident in self._update_at or len(self._update_at) < _UPDATES_KEPT):
            self._update_at[incident] = min(due, self._update_at.get(incident, due))

    def _note_if_outdated(self, record: Violation, now: int) -> None:
        """Plans an update of the alert if its own violation has ended, or if a node has joined or left its fix."""
        lead = self._leads.get(record.incident)
        is_lead = lead is not None and lead.id == record.id
        of_node = record.subject.kind == "Node"
        if is_lead and record.state == "resolved":
            self._plan_update(record.incident, now + (_VICTIMS_FOLLOW if of_node else _NEXT_POD_AFTER))
        elif of_node and not is_lead and not self.muted(record):
            self._plan_update(record.incident, now + _VICTIMS_FOLLOW)

    def _heaviest(self, incident: str) -> Violation | None:
        """Returns the open violation that speaks for an incident. One that is silenced does not."""
        weights = self._open.get(incident, {})
        heaviest_first = map(self._violations.__getitem__, sorted(weights, key=weights.__getitem__, reverse=True))
        return next(filterfalse(self.muted, heaviest_first), None)

    def _queue_updates(self, now: int) -> None:
        for incident in [incident for incident, due in self._update_at.items() if due <= now]:
            if incident in self._queue:
                continue
            if incident not in self._open or incident not in self._asked:
                del self._update_at[incident]
            elif lead := self._heaviest(incident):
                self._asked[incident] = RANK[lead.severity]
                self._leads[incident] = lead
                self._queue[incident] = Page(incident, lead)
            else:
                self._update_at[incident] = _AFTER_THE_SILENCE

    def _as_things_are(self, page: Page) -> Page:
        """Gives a page that goes out now the words of what is still open, and the fix of the whole incident.

        A fault that has come and gone keeps its page if nothing as bad is left, since nobody has heard of it yet.
        """
        lead = page.lead
        if lead is None:
            return page
        if lead.id not in self._violations:
            heir = self._heaviest(page.id)
            if heir and RANK[heir.severity] >= RANK[lead.severity]:
                lead = self._leads[page.id] = heir
        if lead.id in self._violations:
            self._update_at.pop(page.id, None)
        nodes = [id_ for id_, (_, of_node) in self._open.get(page.id, {}).items() if of_node]
        cases = [Case(self._violations[id_]) for id_ in nodes[:_NODES_IN_A_FIX]]
        lines = fix_lines([*cases, *self._mended_nodes.get(page.id, {}).values(), Case(lead)])
        if len(nodes) > _NODES_IN_A_FIX:
            lines.append(f"# {len(nodes) - _NODES_IN_A_FIX:,} more nodes need mending. streamer status lists them.")
        return Page(page.id, replace(lead, remedy="\n".join(lines)))

    def take(self, items: Sequence[Item], now: int) -> Sequence[Page]:
        for _, record in violations_among(items):
            track_open(self._violations, [record])
            if record.state == "open":
                self._page(record)
                self._note_if_outdated(record, now)
            elif record.state == "attributed":
                self._add_author(record)
            elif record.incident in self._open:
                self._note_end(record, now)
                self._note_if_outdated(record, now)
        return ()

    def due(self, now: int, everything: bool = False) -> Sequence[Page]:
        """Gives one page at a time, so that a worse one that is read meanwhile can overtake the rest."""
        if self.silences:
            self._withdraw_muted_pages()
        self._queue_updates(now)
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
        return list(map(self._as_things_are, pages))

    def _queue_resolutions(self, now: int, everything: bool) -> None:
        for incident, since in list(self._empty_since.items()):
            if incident not in self._queue and (everything or now - since >= _VICTIMS_FOLLOW):
                del self._empty_since[incident]
                self._last_opened.pop(incident, None)
                self._leads.pop(incident, None)
                self._mended_nodes.pop(incident, None)
                self._update_at.pop(incident, None)
                if self._asked.pop(incident, None) is not None:
                    self._queue[incident] = Page(incident, None)

    def sent(self, what: Page, now: int) -> None:
        if what.lead is None:
            self._paged.pop(what.id, None)
        elif len(self._paged) < _PAGES_KEPT:
            self._paged[what.id] = RANK[what.lead.severity]

    def recall(self, still_open: Packed, untold: Iterable[Violation], now: int) -> None:
        self._violations = still_open
        self._open = {}
        self._empty_since = dict.fromkeys(self._asked, now)
        for violation in still_open.values():
            self._page(violation, recalled=True)
        for incident, due in self._update_at.items():
            if due == _AFTER_THE_SILENCE:
                self._update_at[incident] = now
        for violation in untold:
            lead = self._leads.get(violation.incident)
            if violation.subject.kind == "Node" and lead and violation.opened > lead.opened:
                self._plan_update(violation.incident, now)


def _urgency(page: Page) -> int:
    return RANK[page.lead.severity] if page.lead else -1
