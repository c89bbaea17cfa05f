"""What commands read: a cluster at one moment, or a SOURCE with a history."""

import gc
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from streamer.cli import options, terminal
from streamer.clock import wall_clock
from streamer.model.errors import NotCovered, StreamerError
from streamer.model.text import name_from

if TYPE_CHECKING:
    from streamer.config import Use
    from streamer.engine.core import Engine
    from streamer.model.settings import Settings
    from streamer.model.snapshot import Snapshot
    from streamer.query.changes.audit_files import AuditLogs
    from streamer.query.recording.open_source import Recorded
    from streamer.query.recording.replay import Recording
    from streamer.query.story.what_happened import Past


class Present(NamedTuple):
    """A cluster at one moment, and what to judge it by."""

    name: str
    snapshot: "Snapshot"
    settings: "Settings"
    time: int  # by which exceptions end
    dropped: list[str]  # what the configuration's `clusters` takes away from this one


def _snapshot(paths: list[str] | None, kubeconfig: Path | None, context: str | None, locate: bool) -> "Snapshot":
    from streamer.query.recording import snapshot_file

    if exported := [path for path in paths or () if snapshot_file.is_snapshot(path)]:
        if exported != paths or len(exported) > 1:
            raise StreamerError(f"{exported[0]} is the export of a whole cluster. Give it alone.")
        return snapshot_file.read(exported[0])
    gc.disable()  # a short run that only builds up has nothing to collect
    with terminal.progress() as progress:
        if paths:
            from streamer.sources.dumps import read_dumps

            return read_dumps(paths, progress, locate)
        from streamer.sources.kube.live import read_cluster
        from streamer.sources.kube.server import ApiServer

        return terminal.run(read_cluster(ApiServer(kubeconfig, context), progress))


async def _as_it_was(source: "Source") -> Present:
    from streamer.query.recording.state_at import latest, snapshot_at

    async with source.one() as recorded:
        period = source.period if source.period.until else await latest(recorded)
        async with recorded.open(period) as recording:
            snapshot = await snapshot_at(recording, engine := source.engine(recording))
    name = recording.cluster
    return Present(name, snapshot, engine.state.settings, snapshot.present(), source.config.dropped(name))


def present(
    paths: list[str] | None,
    at: str | None,
    config: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    cluster: str | None,
    *required: str,
    locate: bool = False,
) -> Present:
    from streamer.config import load_config
    from streamer.query.recording.sorts_of_source import has_history

    if at and len(paths or ()) > 1:
        raise StreamerError("--at takes one SOURCE: a log, an export or a capture.")
    if at or (paths and len(paths) == 1 and has_history(paths[0])):
        found = terminal.run(_as_it_was(Source(paths[0] if paths else None, config, cluster, at, at)))
    else:
        loaded = load_config(config)
        snapshot = _snapshot(paths, kubeconfig, context, locate)
        known_as = cluster or name_from(snapshot.context)
        found = Present(
            cluster or "default", snapshot, loaded.judging(known_as), wall_clock(), loaded.dropped(known_as)
        )
    _require(found.snapshot, paths, "Node", *required)
    return found


def _require(snapshot: "Snapshot", paths: list[str] | None, *kinds: str) -> None:
    from streamer.sources.dumps import HOW_TO_DUMP

    if missing := [kind for kind in kinds if kind not in snapshot.kinds]:
        reasons = "".join(f" {reason}." for reason in snapshot.unread[:3])
        source = ", ".join(paths) if paths else "the cluster"
        raise StreamerError(
            f"No {' or '.join(missing)} was read from {source}, so there is nothing to judge by.{reasons} "
            f"{HOW_TO_DUMP if paths else ''}"
        )


def source_or_default(given: str | None) -> str:
    location = given or os.environ.get("STREAMER_LOG")
    if not location and not Path(options.DEFAULT_LOG).exists():
        raise StreamerError(f"Give a SOURCE: STREAMER_LOG is not set, and there is no ./{options.DEFAULT_LOG}.")
    return location or options.DEFAULT_LOG


class Source:
    """Opens the SOURCE that a command was given, for the clusters, period and policy that its options choose."""

    def __init__(
        self,
        location: str | None,
        config: Path | None,
        clusters: Sequence[str] | str | None,
        since: str | None,
        until: str | None,
        *uses: "Use",
    ) -> None:
        gc.set_threshold(100_000)  # a replay makes next to no cycles, and each collection walks what it has built up
        from streamer.config import load_config
        from streamer.log import is_kafka
        from streamer.query.recording.watched_periods import Period

        self.location = source_or_default(location)
        self._clusters = [clusters] if isinstance(clusters, str) else clusters or ()
        self.config = load_config(config, *uses, "log") if is_kafka(self.location) else load_config(config, *uses)
        start = options.moment(since)
        self.period = Period(start, start if until == since else options.moment(until))
        if self.period.since and self.period.until and self.period.since > self.period.until:
            raise StreamerError("--since is after --until.")

    def every(self) -> AbstractAsyncContextManager[list["Recorded"]]:
        from streamer.query.recording.open_source import open_source
        from streamer.query.recording.sorts_of_source import is_log

        if is_log(self.location):  # reading a file logs nothing, and the logger is slow to import
            terminal.start_logging(as_json=False)
        gc.freeze()
        return open_source(self.location, self._clusters, self.config.log, terminal.warn)

    def only(self, clusters: list["Recorded"], why: str = "") -> "Recorded":
        if len(clusters) > 1:
            names = ", ".join(each.log.name for each in clusters if each.log)
            raise StreamerError(f"{self.location} holds several clusters{why}. Choose one with --cluster: {names}.")
        return clusters[0]

    @asynccontextmanager
    async def one(self) -> AsyncIterator["Recorded"]:
        async with self.every() as clusters:
            yield self.only(clusters)

    def audit_logs(self, paths: list[Path] | None, clusters: list["Recorded"]) -> "AuditLogs | None":
        from streamer.query.changes.audit_files import AuditLogs

        if paths:
            self.only(clusters, ", and an audit log is of one")
        return AuditLogs(paths, terminal.warn) if paths else None

    def engine(self, recording: "Recording") -> "Engine":
        from streamer.rules import all_rules

        return recording.engine(
            all_rules(), self.config.judging(recording.cluster) if self.config.states_policy else None
        )

    async def past(self, recorded: "Recorded", audit_logs: "AuditLogs | None", follow: str = "") -> "Past":
        from streamer.query.story.what_happened import Past

        async with recorded.open(self.period) as recording:
            past = await Past(recording, self.engine(recording), follow).read(audit_logs)
        if audit_logs:
            past.name_actors(audit_logs)
        return past


def warn_of_limits(recording: "Recording", named: bool = False) -> None:
    for caveat in recording.covered.caveats(recording.asked):
        terminal.warn(f"{recording.cluster}: {caveat}" if named else caveat)


@contextmanager
def unless_uncovered(recorded: "Recorded", clusters: list["Recorded"], skipped: list[str]) -> Iterator[None]:
    """Skips a cluster that was not watched in the period, with a warning, unless it was the last one left."""
    try:
        yield
    except NotCovered as error:
        skipped.append(recorded.log.name if recorded.log else "")
        if len(skipped) == len(clusters):
            raise
        terminal.warn(f"{skipped[-1]}: {error}")
