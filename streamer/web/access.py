"""Who may read the console: anyone on this machine, or whoever has the token."""

import hmac
import ipaddress
import time
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from streamer import listen
from streamer.config import Config
from streamer.model.errors import StreamerError
from streamer.web.replies import html, problem

_COOKIE, _SIGNED_IN_FOR = "streamer", 14 * 86400


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _equal(offered: str, wanted: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), wanted.encode())


class Access:
    def __init__(self, address: str, config: Config) -> None:
        self._token = config.web.token.reveal() if config.web.token else ""
        self._local, self._external = _is_loopback(listen.address(address)[0]), urlsplit(config.external_url or "")
        if not self._local and not self._token:
            raise StreamerError(
                f"The console on {address} could be read from other machines. Set web.token in the configuration, or "
                "listen on 127.0.0.1."
            )

    def _proof(self, ends: str) -> str:
        """Signs a cookie's end, so that the browser need not keep the token itself."""
        return f"{ends}.{hmac.digest(self._token.encode(), ends.encode(errors='replace'), 'sha256').hex()}"

    def _signed_in(self, request: web.Request) -> bool:
        cookie = request.cookies.get(_COOKIE, "")
        ends = cookie.partition(".")[0]
        by_cookie = ends.isascii() and _equal(cookie, self._proof(ends)) and int(ends) > time.time()
        return by_cookie or _equal(request.headers.get("Authorization", ""), f"Bearer {self._token}")

    def _meant_for_us(self, request: web.Request) -> bool:
        """Another site can point its own name at 127.0.0.1."""
        try:
            host = urlsplit(f"//{request.headers.get('Host', '')}").hostname
        except ValueError:
            return False
        return not self._local or _is_loopback(host) or (host is not None and host == self._external.hostname)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._meant_for_us(request):
            return problem(request, 403, "The Host header is not this machine's. Behind a proxy, set external_url.")
        if (
            not self._token
            or request.path == "/login"
            or request.path.startswith("/static/")
            or self._signed_in(request)
        ):
            return await handler(request)
        if request.path.startswith(("/api/", "/openapi")):
            reply = problem(request, 401, "Send the token as Authorization: Bearer.")
        else:
            reply = html("login.html", status=401, next=str(request.rel_url), wrong=False)
        reply.headers["WWW-Authenticate"] = "Bearer"
        return reply

    async def sign_in(self, request: web.Request) -> web.Response:
        try:
            form = await request.post()
        except (ValueError, LookupError):
            return problem(request, 400, "The form could not be read.")
        place = str(form.get("next", ""))
        ours = place.startswith("/") and place[1:2] not in ("/", "\\") and place.isascii() and place.isprintable()
        place = place if ours else "/"
        if not self._token or not _equal(str(form.get("token", "")).strip(), self._token):
            return html("login.html", status=401, next=place, wrong=True)
        reply = web.Response(status=303, headers={"Location": place})
        # Lax, or a link from an alert would ask again.
        reply.set_cookie(
            _COOKIE,
            self._proof(str(int(time.time()) + _SIGNED_IN_FOR)),
            max_age=_SIGNED_IN_FOR,
            httponly=True,
            samesite="Lax",
            secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
        )
        return reply
