"""Raises `retention-cut-short` and `config-not-applied`, each for as long as its cause lasts."""

import asyncio
from collections.abc import Callable

import structlog

from streamer.clock import wall_clock
from streamer.delivery import notices
from streamer.log.protocol import ClusterLog, Room, Writer
from streamer.log.records import outgoing_violation
from streamer.log.verdicts import open_notices
from streamer.model.steps import Step
from streamer.model.times import HOUR, iso
from streamer.model.violations import CUT_SHORT, NOT_APPLIED, Finding

log = structlog.get_logger()
_LOOK_EVERY = 2  # seconds


def is_cut_short(room: Room, now: int) -> bool:
    """Whether the log has lately dropped history, or has done so before and is about as full again."""
    return bool(room.cut_at) and (now - room.cut_at < HOUR or room.used > 0.8 * room.limit)


def room_in_words(room: Room) -> str:
    return f"uses {room.used / 2**20:,.1f} MiB of the {room.limit / 2**20:,.1f} MiB that it may"


def _cut_short(cluster: str, room: Room) -> Finding:
    return Finding(
        "warning",
        f"The log of cluster {cluster} is dropping its oldest history",
        f"The log of {cluster} {room_in_words(room)}, so it keeps less than `log.retention_days`. Its events now begin "
        f"at {iso(room.oldest)}. Watching and alerting go on.",
        (
            Step(
                note="# Give the log a larger volume, or raise log.max_size, or lower log.retention_days to what fits."
            ),
        ),
    )


def _not_applied(problem: str) -> Finding:
    advice = "# Do as the message says. Streamer reads the file again by itself, and cannot start with a broken one."
    return Finding("warning", "A change of Streamer's configuration is not in force", problem, (Step(note=advice),))


async def keep_raised(cluster: ClusterLog, writer: Writer, config_problem: Callable[[], str]) -> None:
    raised = {each.rule: each for each in await open_notices(cluster) if each.rule in (CUT_SHORT, NOT_APPLIED)}
    while True:
        room = await cluster.room()
        now = wall_clock()
        holding = {}  # each finding, and since when
        if room and is_cut_short(room, now):
            holding[CUT_SHORT] = _cut_short(cluster.name, room), room.cut_at
        if problem := config_problem():
            holding[NOT_APPLIED] = _not_applied(problem), now
        for rule in sorted(raised.keys() - holding.keys()):
            await writer.commit([outgoing_violation(notices.resolution(raised.pop(rule), now), "notices")])
        for rule in sorted(holding.keys() - raised.keys()):
            raised[rule] = notices.notice(cluster.name, rule, *holding[rule], now)
            log.warning(raised[rule].message, rule=rule)
            await writer.commit([outgoing_violation(raised[rule], "notices")])
        await asyncio.sleep(_LOOK_EVERY)
