"""Lists and watches every kind, and writes what bears on placement to the journal.

Promises: each change that the server sends is written in order for its kind, or a gap record covers it. A kind that
cannot be watched is blind in every tick until it can. No failure ends the watcher. There is no order between kinds.
"""

import asyncio
import random
import re
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack

import msgspec
import structlog

from streamer.model.backoff import Backoff
from streamer.model.events import NOT_LISTED, Change, Gap, KeyframeEnd, KeyframeStart, Listed, Started, Tick
from streamer.model.objects import KINDS, Kind, Name, Object
from streamer.model.times import MINUTE, SECOND
from streamer.sources.api import ApiError, ApiServer, Connection, Reply
from streamer.sources.capture import VERBS
from streamer.sources.journal import Clock, Journal
from streamer.sources.trim import DECODERS, RAW, RawObject, WatchEvent

log = structlog.get_logger()

# Short, so that a hung connection is found and declared blind well inside the rules' 60 s grace.
WATCH_SECONDS = (20, 30)
UNSERVED_RECHECK = 20
UNSERVED_AFTER = 30  # a server that has just started can deny a custom resource that it has
_REFUSAL_WITHIN = 1  # a watch is refused with a 200 and then an error, so the 200 alone is no proof of sight
_PART = 200
_BUSY_FOR = 2 * MINUTE  # ticks come every second for this long after a change, so that holds end on time
_BUSY_TICK, _IDLE_TICK = 950, 10 * SECOND
_OLDEST_KEPT = re.compile(r"too old resource version: \d+ \((\d+)\)")
_EVENTS: dict[Kind, msgspec.json.Decoder[WatchEvent[RawObject]]] = {
    kind: msgspec.json.Decoder(WatchEvent[raw], strict=False)  # type: ignore[valid-type]
    for kind, raw in RAW.items()
}


