"""Holds what was watched against a fresh list, while the watch goes on.

After a restore of etcd, a server whose counter has passed ours accepts our version and tells nothing of the difference.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from streamer.model.kinds import RESOURCES, Kind
from streamer.model.objects import Name
from streamer.sources.kube.api import behind
from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.recorder import Recorder
from streamer.sources.kube.server import ApiServer
from streamer.sources.trim import DECODERS

EVERY = 3600  # seconds
_CATCH_UP = 1000  # milliseconds; after that, short watches show sooner that nothing more is coming
_REST = 5  # times as long as the last list took, so that a flapping connection cannot keep the server listing


class CrossCheck:
    """Lists one kind from time to time, and ends its watch if there is a difference that lag does not explain."""

    def __init__(self, server: ApiServer, recorder: Recorder, kind: Kind, end_watch: Callable[[], None]) -> None:
        self._server = server
        self._recorder = recorder
        self._kind = kind
        self._end_watch = end_watch
        self._agreed = recorder.journal.sure_until(kind)
        self._due = 0.0  # anything may have happened while no watcher ran
        self.changed: set[Name] | None = None  # by the watch, during a check
        self.waiting = False  # for the watch to catch up with the list
        self.differs_since: int | None = None

    def request(self) -> None:
        self._due = 0

    def listed(self, when: int) -> None:
        """Notes that the cache was just listed, which puts off the next check and voids one that is under way."""
        self._agreed = when
        self._due = time.monotonic() + EVERY
        self.changed = self.differs_since = None

    async def run(self, turn: asyncio.Lock) -> None:
        while True:
            await asyncio.sleep(1)
            if time.monotonic() >= self._due and self._watched():
                self._due = time.monotonic() + EVERY
                self.changed = set()
                try:
                    await asyncio.sleep(_REST * await self._check(self.changed, turn))
                except ApiError:
                    self._due = min(self._due, time.monotonic() + 10)
                finally:
                    self.changed = None
                    self.waiting = False

    def _watched(self) -> bool:
        if RESOURCES[self._kind].best_effort:
            return False
        return self._kind in self._recorder.journal.versions and self._kind not in self._recorder.blind

    async def _check(self, changed: set[Name], turn: asyncio.Lock) -> float:
        """Returns the seconds that the list took."""
        journal = self._recorder.journal
        kind = self._kind
        async with turn:
            began = self._recorder.clock.now()
            version, suspects = await self._differences()
            ended = self._recorder.clock.now()
        # The list may only be ahead of the watch.
        while (
            self.changed is changed
            and (suspects := suspects - changed)
            and (kind not in journal.versions or behind(journal.versions[kind], version))
            and journal.complete.get(kind, 0) < ended
        ):
            if not self.waiting and self._recorder.clock.now() - ended > _CATCH_UP:
                self.waiting = True
                self._end_watch()
            await asyncio.sleep(0.2)
        if self.changed is changed and suspects:
            self.differs_since = self._agreed
            self._end_watch()
        elif self.changed is changed:
            self._agreed = began
        self.changed = None
        self.waiting = False
        return (ended - began) / 1000

    async def _differences(self) -> tuple[str, set[Name]]:
        cache = self._recorder.journal.objects[self._kind]
        version = ""
        unseen = set(cache)
        differing = set()
        async with self._server.connect() as connection:
            async for page in connection.pages(self._kind):
                version = page.metadata.resource_version
                for item in page.items or ():
                    with suppress(ValueError):  # the watch has told of that one already
                        obj = DECODERS[self._kind].decode(item).trim()
                        unseen.discard(name := (obj.namespace, obj.name))
                        if cache.get(name) != obj:
                            differing.add(name)
        return version, differing | unseen
