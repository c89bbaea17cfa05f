"""What commands read: a cluster at one moment, or a SOURCE with a history."""

import gc
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from streamer.cli import options, terminal
from streamer.model.errors import StreamerError
from streamer.model.text import name_from

if TYPE_CHECKING:
    from streamer.config import Use
    from streamer.engine.core import Engine
    from streamer.model.settings import Settings
    from streamer.model.snapshot import Snapshot
    from streamer.query.past import Past
    from streamer.query.replay import Recording


class Present(NamedTuple):
    """A cluster at one moment, and what to judge it by."""

    name: str
    snapshot: "Snapshot"
    settings: "Settings"


def _snapshot(paths: list[str] | None, kubeconfig: Path | None, context: str | None, locate: bool) -> "Snapshot":
    gc.disable()  # a short run that only builds up has nothing to collect
    with terminal.progress() as progress:
        if paths:
            from streamer.sources.dumps import read_dumps

            return read_dumps(paths, progress, locate)
        from streamer.sources.kube.live import read_cluster
        from streamer.sources.kube.server import ApiServer

        return terminal.run(read_cluster(ApiServer(kubeconfig, context), progress))


def present(
    paths: list[str] | None,
    config: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    cluster: str | None,
    *required: str,
    locate: bool = False,
) -> Present:
    from streamer.config import load_config

    loaded, snapshot = load_config(config), _snapshot(paths, kubeconfig, context, locate)
    _require(snapshot, paths, "Node", *required)
    return Present(cluster or "default", snapshot, loaded.judging(cluster or name_from(snapshot.context)))


def _require(snapshot: "Snapshot", paths: list[str] | None, *kinds: str) -> None:
    from streamer.sources.dumps import HOW_TO_DUMP

    if missing := [kind for kind in kinds if kind not in snapshot.kinds]:
        reasons = "".join(f" {reason}." for reason in snapshot.unread[:3])
        source = ", ".join(paths) if paths else "the cluster"
        raise StreamerError(
            f"No {' or '.join(missing)} was read from {source}, so there is nothing to judge by.{reasons} "
            f"{HOW_TO_DUMP if paths else ''}"
        )


class Source:
    def __init__(
        self,
        location: str,
        config: Path | None,
        cluster: str | None,
        since: str | None,
        until: str | None,
        *uses: "Use",
    ) -> None:
        from streamer.config import load_config
        from streamer.log import is_kafka
        from streamer.query.covered import Period

        self.location, self._cluster = location, cluster
        self.config = load_config(config, *uses, "log") if is_kafka(location) else load_config(config, *uses)
        self._period = Period(options.moment(since), options.moment(until))
        if self._period.since and self._period.until and self._period.since > self._period.until:
            raise StreamerError("--since is after --until.")

    def open(self) -> AbstractAsyncContextManager["Recording"]:
        from streamer.query.sources import open_recording

        terminal.start_logging(as_json=False)
        gc.freeze()
        return open_recording(self.location, self._cluster, self.config.log, self._period, terminal.warn)

    def engine(self, recording: "Recording") -> "Engine":
        from streamer.rules import all_rules

        return recording.engine(
            all_rules(), self.config.judging(recording.cluster) if self.config.states_policy else None
        )

    async def past(self, audit_logs: list[Path] | None, follow: str = "") -> "Past":
        from streamer.query.actors import read_audit_logs
        from streamer.query.past import Past

        async with self.open() as recording:
            past = await Past(recording, self.engine(recording), follow).read()
        if audit_logs:
            read_audit_logs(past, audit_logs, terminal.warn)
        return past


def warn_of_limits(recording: "Recording") -> None:
    for caveat in recording.covered.caveats(recording.asked):
        terminal.warn(caveat)
