"""Which violations are open, by what the detector and the deliverer have written."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing

from streamer.log.checkpoints import Saved, find_checkpoint
from streamer.log.packed import Packed
from streamer.log.protocol import ClusterLog, Topic, scan
from streamer.log.stored import violation_of, violations
from streamer.model.times import iso
from streamer.model.violations import Violation, track_open


def _packed(still_open: Iterable[Violation]) -> Packed:
    packed = Packed()
    packed.update((violation.id, violation) for violation in still_open)
    return packed


def since_checkpoint(cluster: ClusterLog, saved: Saved | None) -> AsyncIterator[list[Violation]]:
    """Reads the violations since the checkpoint. It stands in for the earlier ones, which may be past retention."""
    return violations(cluster, "violations", saved.violations if saved else 0)


async def records_about(cluster: ClusterLog, id_: str) -> list[Violation]:
    """Returns the records of the violation with that id, or of the first whose id begins so."""
    wanted = id_.encode()
    found = list[Violation]()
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


async def everything_open(cluster: ClusterLog, saved: Saved | None = None) -> Packed:
    saved = saved or await find_checkpoint(cluster)
    still_open = _packed(saved.open() if saved else ())
    async for batch in since_checkpoint(cluster, saved):
        track_open(still_open, batch)
    track_open(still_open, await open_notices(cluster))
    return still_open


async def open_before(cluster: ClusterLog, topic: Topic, time: int, end: int) -> tuple[Packed, int]:
    """What was open at that time, and the offset of the first record since, or `end`."""
    saved = await find_checkpoint(cluster) if topic == "violations" else None
    moment = iso(time)
    # The checkpoint stands in for openings that are older than retention.
    still_open = _packed(old for old in (saved.open() if saved else ()) if old.opened < moment)
    async with aclosing(scan(cluster, topic, 0, end)) as batches:
        async for entries in batches:
            for entry in entries:
                if record := violation_of(entry, cluster.name):
                    if record.time >= moment:
                        return still_open, entry.offset
                    track_open(still_open, [record])
    return still_open, end
