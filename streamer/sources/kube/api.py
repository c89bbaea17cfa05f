"""Raw reads from the API server: objects, paged lists and watches."""

import asyncio
import io
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from msgspec import Raw, Struct
from multidict import CIMultiDict

from streamer import __version__
from streamer.model.kinds import RESOURCES, Kind
from streamer.sources.files import MAX_LINE
from streamer.sources.kube.credentials import Credentials
from streamer.sources.kube.errors import ApiError
from streamer.tasks import waiting

_PAGE = 500
_RETRIES = 10  # of a request that the server asks to have repeated, as in kubectl
# Seconds. Only these kinds are many enough to need it, and the times of the others stay exact.
_BATCHING: dict[Kind, float] = {"Pod": 0.1, "Event": 0.5}
_SMALL_READ = 32_000  # bytes; less than any socket's buffer
_HEADERS = [("Accept", "application/json"), ("User-Agent", f"streamer/{__version__}")]
# For the watcher, which is near the server. Compressing a list costs the server as much again as making it.
_UNCOMPRESSED = [("Accept-Encoding", "identity")]


class Metadata(Struct, rename="camel"):
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _Details(Struct, rename="camel"):
    retry_after_seconds: int = 0


class Reply(Struct):
    """A list, a Status or any single object: as much of each as is needed here."""

    metadata: Metadata = msgspec.field(default_factory=Metadata)
    items: list[Raw] | None = None
    code: int = 0
    message: str = ""
    details: _Details | None = None

    def as_error(self) -> ApiError:
        return ApiError(self.code, self.message, self.details.retry_after_seconds if self.details else 0)


