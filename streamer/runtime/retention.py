"""Raises `retention-cut-short` while the log drops history that retention would keep."""

import asyncio

import structlog

from streamer.clock import wall_clock
from streamer.delivery import notices
from streamer.log.protocol import ClusterLog, Room, Writer
from streamer.log.records import outgoing_violation
from streamer.log.verdicts import open_notices
from streamer.model.times import HOUR, iso
from streamer.model.violations import CUT_SHORT, Finding, Violation

log = structlog.get_logger()
_LOOK_EVERY = 2  # seconds


def is_cut_short(room: Room, now: int) -> bool:
    """Whether the log has lately dropped history, or has done so before and is about as full again."""
    return bool(room.cut_at) and (now - room.cut_at < HOUR or room.used > 0.8 * room.limit)


def room_in_words(room: Room) -> str:
    return f"uses {room.used / 2**20:,.1f} MiB of the {room.limit / 2**20:,.1f} MiB that it may"


def _notice(cluster: str, room: Room, now: int) -> Violation:
    finding = Finding(
        "warning",
        f"The log of cluster {cluster} is dropping its oldest history",
        f"The log of {cluster} {room_in_words(room)}, so it keeps less than `log.retention_days`. Its events now begin "
        f"at {iso(room.oldest)}. Watching and alerting go on.",
        "# Give the log a larger volume, or raise log.max_size, or lower log.retention_days to what fits.",
    )
    return notices.notice(cluster, CUT_SHORT, finding, room.cut_at, now)


async def watch_retention(cluster: ClusterLog, writer: Writer) -> None:
    raised = next((notice for notice in await open_notices(cluster) if notice.rule == CUT_SHORT), None)
    while True:
        room, now = await cluster.room(), wall_clock()
        cut_short = room is not None and is_cut_short(room, now)
        if room and cut_short and raised is None:
            raised = _notice(cluster.name, room, now)
            log.warning(raised.message, rule=CUT_SHORT)
            await writer.commit([outgoing_violation(raised, "notices")])
        elif raised and not cut_short:
            await writer.commit([outgoing_violation(notices.resolution(raised, now), "notices")])
            raised = None
        await asyncio.sleep(_LOOK_EVERY)
