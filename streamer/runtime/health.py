"""`/healthz`, `/readyz` and `/metrics`."""

from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamer.runtime.supervisor import Supervisor


def application(supervisors: list[Supervisor[Any]]) -> web.Application:
    """Serves /healthz, /readyz and /metrics. The list is empty while the process starts."""

    def answer(failing: list[str], what: str) -> web.Response:
        return web.Response(
            status=503 if failing else 200, text="".join(f"{what}: {line}\n" for line in failing) or "ok\n"
        )

    async def live(_: web.Request) -> web.Response:
        return answer([line for supervisor in supervisors for line in supervisor.stuck()], "stuck")

    async def ready(_: web.Request) -> web.Response:
        unready = [line for supervisor in supervisors for line in supervisor.unready()]
        return answer(unready if supervisors else ["starting"], "not ready")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", live), web.get("/readyz", ready), web.get("/metrics", metrics)])
    return app
