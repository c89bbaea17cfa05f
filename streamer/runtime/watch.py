"""The watch role: the API server's changes, and its audit events, into the events log."""

import asyncio
import math
import time
import uuid
from functools import partial

import structlog

from streamer.config import Config
from streamer.log import stored
from streamer.log.checkpoints import find_checkpoint
from streamer.log.protocol import WRITES, ClusterLog, Fenced, Outgoing, Writer
from streamer.log.records import outgoing_event
from streamer.model.errors import StreamerError
from streamer.model.events import Gap, KeyframeEnd, KeyframeStart, Listed
from streamer.model.kinds import KINDS, REQUIRED_KINDS, Kind
from streamer.runtime import metrics
from streamer.runtime.audit import audit_sources, turning_senders_away
from streamer.runtime.standby import stand_by
from streamer.runtime.supervisor import Progress
from streamer.sources.kube.journal import Journal
from streamer.sources.kube.recorder import Recorder
from streamer.sources.kube.server import ApiServer
from streamer.sources.kube.watcher import OtherCluster, watch_cluster
from streamer.tasks import forever, waiting

log = structlog.get_logger()

_RIVAL_WAIT = 5  # seconds for whoever fenced us to commit its `started` record
_GATHER = 0.1  # a commit costs the same for one record as for hundreds
_LOOK_EVERY = 32_000  # bytes
_BYTES_PER_OBJECT = 500


