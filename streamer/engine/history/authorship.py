"""Who made each change: the evidence as it comes in, and when to put it to the matcher."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Container, Iterable, Mapping

from streamer.engine.history.causes import History
from streamer.engine.history.matching import CLOCKS_DIFFER, Request, authors_among, match, version_number
from streamer.model.checkpoint import NOBODY, AuditMemory, Authors, Version
from streamer.model.departures import Going
from streamer.model.differences import Difference
from streamer.model.events import Change, Part, Sighting, Write
from streamer.model.objects import path
from streamer.model.times import GRACE, LONGEST_LAG, MINUTE, PATIENCE, SECOND, SETTLE, millis
from streamer.model.violations import Cause

KEPT_FOR = PATIENCE + 2 * MINUTE  # an audit event is taken for half an hour, and then waits a little for its rivals
_LOOK_BACK = 10 * SECOND  # new evidence can settle the author of a version this much older than itself
_SPARE_NAMES = 1000
_BLAMED_WITHIN = GRACE + 2 * SETTLE  # by then, a finding that a departure has led to is held or open


def _part(differences: Iterable[Difference]) -> Part:
    """Which writes can have made these differences. Both a node and its status can be written with new labels."""
    whats = {difference.what for difference in differences} - {"label", "update"}
    of_status = whats & {"ready", "kubelet", "allocatable"}
    if not whats or (of_status and of_status != whats):
        return "either"
    return "status" if of_status else "object"


def _version_of(cause: Cause, after: int, due: int, resource_version: str, listed: bool) -> Version:
    if cause.earliest:
        after = min(after, millis(cause.earliest))
    return Version(
        after=after,
        seen=millis(cause.time),
        due=due,
        verb=cause.verb,
        part=_part(cause.differences),
        resource_version=resource_version,
        cause=cause.key,
        late=cause.earliest is not None,
        listed=listed,
    )


def _known_only_by(cause: Cause, due: int) -> Version:
    """A version for a change of which nothing but the cause was kept, as of a pod's creation."""
    return _version_of(cause, millis(cause.time) - LONGEST_LAG, due, "", listed=cause.earliest is not None)


def _in_order(version: Version) -> tuple[int, int]:
    return version.seen, version_number(version.resource_version)


def _ripe_at(request: Request) -> int:
    """Returns when the write's change is in the log, and so is every other write that could be mistaken for it."""
    write = request.write
    # Its change comes soon after it ends. A write whose stamp lies far ahead is not waited for beyond a minute.
    change_is_in = min(max(request.completed + SETTLE, write.time), write.time + MINUTE)
    rivals_are_in = change_is_in + write.lateness
    return max(rivals_are_in, write.time + 1)


def _matched_at(request: Request) -> int:
    """Returns when to match a write. Late ones come by the thousand, so those of one second are matched together."""
    ripe = _ripe_at(request)
    if request.write.time - request.completed > MINUTE:
        return ripe + -ripe % SECOND
    return ripe


