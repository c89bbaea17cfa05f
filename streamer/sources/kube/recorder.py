"""The records that are about the watching itself: its start, ticks, blindness, gaps and keyframes."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack

import structlog
from msgspec.structs import replace

from streamer.model.events import (
    NOT_INSTALLED,
    NOT_LISTED,
    Gap,
    KeyframeEnd,
    KeyframeStart,
    Listed,
    RefusedWrite,
    Sighting,
    Started,
    Tick,
    Write,
)
from streamer.model.kinds import KINDS, RESOURCES, Kind, required_only
from streamer.model.objects import Name, Object
from streamer.model.times import MINUTE, SECOND
from streamer.model.vitals import Vitals, vitals_of
from streamer.sources.audit.events import KEPT
from streamer.sources.kube.heartbeats import Heartbeats
from streamer.sources.kube.journal import Clock, Journal
from streamer.sources.kube.server import ApiServer

log = structlog.get_logger()

PART = 200  # objects in one record of a keyframe
_SIGHTINGS = 1000  # in one tick
_BUSY_FOR = 2 * MINUTE  # ticks come every second for this long after a change, so that holds end on time
_VITALS_EVERY = 5 * SECOND
_BUSY_TICK = 950
_IDLE_TICK = 10 * SECOND


class Recorder:
    """Tracks which kinds can be watched, and writes that to the journal with the audit events worth keeping."""

    def __init__(self, server: ApiServer, journal: Journal, run: str, cluster_uid: str, keyframe_every: int) -> None:
        self._server = server
        self.journal = journal
        self._keyframe_every = keyframe_every
        self._run = run
        self.cluster_uid = cluster_uid
        self.clock = Clock(journal.time)
        self.blind: dict[Kind, str] = dict.fromkeys(KINDS, NOT_LISTED)
        self.heard: dict[Kind, float] = dict.fromkeys(KINDS, time.monotonic())
        self.listing = {kind: asyncio.Lock() for kind in KINDS}
        self.changed = self._ticked = 0
        self.keyframe_wanted = False  # ahead of its time
        self.skipped = 0  # Events that were damaged, or of no use
        self.vitals: Vitals | None = None
        self._vitals_taken = 0
        self.audit = Counter[str]()
        self.audit_wait = 0
        self._told_complete: dict[Kind, int] = {}
        self.unread: dict[Kind, str] = {}
        self._heartbeats = Heartbeats()
        self._sightings = list[Sighting]()

    def start(self) -> None:
        journal = self.journal
        journal.versions = {kind: version for kind, version in journal.versions.items() if kind in journal.listed}
        context = self._server.context or ""
        journal.write(Started(time=self.clock.now(), run=self._run, cluster_uid=self.cluster_uid, context=context))

    def gap(self, kinds: tuple[Kind, ...], why: str, since: int) -> None:
        log.warning("changes may have been missed", kind=", ".join(kinds), reason=why)
        now = self.clock.now()
        self.journal.write(Gap(time=now, kinds=kinds, since=min(since, now), reason=why))

    def set_blind(self, kind: Kind, reason: str | None) -> None:
        before = self.blind.get(kind)
        if reason is None and before is not None:
            del self.blind[kind]
            if before != NOT_LISTED and kind not in self.unread:
                log.info("watching again", kind=kind)
            if not self.blind:
                log.info("watching", server=self._server.host, **{k: len(v) for k, v in self.journal.objects.items()})
        elif reason is not None and before in (None, NOT_LISTED):
            self.blind[kind] = reason
            log.warning("cannot watch; rules that need this kind are silent until it is back", kind=kind, reason=reason)
        else:
            if reason:
                self.blind[kind] = reason  # the next tick has the latest, which is the one to mend
            return
        self.changed = self.clock.now()
        self._tick()

    def set_unread(self, kind: Kind, why: str) -> None:
        """Gives up an optional kind for now. The tick makes every reader forget its objects."""
        self.heard[kind] = time.monotonic()
        if kind in self.unread:
            self.unread[kind] = why
            return
        if why != NOT_INSTALLED:
            log.info("going on without an optional kind", kind=kind, reason=why, would_add=RESOURCES[kind].adds)
        if kind in self.journal.listed and not RESOURCES[kind].best_effort:
            self.gap((kind,), why, self.journal.sure_until(kind))
        self.unread[kind] = why
        self.journal.versions.pop(kind, None)
        self.set_blind(kind, None)
        self._tick()

    def sighted(self, sighting: Sighting) -> None:
        """Notes a version that changed nothing about placement. It goes into the next tick, and is no record itself."""
        if sighting.part == "either":
            self.node_changed(sighting.name)  # a write to the status may have made it
        if sighting.part != "status" or self._heartbeats.is_wanted(sighting, sighting.time):
            self._keep(sighting)

    def audited(self, write: Write) -> None:
        """Logs an audit event, unless it is a write to the status of a node that has not changed."""
        if not write.to_status or self._heartbeats.is_wanted(write, write.received - self.skew()):
            self._keep(write)

    def refused(self, attempt: RefusedWrite) -> None:
        self.journal.write(replace(attempt, time=self.clock.now()))

    def node_changed(self, name: str) -> None:
        for heartbeat in self._heartbeats.node_changed(name, self.clock.now(), self.journal.sure_until("Node")):
            self._keep(heartbeat)

    def _keep(self, evidence: Sighting | Write) -> None:
        if isinstance(evidence, Write):
            self.audit[KEPT] += 1
            self.journal.write(replace(evidence, time=self.clock.now()))
            return
        self._sightings.append(evidence)
        if len(self._sightings) >= _SIGHTINGS:
            self._tick()

    def skew(self) -> int:
        """How far the server's clock is ahead of the log's."""
        behind = self.clock.behind_wall()
        return self._server.skew.millis + (behind if abs(behind) > 20 else 0)

    def _take_vitals(self) -> Vitals | None:
        """Counts the vital signs, every few seconds at most. They are unknown while a kind cannot be watched."""
        if required_only(self.blind):
            self.vitals = None
        elif self.vitals is None or self._ticked - self._vitals_taken >= _VITALS_EVERY:
            self.vitals = vitals_of(self.journal.objects)
            self._vitals_taken = self._ticked
        return self.vitals

    def _tick(self) -> None:
        journal = self.journal
        told = self._told_complete
        self._ticked = self.clock.now()
        self._told_complete = dict(journal.complete)
        news = {kind: time for kind, time in journal.complete.items() if told.get(kind) != time or kind in self.blind}
        journal.write(
            Tick(
                time=self._ticked,
                versions=dict(journal.versions),
                blind=dict(self.blind),
                skew=self.skew(),
                complete=news,
                audit_wait=self.audit_wait,
                audit=dict(+self.audit),
                unread=dict(self.unread),
                sightings=tuple(self._sightings),
                vitals=self._take_vitals(),
            )
        )
        self._sightings.clear()
        self._heartbeats.expire(self._ticked, journal.sure_until("Node"))

    async def keep_time(self) -> None:
        while True:
            now = self.clock.now()
            left = self._ticked + (_BUSY_TICK if now - self.changed < _BUSY_FOR else _IDLE_TICK) - now
            if left > 0:
                await asyncio.sleep(min(left, _BUSY_TICK) / SECOND)
            else:
                self._tick()
                await self.journal.room()

    async def keep_keyframes(self) -> None:
        journal = self.journal
        while True:
            await asyncio.sleep(1 if journal.keyframe_time else 0.1)
            due = journal.keyframe_time is None or self.clock.now() - journal.keyframe_time >= self._keyframe_every
            if (
                (due or self.keyframe_wanted)
                and NOT_LISTED not in self.blind.values()
                and not any(lock.locked() for lock in self.listing.values())
            ):
                async with AsyncExitStack() as held:
                    for lock in self.listing.values():
                        await held.enter_async_context(lock)
                    await self._keyframe()
                    self.keyframe_wanted = False

    async def _keyframe(self) -> None:
        """Writes the whole cache, a little at a time, so that live changes are not kept waiting behind it."""
        journal = self.journal
        journal.write(
            KeyframeStart(
                time=self.clock.now(),
                kinds=KINDS,
                full=True,
                run=self._run,
                cluster_uid=self.cluster_uid,
                fields=dict(journal.fields),
            )
        )
        for store in journal.objects.values():
            names = list(store)
            for start in range(0, len(names), PART):
                journal.write(Listed(time=self.clock.now(), objects=_present(store, names[start : start + PART])))
                await journal.room(0.1)
                await asyncio.sleep(0.01)  # leaves the detector time to keep up
        journal.write(
            KeyframeEnd(time=self.clock.now(), kinds=tuple(k for k in KINDS if k in journal.listed), full=True)
        )
        self._told_complete = {}
        self._tick()  # so that a watcher that starts from this keyframe finds every version


def _present(store: dict[Name, Object], names: Iterable[Name]) -> list[Object]:
    return [store[name] for name in names if name in store]
