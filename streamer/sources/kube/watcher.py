"""Lists and watches every kind, and writes what bears on placement to the journal.

Promises: each change that the server sends is written in order for its kind, or a gap record covers it. A kind that
cannot be watched is blind in every tick until it can. No outage ends the watcher. There is no order between kinds.
"""

import asyncio
import random
import re
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from streamer.model.backoff import Backoff
from streamer.model.differences import differences_between
from streamer.model.errors import StreamerError
from streamer.model.events import NOT_INSTALLED, Change, KeyframeEnd, KeyframeStart, Listed, Sighting
from streamer.model.kinds import KINDS, OPTIONAL_KINDS, RESOURCES, Kind
from streamer.model.objects import FIELDS, Node, Object, Pod, is_kept
from streamer.sources.capture import VERBS
from streamer.sources.kube.api import Connection, Reply, behind
from streamer.sources.kube.crosscheck import CrossCheck
from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.recorder import PART, Recorder
from streamer.sources.kube.server import ApiServer
from streamer.sources.trim import DECODERS, RAW, RawObject, WatchEvent
from streamer.sources.versions import Versions
from streamer.tasks import forever

# Short, so that a hung connection is found and declared blind well inside the rules' 60 s grace.
WATCH_SECONDS = (20, 30)
_HURRIED_SECONDS = 6
UNSERVED_RECHECK = 20
UNSERVED_AFTER = 30  # a server that has just started can deny a custom resource that it has
_REFUSAL_WITHIN = 1  # a watch is refused with a 200 and then an error, so the 200 alone is no proof of sight
_OLDEST_KEPT = re.compile(r"too old resource version: \d+ \((\d+)\)")
_EVENTS: dict[Kind, msgspec.json.Decoder[WatchEvent[RawObject]]] = {
    kind: msgspec.json.Decoder(WatchEvent[raw], strict=False)  # type: ignore[valid-type]
    for kind, raw in RAW.items()
}


class OtherCluster(StreamerError):
    def __init__(self, ours: str, host: str, theirs: str) -> None:
        super().__init__(
            f"The log belongs to a different cluster: its kube-system has UID {ours}, and that of {host} has {theirs}. "
            "Use another --cluster name or --log."
        )


async def watch_cluster(server: ApiServer, recorder: Recorder) -> None:
    one_list_at_a_time = asyncio.Lock()
    watchers: list[KindWatcher] = []
    watchers += [KindWatcher(server, recorder, kind, watchers) for kind in KINDS]
    await forever(
        *(watcher.run() for watcher in watchers),
        *(watcher.crosscheck.run(one_list_at_a_time) for watcher in watchers),
        recorder.keep_time(),
        recorder.keep_keyframes(),
    )