class Watcher:
    def __init__(self, server: ApiServer, journal: Journal, run: str, cluster_uid: str, keyframe_every: int) -> None:
        self._server, self._journal, self._keyframe_every = server, journal, keyframe_every
        self._run, self._cluster_uid = run, cluster_uid
        self.clock = Clock(journal.time)
        self.blind: dict[Kind, str] = dict.fromkeys(KINDS, NOT_LISTED)
        self.heard: dict[Kind, float] = dict.fromkeys(KINDS, time.monotonic())
        self._listing = {kind: asyncio.Lock() for kind in KINDS}
        self._changed = self._ticked = 0
        self._denied_since: dict[Kind, float] = {}

    async def run(self) -> None:
        journal = self._journal
        journal.versions = {kind: version for kind, version in journal.versions.items() if kind in journal.listed}
        journal.write(Started(time=self.clock.now(), run=self._run, cluster_uid=self._cluster_uid))
        async with asyncio.TaskGroup() as tasks:
            for kind in KINDS:
                tasks.create_task(self._follow(kind))
            tasks.create_task(self._keep_time())
            tasks.create_task(self._keep_keyframes())

    async def _follow(self, kind: Kind) -> None:
        journal, backoff = self._journal, Backoff(0.4, 8, random.random)
        why, oldest, rewound = "the log holds no version to resume from", "", False
        while True:
            began, wait = time.monotonic(), 0.0
            try:
                async with self._server.connect() as connection:
                    if not await connection.served(kind):
                        await self._unserved(kind)
                        why = ""
                        continue
                    self._denied_since.pop(kind, None)
                    if kind not in journal.versions:
                        exactly, oldest = oldest, ""
                        await self._list(kind, connection.pages(kind, exactly), why)
                        if not exactly:
                            self._set_blind(kind, None)
                    await self._watch(connection, kind)
                    rewound = False
            except ApiError as error:
                self._set_blind(kind, str(error))
                wait = error.retry_after
                if kind in journal.versions and (error.status == 410 or "Too large resource version" in str(error)):
                    del journal.versions[kind]
                    # A restarted server keeps every change since its start. Listing as of then, and not as of now,
                    # recovers them. Once only: on a busy cluster that moment expires before the list ends.
                    kept = None if rewound else _OLDEST_KEPT.search(str(error))
                    why, oldest = (
                        "the server no longer has the changes since the last one seen",
                        kept[1] if kept else "",
                    )
                    if not rewound:
                        backoff.reset()
                    rewound = True
            if time.monotonic() - began > 5 and not wait and kind not in self.blind:
                backoff.reset()
            else:
                await asyncio.sleep(backoff.next(wait))

    async def _unserved(self, kind: Kind) -> None:
        denied_for = time.monotonic() - self._denied_since.setdefault(kind, time.monotonic())
        if self._journal.objects[kind] and denied_for < UNSERVED_AFTER:
            raise ApiError(404, "the server says that it has no such kind")
        if self._journal.objects[kind] or kind not in self._journal.listed:
            await self._list(kind, _no_pages(), "the kind is no longer served")
        self._journal.versions.pop(kind, None)
        self._set_blind(kind, None)
        self.heard[kind] = time.monotonic()
        await asyncio.sleep(UNSERVED_RECHECK)

    async def _list(self, kind: Kind, pages: AsyncIterator[Reply], why: str) -> None:
        journal, version = self._journal, None
        async with self._listing[kind]:
            stale = set(journal.objects[kind])
            async for page in pages:
                if version is None:
                    self._begin_list(kind, why)
                version = page.metadata.resource_version
                objects = [obj for item in page.items or () if (obj := self._trim(kind, item))]
                stale.difference_update((obj.namespace, obj.name) for obj in objects)
                for start in range(0, len(objects), _PART):
                    journal.write(Listed(time=self.clock.now(), objects=objects[start : start + _PART]))
                await journal.room(0.2)
            for name in sorted(stale):
                gone = journal.objects[kind][name]
                journal.write(Change(time=self.clock.now(), verb="delete", object=gone, inferred=True))
                await journal.room(0.2)
            journal.write(KeyframeEnd(time=self.clock.now(), kinds=(kind,)))
            if version:
                journal.versions[kind] = version

    def _begin_list(self, kind: Kind, why: str) -> None:
        journal = self._journal
        if why and (kind in journal.listed or kind in journal.last_seen):
            self._gap(kind, why, journal.last_seen.get(kind, journal.time))
        journal.write(KeyframeStart(time=self.clock.now(), kinds=(kind,)))

    def _gap(self, kind: Kind, why: str, since: int) -> None:
        log.warning("changes may have been missed", kind=kind, reason=why)
        self._journal.write(Gap(time=self.clock.now(), kinds=(kind,), since=since, reason=why))

    def _trim(self, kind: Kind, item: msgspec.Raw) -> Object | None:
        try:
            return DECODERS[kind].decode(item).trim()
        except ValueError as error:
            self._gap(kind, f"an object could not be read: {error}", self._journal.time)
            return None

    async def _watch(self, connection: Connection, kind: Kind) -> None:
        async with connection.watch(kind, self._journal.versions[kind], random.randint(*WATCH_SECONDS)) as chunks:
            sight = asyncio.get_running_loop().call_later(_REFUSAL_WITHIN, self._set_blind, kind, None)
            self.heard[kind] = time.monotonic()
            try:
                async for lines in chunks:
                    self.heard[kind] = time.monotonic()
                    for line in lines:
                        if not line.isspace():
                            self._event(kind, line)
                    await self._journal.room()
            finally:
                sight.cancel()
        self._set_blind(kind, None)

    def _event(self, kind: Kind, line: bytes) -> None:
        journal = self._journal
        try:
            event = _EVENTS[kind].decode(line)
            obj, version = event.object.trim(), event.object.metadata.resource_version
        except ValueError as error:
            return self._odd_event(kind, line, error)
        if event.type not in VERBS and event.type != "BOOKMARK":
            return self._odd_event(kind, line, ValueError("its type is unknown"))
        if event.type != "BOOKMARK":
            known = journal.objects[kind].get((obj.namespace, obj.name))
            if (known is not None) if event.type == "DELETED" else (known != obj):
                self._changed = now = self.clock.now()
                journal.write(Change(time=now, verb=VERBS[event.type], object=obj, resource_version=version or ""))
        if version:
            journal.versions[kind] = version

    def _odd_event(self, kind: Kind, line: bytes, error: ValueError) -> None:
        try:
            event = msgspec.json.decode(line, type=WatchEvent[Reply])
        except ValueError:
            raise ApiError(0, "it sent something that is no watch event") from None
        if event.type == "ERROR":
            raise event.object.as_error()
        self._gap(kind, f"an event could not be read: {error}", self._journal.time)
        self._journal.versions[kind] = event.object.metadata.resource_version or self._journal.versions[kind]

    def _set_blind(self, kind: Kind, reason: str | None) -> None:
        before = self.blind.get(kind)
        if reason is None and before is not None:
            del self.blind[kind]
            if before != NOT_LISTED:
                log.info("watching again", kind=kind)
            if not self.blind:
                log.info("watching", server=self._server.host, **{k: len(v) for k, v in self._journal.objects.items()})
        elif reason is not None and before in (None, NOT_LISTED):
            self.blind[kind] = reason
            log.warning("cannot watch; rules that need this kind are silent until it is back", kind=kind, reason=reason)
        else:
            if reason:
                self.blind[kind] = reason  # the next tick has the latest, which is the one to mend
            return
        self._changed = self.clock.now()
        self._tick()

    def skew(self) -> int:
        """How far the server's clock is ahead of the log's."""
        behind = self.clock.behind_wall()
        return self._server.skew.millis + (behind if abs(behind) > 20 else 0)

    def _tick(self) -> None:
        self._ticked = now = self.clock.now()
        self._journal.write(
            Tick(time=now, versions=dict(self._journal.versions), blind=dict(self.blind), skew=self.skew())
        )

    async def _keep_time(self) -> None:
        while True:
            now = self.clock.now()
            left = self._ticked + (_BUSY_TICK if now - self._changed < _BUSY_FOR else _IDLE_TICK) - now
            if left > 0:
                await asyncio.sleep(min(left, _BUSY_TICK) / SECOND)
            else:
                self._tick()
                await self._journal.room()

    async def _keep_keyframes(self) -> None:
        journal = self._journal
        while True:
            await asyncio.sleep(1 if journal.keyframe_time else 0.1)
            due = journal.keyframe_time is None or self.clock.now() - journal.keyframe_time >= self._keyframe_every
            if (
                due
                and NOT_LISTED not in self.blind.values()
                and not any(lock.locked() for lock in self._listing.values())
            ):
                async with AsyncExitStack() as held:
                    for lock in self._listing.values():
                        await held.enter_async_context(lock)
                    await self._keyframe()

    async def _keyframe(self) -> None:
        """The whole cache, a little at a time, so that live changes are not kept waiting behind it."""
        journal = self._journal
        journal.write(
            KeyframeStart(time=self.clock.now(), kinds=KINDS, full=True, run=self._run, cluster_uid=self._cluster_uid)
        )
        for store in journal.objects.values():
            names = list(store)
            for start in range(0, len(names), _PART):
                journal.write(Listed(time=self.clock.now(), objects=_present(store, names[start : start + _PART])))
                await journal.room(0.1)
                await asyncio.sleep(0.01)  # leaves the detector time to keep up
        journal.write(
            KeyframeEnd(time=self.clock.now(), kinds=tuple(k for k in KINDS if k in journal.listed), full=True)
        )
        self._tick()  # so that a watcher that starts from this keyframe finds every version


def _present(store: dict[Name, Object], names: Iterable[Name]) -> list[Object]:
    return [store[name] for name in names if name in store]


async def _no_pages() -> AsyncIterator[Reply]:
    yield Reply()
