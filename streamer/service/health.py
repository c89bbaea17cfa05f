"""Liveness, readiness and metrics."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from prometheus_client import CONTENT_TYPE_LATEST, Counter, Gauge, disable_created_metrics, generate_latest

from streamer.model.errors import StreamerError

# Every wait on another system has a deadline well below this, so only a loop that is stuck can miss it.
STUCK_AFTER = 300

disable_created_metrics()  # type: ignore[no-untyped-call]
EVENT_AGE = Gauge(
    "streamer_watch_last_event_age_seconds", "Since the API server last spoke of a kind", ["cluster", "kind"]
)
BLIND = Gauge("streamer_watch_blind", "1 while a kind cannot be watched", ["cluster", "kind"])
RELISTS = Counter("streamer_watch_relists", "Lists of a kind, the first included", ["cluster", "kind"])
GAPS = Counter("streamer_gaps", "Periods in which changes may have been missed", ["cluster", "role"])
DETECT_LAG = Gauge("streamer_detect_lag_seconds", "Age of the last record that the detector has read", ["cluster"])
OPEN = Gauge("streamer_open_violations", "Violations that are open", ["cluster", "rule"])
SINK_LAG = Gauge("streamer_sink_lag_seconds", "How long a sink has been behind", ["cluster", "sink"])
SINK_FAILURES = Counter("streamer_sink_failures", "Sends that did not wholly succeed", ["cluster", "sink", "verdict"])
UNWATCHED = Gauge("streamer_cluster_unwatched", "1 while cluster-unwatched is open", ["cluster"])
STOPPED = Gauge("streamer_cluster_stopped", "1 while a role has given up on a cluster", ["cluster", "role"])

_beats: dict[str, float] = {}
_unready: set[str] = set()


class Pulse:
    def __init__(self, name: str) -> None:
        self._name = name

    def beat(self) -> None:
        _beats[self._name] = time.monotonic()

    def ready(self, ready: bool = True) -> None:
        (_unready.discard if ready else _unready.add)(self._name)

    def end(self) -> None:
        _beats.pop(self._name, None)
        _unready.discard(self._name)


@contextmanager
def pulse(name: str) -> Iterator[Pulse]:
    """For the life of a loop, which must beat on every turn. It starts out not ready."""
    loop = Pulse(name)
    loop.beat()
    loop.ready(False)
    try:
        yield loop
    finally:
        loop.end()


def forget(gauge: Gauge, cluster: str) -> None:
    """A cluster that has moved to another process must not be reported by both."""
    for sample in next(iter(gauge.collect())).samples:
        if sample.labels["cluster"] == cluster:
            gauge.remove(*sample.labels.values())


def address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise StreamerError(f"{listen!r} is no address to listen on. Write it as 127.0.0.1:9090 or 0.0.0.0:9090.")
    return host.strip("[]"), int(port)


@asynccontextmanager
async def serve(listen: str) -> AsyncIterator[None]:
    from aiohttp import web

    def answer(failing: list[str], what: str) -> web.Response:
        return (
            web.Response(status=503, text=f"{what}: {', '.join(failing)}\n") if failing else web.Response(text="ok\n")
        )

    async def live(_: web.Request) -> web.Response:
        return answer([name for name, beat in _beats.items() if time.monotonic() - beat > STUCK_AFTER], "stuck")

    async def ready(_: web.Request) -> web.Response:
        return answer(sorted(_unready), "not ready")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", live), web.get("/readyz", ready), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address(listen)).start()
        except OSError as error:
            raise StreamerError(
                f"Cannot listen on {listen}: {error.strerror}. Give --listen another address."
            ) from None
        yield
    finally:
        await runner.cleanup()
