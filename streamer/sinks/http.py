"""What the HTTP sinks share: one POST, and what its status means."""

import time
from base64 import b64encode
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from streamer import __version__
from streamer.model.secrets import Secret, Tls
from streamer.sinks.api import ACCEPTED, Outcome, SendResult, Sink, T
from streamer.sinks.settings import HttpSettings

_MAX_ANSWER = 8 * 2**20
_MAX_RETRY_AFTER = 3600
_JSON = "application/json; charset=utf-8"


class Answer(NamedTuple):
    outcome: Outcome
    status: int = 0
    body: bytes = b""


def _retry_after(header: str) -> float:
    try:
        seconds = int(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
    return min(max(seconds, 0), _MAX_RETRY_AFTER)


def classify(status: int) -> SendResult:
    if 200 <= status < 300:
        return SendResult.ACCEPTED
    if status in (408, 425, 429) or status >= 500:
        return SendResult.RETRY
    if status in (401, 403, 404, 405, 407, 410) or status < 400:
        return SendResult.PAUSE
    return SendResult.SPLIT


def authorization(token: Secret | None, username: str | None = None, password: Secret | None = None) -> dict[str, str]:
    if token:
        return {"Authorization": f"Bearer {token.reveal()}"}
    pair = f"{username}:{password.reveal() if password else ''}"
    return {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"} if username else {}


class HttpClient:
    def __init__(
        self, tls: Tls, proxy: Secret | None, timeout: float, headers: Mapping[str, Secret] | None = None
    ) -> None:
        self._headers = CIMultiDict({"User-Agent": f"streamer/{__version__}", "Content-Type": _JSON})
        self._headers.update({name: value.reveal() for name, value in (headers or {}).items()})
        self._tls = tls.context()
        self._proxy = proxy.reveal() if proxy else None
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self, method: str, url: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> Answer:
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=self._timeout),
            headers=self._headers,
            trust_env=True,
        )
        try:
            # `encoded`: a signed URL must go out exactly as it was given.
            async with self._session.request(
                method,
                URL(url, encoded=True),
                data=body,
                headers=headers,
                ssl=self._tls,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                answer = bytearray()
                while len(answer) < _MAX_ANSWER and (more := await response.content.readany()):
                    answer += more
        except TimeoutError:
            return Answer(Outcome(SendResult.RETRY, f"no answer within {self._timeout:g} s"))
        except aiohttp.ClientConnectorError as error:
            return Answer(Outcome(SendResult.RETRY, str(error)))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Answer(
                Outcome(SendResult.RETRY, f"the request failed: {type(error).__name__}")
            )  # its text has the URL
        verdict = classify(response.status)
        reason = f"HTTP {response.status} {answer[:2000].decode(errors='replace')}".strip()
        outcome = Outcome(verdict, reason, _retry_after(response.headers.get("Retry-After", "")))
        return Answer(ACCEPTED if verdict is SendResult.ACCEPTED else outcome, response.status, bytes(answer))

    async def close(self) -> None:
        if self._session:
            await self._session.close()


class HttpSink(Sink[T]):
    def __init__(self, settings: HttpSettings) -> None:
        super().__init__(settings)
        self.url = settings.url.reveal() if settings.url else ""
        self._client = HttpClient(settings.tls, settings.proxy, settings.timeout_seconds, settings.headers)

    def endpoint(self, path: str, url: str = "") -> str:
        base = (url or self.url).rstrip("/")
        return base if base.endswith(path) else base + path

    async def post(self, url: str, body: bytes, headers: dict[str, str] | None = None) -> Answer:
        return await self._client.request("POST", url, body, headers)

    async def close(self) -> None:
        await self._client.close()
