"""The console's replies: a page, JSON, or an error in whichever of the two was asked for."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from aiohttp import web
from msgspec import Struct

from streamer.formats.codec import to_json
from streamer.query.live.filters import Filters, filters_among
from streamer.web.rendering import page

CAN_SIGN_OUT = ContextVar("can_sign_out", default=False)  # for the request that is being answered
CLUSTERS = ContextVar[Sequence[str]]("clusters", default=())  # for the app bar; empty for one who is not signed in


class Error(Struct):
    error: str
    parameter: str | None


def html(template: str, *, status: int = 200, **values: Any) -> web.Response:
    shared: dict[str, Any] = {
        "values": {},
        "clusters": CLUSTERS.get(),
        "can_sign_out": CAN_SIGN_OUT.get(),
        "served": True,
        "estimated": False,
        "filters": {},
        "link": lambda violation: f"/violations/{violation.id}",
    }
    return web.Response(status=status, text=page(template, **shared | values), content_type="text/html")


def json(value: Any, status: int = 200) -> web.Response:
    return web.Response(status=status, body=to_json(value), content_type="application/json")


def problem(request: web.Request, status: int, text: str, parameter: str | None = None) -> web.Response:
    if request.path.startswith(("/api/", "/openapi")):
        return json(Error(text, parameter), status)
    filters = filters_among(request.query.items()) if parameter in Filters.__struct_fields__ else {}
    return html("problem.html", status=status, text=text, filters=filters, retries=status == 503)
