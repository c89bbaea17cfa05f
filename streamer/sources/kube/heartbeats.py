"""A kubelet writes its node's status all the time, and nearly all of that would only swell the log.

Yet such a write can change a label or readiness. So the writes, and the versions that they made, wait here, and go into
the log only if their node changes meanwhile.
"""

from collections import OrderedDict

from streamer.model.events import Sighting, Write
from streamer.model.times import MINUTE, PATIENCE, SETTLE

Heartbeat = Sighting | Write
_PER_NODE = 100


class Heartbeats:
    def __init__(self) -> None:
        # By node, with the time of each by the log's clock. The node that was heard of last is at the end.
        self._waiting: OrderedDict[str, list[tuple[int, Heartbeat]]] = OrderedDict()
        self._changed: OrderedDict[str, int] = OrderedDict()  # when each node last changed, oldest first
        self._oldest = 0  # a heartbeat from before this can no longer matter

    def is_wanted(self, heartbeat: Heartbeat, time: int) -> bool:
        """Whether its node has changed since then, or just before. If not, it waits in case the node does."""
        if self._changed.get(heartbeat.name, 0) >= time - SETTLE:
            return True
        waiting = self._waiting.setdefault(heartbeat.name, [])
        waiting.append((time, heartbeat))
        while len(waiting) > _PER_NODE or waiting[0][0] < min(self._oldest, time):
            del waiting[0]
        self._waiting.move_to_end(heartbeat.name)
        return False

    def node_changed(self, name: str, now: int, complete: int) -> list[Heartbeat]:
        """Returns the heartbeats that the change needs. Whatever was made before `complete` cannot have made it."""
        self._changed[name] = now
        self._changed.move_to_end(name)
        return [heartbeat for time, heartbeat in self._waiting.pop(name, ()) if time >= complete - SETTLE]

    def expire(self, now: int, complete: int) -> None:
        self._oldest = max(complete - MINUTE, now - PATIENCE)
        while self._waiting and next(iter(self._waiting.values()))[-1][0] < self._oldest:
            self._waiting.popitem(last=False)
        while self._changed and next(iter(self._changed.values())) < now - PATIENCE:
            self._changed.popitem(last=False)
