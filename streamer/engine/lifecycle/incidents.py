"""Decides which violations are one incident. Everything else reads the `incident` id that this gives them."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from streamer.model.checkpoint import RecentIncident
from streamer.model.incidents import FRESH_AFTER
from streamer.model.times import MINUTE, millis
from streamer.model.violations import SHARED_FAULT, Cause, Finding, Violation, stable_id

_ONE_COMMAND = 2 * MINUTE


def action_of(rule: str, finding: Finding | Violation, cause: Cause | None) -> str:
    """Names what was done, but not when or to which node. So a flap is one action, and so is a command on a pool.

    Pods and nodes come by the hundred, and the coming of each is no action of its own. Their violations, like those
    with no cause, go by their rule and by what they share.
    """
    if finding.case == SHARED_FAULT:
        return stable_id(SHARED_FAULT, *finding.group)
    if cause is None or cause.object.kind == "Pod" or (cause.object.kind, cause.verb) == ("Node", "create"):
        return stable_id(rule, *finding.group)
    target = "any node" if cause.object.kind == "Node" else cause.object
    # Only a taint is known by its old value too: removing `dedicated=gpu` is not removing `dedicated=pci`.
    done = sorted(
        repr((each.what, each.key, each.old if each.what == "taint" else None, each.new)) for each in cause.differences
    )
    return stable_id(target, *done)


def _names(violation: Violation) -> tuple[str, str]:
    """Names the action alone, and together with the node at which it began, if there is one."""
    action = action_of(violation.rule, violation, violation.cause)
    return action, stable_id(action, violation.origin) if violation.origin else action


class IncidentTracker:
    """Remembers the latest incident of each action, and of that action at each node.

    A taint that flaps on one node stays one incident while any of that is open, and for half an hour after. The same
    change to another node joins only while the incident is open, since after the all-clear it is news. If it is
    critical, it must also follow the last such change within two minutes, as the steps of one command do.
    """

    def __init__(self, recent: dict[str, RecentIncident] | None = None) -> None:
        self.recent = recent or {}  # by action, and by action at a node
        self._open = Counter[str]()  # by incident

    def opened(self, violation: Violation) -> Violation:
        """Returns the violation with the id of its incident."""
        now = millis(violation.opened)
        changed = millis(violation.cause.time) if violation.cause else 0
        action, here = _names(violation)
        incident = self.recent.get(here)
        if incident is None or self._is_over(incident, now):
            incident = self.recent.get(action)
            if incident is None or not self._spreads_to(incident, violation, changed):
                incident = RecentIncident(stable_id(violation.cluster, action, now), now)
        self.recent[here] = RecentIncident(incident.id, now, changed)
        self.recent[action] = RecentIncident(incident.id, now, max(changed, incident.changed))
        self._open[incident.id] += 1
        return replace(violation, incident=incident.id)

    def _spreads_to(self, incident: RecentIncident, violation: Violation, changed: int) -> bool:
        """Whether an incident takes in the same action at a node that it has not touched so far."""
        cause = violation.cause
        of_a_node = cause is not None and cause.object.kind == "Node"
        if incident.id not in self._open:
            # The holds of a command that was undone at once end one after the other.
            return millis(violation.since) <= incident.last
        return not (of_a_node and violation.severity == "critical") or abs(changed - incident.changed) <= _ONE_COMMAND

    def resolved(self, violation: Violation) -> None:
        self._open[violation.incident] -= 1
        if self._open[violation.incident] <= 0:
            del self._open[violation.incident]
        for key in _names(violation):
            incident = self.recent.get(key)
            if incident is not None and incident.id == violation.incident:
                incident.last = millis(violation.time)

    def join_announced(self, violation: Violation, announced_as: str) -> None:
        """Lets later violations of the same action join the incident under which this one was announced."""
        changed = millis(violation.cause.time) if violation.cause else 0
        for key in _names(violation):
            self.recent[key] = RecentIncident(announced_as, millis(violation.opened), changed)

    def recount(self, still_open: Iterable[Violation]) -> None:
        """Starts again from the violations that are open, after a restart."""
        self._open = Counter()
        for violation in still_open:
            _, here = _names(violation)
            if here not in self.recent:
                self.join_announced(violation, violation.incident)
            self._open[violation.incident] += 1

    def expire(self, now: int) -> None:
        self.recent = {action: each for action, each in self.recent.items() if not self._is_over(each, now)}

    def _is_over(self, incident: RecentIncident, now: int) -> bool:
        return incident.id not in self._open and now - incident.last > FRESH_AFTER