class _KeyframePace:
    """Asks for a keyframe ahead of its time when the log is short of room, since only what precedes one can go."""

    def __init__(self, cluster: ClusterLog, recorder: Recorder) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._changes = 0  # bytes since the last keyframe
        self._keyframe = 0  # the bytes of that keyframe
        self._next_look = 0

    async def wrote(self, records: list[Outgoing]) -> None:
        self._changes += sum(len(record.value) for record in records)
        if self._changes < self._next_look:
            return
        self._next_look = self._changes + _LOOK_EVERY
        room = await self._cluster.room()
        if room and self._changes > max(room.limit // 5, self._keyframe):
            self._recorder.keyframe_wanted = True

    def keyframe_ended(self) -> None:
        objects = sum(map(len, self._recorder.journal.objects.values()))
        self._keyframe = objects * _BYTES_PER_OBJECT
        self._changes = 0
        self._next_look = 0


class WatchJob:
    """Watches one cluster and commits its records. As a standby, it first waits its turn behind the active watcher."""

    topics = WRITES["watch"]

    def __init__(
        self,
        name: str,
        server: ApiServer,
        cluster_uid: str,
        config: Config,
        let_in: asyncio.Event,
        standby: bool = False,
    ) -> None:
        self._name = name
        self._server = server
        self._cluster_uid = cluster_uid
        self._config = config
        self._let_in = let_in
        self._standby = standby
        self._fenced = False
        self._run = uuid.uuid4().hex
        self._predecessor: str | None = None
        self._writing_since: int | None = None
        self._show(dict.fromkeys(KINDS, time.monotonic()), dict.fromkeys(KINDS, ""))
        metrics.GAPS.labels(name, "watch")

    def _show(self, heard: dict[Kind, float], blind: dict[Kind, str]) -> None:
        for kind in REQUIRED_KINDS:  # the gauges outlive a run, so they must not hold its copy of the cluster
            metrics.EVENT_AGE.labels(self._name, kind).set_function(partial(_silence, heard, kind))
            metrics.BLIND.labels(self._name, kind).set_function(partial(blind.__contains__, kind))

    async def run(self, cluster: ClusterLog, progress: Progress) -> None:
        """Resumes watching from where the log says. Nothing of the cluster is kept from the last run."""
        journal = Journal()
        read = await _recall(cluster, journal, await cluster.position("watch") or 0, progress)
        self._refuse_if_not_ours(journal)  # before the writer, which fences whoever is there
        if self._standby and (self._fenced or journal.run != self._run):
            metrics.hide("watch", self._name)  # it is not blind: the active one speaks for the cluster
            async with turning_senders_away(self._config.audit):
                read = await stand_by(cluster, journal, read, progress)
                self._fenced = False
            self._refuse_if_not_ours(journal)
        try:
            async with cluster.writer("watch", take_over=self._standby) as writer:
                await _recall(cluster, journal, read, progress)
                await self._watch(cluster, journal, writer, progress)
        except Fenced as error:
            progress.trouble = str(error)
            self._fenced = True
            await asyncio.sleep(_RIVAL_WAIT)
            raise

    async def _watch(self, cluster: ClusterLog, journal: Journal, writer: Writer, progress: Progress) -> None:
        self._predecessor = journal.run
        lost_since = None if journal.run else await self._history_began(cluster)
        every = round(self._config.log.keyframe_hours * 3_600_000)
        recorder = Recorder(self._server, journal, self._run, self._cluster_uid, every)
        last_watched = journal.time
        recorder.start()
        if journal.keyframe_time is None:
            log.info("reading the whole cluster", server=self._server.host)  # a large one takes most of a minute
        if lost_since is not None:
            recorder.gap(KINDS, "the events were deleted, or lost to retention", lost_since)
        self._show(recorder.heard, recorder.blind)
        try:
            async with audit_sources(self._config.audit, recorder, last_watched) as following:
                self._let_in.set()
                await forever(
                    watch_cluster(self._server, recorder), self._store(cluster, recorder, writer, progress), *following
                )
        finally:
            self._show(recorder.heard, dict.fromkeys(KINDS, ""))
            recorder.vitals = None
            self._count(recorder)

    def _count(self, recorder: Recorder) -> None:
        """Updates the metrics. A vital sign that is unknown is NaN, and never a reassuring 0."""
        for sign, gauge in metrics.VITALS.items():
            gauge.labels(self._name).set(getattr(recorder.vitals, sign, math.nan))
        metrics.EVENTS_SKIPPED.labels(self._name).inc(recorder.skipped)
        recorder.skipped = 0

    async def _history_began(self, cluster: ClusterLog) -> int | None:
        """If the events are empty but once were not, returns the last moment of which anything is left."""
        saved = await find_checkpoint(cluster)
        if saved is None:
            return self._writing_since
        return min([saved.head.time, *(hold.since for hold in saved.whole().holds)])

    def _refuse_if_not_ours(self, journal: Journal) -> None:
        if journal.cluster_uid not in ("", self._cluster_uid):
            raise OtherCluster(journal.cluster_uid, self._server.host, self._cluster_uid)
        if (
            not self._standby
            and self._predecessor is not None
            and journal.run not in (self._predecessor, self._run, "")
        ):
            raise StreamerError(
                f"Another watcher has taken over cluster {self._name}. Run one, or give each --standby."
            )

    async def _store(self, cluster: ClusterLog, recorder: Recorder, writer: Writer, progress: Progress) -> None:
        journal = recorder.journal
        keyframe = 0
        pace = _KeyframePace(cluster, recorder)
        while True:
            events = await journal.take()
            records: list[Outgoing] = []
            marks = []
            for event in events:
                if type(event) in (KeyframeStart, KeyframeEnd, Gap):
                    marks.append((len(records), event))
                records += outgoing_event(event)
            offsets = await writer.commit(records)
            journal.committed(len(events))
            await pace.wrote(records)
            self._writing_since = self._writing_since or events[0].time
            progress.made()
            self._count(recorder)
            if journal.keyframe_time is None:
                progress.trouble = "waiting for the first list of every kind"
            elif recorder.blind.keys() >= set(REQUIRED_KINDS):
                progress.trouble = f"can watch no kind: {recorder.blind['Node']}"
            else:
                progress.ready()
            for index, event in marks:
                match event:
                    case KeyframeStart(full=True):
                        keyframe = offsets[index]
                    case KeyframeEnd(full=True):
                        # The watcher's position is its last whole keyframe: where the next one starts reading.
                        await writer.commit([], keyframe)
                        pace.keyframe_ended()
                        await writer.expire()
                    case KeyframeStart():
                        metrics.RELISTS.labels(self._name, event.kinds[0]).inc()
                    case Gap():
                        metrics.GAPS.labels(self._name, "watch").inc()
            await asyncio.sleep(_GATHER if len(events) < 1000 and Listed not in map(type, events) else 0)


async def _recall(cluster: ClusterLog, journal: Journal, start: int, progress: Progress) -> int:
    end = (await cluster.bounds("events"))[1]
    with waiting(f"the events of {cluster.name} since the last keyframe, to be read"):
        async for batch in stored.events(cluster, start, end):
            progress.made()
            for event in batch:
                journal.recall(event)
    return end


def _silence(heard: dict[Kind, float], kind: Kind) -> float:
    return time.monotonic() - heard[kind]
