"""The console as a server: its routes, its headers, and what it says when something fails."""

import ssl
from contextlib import AbstractAsyncContextManager

from aiohttp import web
from aiohttp.typedefs import Handler

from streamer import listen
from streamer.config import Config
from streamer.log.protocol import LogUnavailable
from streamer.log.silences import BadSilence, NotStored
from streamer.model.errors import StreamerError
from streamer.query.live.filters import BadParameter
from streamer.query.live.fleet import Fleet
from streamer.web.access import Access, is_public
from streamer.web.answers import Answers, NotYet
from streamer.web.api import Api
from streamer.web.fleet_page import FleetPage
from streamer.web.incident_pages import IncidentPages
from streamer.web.pages import TABS, Pages
from streamer.web.rendering import asset
from streamer.web.replies import CLUSTERS, problem
from streamer.web.search import Search
from streamer.web.silencing import Silencing

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with less, a browser would not name the origin of our own forms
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
    except web.HTTPForbidden as error:
        return problem(request, 403, error.text or "")
    except BadSilence as error:
        return problem(request, 400, str(error))
    except (NotYet, NotStored) as error:
        return _try_again(request, str(error))
    except (LogUnavailable, StreamerError) as error:
        return _try_again(request, f"The log cannot be read: {error}")


def _try_again(request: web.Request, why: str) -> web.Response:
    reply = problem(request, 503, why)
    reply.headers["Retry-After"] = "3"
    if request.method == "GET":
        reply.headers["Refresh"] = "3"
    return reply


async def _static(request: web.Request) -> web.Response:
    if (found := _STATIC.get(request.match_info["name"])) is None:
        raise web.HTTPNotFound
    return web.Response(text="".join(map(asset, found[1:])), content_type=found[0])


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def serving(fleet: Fleet, address: str, config: Config) -> AbstractAsyncContextManager[None]:
    access = Access(address, config)
    answers = Answers(fleet)
    silencing = Silencing(fleet, config)

    @web.middleware
    async def app_bar(request: web.Request, handler: Handler) -> web.StreamResponse:
        CLUSTERS.set(() if is_public(request) else sorted(fleet.members))
        try:
            return await handler(request)
        finally:
            CLUSTERS.set(())  # the next request on this connection may be a stranger's

    app = web.Application(middlewares=[access.guard, app_bar, _failures], client_max_size=16_384)
    pages = Pages(answers, silencing)
    incidents = IncidentPages(answers, silencing)
    app.on_response_prepare.append(_add_headers)
    app.add_routes(
        [
            web.get("/", FleetPage(answers, silencing).show),
            web.get("/search", Search(answers).show),
            web.get("/clusters/{name}", pages.cluster),
            web.get(f"/clusters/{{name}}/{{tab:{'|'.join(TABS)}}}", pages.cluster),
            web.get("/clusters/{name}/why", pages.why),
            web.get("/clusters/{name}/{target:[A-Z][^/]*/.+}", pages.object),
            web.get("/incidents/{id}", incidents.incident),
            web.get("/violations/{id}", incidents.violation),
            web.post("/silences", silencing.add_by_form),
            web.post("/silences/{id}/end", silencing.end_by_form),
            web.get("/static/{name}", _static),
            web.get("/login", access.ask),
            web.post("/login", access.sign_in),
            web.post("/logout", access.sign_out),
            *Api(answers, silencing).routes(),
        ]
    )
    tls = config.web.tls.context(ssl.Purpose.CLIENT_AUTH) if config.web.tls else None
    if tls and config.web.tls and config.web.tls.ca_file:
        tls.verify_mode = ssl.CERT_REQUIRED
    return listen.serving(app, address, "--web", tls)
