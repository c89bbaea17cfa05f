"""An alert never waits for its author. These are the violations that may yet get one, or have theirs corrected."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from streamer.engine.history.authorship import KEPT_FOR, Authorship
from streamer.model.checkpoint import Authors
from streamer.model.times import PATIENCE, iso, millis
from streamer.model.violations import Violation


class Attributions:
    """Holds each violation, open or resolved, whose cause is recent enough for an audit event still to come."""

    def __init__(self, authorship: Authorship) -> None:
        self._authorship = authorship
        self.waiting: dict[str, list[Violation]] = {}  # by the object of the cause, oldest first

    def opened(self, violation: Violation, now: int) -> Violation:
        """Returns a violation that is opening, with its author if that is known already."""
        if violation.cause is None:
            return violation
        cause = self._authorship.sign(violation.cause)
        if cause is not violation.cause:
            violation = replace(violation, cause=cause)
        if now - millis(cause.time) < PATIENCE:
            self._authorship.follow(cause, now)
            self.waiting.setdefault(str(cause.object), []).append(violation)
        return violation

    def revise(self, obj: str, news: Mapping[str, Authors], now: int) -> Iterator[Violation]:
        """Yields an `attributed` record for each violation whose cause has new authors. `news` are by cause."""
        waiting = self.waiting.get(obj, [])
        for index, violation in enumerate(waiting):
            assert violation.cause
            found = news.get(violation.cause.key)
            if found and (cause := found.sign(violation.cause)) != violation.cause:
                waiting[index] = replace(violation, cause=cause, revision=violation.revision + 1)
                yield replace(waiting[index], state="attributed", time=iso(now))

    def restore(self, waiting: dict[str, list[Violation]], now: int) -> None:
        self.waiting = waiting
        # A checkpoint of an earlier release has no versions.
        for cause in {violation.cause for violations in waiting.values() for violation in violations}:
            if cause and now - millis(cause.time) < PATIENCE:
                self._authorship.follow(cause, now)

    def adopt(self, announced: Mapping[str, Violation], unannounced: set[str]) -> None:
        """Goes on from each violation as it was announced, and forgets those that never were."""
        for obj, violations in list(self.waiting.items()):
            kept = (announced.get(each.id, each) for each in violations if each.id not in unannounced)
            self.waiting[obj] = [violation for violation in kept if violation.cause]
            if not self.waiting[obj]:
                del self.waiting[obj]

    def expire(self, now: int) -> None:
        oldest = iso(max(now - KEPT_FOR, 0))
        for obj, violations in list(self.waiting.items()):
            if violations[-1].time < oldest:
                del self.waiting[obj]
            elif violations[0].time < oldest:
                self.waiting[obj] = [violation for violation in violations if violation.time >= oldest]
