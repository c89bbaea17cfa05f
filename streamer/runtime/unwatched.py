"""Raises `cluster-unwatched`. A dead watcher or detector writes nothing, so this alone goes by its own clock."""

import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from streamer.clock import wall_clock
from streamer.delivery import notices
from streamer.engine.lifecycle.incidents import IncidentTracker
from streamer.log import stored
from streamer.log.protocol import ClusterLog, Entry, Overrun, Writer
from streamer.log.records import TICK_KEY, outgoing_violation
from streamer.log.verdicts import open_notices
from streamer.model.events import Tick
from streamer.model.kinds import required_only
from streamer.model.steps import Step
from streamer.model.times import duration
from streamer.model.violations import UNWATCHED, Finding, Violation
from streamer.runtime import metrics
from streamer.runtime.supervisor import Progress

log = structlog.get_logger()
_OWN_PAUSE = 5  # seconds; after a pause of our own, the others have not had their chance yet


def _notice(cluster: str, role: str, what: str, span: int, now: int) -> Violation:
    finding = Finding(
        "critical",
        f"Cluster {cluster} is not being {'watched' if role == 'watcher' else 'judged'}",
        f"{what} Until that is mended, silence does not mean that all is well.",
        (
            Step(commands=(f"streamer doctor --cluster {cluster}",)),
            Step(note=f"# Run it with the flags of the watcher, and read the log of the {role}."),
        ),
        group=(role,),
        case=role,
    )
    return notices.notice(cluster, UNWATCHED, finding, now - span, now)


class UnwatchedAlarm:
    """Opens a notice when the watcher is silent or blind, or the detector is behind, and resolves it on recovery."""

    def __init__(self, cluster: ClusterLog, writer: Writer, patience: float, ticked: Callable[[int], None]) -> None:
        """`ticked` is given the time of each tick that it reads, which shows that the log takes writes."""
        self._on_tick = ticked
        self._cluster = cluster
        self._writer = writer
        self._patience = patience
        self._raised: dict[str, Violation] = {}  # by the role that has failed
        self._incidents = IncidentTracker()
        self._proven: set[str] = set()  # the roles that have shown a sign of life since the start
        self._tick: Tick | None = None
        self._ticked = self._sighted = self._asked = time.monotonic()
        self._unjudged: tuple[int, float] | None = None  # a record that the detector is yet to pass, and when it came

    @property
    def all_well(self) -> bool:
        return len(self._proven) == 2 and not self._raised and time.monotonic() - self._sighted <= self._patience

    async def run(self, progress: Progress) -> None:
        cluster = self._cluster
        self._raised = {notice.case: notice for notice in await open_notices(cluster) if notice.rule == UNWATCHED}
        self._incidents.recount(self._raised.values())
        async with cluster.reader({"events": (await cluster.bounds("events"))[1]}) as reader:
            while True:
                progress.made()
                metrics.UNWATCHED.labels(cluster.name).set(bool(self._raised))
                began = time.monotonic()
                entries = []
                with suppress(Overrun):
                    entries = await reader.read(0.5)
                if (now := time.monotonic()) - began > _OWN_PAUSE:
                    self._sighted = now
                    self._unjudged = self._unjudged and (self._unjudged[0], now)
                await self._check_watcher(entries, now)
                await self._check_detector(entries, now)

    async def _check_watcher(self, entries: list[Entry], now: float) -> None:
        name = self._cluster.name
        seeing = False
        for entry in entries:
            if entry.key == TICK_KEY and isinstance(event := stored.event_of(entry, name, 0), Tick):
                self._tick = event
                self._ticked = now
                seeing = seeing or not required_only(event.blind)
                self._on_tick(event.time)
        if seeing:
            self._sighted = now
            await self._clear("watcher")
        elif now - self._sighted > self._patience:
            span = round((now - self._sighted) * 1000)
            what = f"No watcher has written to the log of {name} for {duration(span)}."
            if (
                self._tick
                and (blind := required_only(self._tick.blind))
                and now - self._ticked < min(self._patience, 15)
            ):
                what = (
                    f"The watcher of {name} has not been able to watch {', '.join(blind)} for {duration(span)}: "
                    f"{'; '.join(sorted(set(blind.values())))}."
                )
            await self._raise("watcher", what, span)

    async def _check_detector(self, entries: list[Entry], now: float) -> None:
        if entries and self._unjudged is None:
            self._unjudged = (entries[-1].offset, now)
            self._asked = now
        if self._unjudged is None or now - self._asked < min(self._patience / 4, 3):
            return
        offset, came = self._unjudged
        self._asked = now
        if (await self._cluster.position("detect") or 0) > offset:
            self._unjudged = None
            if now - came <= self._patience:  # a detector that stays this far behind has not recovered
                await self._clear("detector")
        elif now - came > self._patience:
            span = round((now - came) * 1000)
            what = f"No detector has judged what the watcher of {self._cluster.name} wrote {duration(span)} ago."
            await self._raise("detector", what, span)

    async def _raise(self, role: str, what: str, span: int) -> None:
        if role not in self._raised:
            notice = self._incidents.opened(_notice(self._cluster.name, role, what, span, wall_clock()))
            self._raised[role] = notice
            log.error(notice.message, rule=UNWATCHED)
            await self._writer.commit([outgoing_violation(notice, "notices")])

    async def _clear(self, role: str) -> None:
        self._proven.add(role)
        if notice := self._raised.pop(role, None):
            log.info(f"the {role} is back", cluster=self._cluster.name)
            resolved = notices.resolution(notice, wall_clock())
            self._incidents.resolved(resolved)
            await self._writer.commit([outgoing_violation(resolved, "notices")])
