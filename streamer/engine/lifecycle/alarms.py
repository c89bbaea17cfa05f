"""The moments at which a verdict must be asked for again, although nothing that it has read has changed."""

import heapq

from streamer.model.checkpoint import Target


class Alarms:
    """Keeps only the earliest alarm of each target. When that rings, the verdict sets the next if it still needs
    one.
    """

    def __init__(self) -> None:
        self.due: dict[Target, int] = {}
        self.queue: list[tuple[int, Target]] = []  # a heap, in which cancelled alarms wait to be skipped

    def set(self, time: int, target: Target) -> None:
        if target in self.due and self.due[target] <= time:
            return
        self.due[target] = time
        heapq.heappush(self.queue, (time, target))
        if len(self.queue) > 2 * len(self.due) + 100:
            self.queue[:] = sorted((time, target) for target, time in self.due.items())

    def ring(self) -> Target | None:
        """Takes the next off the queue. Returns its target, or None if it had been cancelled."""
        time, target = heapq.heappop(self.queue)
        if self.due.get(target) != time:
            return None
        del self.due[target]
        return target
