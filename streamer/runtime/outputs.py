"""The sinks and the heartbeat of a process, which follow the configuration."""

from collections.abc import Callable
from typing import Any

from streamer.config.reloading import LiveConfig
from streamer.runtime import heartbeat
from streamer.runtime.deliver import DeliverJob
from streamer.runtime.supervisor import Supervisor
from streamer.sinks import make_sinks
from streamer.sinks.api import Sink
from streamer.tasks import until

_KEYS = ("sinks", "silences", "heartbeat", "external_url", "unwatched_seconds")


class Outputs:
    """Opens the sinks and runs the heartbeat. When their settings change, it restarts every delivery with new ones."""

    def __init__(self, live: LiveConfig, log: str) -> None:
        self._live = live
        self._log = log
        self._open()

    def _open(self) -> None:
        self._config = self._live.current
        self._version = self._live.version(*_KEYS)
        self.sinks = make_sinks(self._config.sinks, self._config.links(self._log))

    def job(self, cluster: str) -> DeliverJob:
        return DeliverJob(cluster, self.sinks, self._config, lambda: self._live.problem)

    async def _outdated(self) -> None:
        while self._live.version(*_KEYS) == self._version:
            await self._live.changed()

    async def _beat_until_outdated(self, all_well: Callable[[], bool]) -> None:
        if not self._config.heartbeat:
            return await self._outdated()
        await until(self._outdated(), heartbeat.beat(self._config.heartbeat, all_well))

    async def follow(self, deliverer: Supervisor[DeliverJob], all_well: Callable[[], bool]) -> None:
        while True:
            await self._beat_until_outdated(all_well)
            old = self.sinks
            self._open()
            await deliverer.renew(lambda *_: True)
            await _close(old)

    async def aclose(self) -> None:
        await _close(self.sinks)


async def _close(sinks: list[Sink[Any]]) -> None:
    for sink in sinks:
        await sink.close()
