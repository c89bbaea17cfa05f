"""What a log says of each cluster: open violations, sight, gaps, and how each sink is doing."""

from msgspec import Struct
from msgspec.structs import asdict

from streamer.clock import wall_clock
from streamer.formats import events, violations
from streamer.formats.codec import convert
from streamer.formats.deliveries import Cursor, Rejection
from streamer.log import stored
from streamer.log.protocol import ClusterLog, scan
from streamer.log.records import TICK_KEY
from streamer.model.events import Gap, Tick
from streamer.model.objects import Kind
from streamer.model.times import iso, millis
from streamer.model.violations import Violation


class SinkStatus(Struct):
    name: str
    state: str
    problem: str
    lag: int  # violation records that it has yet to read
    rejected: list[Rejection]
    overruns: list[str]


class Status(Struct):
    cluster: str
    last_tick: str | None
    blind: dict[Kind, str]
    detector_lag: int  # records
    unjudged_since: str | None  # the time of the oldest record that the detector is yet to read
    gap_count: int
    gaps: list[Gap]  # the latest few
    open: list[Violation]
    sinks: list[SinkStatus]

    def published(self) -> dict[str, object]:
        gaps, still_open = convert(self.gaps, list[events.Gap]), convert(self.open, list[violations.Violation])
        return asdict(self) | {"gaps": gaps, "open": still_open}

    def watched(self, patience: float) -> bool:
        return self.last_tick is not None and wall_clock() - millis(self.last_tick) <= patience * 1000

    def judged(self, patience: float) -> bool:
        return self.unjudged_since is None or wall_clock() - millis(self.unjudged_since) <= patience * 1000


async def _sink_status(cluster: ClusterLog, cursor: Cursor, rejections: list[Rejection]) -> SinkStatus:
    lag = 0
    for topic in ("violations", "notices"):
        async for entries in scan(cluster, topic, cursor.offsets.get(topic, 0)):
            lag += len(entries)
    rejected = [rejection for rejection in rejections if rejection.sink == cursor.sink]
    return SinkStatus(cursor.sink, cursor.state, cursor.problem, lag, rejected, cursor.overruns)


async def read_status(cluster: ClusterLog) -> Status:
    saved, position = await stored.find_checkpoint(cluster), await cluster.position("detect") or 0
    gaps, count = (list(saved.checkpoint.visibility.gaps), saved.checkpoint.visibility.gap_count) if saved else ([], 0)
    tick, lag, now, unjudged = None, 0, 0, None
    async for entries in scan(cluster, "events", saved.keyframe if saved else 0):
        for entry in entries:
            lag += entry.offset >= position and entry.key != TICK_KEY
            if entry.key == b"listed":
                continue
            event = stored.event_of(entry, cluster.name, now)
            now = event.time
            if unjudged is None and entry.offset >= position:
                unjudged = iso(now)
            if isinstance(event, Tick):
                tick = event
            elif isinstance(event, Gap) and event not in gaps:
                gaps, count = [*gaps[-19:], event], count + 1
    cursors, rejections = await stored.read_deliveries(cluster, rejections=True)
    return Status(
        cluster=cluster.name,
        last_tick=iso(tick.time) if tick else None,
        blind=tick.blind if tick else {},
        detector_lag=lag,
        unjudged_since=unjudged,
        gap_count=count,
        gaps=gaps,
        open=(await stored.read_verdicts(cluster, saved)).open + await stored.open_notices(cluster),
        sinks=[await _sink_status(cluster, cursor, rejections) for _, cursor in sorted(cursors.items())],
    )