class KindWatcher:
    """Keeps one kind watched: it resumes from the last version seen, and lists again when it cannot."""

    def __init__(self, server: ApiServer, recorder: Recorder, kind: Kind, every_kind: list["KindWatcher"]) -> None:
        self._server = server
        self._recorder = recorder
        self._journal = recorder.journal
        self._kind = kind
        self.crosscheck = CrossCheck(server, recorder, kind, self._interrupt)
        self._why_list = "the log holds no version to resume from"  # empty: nothing was missed
        self._list_as_of = ""
        self._rewound = False
        self._every_kind = every_kind
        self._restored: tuple[str, int] | None = None  # how that showed, and since when the log is in doubt
        self._denied_since: float | None = None
        self._watching: asyncio.Timeout | None = None
        self._versions = Versions()

    async def run(self) -> None:
        backoff = Backoff(0.4, 8, random.random)
        while True:
            began = time.monotonic()
            wait = 0.0
            try:
                async with self._server.connect(patient=False) as connection:
                    await self._watch_once(connection)
                    # With twenty kinds, a new connection for each watch would be a quarter of the watcher's work.
                    while self._went_well(began) and self._server.is_current(connection):
                        backoff.reset()
                        began = time.monotonic()
                        await self._watch_once(connection)
            except ApiError as error:
                if self._can_do_without(error):
                    await self._go_without("RBAC forbids it" if error.status == 403 else str(error))
                    continue
                self._recorder.set_blind(self._kind, str(error))
                self.crosscheck.request()
                wait = error.retry_after
                if error.status == 410 or "Too large resource version" in str(error):
                    if not self._rewound:
                        backoff.reset()
                    self._history_lost(str(error))
            if self._went_well(began) and not wait:
                backoff.reset()
            else:
                await asyncio.sleep(backoff.next(wait))

    def _went_well(self, began: float) -> bool:
        return time.monotonic() - began > 5 and self._kind not in self._recorder.blind

    def _can_do_without(self, error: ApiError) -> bool:
        """Whether to go on without this kind. It must be optional and, once listed, be refused by the server."""
        never_listed = self._kind not in self._journal.listed and error.status != 410
        return self._kind in OPTIONAL_KINDS and (never_listed or error.status in (403, 404))

    async def _go_without(self, why: str) -> None:
        self._recorder.set_unread(self._kind, why)
        self._restored = None
        self._why_list = "it could not be read for a while"
        self._list_as_of = ""
        await asyncio.sleep(UNSERVED_RECHECK)

    def _history_lost(self, said: str) -> None:
        if self._journal.versions.pop(self._kind, None):
            # A restarted server keeps every change since its start. Listing as of then, and not as of now, recovers
            # them. Not twice in a row: on a busy cluster that moment expires before the list ends.
            kept = None if self._rewound else _OLDEST_KEPT.search(said)
            self._why_list = "the server no longer has the changes since the last one seen"
            self._list_as_of = kept[1] if kept else ""
            self._rewound = True

    def _distrust_every_kind(self, why: str, since: int) -> None:
        """Makes every kind list again. A restore takes all of them back, even one that looks the same afterwards."""
        for watcher in self._every_kind:
            watcher._restored = why, since
            watcher._interrupt()

    async def _watch_once(self, connection: Connection) -> None:
        """Runs one watch, after making sure that the server is still the one that the log is about."""
        journal = self._journal
        recorder = self._recorder
        kind = self._kind
        if (uid := await connection.cluster_uid()) != recorder.cluster_uid:
            raise OtherCluster(recorder.cluster_uid, self._server.host, uid)
        if not await connection.served(kind):
            return await self._unserved()
        self._denied_since = None
        asked = recorder.clock.now()
        current = await connection.current_version(kind)
        if RESOURCES[kind].best_effort and behind(current, journal.versions.get(kind, "")):
            del journal.versions[kind]  # these may have an etcd of their own, which says nothing of the other kinds
        elif not self._restored and behind(current, journal.versions.get(kind, "")):
            # It would accept a watch from a version in its future, and stay silent.
            self._distrust_every_kind("the server has gone back in time", journal.sure_until(kind))
        elif not self._restored and (since := self.crosscheck.differs_since) is not None:
            self._distrust_every_kind(f"a fresh list of {kind}s differs from what was watched", since)
        if self._restored:
            why, since = self._restored
            self._restored = None
            self._why_list = f"{why}, as after a restore of etcd"
            self._list_as_of = ""
            journal.complete[kind] = min(since, journal.sure_until(kind))
            journal.versions.pop(kind, None)
            recorder.set_blind(kind, self._why_list)
            self.crosscheck.differs_since = None
        if kind in journal.versions and not set(FIELDS[kind]) <= set(journal.fields[kind]):
            # This release keeps more than the last. A list as of the same version fills that in, and misses nothing.
            await self._list(connection.pages(kind, journal.versions[kind]), "")
            self.crosscheck.request()
        if kind in recorder.unread:
            async with connection.watch(kind, current, 1):  # a list that cannot be followed would only go stale
                del recorder.unread[kind]
        if kind not in journal.versions:
            as_of = self._list_as_of
            self._list_as_of = ""
            await self._list(connection.pages(kind, as_of), self._why_list)
            self.crosscheck.listed(asked)
            if not as_of:
                journal.complete[kind] = asked
                recorder.set_blind(kind, None)
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._restored else None) as self._watching:
                try:
                    await self._watch(connection, asked, current)
                finally:
                    self._watching = None
        self._rewound = False

    def _interrupt(self) -> None:
        if self._watching and not self._watching.expired():
            self._watching.reschedule(0)

    async def _unserved(self) -> None:
        journal = self._journal
        recorder = self._recorder
        kind = self._kind
        self._denied_since = self._denied_since or time.monotonic()
        if journal.objects[kind] and time.monotonic() - self._denied_since < UNSERVED_AFTER:
            raise ApiError(0, "the server says that it has no such kind")
        if kind in OPTIONAL_KINDS:
            return await self._go_without(NOT_INSTALLED)
        if journal.objects[kind] or kind not in journal.listed:
            await self._list(_no_pages(), "the kind is no longer served")
        journal.versions.pop(kind, None)
        self._restored = None
        journal.complete[kind] = recorder.clock.now()
        recorder.heard[kind] = time.monotonic()
        self._why_list = ""
        recorder.set_blind(kind, None)
        await asyncio.sleep(UNSERVED_RECHECK)

    async def _list(self, pages: AsyncIterator[Reply], why: str) -> None:
        journal = self._journal
        kind = self._kind
        now = self._recorder.clock.now
        version = None
        async with self._recorder.listing[kind]:
            stale = set(journal.objects[kind])
            async for page in pages:
                if version is None:
                    if why and journal.was_watched(kind):
                        self._gap(why)
                    journal.write(KeyframeStart(time=now(), kinds=(kind,), fields={kind: FIELDS[kind]}))
                version = page.metadata.resource_version
                objects = [obj for item in page.items or () if (obj := self._trim(item))]
                stale.difference_update((obj.namespace, obj.name) for obj in objects)
                for start in range(0, len(objects), PART):
                    journal.write(Listed(time=now(), objects=objects[start : start + PART]))
                await journal.room(0.2)
            for name in sorted(stale):
                journal.write(Change(time=now(), verb="delete", object=journal.objects[kind][name], inferred=True))
                self._versions.deleted(kind, name)
                await journal.room(0.2)
            journal.write(KeyframeEnd(time=now(), kinds=(kind,)))
            if version:
                journal.versions[kind] = version

    def _gap(self, why: str) -> None:
        if not RESOURCES[self._kind].best_effort:
            self._recorder.gap((self._kind,), why, self._journal.sure_until(self._kind))

    def _trim(self, item: msgspec.Raw) -> Object | None:
        try:
            obj = DECODERS[self._kind].decode(item).trim()
            self._versions.listed(self._kind, (obj.namespace, obj.name), item)
            if type(obj) is Node and self._journal.objects["Node"].get(("", obj.name), obj) != obj:
                self._recorder.node_changed(obj.name)
            return obj if is_kept(obj) else None
        except ValueError as error:
            self._gap(f"an object could not be read: {error}")
            return None

    async def _watch(self, connection: Connection, asked: int, current: str) -> None:
        """Writes the changes of one watch until it ends. The server was at version `current` when it was `asked`."""
        journal = self._journal
        recorder = self._recorder
        kind = self._kind
        events = 0
        seconds = _HURRIED_SECONDS if self.crosscheck.waiting else random.randint(*WATCH_SECONDS)
        async with connection.watch(kind, journal.versions[kind], seconds) as chunks:
            sight = asyncio.get_running_loop().call_later(_REFUSAL_WITHIN, self._watch_accepted)
            recorder.heard[kind] = time.monotonic()
            try:
                async for lines in chunks:
                    recorder.heard[kind] = time.monotonic()
                    for line in lines:
                        if not line.isspace():
                            events += self._event(line)
                    if not behind(journal.versions[kind], current):
                        journal.complete[kind] = asked
                    await journal.room()
            finally:
                sight.cancel()
        if not events:  # the version of a quiet kind can stay behind the server's for good
            journal.complete[kind] = asked
        if RESOURCES[kind].field_selector and behind(journal.versions[kind], current):
            # The watch has passed over what the selector leaves out. An older version would soon be compacted away.
            journal.versions[kind] = current
        recorder.set_blind(kind, None)

    def _watch_accepted(self) -> None:
        self._recorder.set_blind(self._kind, None)
        self._rewound = False

    def _event(self, line: bytes) -> bool:
        """Returns whether it was about an object."""
        journal = self._journal
        kind = self._kind
        try:
            event = _EVENTS[kind].decode(line)
            obj = event.object.trim()
            version = event.object.metadata.resource_version
        except ValueError as error:
            return self._odd_event(line, error)
        verb = VERBS.get(event.type)
        if verb and not is_kept(obj):
            self._recorder.skipped += 1
        elif verb:
            known = journal.objects[kind].get(name := (obj.namespace, obj.name))
            part = None
            manager = ""
            if verb == "delete":
                self._versions.deleted(kind, name)
            elif type(obj) is not Pod:
                part, manager = self._versions.watched(kind, name, line)
            if (known is not None) if verb == "delete" else (known != obj):
                self._recorder.changed = now = self._recorder.clock.now()
                journal.write(Change(time=now, verb=verb, object=obj, resource_version=version or "", manager=manager))
                if (changed := self.crosscheck.changed) is not None:
                    changed.add(name)
                if kind == "Node":
                    self._recorder.node_changed(obj.name)
            if part and not differences_between(known, obj):
                self._recorder.sighted(Sighting(self._recorder.clock.now(), kind, *name, version or "", part, manager))
        elif event.type != "BOOKMARK":
            return self._odd_event(line, ValueError("its type is unknown"))
        if version:
            journal.versions[kind] = version
        return verb is not None

    def _odd_event(self, line: bytes, error: ValueError) -> bool:
        try:
            event = msgspec.json.decode(line, type=WatchEvent[Reply])
        except ValueError:
            raise ApiError(0, "it sent something that is no watch event") from None
        if event.type == "ERROR":
            raise event.object.as_error()
        self._recorder.skipped += RESOURCES[self._kind].best_effort
        self._gap(f"an event could not be read: {error}")
        versions = self._journal.versions
        versions[self._kind] = event.object.metadata.resource_version or versions[self._kind]
        return True


async def _no_pages() -> AsyncIterator[Reply]:
    yield Reply()
