"""Opens a SOURCE: either kind of log, an export, or a capture."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from streamer.formats.codec import convert
from streamer.log import open_log
from streamer.log.protocol import ClusterLog, Log
from streamer.log.record_filter import RecordFilter
from streamer.log.settings import LogSettings
from streamer.model.checkpoint import PolicyChange
from streamer.model.errors import StreamerError
from streamer.model.events import Event
from streamer.query.recording import export
from streamer.query.recording.replay import Recording
from streamer.query.recording.snapshot_file import is_snapshot
from streamer.query.recording.sorts_of_source import is_export, is_log
from streamer.query.recording.watched_periods import Period
from streamer.sources import files
from streamer.sources.capture import Capture


async def _batches(records: Iterator[Event]) -> AsyncIterator[list[Event]]:
    while batch := list(islice(records, 50)):
        yield batch


async def choose_clusters(log: Log, location: str, wanted: Sequence[str]) -> list[ClusterLog]:
    """Returns the clusters that are `wanted` or, if none is, all that the log holds."""
    names = await log.clusters()
    for name in wanted:
        if name not in names:
            raise StreamerError(f"{location} holds no cluster named {name}. It holds: {', '.join(names) or 'none'}.")
    if not names:
        raise StreamerError(f"{location} holds no cluster yet. Start `streamer run` or `streamer watch` on it.")
    return [log.cluster(name) for name in dict.fromkeys(wanted or names)]


@asynccontextmanager
async def recording_of(cluster: ClusterLog, period: Period) -> AsyncIterator[Recording]:
    """Opens a cluster's log at the last keyframe before the period."""
    from streamer.log import stored  # these two import the logger, which a file can do without
    from streamer.log.checkpoints import find_checkpoint, read_policies

    first, _ = await cluster.bounds("events")
    record_filter = RecordFilter()
    saved = await find_checkpoint(cluster, by=period.since or 0, oldest_keyframe=first)
    checkpoint = saved.whole() if saved else None
    policies = await read_policies(cluster, checkpoint)
    async with aclosing(stored.events(cluster, saved.keyframe if saved else 0, record_filter=record_filter)) as batches:
        recording = Recording(cluster.name, checkpoint, batches, period, policies=policies, record_filter=record_filter)
        recording.covered.more_before = saved is not None and saved.head.time < (period.since or 0)
        yield recording


@asynccontextmanager
async def _from_file(
    source: str, name: str | None, warn: Callable[[str], None], period: Period
) -> AsyncIterator[Recording]:
    if is_snapshot(source):
        raise StreamerError(f"{source} holds one moment, and no history. Give it to `check`, `why` or `whatif`.")
    with files.open_file(source) as stream:
        if is_export(stream.peek(64)):
            if Path(source).is_file():
                export.verify(source)
            header, checkpoint, records = export.read(files.lines(stream, source), source)
            if name not in (None, header.cluster):
                raise StreamerError(f"{source} holds no cluster named {name}. It holds: {header.cluster}.")
            limits = Period(header.since, header.until)
            policies = convert(header.policies, list[PolicyChange])
            yield Recording(header.cluster, checkpoint, _batches(records), period, limits, policies, header.estimated)
        else:
            capture = Capture(stream, source, warn)
            yield Recording(name or "default", None, _batches(capture.records()), period, estimated=not capture.timed)


class Recorded(NamedTuple):
    """One cluster of a SOURCE."""

    open: Callable[[Period], AbstractAsyncContextManager[Recording]]
    log: ClusterLog | None = None  # None for a file


def file_source(source: str, clusters: Sequence[str], warn: Callable[[str], None]) -> Recorded:
    return Recorded(partial(_from_file, source, clusters[0] if clusters else None, warn))


def recorded_in(cluster: ClusterLog) -> Recorded:
    return Recorded(partial(recording_of, cluster), cluster)


@asynccontextmanager
async def open_source(
    source: str, clusters: Sequence[str], settings: LogSettings, warn: Callable[[str], None]
) -> AsyncIterator[list[Recorded]]:
    if not is_log(source):
        yield [file_source(source, clusters, warn)]
        return
    async with aclosing(await open_log(source, settings, create=False)) as log:
        yield list(map(recorded_in, await choose_clusters(log, source, clusters)))
