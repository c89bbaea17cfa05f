"""Decides when chat hears what: one message per incident, the rest as digests, and never a flood."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from streamer.delivery.announcements import Announcement, follow_up, overview
from streamer.model.incidents import FRESH_AFTER
from streamer.model.times import MINUTE, SECOND
from streamer.model.violations import RANK, Severity, Violation
from streamer.sinks.api import NO_LINKS, Links
from streamer.sinks.chat import Message

GATHER = 1500  # the first victims follow their cause by milliseconds
FOLLOW_UP = 20 * SECOND  # doubles with each one
_FOLLOW_UP_CEILING = 10 * MINUTE
# The budget of messages in the channel itself.
_BURST = 5
_REFILL = 30 * SECOND
_SEPARATELY = 3
# 80 keep the stored form well below the size of one Kafka record. Lesser problems leave room for worse ones.
_MAX_INCIDENTS: dict[Severity, int] = {"info": 40, "warning": 60, "critical": 80}


# Incidents that find no room are folded into one announcement for each severity. These are its keys in the cursor.
_OTHERS: dict[Severity, str] = {
    "info": "Other info problems",
    "warning": "Other warning problems",
    "critical": "Other critical problems",
}
_MAX_FOLDED = 5000


def _schedule(incident: Announcement, now: int) -> None:
    incident.last_record = now
    if incident.due is None:
        pause = min(FOLLOW_UP << min(incident.times_told - 1, 10), _FOLLOW_UP_CEILING) if incident.announced else 0
        incident.due = max(now + GATHER, incident.last_told + pause)


class Digest(Struct):
    """What one channel has heard of each incident, and what it has yet to hear.

    Each open violation is counted in exactly one announcement: that of its incident or, if there was no room for that,
    the one for "other problems" of its severity. The digest is stored with the sink's cursor, so news that has been
    read but not yet posted survives a restart.
    """

    incidents: dict[str, Announcement] = field(default_factory=dict)
    spent_until: int = 0  # the channel's budget is whole again at this time
    # For each severity, how many open violations of each incident are counted among the "other problems".
    folded: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def has_lost_track(self) -> bool:
        """Whether some of the "other problems" belong to incidents that it cannot name: too many, or from 7f4b589."""
        return any(
            key in self.incidents and self.incidents[key].still_open > sum(self.folded.get(severity, {}).values())
            for severity, key in _OTHERS.items()
        )

    def add(self, record: Violation, now: int) -> None:
        key = record.incident
        if key not in self.incidents and record.state == "open":
            if self._make_room(_MAX_INCIDENTS[record.severity], now) and not self.has_lost_track:
                self.incidents[key] = self._unfold(record)
            else:
                key = _OTHERS[record.severity]
                self._fold(record, 1)
                record = replace(record, problem=f"Other {record.severity} problems", cause=None)
                self.incidents.setdefault(key, Announcement.of(record))
        elif key not in self.incidents and record.state == "resolved":
            if key not in self.folded.get(record.severity, ()) and not self.has_lost_track:
                return  # the channel never heard of its opening
            key = _OTHERS[record.severity]
            self._fold(record, -1)
        incident = self.incidents.get(key)
        if incident is None:
            return
        if record.state == "open" and incident.announced and now - incident.last_record > FRESH_AFTER:
            fresh = replace(Announcement.of(record), fixes=incident.fixes, headlines=incident.headlines)
            incident = self.incidents[key] = replace(fresh, opened=incident.still_open)
        elif record.state == "open" and record.severity == "critical" and incident.told_as_over:
            # Each all-clear still waits longer than the last, which bounds the messages about a flap.
            again = replace(Announcement.of(record), times_told=incident.times_told, repeats=incident.repeats + 1)
            incident = self.incidents[key] = again
        if record.state == "open" and RANK[record.severity] > RANK[incident.lead.severity]:
            incident.due = min(incident.due or now + GATHER, now + GATHER)
        if incident.add(record):
            _schedule(incident, now)

    def _fold(self, violation: Violation, step: int) -> None:
        counts = self.folded.setdefault(violation.severity, {})
        number = counts.pop(violation.incident, 0) + step
        if number > 0 and sum(map(len, self.folded.values())) < _MAX_FOLDED:
            counts[violation.incident] = number

    def _unfold(self, violation: Violation) -> Announcement:
        """Gives an incident its own announcement, and moves there those of its violations that were folded."""
        own = Announcement.of(violation)
        for severity, key in _OTHERS.items():
            number = self.folded.get(severity, {}).pop(violation.incident, 0)
            own.opened += number
            if number and key in self.incidents:
                self.incidents[key].opened -= number
                if not self.incidents[key].opened:
                    del self.incidents[key]
        return own

    def recount(self, still_open: Iterable[Violation], unmuted: Iterable[Violation], now: int) -> None:
        """A silence hides openings and resolutions alike, so after one only the open violations tell the counts.

        `unmuted` come newest first.
        """
        totals = Counter[str]()
        ids = set()
        was_folded = self.folded
        lost_track = self.has_lost_track
        self.folded = {}
        for violation in still_open:
            totals[violation.incident] += 1
            among_others = lost_track or violation.incident in was_folded.get(violation.severity, ())
            if among_others and violation.incident not in self.incidents:
                totals[_OTHERS[violation.severity]] += 1
                self._fold(violation, 1)
            ids.add(violation.id)
        for key, incident in self.incidents.items():
            # The counts alone would hide one that resolved behind another that opened.
            gone = max(incident.still_open - totals[key], min(len(incident.fixes.keys() - ids), incident.still_open))
            if gone > 0:
                incident.resolved = incident.resolved + gone
                incident.new_resolved = incident.new_resolved + gone
                for id_ in incident.fixes.keys() - ids:
                    incident.forget(id_)
                _schedule(incident, now)
        for violation in unmuted:
            key = violation.incident
            if key in self.folded.get(violation.severity, ()):
                key = _OTHERS[violation.severity]
            known = self.incidents.get(key)
            if known and known.still_open >= totals[key]:
                _schedule(known, now)
            elif known and key != violation.incident:
                self._fold(violation, -1)  # `add` counts it again
                self.add(violation, now)
            else:
                self.add(violation, now)

    def _make_room(self, limit: int, now: int) -> bool:
        """Forgets incidents that are over and told. Returns whether there are then fewer than `limit`."""
        over = sorted((i.last_record, key) for key, i in self.incidents.items() if i.due is None and not i.still_open)
        for last_record, key in over:
            if now - last_record > FRESH_AFTER or len(self.incidents) >= limit:
                del self.incidents[key]
        return len(self.incidents) < limit

    def due(
        self, now: int, everything: bool = False, links: Links = NO_LINKS, muted: Collection[str] = ()
    ) -> list[Message]:
        waiting = {key: each for key, each in self.incidents.items() if each.due is not None and key not in muted}
        ripe = {key for key, incident in waiting.items() if everything or (incident.due or 0) <= now}
        budget = _BURST if everything else _BURST - max(self.spent_until - now + _REFILL - 1, 0) // _REFILL
        messages: list[Message] = []

        def tell(message: Message, keys: list[str], reply_to: str = "", replaces: str = "") -> None:
            message.incidents = keys
            message.reply_to = reply_to
            message.replaces = replaces
            messages.append(message)

        # What is nearly due goes along with what is.
        new = [key for key, incident in waiting.items() if not incident.announced]
        if ripe.intersection(new) and budget > 0:
            if len(new) > min(_SEPARATELY, budget):
                tell(overview([waiting[key] for key in new], links), new)
            else:
                for key in new:
                    tell(waiting[key].first_message(links), [key])
        for thread in sorted({waiting[key].thread for key in ripe if waiting[key].announced}):
            # Two are kept back for new alarms.
            if thread or budget - len(messages) > 2:
                keys = [key for key, incident in waiting.items() if incident.announced and incident.thread == thread]
                first = waiting[keys[0]]
                outdated = first.new_author or first.new_resolved or first.shown_resolved != (not first.still_open)
                if first.owns_thread and outdated:
                    tell(first.first_message(links), keys, replaces=thread)
                tell(follow_up([waiting[key] for key in keys], links), keys, reply_to=thread)
        return messages

    def told(self, message: Message, now: int) -> None:
        if not message.reply_to and not message.replaces:
            self.spent_until = max(self.spent_until, now) + _REFILL
        for incident in (self.incidents[key] for key in message.incidents):
            if message.replaces:
                incident.shown_resolved = not incident.still_open
                continue
            if not incident.announced:
                incident.thread = message.thread
                incident.owns_thread = bool(message.thread) and len(message.incidents) == 1
            incident.announced = True
            incident.due = None
            incident.last_told = now
            incident.times_told += 1
            incident.corrections = []
            incident.new_victims = []
            incident.new_opened = 0
            incident.new_resolved = 0
            incident.new_author = False
