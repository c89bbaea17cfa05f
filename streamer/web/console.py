"""The console as a server: its routes, its headers, and what it says when something fails."""

import ssl
from contextlib import AbstractAsyncContextManager

from aiohttp import web
from aiohttp.typedefs import Handler

from streamer import listen
from streamer.config import Config
from streamer.log.protocol import LogUnavailable
from streamer.model.errors import StreamerError
from streamer.query.live.filters import BadParameter
from streamer.query.live.fleet import Fleet
from streamer.web.access import Access
from streamer.web.answers import Answers, Busy
from streamer.web.api import Api
from streamer.web.pages import Pages
from streamer.web.rendering import asset
from streamer.web.replies import problem

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_STATIC = {
    "console.css": ("text/css", "page.css", "console.css"),
    "console.js": ("text/javascript", "page.js", "console.js"),
}


@web.middleware
async def _failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except BadParameter as error:
        return problem(request, 400, f"Bad parameter {error}", error.name)
    except web.HTTPNotFound as error:
        return problem(request, 404, error.text or "")
    except Busy:
        return problem(request, 503, "Too many readings of the log are waiting. Try again shortly.")
    except (LogUnavailable, StreamerError) as error:
        return problem(request, 503, f"The log cannot be read: {error}")


async def _static(request: web.Request) -> web.Response:
    if (found := _STATIC.get(request.match_info["name"])) is None:
        raise web.HTTPNotFound
    return web.Response(text="".join(map(asset, found[1:])), content_type=found[0])


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def serving(fleet: Fleet, address: str, config: Config) -> AbstractAsyncContextManager[None]:
    access, answers = Access(address, config), Answers(fleet)
    app, pages = web.Application(middlewares=[access.guard, _failures], client_max_size=16_384), Pages(answers)
    app.on_response_prepare.append(_add_headers)
    app.add_routes(
        [
            web.get("/", pages.fleet),
            web.get("/clusters/{name}", pages.cluster),
            web.get("/violations/{id}", pages.violation),
            web.get("/static/{name}", _static),
            web.post("/login", access.sign_in),
            *Api(answers).routes(),
        ]
    )
    tls = config.web.tls.context(ssl.Purpose.CLIENT_AUTH) if config.web.tls else None
    if tls and config.web.tls and config.web.tls.ca_file:
        tls.verify_mode = ssl.CERT_REQUIRED
    return listen.serving(app, address, "--web", tls)
