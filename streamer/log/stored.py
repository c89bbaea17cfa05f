"""Reading back what the roles have stored: events, checkpoints, and which violations are open."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing
from typing import NamedTuple, TypeVar

import structlog
from msgspec.structs import replace

from streamer.formats import checkpoints
from streamer.formats.checkpoints import Part
from streamer.formats.codec import Undecodable, convert, to_json
from streamer.formats.deliveries import DELIVERY, Cursor, Rejection
from streamer.formats.events import decode as decode_event
from streamer.formats.policies import POLICY
from streamer.formats.violations import decode as decode_violation
from streamer.log.protocol import ClusterLog, Entry, Outgoing, Topic, replaced, scan
from streamer.log.sieve import Sieve
from streamer.model.checkpoint import Checkpoint, PolicyChange
from streamer.model.events import Event, Gap
from streamer.model.times import iso
from streamer.model.violations import Violation, track_open

log = structlog.get_logger()
_T = TypeVar("_T")
_POLICY_KEY = b"policy"
_PART = 200_000  # characters; even escaped, a part fits a Kafka record


def _decoded(decode: Callable[[bytes], _T], entry: Entry, cluster: str) -> _T | None:
    try:
        return decode(entry.value)
    except Undecodable as error:
        where = {"cluster": cluster, "topic": entry.topic, "offset": entry.offset}
        log.warning("skipped an undecodable record", **where, reason=str(error)[:200])
        return None


def event_of(entry: Entry, cluster: str, now: int) -> Event:
    """A record that is not ours may have displaced one that was, so it counts as a gap."""
    return _decoded(decode_event, entry, cluster) or Gap(
        time=now, since=now, kinds=(), reason=f"the record at offset {entry.offset} could not be decoded"
    )


def violation_of(entry: Entry, cluster: str) -> Violation | None:
    return _decoded(decode_violation, entry, cluster)


async def events(
    cluster: ClusterLog, start: int, end: int | None = None, sieve: Sieve | None = None
) -> AsyncGenerator[list[Event], None]:
    now = 0
    async for entries in scan(cluster, "events", start, end):
        batch = []
        for entry in sieve.sift(entries) if sieve else entries:
            batch.append(event := event_of(entry, cluster.name, now))
            now = event.time
        yield batch


async def violations(
    cluster: ClusterLog, topic: Topic, start: int = 0, end: int | None = None
) -> AsyncIterator[list[Violation]]:
    async for entries in scan(cluster, topic, start, end):
        yield [violation for entry in entries if (violation := violation_of(entry, cluster.name))]


class Saved(NamedTuple):
    checkpoint: Checkpoint
    keyframe: int  # -1 if the events have been deleted since
    violations: int
    violations_deleted: bool = False


def _sliced(data: bytes, key: str, kind: str, blank: Part) -> Iterator[Outgoing]:
    text = data.decode()
    slices = [text[start : start + _PART] for start in range(0, len(text), _PART)]
    for number, piece in enumerate(slices):
        value = to_json(replace(blank, part=number, parts=len(slices), text=piece))
        yield Outgoing("checkpoints", key, value, kind, f"{kind}-{blank.time}-{number}", iso(blank.time))


def outgoing_checkpoint(saved: Saved, identities: dict[str, str]) -> Iterator[Outgoing]:
    time, keyframe, offset = saved.checkpoint.time, saved.keyframe, saved.violations
    blank = Part(time=time, keyframe=keyframe, violations=offset, part=0, parts=0, text="", identities=identities)
    return _sliced(checkpoints.encode(saved.checkpoint), str(saved.keyframe), "checkpoint", blank)


def outgoing_policy(change: PolicyChange) -> Iterator[Outgoing]:
    blank = Part(time=change.time, keyframe=-1, violations=0, part=0, parts=0, text="")
    return _sliced(POLICY.encode(change), _POLICY_KEY.decode(), "policy", blank)


async def read_policies(cluster: ClusterLog, after: Checkpoint | None) -> list[PolicyChange]:
    found, text = [], ""
    async for entries in scan(cluster, "checkpoints"):
        for entry in entries:
            if entry.key == _POLICY_KEY and (part := _decoded(checkpoints.PART.decode, entry, cluster.name)):
                text = text + part.text if part.part else part.text
                whole = part.part + 1 == part.parts and (after is None or part.time > after.time)
                if whole and (change := _decoded(POLICY.decode, entry._replace(value=text.encode()), cluster.name)):
                    found.append(convert(change, PolicyChange))
    return found


async def identities(cluster: ClusterLog, *topics: Topic) -> dict[str, str]:
    return {topic: await cluster.identity(topic) for topic in topics}


async def find_checkpoint(cluster: ClusterLog, *, by: int | None = None, oldest_keyframe: int = -1) -> Saved | None:
    """The last one taken `by` that time. If events have been lost and none is that old, the first one still of use."""
    chosen: list[Part] = []
    parts: list[Part] = []
    now, lost = await identities(cluster, "events", "violations"), oldest_keyframe > 0

    def deleted(part: Part, topic: Topic) -> bool:
        return replaced(part.identities.get(topic, ""), now[topic])

    async for entries in scan(cluster, "checkpoints"):
        for entry in entries:
            part = None if entry.key == _POLICY_KEY else _decoded(checkpoints.PART.decode, entry, cluster.name)
            if part is None:
                continue
            if deleted(part, "events"):
                part, lost = replace(part, keyframe=-1), True
            parts = [*parts, part] if part.part else [part]
            whole = len(parts) == part.parts and part.keyframe >= oldest_keyframe
            if whole and (by is None or part.time < by or (lost and oldest_keyframe >= 0 and not chosen)):
                chosen = parts
    if not chosen:
        return None
    first = chosen[0]
    try:
        checkpoint = checkpoints.decode("".join(part.text for part in chosen).encode())
    except Undecodable as error:
        log.warning("skipped a damaged checkpoint", cluster=cluster.name, reason=str(error)[:200])
        return None if lost else await find_checkpoint(cluster, by=first.time, oldest_keyframe=oldest_keyframe)
    gone = deleted(first, "violations")
    return Saved(checkpoint, first.keyframe, 0 if gone else first.violations, gone)


class Verdicts(NamedTuple):
    open: list[Violation]
    last: Violation | None  # the latest record since the checkpoint


async def read_verdicts(cluster: ClusterLog, saved: Saved | None) -> Verdicts:
    """What the violations log says is open. The checkpoint stands in for records that may be older than retention."""
    still_open = {violation.id: violation for violation in saved.checkpoint.open} if saved else {}
    last = None
    async for batch in violations(cluster, "violations", saved.violations if saved else 0):
        track_open(still_open, batch)
        last = batch[-1] if batch else last
    return Verdicts(list(still_open.values()), last)


async def records_about(cluster: ClusterLog, id_: str) -> list[Violation]:
    """Of the violation with that id, or the first whose id begins so."""
    wanted, found = id_.encode(), list[Violation]()
    topics: tuple[Topic, ...] = ("notices", "violations")
    for topic in topics:
        async for entries in scan(cluster, topic):
            for entry in entries:
                if (entry.key or b"").startswith(wanted) and (record := violation_of(entry, cluster.name)):
                    wanted = record.id.encode()
                    found.append(record)
    return found


async def open_notices(cluster: ClusterLog) -> list[Violation]:
    still_open: dict[str, Violation] = {}
    async for batch in violations(cluster, "notices"):
        track_open(still_open, batch)
    return list(still_open.values())


async def everything_open(cluster: ClusterLog) -> list[Violation]:
    return (await read_verdicts(cluster, await find_checkpoint(cluster))).open + await open_notices(cluster)


async def open_before(cluster: ClusterLog, topic: Topic, time: int, end: int) -> tuple[list[Violation], int]:
    """What was open at that time, and the offset of the first record since, or `end`."""
    saved, moment = await find_checkpoint(cluster) if topic == "violations" else None, iso(time)
    # The checkpoint stands in for openings that are older than retention.
    still_open = {old.id: old for old in saved.checkpoint.open if old.opened < moment} if saved else {}
    async with aclosing(scan(cluster, topic, 0, end)) as batches:
        async for entries in batches:
            for entry in entries:
                if record := violation_of(entry, cluster.name):
                    if record.time >= moment:
                        return list(still_open.values()), entry.offset
                    track_open(still_open, [record])
    return list(still_open.values()), end


class Deliveries(NamedTuple):
    cursors: dict[str, Cursor]
    rejections: list[Rejection]


async def read_deliveries(cluster: ClusterLog, *, rejections: bool) -> Deliveries:
    latest: dict[bytes | None, Cursor | Rejection] = {}
    async for entries in scan(cluster, "deliveries"):
        for entry in entries:
            # Past a damaged cursor, the one before it stands: that may repeat records, but loses none.
            wanted = rejections or (entry.key or b"").startswith(b"cursor/")
            if wanted and (record := _decoded(DELIVERY.decode, entry, cluster.name)):
                latest[entry.key] = record
    return Deliveries(
        {record.sink: record for record in latest.values() if isinstance(record, Cursor)},
        [record for record in latest.values() if isinstance(record, Rejection)],
    )
