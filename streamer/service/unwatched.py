"""Raises `cluster-unwatched`. A dead watcher writes nothing, so this alone goes by its own clock."""

import time
from contextlib import suppress

import structlog
from msgspec.structs import replace

from streamer.clock import wall_clock
from streamer.engine.checks import violation_id
from streamer.log.protocol import ClusterLog, Overrun, Writer
from streamer.log.records import TICK_KEY, outgoing_violation
from streamer.model.events import Tick
from streamer.model.times import duration, iso
from streamer.model.violations import UNWATCHED, Subject, Violation
from streamer.rules.api import Rule
from streamer.service import health, stored

log = structlog.get_logger()
RULE = Rule(
    UNWATCHED,
    """No watcher sees all of the cluster.

`deliver` raises this when, for `unwatched_seconds`, the watcher has been dead or unable to read some kind. Rules that
need that kind are silent meanwhile. It can be routed and silenced like any rule, but not switched off.

Severity: critical.

Remedy: run `streamer doctor` with the watcher's flags.""",
    (),
)


def notice(cluster: str, blind: Tick | None, span: int, now: int) -> Violation:
    if blind:
        reasons = "; ".join(sorted(set(blind.blind.values())))
        what = (
            f"The watcher of {cluster} has not been able to watch {', '.join(blind.blind)} for {duration(span)}: "
            f"{reasons}."
        )
    else:
        what = f"No watcher has written to the log of {cluster} for {duration(span)}."
    return Violation(
        id=violation_id(cluster, UNWATCHED, now),
        rule=UNWATCHED,
        severity="critical",
        cluster=cluster,
        time=iso(now),
        since=iso(now - span),
        opened=iso(now),
        subject=Subject("Cluster", None, cluster),
        node=None,
        problem=f"Cluster {cluster} is not being watched",
        message=f"{what} Until that is mended, silence does not mean that all is well.",
        remedy=(
            f"streamer doctor --cluster {cluster}\n# Run it with the flags of the watcher, and read the log of "
            "the watcher."
        ),
        cause=None,
    )


async def keep_watch(cluster: ClusterLog, writer: Writer, patience: float, pulse: health.Pulse) -> None:
    raised = next(iter(await stored.open_notices(cluster)), None)
    last_tick = last_sight = time.monotonic()
    tick: Tick | None = None
    async with cluster.reader({"events": (await cluster.bounds("events"))[1]}) as reader:
        while True:
            pulse.beat()
            health.UNWATCHED.labels(cluster.name).set(raised is not None)
            asked, seeing = time.monotonic(), False
            with suppress(Overrun):
                for entry in await reader.read(0.5):
                    if entry.key == TICK_KEY and isinstance(event := stored.event_of(entry, cluster.name, 0), Tick):
                        tick, last_tick, seeing = event, time.monotonic(), seeing or not event.blind
            now = time.monotonic()
            if seeing or now - asked > 5:  # after a pause of our own, the watcher has not had its chance yet
                last_sight = now
            if raised and seeing:
                record, raised = replace(raised, state="resolved", time=iso(wall_clock()), reason="fixed"), None
                log.info("the cluster is watched again", cluster=cluster.name)
            elif not raised and now - last_sight > patience:
                blind = tick if tick and tick.blind and now - last_tick < min(patience, 15) else None
                record = raised = notice(cluster.name, blind, round((now - last_sight) * 1000), wall_clock())
                log.error(record.message, rule=UNWATCHED)
            else:
                continue
            await writer.commit([outgoing_violation(record, "notices")])
