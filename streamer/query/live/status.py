"""What a log says of how each cluster is doing: whether it is watched, judged and delivered."""

from contextlib import aclosing
from typing import Literal

from msgspec import Struct

from streamer.clock import wall_clock
from streamer.formats.deliveries import Cursor, Rejection
from streamer.log import stored
from streamer.log.checkpoints import Saved
from streamer.log.protocol import ALERT_TOPICS, ClusterLog, Topic, scan
from streamer.log.records import TICK_KEY
from streamer.model.events import NOT_INSTALLED, NOT_LISTED, Gap, Tick
from streamer.model.kinds import OPTIONAL_KINDS, Kind, required_only, what_reading_adds
from streamer.model.times import REFUSAL_COUNTS, SECOND, iso, millis
from streamer.model.vitals import Vitals

GAPS_KEPT = 20
_STOP_TOGETHER = 15 * SECOND  # an idle watcher's last tick can be ten seconds before its end
_DELIVERER_GONE = 180  # seconds; an idle deliverer stores its place every minute


class SinkStatus(Struct):
    name: str
    state: str
    problem: str
    lag: int  # violation records that it has yet to read
    rejected: list[Rejection]
    overruns: list[str]
    waiting_since: str | None = None  # the time of the oldest of those
    heard: str | None = None  # when its deliverer last stored its place
    overran: str | None = None  # when it last turned out to have missed records

    @classmethod
    def of(cls, cursor: Cursor, lag: int, rejected: list[Rejection], waiting_since: str | None) -> "SinkStatus":
        heard = iso(cursor.time)
        overran = iso(cursor.overran_at) if cursor.overran_at else None
        return cls(
            cursor.sink, cursor.state, cursor.problem, lag, rejected, cursor.overruns, waiting_since, heard, overran
        )

    def trouble(self, patience: float) -> str:
        if self.state != "ok":
            return f"{self.name} is {self.state}: {self.problem}"
        if _older(self.waiting_since, patience):
            return f"{self.name} has been sent nothing since {self.waiting_since}"
        if _older(self.heard, max(patience, _DELIVERER_GONE)):
            return f"no deliverer has served {self.name} since {self.heard}"
        if self.overran and not _older(self.overran, REFUSAL_COUNTS / 1000):
            return f"{self.name} has missed records for good: {self.overruns[-1]}"
        last = max(self.rejected, key=lambda rejection: rejection.time, default=None)
        lately = last and wall_clock() - last.time < REFUSAL_COUNTS
        return f"{self.name} refused a record for good at {iso(last.time)}: {last.reason}" if last and lately else ""


class Stage(Struct):
    """Whether a cluster is watched, judged or delivered. `well` is null if that is unknown, or there is no sink."""

    name: Literal["watched", "judged", "delivered"]
    well: bool | None
    detail: str = ""


def _older(moment: str | None, patience: float) -> bool:
    return moment is not None and wall_clock() - millis(moment) > patience * 1000


