"""Opens a SOURCE: either kind of log, an export, or a capture."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager
from itertools import islice
from pathlib import Path

from streamer.forensics import export
from streamer.forensics.replay import Period, Recording
from streamer.log import is_kafka, open_log
from streamer.log.protocol import ClusterLog, Log
from streamer.model.errors import StreamerError
from streamer.model.events import Event
from streamer.model.times import iso
from streamer.runtime.config import Config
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
async def _from_log(
    source: str, wanted: str | None, config: Config, period: Period, warn: Callable[[str], None]
) -> AsyncIterator[Recording]:
    from streamer.runtime import stored

    async with aclosing(await open_log(source, config.log, create=False)) as log:
        cluster, *others = await choose_clusters(log, source, wanted)
        if others:
            raise StreamerError(
                f"{source} holds several clusters. Choose one with --cluster: {', '.join(await log.clusters())}."
            )
        first, _ = await cluster.bounds("events")
        saved = await stored.find_checkpoint(cluster, by=period.since or 0, oldest_keyframe=first)
        if saved and saved.checkpoint.time > (period.since or 0):
            warn(f"what came before {iso(saved.checkpoint.time)} is no longer in the log")
        async with aclosing(stored.events(cluster, saved.keyframe if saved else 0)) as batches:
            yield Recording(cluster.name, saved.checkpoint if saved else None, batches, period)


@asynccontextmanager
async def open_recording(
    source: str, cluster: str | None, config: Config, period: Period, warn: Callable[[str], None]
) -> AsyncIterator[Recording]:
    if not is_kafka(source):
        with files.open_file(source) as stream:
            try:
                head = stream.peek(64)
            except files.DAMAGED as error:
                raise StreamerError(f"{source} is damaged: {error}.") from None
            if export.is_export(head):
                header, checkpoint, records = export.read(files.lines(stream, source), source, files.DAMAGED)
                yield Recording(
                    header.cluster, checkpoint, _batches(records), period.within(header.since, header.until)
                )
                return
            if not head.startswith(files.SQLITE) or not Path(source).is_file():
                yield Recording(cluster or "default", None, _batches(Capture(stream, source, warn).records()), period)
                return
    async with _from_log(source, cluster, config, period, warn) as recording:
        yield recording
