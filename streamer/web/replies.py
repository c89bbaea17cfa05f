"""The console's replies: a page, JSON, or an error in whichever of the two was asked for."""

from typing import Any

from aiohttp import web
from msgspec import Struct

from streamer.formats.codec import to_json
from streamer.web.rendering import page


class Error(Struct):
    error: str
    parameter: str | None


def html(template: str, *, status: int = 200, **values: Any) -> web.Response:
    shared = {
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
    return html("problem.html", status=status, text=text)
