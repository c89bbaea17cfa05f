"""The moments at which a verdict must be asked for again, although nothing that it has read has changed."""

import heapq

from streamer.model.checkpoint import Target

_SPARE = 100


class Alarms:
    """Keeps only the earliest alarm of each verdict. When that rings, every rule is asked about its target again."""

    def __init__(self) -> None:
        self.due: dict[Target, dict[str, int]] = {}  # by rule
        self.queue: list[tuple[int, Target]] = []  # a heap, in which cancelled alarms wait to be skipped
        self._longest_queue = _SPARE

    def set(self, time: int, target: Target, rule: str) -> None:
        by_rule = self.due.setdefault(target, {})
        if rule in by_rule and by_rule[rule] <= time:
            return
        by_rule[rule] = time
        heapq.heappush(self.queue, (time, target))
        if len(self.queue) > self._longest_queue:
            self.queue[:] = sorted((time, target) for target, each in self.due.items() for time in each.values())
            self._longest_queue = 2 * len(self.queue) + _SPARE

    def cancel(self, target: Target, rule: str = "") -> None:
        """Cancels one rule's alarm for a target or, given none, all of them."""
        by_rule = self.due[target]
        by_rule.pop(rule, None)
        if not rule or not by_rule:
            del self.due[target]

    def ring(self) -> Target | None:
        """Takes the next off the queue. Returns its target, or None if it had been cancelled."""
        time, target = heapq.heappop(self.queue)
        if time not in self.due.get(target, {}).values():
            return None
        del self.due[target]
        return target
