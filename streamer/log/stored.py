"""Reading back what the roles have stored: events, violation records and cursors."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import NamedTuple, TypeVar

import structlog

from streamer.formats.codec import Undecodable
from streamer.formats.deliveries import DELIVERY, Cursor, Rejection
from streamer.formats.events import decode as decode_event
from streamer.formats.violations import decode as decode_violation
from streamer.log.protocol import ClusterLog, Entry, Topic, scan
from streamer.log.record_filter import RecordFilter
from streamer.model.events import Event, Gap
from streamer.model.violations import Violation

log = structlog.get_logger()
_T = TypeVar("_T")


def decoded(decode: Callable[[bytes], _T], entry: Entry, cluster: str) -> _T | None:
    try:
        return decode(entry.value)
    except Undecodable as error:
        where = {"cluster": cluster, "topic": entry.topic, "offset": entry.offset}
        log.warning("skipped an undecodable record", **where, reason=str(error)[:200])
        return None


def event_of(entry: Entry, cluster: str, now: int) -> Event:
    """Decodes an event. A record that is not ours counts as a gap, since it may have displaced one that was."""
    return decoded(decode_event, entry, cluster) or Gap(
        time=now, since=now, kinds=(), reason=f"the record at offset {entry.offset} could not be decoded"
    )


def violation_of(entry: Entry, cluster: str) -> Violation | None:
    return decoded(decode_violation, entry, cluster)


async def events(
    cluster: ClusterLog, start: int, end: int | None = None, record_filter: RecordFilter | None = None
) -> AsyncGenerator[list[Event], None]:
    now = 0
    async for entries in scan(cluster, "events", start, end):
        batch = []
        for entry in record_filter.sift(entries) if record_filter else entries:
            batch.append(event := event_of(entry, cluster.name, now))
            now = event.time
        yield batch


async def violations(
    cluster: ClusterLog, topic: Topic, start: int = 0, end: int | None = None
) -> AsyncIterator[list[Violation]]:
    async for entries in scan(cluster, topic, start, end):
        yield [violation for entry in entries if (violation := violation_of(entry, cluster.name))]


async def identities(cluster: ClusterLog, *topics: Topic) -> dict[str, str]:
    return {topic: await cluster.identity(topic) for topic in topics}


class Deliveries(NamedTuple):
    cursors: dict[str, Cursor]
    rejections: list[Rejection]


async def read_deliveries(cluster: ClusterLog, *, rejections: bool) -> Deliveries:
    latest: dict[bytes | None, Cursor | Rejection] = {}
    async for entries in scan(cluster, "deliveries"):
        for entry in entries:
            # Past a damaged cursor, the one before it stands: that may repeat records, but loses none.
            wanted = rejections or (entry.key or b"").startswith(b"cursor/")
            if wanted and (record := decoded(DELIVERY.decode, entry, cluster.name)):
                latest[entry.key] = record
    return Deliveries(
        {record.sink: record for record in latest.values() if isinstance(record, Cursor)},
        [record for record in latest.values() if isinstance(record, Rejection)],
    )
