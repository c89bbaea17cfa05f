"""Decides which violations are one incident. Everything else reads the `incident` id that this gives them."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from streamer.model.checkpoint import RecentIncident
from streamer.model.incidents import FRESH_AFTER
from streamer.model.times import millis
from streamer.model.violations import Cause, Violation, stable_id


def action_of(rule: str, group: tuple[str, ...], cause: Cause | None) -> str:
    """Names what was done, but not when or to which node. So a flap is one action, and so is a command on a pool.

    Pods and nodes come by the hundred, and the coming of each is no action of its own. Their violations, like those
    with no cause, go by their rule and by what they share.
    """
    if cause is None or cause.object.kind == "Pod" or (cause.object.kind, cause.verb) == ("Node", "create"):
        return stable_id(rule, *group)
    target = "any node" if cause.object.kind == "Node" else cause.object
    # Only a taint is known by its old value too: removing `dedicated=gpu` is not removing `dedicated=pci`.
    done = sorted(
        repr((each.what, each.key, each.old if each.what == "taint" else None, each.new)) for each in cause.differences
    )
    return stable_id(target, *done)


def _action(violation: Violation) -> str:
    return action_of(violation.rule, violation.group, violation.cause)


class IncidentTracker:
    """Remembers the latest incident of each action.

    A violation joins that incident while any of it is open, and for half an hour after. Later, it begins a new one.
    """

    def __init__(self, recent: dict[str, RecentIncident] | None = None) -> None:
        self.recent = recent or {}  # by action
        self._open = Counter[str]()  # by incident

    def opened(self, violation: Violation) -> Violation:
        """Returns the violation with the id of its incident."""
        action, now = _action(violation), millis(violation.opened)
        incident = self.recent.get(action)
        if incident is None or self._is_over(incident, now):
            incident = self.recent[action] = RecentIncident(stable_id(violation.cluster, action, now), now)
        incident.last = now
        self._open[incident.id] += 1
        return replace(violation, incident=incident.id)

    def resolved(self, violation: Violation) -> None:
        self._open[violation.incident] -= 1
        if self._open[violation.incident] <= 0:
            del self._open[violation.incident]
        incident = self.recent.get(_action(violation))
        if incident is not None and incident.id == violation.incident:
            incident.last = millis(violation.time)

    def rename(self, violation: Violation, announced_as: str) -> None:
        """Lets later violations of the same action join the incident that an earlier release announced."""
        self.recent[_action(violation)] = RecentIncident(announced_as, millis(violation.opened))

    def recount(self, still_open: Iterable[Violation]) -> None:
        """Starts again from the violations that are open, after a restart."""
        self._open = Counter()
        for violation in still_open:
            if not self._open[violation.incident] and _action(violation) not in self.recent:
                self.rename(violation, violation.incident)
            self._open[violation.incident] += 1

    def expire(self, now: int) -> None:
        self.recent = {action: each for action, each in self.recent.items() if not self._is_over(each, now)}

    def _is_over(self, incident: RecentIncident, now: int) -> bool:
        return incident.id not in self._open and now - incident.last > FRESH_AFTER
