"""Who may read the console: anyone on this machine, or whoever has the token."""

import secrets
import time
from urllib.parse import urlencode, urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from streamer import listen
from streamer.config import Config
from streamer.model.errors import StreamerError
from streamer.model.secrets import is_loopback
from streamer.query.live.filters import BadParameter
from streamer.web.replies import CAN_SIGN_OUT, html, problem

_SIGNED_IN_FOR = 14 * 86400
_MOST_SESSIONS = 10_000


def own_page(place: object) -> str:
    """The address, if it is one of the console's own. Otherwise, that of the fleet."""
    text = str(place or "")
    ours = text.startswith("/") and text[1:2] not in ("/", "\\") and text.isascii() and text.isprintable()
    return text if ours else "/"


def is_public(request: web.Request) -> bool:
    return request.path == "/login" or request.path.startswith("/static/")


def see_other(place: str) -> web.Response:
    return web.Response(status=303, headers={"Location": place})


async def form_of(request: web.Request) -> dict[str, str]:
    try:
        return {name: str(value) for name, value in (await request.post()).items()}
    except (ValueError, LookupError):
        raise BadParameter("form", "it could not be read") from None


class Access:
    """Checks each request's host, origin and credentials, and signs browsers in and out."""

    def __init__(self, address: str, config: Config) -> None:
        self._token = config.web.token.reveal() if config.web.token else ""
        self._local = is_loopback(listen.address(address)[0])
        self._external = urlsplit(config.external_url or "")
        # A browser shares cookies between the ports of a host.
        self._cookie = f"streamer-{listen.address(address)[1]}"
        # When each cookie ends. They are kept here and not signed, so that signing out can end one for good.
        self._sessions: dict[str, float] = {}
        self._guesses = listen.Guesses("the console")
        if not self._local and not self._token:
            raise StreamerError(
                f"The console on {address} could be read from other machines. Set web.token in the configuration, or "
                "listen on 127.0.0.1."
            )

    def _signed_in(self, request: web.Request) -> bool:
        if self._sessions.get(request.cookies.get(self._cookie, ""), 0) > time.time():
            return True
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self._guesses.is_right(request, offered.strip(), self._token)

    def _from_our_own_page(self, request: web.Request) -> bool:
        """Whether a write is no forgery by another site (CSRF). Only a browser can be misused so, and it says where."""
        if site := request.headers.get("Sec-Fetch-Site"):
            return site == "same-origin"
        origin = request.headers.get("Origin")
        ours = (request.headers.get("Host"), self._external.netloc or None)
        return origin is None or origin.partition("://")[2] in ours

    def _meant_for_us(self, request: web.Request) -> bool:
        """Whether a console on loopback was asked for by its own name. Another site can point one at 127.0.0.1."""
        try:
            host = urlsplit(f"//{request.headers.get('Host', '')}").hostname
        except ValueError:
            return False
        return not self._local or is_loopback(host) or (host is not None and host == self._external.hostname)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._meant_for_us(request):
            return problem(request, 403, "The Host header is not this machine's. Behind a proxy, set external_url.")
        if request.method not in ("GET", "HEAD") and not self._from_our_own_page(request):
            return problem(request, 403, "That request came from another site.")
        signed_in = bool(self._token) and self._signed_in(request)
        CAN_SIGN_OUT.set(signed_in)
        if signed_in or not self._token or is_public(request):
            return await handler(request)
        if request.path.startswith(("/api/", "/openapi")):
            reply = problem(request, 401, "Send the token as Authorization: Bearer.")
        else:
            reply = html("login.html", status=401, next=str(request.rel_url), wrong=False)
        reply.headers["WWW-Authenticate"] = "Bearer"
        return reply

    async def ask(self, request: web.Request) -> web.Response:
        place = own_page(request.query.get("next"))
        wrong = "wrong" in request.query
        if not self._token or self._signed_in(request):
            return see_other(place)
        return html("login.html", status=401 if wrong else 200, next=place, wrong=wrong)

    async def sign_out(self, request: web.Request) -> web.Response:
        self._sessions.pop(request.cookies.get(self._cookie, ""), None)
        reply = see_other("/login")
        reply.del_cookie(self._cookie)
        return reply

    async def sign_in(self, request: web.Request) -> web.Response:
        """Checks the token and sets the cookie. It always redirects, so that Back never sends the form again."""
        form = await form_of(request)
        place = own_page(form.get("next"))
        if not self._token or not self._guesses.is_right(request, form.get("token", "").strip(), self._token):
            return see_other(f"/login?{urlencode({'wrong': 1, 'next': place})}")
        session = secrets.token_urlsafe(32)
        self._sessions[session] = time.time() + _SIGNED_IN_FOR
        if len(self._sessions) > _MOST_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        reply = see_other(place)
        # Lax, or a link from an alert would ask again.
        reply.set_cookie(
            self._cookie,
            session,
            max_age=_SIGNED_IN_FOR,
            httponly=True,
            samesite="Lax",
            secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
        )
        return reply
