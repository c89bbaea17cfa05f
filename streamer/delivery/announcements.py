"""An incident as one channel has heard of it. Counts and a few samples, so its size does not follow the incident's."""

from collections.abc import Collection

from msgspec import Struct, field
from msgspec.structs import replace

from streamer.model.incidents import safe_order, weight
from streamer.model.text import count, shorten
from streamer.model.violations import RANK, UNWATCHED, Cause, Severity, Violation
from streamer.sinks.api import Links
from streamer.sinks.chat import ICONS, Message

_SAMPLES = 6
_LISTED = 10
_ROOM_FOR_FIXES = 2500  # characters


class Headline(Struct):
    """Enough of an open violation for it to speak for its incident, once the first has been mended."""

    rule: str
    severity: Severity
    problem: str
    message: str
    of_node: bool


class Announcement(Struct):
    """One incident in one channel: its counts, a few open violations as samples, and the news that is still to go out.

    A message takes its words and its fix from the samples, so it never tells of what has been mended.
    """

    lead: Violation
    cause: Cause | None
    opened: int = 0
    resolved: int = 0
    repeats: int = 0
    victims: list[str] = field(default_factory=list)
    fixes: dict[str, str] = field(default_factory=dict)  # of a few that are still open, by id
    headlines: dict[str, Headline] = field(default_factory=dict)  # of the same
    # What the channel has not heard yet.
    announced: bool = False
    new_victims: list[str] = field(default_factory=list)
    new_opened: int = 0
    new_resolved: int = 0
    new_author: bool = False
    # When it may hear it.
    due: int | None = None
    last_record: int = 0
    last_told: int = 0
    times_told: int = 0
    thread: str = ""
    owns_thread: bool = False
    shown_resolved: bool = False
    authors: list[str] = field(default_factory=list)  # of any of its changes
    named: dict[str, str] = field(default_factory=dict)  # the author of a few of its changes, by the cause's key
    corrections: list[str] = field(default_factory=list)  # that the channel has not heard yet

    @classmethod
    def of(cls, violation: Violation) -> "Announcement":
        return cls(replace(violation, message=shorten(violation.message, 1500), remedy=""), violation.cause)

    @property
    def still_open(self) -> int:
        return max(self.opened - self.resolved, 0)

    @property
    def told_as_over(self) -> bool:
        """Whether the last that the channel heard of it was the all-clear."""
        return self.announced and not (self.still_open or self.new_opened or self.new_resolved)

    @property
    def severity(self) -> Severity | None:
        """A fault that came and went before anyone could be told is still an alarm, not an all-clear."""
        untold = not self.announced or (self.repeats and self.new_opened)
        return self.lead.severity if self.still_open or untold else None

    def add(self, record: Violation) -> bool:
        """Takes a record of the incident. Returns whether the channel should hear of it."""
        if record.cause and self.cause:
            self._note_author(record.cause, self.cause, record.state == "attributed")
        if record.state == "attributed":
            return self.new_author
        if record.state == "resolved":
            self.resolved = min(self.resolved + 1, self.opened)
            self.new_resolved = self.new_resolved + 1
            self._mended(record)
            return True
        cause = record.cause
        if cause and self.cause and cause.object == self.cause.object and cause.order > self.cause.order:
            self.cause = cause
            self.repeats = self.repeats + 1
        if weight(record) > weight(self.lead):
            self.lead = Announcement.of(record).lead
        self.opened = self.opened + 1
        self.new_opened = self.new_opened + 1
        for samples in (self.victims, self.new_victims):
            if len(samples) < _SAMPLES and (victim := shorten(record.victim, 150)) not in samples:
                samples.append(victim)
        self.keep_sample(record)
        return True

    def _is_of_node(self, id_: str) -> bool:
        return id_ in self.headlines and self.headlines[id_].of_node

    def keep_sample(self, record: Violation, repairs_made: Collection[str] = ()) -> None:
        """Keeps the words and the fix of a few open violations. A node's take the place of a pod's."""
        if record.id in self.fixes:
            return
        of_node = record.subject.kind == "Node"

        def has_room() -> bool:
            size = sum(map(len, self.fixes.values())) + len(record.remedy)
            return len(self.fixes) < _SAMPLES and size < _ROOM_FOR_FIXES

        for id_ in [id_ for id_ in self.fixes if of_node and not self._is_of_node(id_)]:
            if not has_room():
                self.forget(id_)
        if has_room():
            self.fixes[record.id] = record.remedy if of_node else _without(record.remedy, repairs_made)
            problem = shorten(record.problem, 150)
            message = shorten(record.message, 300)
            self.headlines[record.id] = Headline(record.rule, record.severity, problem, message, of_node)

    def lacks_samples_after(self, resolved: Violation) -> bool:
        """Whether some violation is open that has no sample, and may be the one that the next message must tell of."""
        if self.still_open <= len(self.fixes):
            return False
        if resolved.subject.kind == "Node":
            return not any(map(self._is_of_node, self.fixes))
        return not self.fixes

    def forget(self, id_: str) -> None:
        self.fixes.pop(id_, None)
        self.headlines.pop(id_, None)

    def _mended(self, record: Violation) -> None:
        """Forgets a violation. The repair of a node is taken out of the pods' fixes too, which repeat it."""
        self.forget(record.id)
        if record.subject.kind == "Node":
            for id_, remedy in self.fixes.items():
                if not self._is_of_node(id_):
                    self.fixes[id_] = _without(remedy, record.remedy.splitlines())

    @property
    def headline(self) -> Headline:
        """The words of its worst violation that is still open or, once all is over, of its worst one."""
        lead = self.lead
        own = Headline(lead.rule, lead.severity, lead.problem, lead.message, lead.subject.kind == "Node")
        if lead.id in self.fixes or not (self.resolved and self.headlines):
            return own
        return max(self.headlines.values(), key=lambda each: (RANK[each.severity], each.of_node))

    def _note_author(self, cause: Cause, shown: Cause, revised: bool) -> None:
        """Notes the author of one of the incident's changes, and whether the channel must hear of that.

        `shown` is the change that the first message tells of. `revised` says that this may replace an earlier name.
        """
        is_shown = cause.key == shown.key
        before = shown.author if is_shown else self.named.get(cause.key, "")
        if before and (before == cause.author or not revised):
            return
        if before:
            self.named.pop(cause.key, None)
            if before in self.authors and before not in self.named.values():
                self.authors.remove(before)
            if self.announced:
                self.corrections = [*self.corrections[-2:], _correction(cause, before)]
        if is_shown and (before or cause.author):
            self.cause = cause
        if cause.author and (is_shown or len(self.named) < 2 * _SAMPLES):
            self.named[cause.key] = cause.author
        is_new = bool(cause.author) and cause.author not in self.authors and len(self.authors) < _SAMPLES
        if is_new:
            self.authors.append(cause.author)
        if before or (cause.author and is_shown) or (is_new and cause.author != shown.author):
            self.new_author = True

    def status(self) -> str:
        again = f" It has happened {self.repeats + 1} times." if self.repeats else ""
        return (
            f"{self.still_open:,} of {count(self.opened, 'violation')} still open."
            if self.still_open
            else "All resolved."
        ) + again

    def fix(self, links: Links) -> str:
        of_nodes = [remedy for id_, remedy in self.fixes.items() if self._is_of_node(id_)]
        others = [remedy for id_, remedy in self.fixes.items() if not self._is_of_node(id_)]
        lines = safe_order(of_nodes, others, ())
        more = self.still_open - len(self.fixes)
        return "\n".join(
            [*lines, *([f"# For the other {more:,}, see: {links.status(self.lead.cluster)}"] if more > 0 else [])]
        )

    def _other_authors(self) -> str:
        others = [author for author in self.authors if self.cause and author != self.cause.author]
        return f"(Other changes behind it were made by {', '.join(others)}.)" if others else ""

    def first_message(self, links: Links) -> Message:
        lead = self.lead
        headline = self.headline
        parts = [("", headline.message)]
        if self.cause:
            parts.append(("Cause", " ".join(filter(None, [str(self.cause), self._other_authors()]))))
        if self.opened > 1:
            parts.append(("It hit", _listing(self.victims, self.opened)))
        parts.append(("Now", self.status()))
        severity = None if self.announced and not self.still_open else lead.severity
        title = f"{lead.cluster}: {'' if severity else 'resolved: '}{headline.problem}"
        story = "" if lead.rule == UNWATCHED or links.external_url else f" · the whole story: {links.explain(lead)}"
        footer = f"{headline.severity} · {headline.rule}{story}"
        return Message(severity, title, parts, self.fix(links), footer, _links([self], links))

    def news(self) -> str:
        items = []
        if self.new_opened:
            items.append(f"It also hit {_listing(self.new_victims, self.new_opened)}.")
        items += self.corrections
        if self.new_author and self.cause and self.cause.author and not self.corrections:
            items.append(f"The change was made by {self.cause.author}.")
        if self.new_author and self._other_authors():
            items.append(self._other_authors())
        if self.new_resolved and self.still_open:
            items.append(f"{self.new_resolved:,} resolved.")
        return " ".join([*items, self.status()])


