"""Opens a SOURCE: either kind of log, an export, or a capture."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager
from itertools import islice
from pathlib import Path

from streamer.formats.codec import convert
from streamer.log import is_kafka, open_log
from streamer.log.protocol import ClusterLog, Log
from streamer.log.settings import LogSettings
from streamer.model.checkpoint import PolicyChange
from streamer.model.errors import StreamerError
from streamer.model.events import Event
from streamer.query import export
from streamer.query.covered import Period
from streamer.query.replay import Recording
from streamer.sources import files
from streamer.sources.capture import Capture


async def _batches(records: Iterator[Event]) -> AsyncIterator[list[Event]]:
    while batch := list(islice(records, 50)):
        yield batch


async def choose_clusters(log: Log, location: str, wanted: str | None) -> list[ClusterLog]:
    names = await log.clusters()
    if wanted and wanted not in names:
        raise StreamerError(f"{location} holds no cluster named {wanted}. It holds: {', '.join(names) or 'none'}.")
    if not names:
        raise StreamerError(f"{location} holds no cluster yet. Start `streamer run` or `streamer watch` on it.")
    return [log.cluster(name) for name in ([wanted] if wanted else names)]


@asynccontextmanager
async def _from_log(source: str, wanted: str | None, settings: LogSettings, period: Period) -> AsyncIterator[Recording]:
    from streamer.log import stored

    async with aclosing(await open_log(source, settings, create=False)) as log:
        cluster, *others = await choose_clusters(log, source, wanted)
        if others:
            raise StreamerError(
                f"{source} holds several clusters. Choose one with --cluster: {', '.join(await log.clusters())}."
            )
        first, _ = await cluster.bounds("events")
        saved = await stored.find_checkpoint(cluster, by=period.since or 0, oldest_keyframe=first)
        async with aclosing(stored.events(cluster, saved.keyframe if saved else 0)) as batches:
            checkpoint = saved.checkpoint if saved else None
            yield Recording(
                cluster.name, checkpoint, batches, period, policies=await stored.read_policies(cluster, checkpoint)
            )


@asynccontextmanager
async def open_recording(
    source: str, cluster: str | None, settings: LogSettings, period: Period, warn: Callable[[str], None]
) -> AsyncIterator[Recording]:
    if not is_kafka(source):
        with files.open_file(source) as stream:
            head = stream.peek(64)
            if export.is_export(head):
                if Path(source).is_file():
                    export.verify(source)
                header, checkpoint, records = export.read(files.lines(stream, source), source)
                yield Recording(
                    header.cluster,
                    checkpoint,
                    _batches(records),
                    period,
                    Period(header.since, header.until),
                    convert(header.policies, list[PolicyChange]),
                )
                return
            if not head.startswith(files.SQLITE) or not Path(source).is_file():
                capture = Capture(stream, source, warn)
                yield Recording(
                    cluster or "default", None, _batches(capture.records()), period, estimated=not capture.timed
                )
                return
    async with _from_log(source, cluster, settings, period) as recording:
        yield recording