def behind(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


class Skew:
    """How far the server's clock is ahead of ours. Each `Date` header narrows the bounds by a little."""

    def __init__(self) -> None:
        self._low = float("-inf")
        self._high = float("inf")

    def observe(self, sent: float, received: float, date: float) -> None:
        low = date - received
        high = date + 1 - sent
        if low > self._high or high < self._low:  # one of the clocks was stepped
            self._low = low
            self._high = high
        self._low = max(self._low, low)
        self._high = min(self._high, high)

    @property
    def millis(self) -> int:
        # The upper bound: erring that way lets more writes fit a change, which can withhold a name but not swap one.
        return 0 if self._low <= 0 <= self._high else round(self._high * 1000)


@dataclass
class Connection:
    """Makes requests with one set of credentials, and changes nothing in the cluster. A failure is an ApiError."""

    _client: Any
    credentials: Credentials
    _skew: Skew
    _unauthorized: Callable[[], None]
    patient: bool = True  # False for the watcher, to which a busy server is an error at once

    @asynccontextmanager
    async def _get(
        self, path: str, query: dict[str, Any], silence: float, dry_run: Any = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a GET or, with `dry_run`, posts that object as a dry run. It cannot post one in earnest."""
        sent = time.time()
        try:
            response = await self._client.request(
                "GET" if dry_run is None else "POST",
                self.credentials.server + path,
                query_params=list((query if dry_run is None else {"dryRun": "All"}).items()),
                body=dry_run,
                headers=CIMultiDict(_HEADERS + ([] if self.patient else _UNCOMPRESSED) + self.credentials.headers),
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(connect=5, sock_read=silence),
            )
            async with response:
                with suppress(KeyError, ValueError):
                    self._skew.observe(sent, time.time(), parsedate_to_datetime(response.headers["Date"]).timestamp())
                if response.status not in (200, 201):
                    raise await self._refusal(response)
                yield response
        except TimeoutError:
            raise ApiError(0, "it did not answer in time") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, str(error) or type(error).__name__) from None

    async def _refusal(self, response: aiohttp.ClientResponse) -> ApiError:
        if response.status == 401:
            self._unauthorized()
        try:
            message = msgspec.json.decode(await response.content.read(65536), type=Reply).message
        except ValueError:
            message = response.reason or ""
        wait = response.headers.get("Retry-After", "")
        return ApiError(response.status, message, min(int(wait), 300) if wait.isdecimal() else response.status == 429)

    async def _body(self, path: str, query: dict[str, Any], silence: float, patient: bool) -> bytes:
        with waiting(f"the API server, to answer {path}"):
            attempt = 0
            while True:
                try:
                    async with self._get(path, query, silence) as response:
                        return await response.read()
                except ApiError as error:
                    busy = error.retry_after and (error.status == 429 or error.status >= 500)
                    if not (busy and patient and (attempt := attempt + 1) <= _RETRIES):
                        raise
                    await asyncio.sleep(error.retry_after)

    async def _read(self, path: str, query: dict[str, Any], silence: float = 10, patient: bool = False) -> Reply:
        try:
            return msgspec.json.decode(await self._body(path, query, silence, patient or self.patient), type=Reply)
        except ValueError:
            raise ApiError(0, f"its answer to {path} is not Kubernetes JSON") from None

    async def try_pod(self, namespace: str, pod: dict[str, Any]) -> bytes:
        """Returns the pod as admission would let it in. Nothing is created."""
        async with self._get(f"/api/v1/namespaces/{quote(namespace, safe='')}/pods", {}, 60, pod) as response:
            return await response.read()

    async def cluster_uid(self) -> str:
        """Returns the UID of kube-system, which lives as long as the cluster and so identifies it."""
        return (await self._read("/api/v1/namespaces/kube-system", {})).metadata.uid

    async def current_version(self, kind: Kind, *, everywhere: bool = False) -> str:
        """Returns the server's version of a kind, which a list of any one namespace gives too.

        To list even one pod of all namespaces, etcd counts every pod, and the next watch waits for that.
        """
        resource = RESOURCES[kind]
        path = resource.path
        if resource.namespaced and not everywhere:
            path = f"{resource.root}/namespaces/kube-system/{resource.plural}"
        return (await self._read(path, {"limit": 1})).metadata.resource_version

    async def served(self, kind: Kind) -> bool:
        """Whether the server has this kind. It asks discovery, as RBAC answers 403 even for one that is not served."""
        resource = RESOURCES[kind]
        if not resource.custom:
            return True
        try:
            return f'"{resource.plural}"'.encode() in await self._body(resource.root, {}, 10, self.patient)
        except ApiError as error:
            if error.status == 404:
                return False
            raise

    async def pages(self, kind: Kind, exactly: str = "") -> AsyncIterator[Reply]:
        """One consistent list, as it is now or as it was at a resourceVersion."""
        query = {"resourceVersion": exactly, "resourceVersionMatch": "Exact"} if exactly else {}
        while True:
            page = await self._read(
                RESOURCES[kind].path, {"limit": _PAGE} | query | _filter(kind), silence=70, patient=True
            )
            if not page.metadata.resource_version:
                raise ApiError(0, "its list has no resourceVersion")
            yield page
            if not page.metadata.next_page:
                return
            query = {"continue": page.metadata.next_page}

    @asynccontextmanager
    async def watch(self, kind: Kind, version: str, seconds: int) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """The lines of a watch, as they arrive. The server ends it after `seconds`, so longer silence is a hang."""
        query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        async with self._get(RESOURCES[kind].path, query | _filter(kind), seconds + 5) as response:
            yield _lines(response, _BATCHING.get(kind, 0))


def _filter(kind: Kind) -> dict[str, str]:
    selector = RESOURCES[kind].field_selector
    return {"fieldSelector": selector} if selector else {}


async def _let_events_gather(response: aiohttp.ClientResponse, seconds: float) -> None:
    """Leave the socket unread for a moment. Waking for each event costs several times what handling it does."""
    protocol = response.connection.protocol if response.connection else None
    if protocol is None or protocol.transport is None:
        return
    if limit := getattr(protocol.transport, "set_read_buffer_limits", None):
        limit(high=1, low=0)  # or TLS would go on reading into a buffer of its own
    protocol.pause_reading()
    await asyncio.sleep(seconds)
    protocol.resume_reading()


async def _lines(response: aiohttp.ClientResponse, pause: float) -> AsyncIterator[list[bytes]]:
    rest = b""
    woke = 0.0
    async for chunk in response.content.iter_any():
        complete = io.BytesIO(chunk).readlines()  # three times as fast as `split`
        complete[0] = rest + complete[0]
        rest = b"" if chunk.endswith(b"\n") else complete.pop()
        if len(rest) > MAX_LINE:
            raise ApiError(410, "a watch event is larger than the limit of 16 MiB")
        yield complete
        # Never while catching up: a large read, or one just after a pause, may have more behind it.
        if pause and len(chunk) < _SMALL_READ and time.monotonic() - woke > pause / 20:
            await _let_events_gather(response, pause)
            woke = time.monotonic()
    if rest.strip():
        raise ApiError(0, "the watch ended in the middle of an event")