class Authorship:
    """Finds who made each change, from the last half hour of each object's versions and audit events.

    Each piece of evidence sets a time at which its object is matched again. That is when its rivals have had time to
    arrive, so a name is seldom given and then corrected; but later evidence does correct it. The detector, `changes`,
    `explain` and the pages each run an engine, and take their authors from here.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._versions: dict[str, list[Version]] = {}  # by object, oldest first
        self._requests: dict[str, dict[str, Request]] = {}  # by object, and then by key
        self._named: dict[str, Authors] = {}  # by the key of a cause
        self._names_kept = 0  # by the last clean-up
        # A heap of when to match which object, and the time that the new evidence is about.
        self.schedule: list[tuple[int, str, int]] = []
        self.listener: Callable[[str, Authors], None] | None = None  # hears of each author that is found or corrected
        self.keeps_everything = False  # for a reader that will bring more audit events afterwards

    # Evidence

    def add_change(self, cause: Cause, after: int, record: Change | None, listed: bool) -> None:
        """Notes a version that changed an object, so that its author is looked for.

        `cause` tells of all that the write changed, which was made `after` that time. A list gives no `record`.
        """
        version = _version_of(
            cause, after, millis(cause.time) + SETTLE, record.resource_version if record else "", listed
        )
        version.manager = record.manager if record else ""
        self._add(str(cause.object), version)

    def add_departure(self, going: Going, now: int) -> None:
        """Looks for the request that told a pod to go. Later ones change nothing, and so make no version here."""
        version = Version(
            after=min(going.after, going.earliest or going.after),
            seen=going.time,
            due=now + 1,
            verb="evict" if going.how == "evicted" else "delete",
            part="object",
            cause=going.request.key,
            late=going.earliest is not None,
            listed=going.listed,
            stamp=going.stamp,
        )
        self._add(str(going.pod), version)

    def add_sighting(self, sighting: Sighting, after: int, now: int) -> None:
        version = Version(
            after=after,
            seen=sighting.time,
            due=max(sighting.time + SETTLE, now + 1),
            verb="update",
            part=sighting.part,
            resource_version=sighting.resource_version,
            manager=sighting.manager,
        )
        self._add(path(sighting.kind, sighting.namespace, sighting.name), version)

    def follow(self, cause: Cause, now: int) -> None:
        """Makes sure that the author of a change is looked for, although the engine did not report that change here."""
        obj = str(cause.object)
        key = cause.key
        if key not in self._named and not any(each.cause == key for each in reversed(self._versions.get(obj, ()))):
            self._add(obj, _known_only_by(cause, max(millis(cause.time) + SETTLE, now + 1)))

    def _add(self, obj: str, version: Version) -> None:
        insort(self._versions.setdefault(obj, []), version, key=_in_order)
        heapq.heappush(self.schedule, (version.due, obj, version.seen))

    def add_write(self, write: Write) -> None:
        obj = path(write.kind, write.namespace, write.name)
        request = Request.of(write)
        requests = self._requests.setdefault(obj, {})
        if request.key in requests:  # a watcher that restarts reads the end of an audit file again
            return
        requests[request.key] = request
        heapq.heappush(self.schedule, (_matched_at(request), obj, request.received - CLOCKS_DIFFER))

    # Answers

    def sign(self, cause: Cause) -> Cause:
        """The cause, with its author if one has been found."""
        found = self._named.get(cause.key)
        return found.sign(cause) if found else cause

    def match_next(self, unripe_after: int | None = None) -> tuple[str, dict[str, Authors]]:
        """Matches the next object on the schedule. Returns it, and by cause the authors that are new or corrected.

        Evidence that would still be waiting for its rivals at `unripe_after` gives only a candidate.
        """
        now, obj, since = heapq.heappop(self.schedule)
        while self.schedule and self.schedule[0][:2] == (now, obj):  # the first reaches furthest back
            heapq.heappop(self.schedule)
        requests = self._requests.get(obj)
        news = dict[str, Authors]()
        if not requests:
            return obj, news
        if obj.startswith("Pod/") and (creation := self._history.creation_of_pod(obj)):
            self.follow(creation, now)
        versions = self._versions.get(obj, [])
        matched = bisect_left(versions, since - _LOOK_BACK, key=lambda version: version.seen)
        for version, possible in zip(versions[matched:], match(versions, requests.values(), matched), strict=True):
            version.possible = tuple(request.key for request in possible)
            known = self._named.get(version.cause)
            ripe_at = max(version.seen + SETTLE, min(map(_ripe_at, possible), default=0))
            if not version.cause or (known is None and ripe_at > now):
                continue
            found = authors_among(version, possible)
            if found.actor and unripe_after is not None and ripe_at > unripe_after:
                found = Authors(None, None, (found.actor,))
            if found != (known or NOBODY):
                self._named[version.cause] = news[version.cause] = found
                if self.listener:
                    self.listener(version.cause, found)
        return obj, news

    def decide_until(self, time: int) -> None:
        while self.schedule and self.schedule[0][0] <= time:
            self.match_next()

    def conclude(self, now: int) -> None:
        """At the end of a reading, decides all that is left with the evidence that there is."""
        while self.schedule:
            self.match_next(unripe_after=now)

    def reconsider(self, causes: Iterable[Cause], more: Mapping[str, Iterable[Write]]) -> dict[str, Authors]:
        """The authors of these changes, given more audit events by object. This changes nothing here."""
        by_object: dict[str, dict[str, Cause]] = {}
        for cause in causes:
            by_object.setdefault(str(cause.object), {})[cause.key] = cause
        found = {}
        for obj, wanted in by_object.items():
            versions = list(self._versions.get(obj, ()))
            older = wanted.keys() - {version.cause for version in versions}
            versions = sorted([*versions, *(_known_only_by(wanted[key], 0) for key in sorted(older))], key=_in_order)
            requests = [*map(Request.of, more.get(obj, ())), *self._requests.get(obj, {}).values()]
            for version, possible in zip(versions, match(versions, requests), strict=True):
                if version.cause in older and possible:
                    found[version.cause] = _beside_stored(authors_among(version, possible), wanted[version.cause])
                elif version.cause in wanted and version.cause not in older:
                    found[version.cause] = authors_among(version, possible)
        return found

    # Forgetting and remembering

    def expire(self, now: int, held: Callable[[], Iterable[Cause]], awaited: Container[str]) -> None:
        """Forgets old evidence.

        `held` gives the causes of the findings that are yet to open. `awaited` has the objects of those of open ones.
        """
        if self.keeps_everything:
            return
        if self.listener is None:
            self._forget_departures(now, held, awaited)
        oldest = now - KEPT_FOR
        for obj, versions in list(self._versions.items()):
            if versions[0].seen < oldest:
                self._versions[obj] = [version for version in versions if version.seen >= oldest]
                if not self._versions[obj]:
                    del self._versions[obj]
        for obj, requests in list(self._requests.items()):
            if next(iter(requests.values())).write.time < oldest:
                self._requests[obj] = {key: each for key, each in requests.items() if each.write.time >= oldest}
                if not self._requests[obj]:
                    del self._requests[obj]
        if len(self._named) > 2 * self._names_kept + _SPARE_NAMES:
            self._forget_names(held())

    def _forget_departures(self, now: int, held: Callable[[], Iterable[Cause]], awaited: Container[str]) -> None:
        """Forgets the departures that no finding can blame any more, since pods go by the thousand."""
        old = [
            obj
            for obj, versions in self._versions.items()
            if obj.startswith("Pod/") and versions[-1].verb != "create" and versions[-1].seen < now - _BLAMED_WITHIN
        ]
        if not old:
            return
        in_use = {str(going.pod) for goings in self._history.memory.departures.values() for going in goings}
        in_use.update(str(cause.object) for cause in held())
        for obj in old:
            if obj not in in_use and obj not in awaited:
                del self._versions[obj]

    def _forget_names(self, held: Iterable[Cause]) -> None:
        """Keeps the authors of only those changes that a violation could yet name."""
        if self._named:
            in_use = {version.cause for versions in self._versions.values() for version in versions}
            for causes in (self._history.causes(), self._history.creations_of_pods(), held):
                in_use.update(cause.key for cause in causes if cause.key in self._named)
            self._named = {key: found for key, found in self._named.items() if key in in_use}
        self._names_kept = len(self._named)

    def memory(self, held: Iterable[Cause]) -> AuditMemory:
        self._forget_names(held)
        writes = [request.write for requests in self._requests.values() for request in requests.values()]
        return AuditMemory(writes=writes, named=self._named, versions=self._versions)

    def restore(self, memory: AuditMemory, now: int) -> None:
        self._named = memory.named
        self._versions = memory.versions
        for write in memory.writes:
            self.add_write(write)
        self.schedule += [(each.due, obj, each.seen) for obj, versions in self._versions.items() for each in versions]
        self.schedule[:] = sorted(entry for entry in self.schedule if entry[0] > now)


def _beside_stored(found: Authors, cause: Cause) -> Authors:
    """Adds the candidates that a stored cause names. Audit files may be incomplete, so they rule nobody out."""
    new, stored = ({*filter(None, [each.actor]), *each.candidates} for each in (found, cause))
    return found if stored <= new else Authors(None, None, tuple(sorted(stored | new)[:10]))