def _without(remedy: str, done: Collection[str]) -> str:
    return "\n".join(safe_order((), [remedy], done))


def _correction(cause: Cause, before: str) -> str:
    now = f"It was made by {cause.author}" if cause.author else "Its author is not known"
    return shorten(f'Correction: "{shorten(cause.summary, 150)}" was put down to {before}. {now}.', 500)


def _links(incidents: list[Announcement], links: Links) -> dict[str, str]:
    lead = incidents[0].lead
    found = {"The whole story": links.incident(lead.incident), "Runbook": lead.runbook_url}
    found = found if len(incidents) == 1 else {"All of them": links.cluster(lead.cluster)}
    return {title: url for title, url in found.items() if url}


def _listing(samples: list[str], total: int) -> str:
    return ", ".join(samples) + (f" and {total - len(samples):,} more" if total > len(samples) else "")


def _worst_first(incidents: list[Announcement]) -> list[Announcement]:
    return sorted(
        incidents, key=lambda incident: (not incident.severity, -RANK[incident.lead.severity], -incident.opened)
    )


def _rest(incidents: list[Announcement]) -> list[tuple[str, str]]:
    return [("", f"And {len(incidents) - _LISTED:,} more.")] if len(incidents) > _LISTED else []


def overview(incidents: list[Announcement], links: Links) -> Message:
    """Many new incidents at once, as on a first start."""
    ordered = _worst_first(incidents)
    parts = [
        (
            f"{ICONS[incident.severity]} {incident.headline.problem}",
            incident.status() + (f" Cause: {incident.cause}" if incident.cause else ""),
        )
        for incident in ordered[:_LISTED]
    ]
    title = (
        f"{ordered[0].lead.cluster}: {count(len(ordered), 'problem')}, "
        f"{count(sum(i.opened for i in ordered), 'violation')}"
    )
    footer = f"The fix is for the first. All of them: {links.status(ordered[0].lead.cluster)}"
    return Message(
        ordered[0].lead.severity, title, parts + _rest(ordered), ordered[0].fix(links), footer, _links(ordered, links)
    )


def follow_up(incidents: list[Announcement], links: Links) -> Message:
    ordered = _worst_first(incidents)
    first = ordered[0]
    what = first.headline.problem if len(ordered) == 1 else count(len(ordered), "incident")
    state = "update" if first.still_open else "again" if first.severity else "resolved"
    title = f"{first.lead.cluster}: {state}: {what}"
    parts = [(incident.headline.problem if len(ordered) > 1 else "", incident.news()) for incident in ordered[:_LISTED]]
    return Message(
        first.severity,
        title,
        parts + _rest(ordered),
        first.fix(links) if first.still_open and (first.new_opened or first.new_resolved) else "",
        "",
        _links(ordered, links),
    )