class Status(Struct):
    """One cluster's health: its last tick and its gaps, how far the detector lags, and the state of each sink."""

    cluster: str
    last_tick: str | None
    blind: dict[Kind, str]
    detector_lag: int  # records
    unjudged_since: str | None  # the time of the oldest record that the detector is yet to read
    gap_count: int
    gaps: list[Gap]  # the latest few
    sinks: list[SinkStatus]
    unread: dict[Kind, str] = {}  # the optional kinds that are not read just now, and why
    vitals: Vitals | None = None  # as of the last tick

    def take_tick(self, tick: Tick) -> None:
        self.last_tick = iso(tick.time)
        self.blind = required_only(tick.blind)
        self.vitals = tick.vitals
        self.unread = {kind: why for kind, why in (tick.blind | tick.unread).items() if kind in OPTIONAL_KINDS}

    @property
    def missing(self) -> str:
        """Says what the optional kinds that the cluster has, and that are not read, would add."""
        adds = what_reading_adds([kind for kind, why in self.unread.items() if why not in (NOT_INSTALLED, NOT_LISTED)])
        return adds and f"not read: {adds}"

    def watched(self, patience: float) -> bool:
        return self.last_tick is not None and not _older(self.last_tick, patience)

    def judged(self, patience: float) -> bool:
        return not _older(self.unjudged_since, patience)

    def vouches_for(self, sink: SinkStatus, patience: float) -> bool:
        """Whether a sink's deliverer is known to be running. If the watcher has stopped, it may have gone too."""
        if self.watched(patience):
            return not _older(sink.heard, max(patience, _DELIVERER_GONE))
        outlived = (
            sink.heard and millis(sink.heard) > (millis(self.last_tick) if self.last_tick else 0) + _STOP_TOGETHER
        )
        return bool(outlived) and not _older(sink.heard, _DELIVERER_GONE)

    def stages(self, patience: float) -> list[Stage]:
        unseen = ""
        if self.blind:
            unseen = f"blind to {', '.join(self.blind)}: {'; '.join(sorted(set(self.blind.values())))}"
        if not self.watched(patience):
            unseen = f"no word from a watcher since {self.last_tick}" if self.last_tick else "no watcher has started"
        unjudged = "" if self.judged(patience) else f"no detector has read on since {self.unjudged_since}"
        failing = [trouble for sink in self.sinks if (trouble := sink.trouble(patience))]
        judged = Stage("judged", not unjudged, unjudged)
        delivered = Stage("delivered", not failing, "; ".join(failing))
        if not unjudged and not self.watched(patience):  # with nothing to read, a dead detector looks like a live one
            judged = Stage("judged", None, "judging unknown")
        if not self.sinks:
            delivered = Stage("delivered", None, "no sink")
        elif not failing and not all(self.vouches_for(sink, patience) for sink in self.sinks):
            delivered = Stage("delivered", None, "delivery unknown")
        return [Stage("watched", not unseen, unseen), judged, delivered]


async def first_unread(cluster: ClusterLog, cursor: Cursor, topics: tuple[Topic, ...] = ALERT_TOPICS) -> str | None:
    times = []
    for topic in topics:
        async with aclosing(scan(cluster, topic, cursor.offsets.get(topic, 0))) as batches:
            if (entries := await anext(batches, None)) and (record := stored.violation_of(entries[0], cluster.name)):
                times.append(record.time)
    return min(times, default=None)


async def _sink_status(cluster: ClusterLog, cursor: Cursor, rejections: list[Rejection]) -> SinkStatus:
    lag = 0
    for topic in ALERT_TOPICS:
        async for entries in scan(cluster, topic, cursor.offsets.get(topic, 0)):
            lag += len(entries)
    rejected = [rejection for rejection in rejections if rejection.sink == cursor.sink]
    since = await first_unread(cluster, cursor) if lag else None
    return SinkStatus.of(cursor, lag, rejected, since)


async def read_status(cluster: ClusterLog, saved: Saved | None) -> Status:
    """Reads a cluster's status from its log, starting at `saved`, the last checkpoint."""
    position = await cluster.position("detect") or 0
    gaps, count = (list(saved.head.visibility.gaps), saved.head.visibility.gap_count) if saved else ([], 0)
    tick = None
    lag = 0
    now = 0
    unjudged = None
    async for entries in scan(cluster, "events", saved.keyframe if saved else 0):
        for entry in entries:
            lag += entry.offset >= position and entry.key != TICK_KEY
            first_unjudged = unjudged is None and entry.offset >= position
            if not first_unjudged and (entry.key == b"listed" or b"/" in (entry.key or b"")):
                continue
            event = stored.event_of(entry, cluster.name, now)
            now = event.time
            unjudged = iso(now) if first_unjudged else unjudged
            if isinstance(event, Tick):
                tick = event
            elif isinstance(event, Gap) and event not in gaps:
                gaps = [*gaps[1 - GAPS_KEPT :], event]
                count = count + 1
    cursors, rejections = await stored.read_deliveries(cluster, rejections=True)
    status = Status(
        cluster=cluster.name,
        last_tick=None,
        blind={},
        detector_lag=lag,
        unjudged_since=unjudged,
        gap_count=count,
        gaps=gaps,
        sinks=[
            await _sink_status(cluster, cursor, rejections)
            for _, cursor in sorted(cursors.items())
            if not cursor.retired
        ],
    )
    if tick:
        status.take_tick(tick)
    return status
