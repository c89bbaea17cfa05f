"""Raw reads from the API server, with kubernetes-asyncio's credentials."""

import asyncio
import io
import logging
import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import yaml
from kubernetes_asyncio import client, config
from msgspec import Raw, Struct

from streamer import __version__
from streamer.model.errors import StreamerError
from streamer.model.objects import KINDS, Kind
from streamer.model.text import clean, shorten
from streamer.sources.files import MAX_LINE
from streamer.sources.resources import RESOURCES

_PAGE = 500
_POD_DOZE = 0.1  # seconds; only pods are many enough to need it, and the times of the other kinds stay exact
_SMALL_READ = 32_000  # bytes; less than any socket's buffer
_CREDENTIALS_LAST = 240  # seconds; well inside the 15 minutes of an EKS token
_PLUGIN_TIMEOUT = 60
_USERINFO = re.compile(r"(?<=://)\S*@")  # aiohttp's errors quote a proxy's URL, password and all

# It logs what a credential plugin printed. We report the failure ourselves.
logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)


class ApiError(Exception):
    """`status` is 0 when there was no usable answer."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        message = _USERINFO.sub("", message[:2000])
        super().__init__(shorten(clean(f"HTTP {status}: {message}" if status else message), 400))
        self.status, self.retry_after = status, retry_after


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


class Skew:
    """How far the server's clock is ahead of ours. Each `Date` header narrows the bounds by a little."""

    def __init__(self) -> None:
        self._low, self._high = float("-inf"), float("inf")

    def observe(self, sent: float, received: float, date: float) -> None:
        low, high = date - received, date + 1 - sent
        if low > self._high or high < self._low:  # one of the clocks was stepped
            self._low, self._high = low, high
        self._low, self._high = max(self._low, low), min(self._high, high)

    @property
    def millis(self) -> int:
        # The upper bound: erring that way lets more writes fit a change, which can withhold a name but not swap one.
        return 0 if self._low <= 0 <= self._high else round(self._high * 1000)


@dataclass
class Connection:
    _client: Any
    _server: "ApiServer"

    @asynccontextmanager
    async def _get(self, path: str, query: dict[str, Any], silence: float) -> AsyncIterator[aiohttp.ClientResponse]:
        sent = time.time()
        try:
            response = await self._client.call_api(
                path,
                "GET",
                query_params=list(query.items()),
                header_params={"Accept": "application/json"},
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(connect=5, sock_read=silence),
            )
            async with response:
                with suppress(KeyError, ValueError):
                    self._server.skew.observe(
                        sent, time.time(), parsedate_to_datetime(response.headers["Date"]).timestamp()
                    )
                if response.status != 200:
                    raise await self._refusal(response)
                yield response
        except TimeoutError:
            raise ApiError(0, "it did not answer in time") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, str(error) or type(error).__name__) from None

    async def _refusal(self, response: aiohttp.ClientResponse) -> ApiError:
        if response.status == 401:
            self._server.expire_credentials()
        try:
            message = msgspec.json.decode(await response.content.read(65536), type=Reply).message
        except ValueError:
            message = response.reason or ""
        wait = response.headers.get("Retry-After", "")
        return ApiError(response.status, message, min(int(wait), 300) if wait.isdecimal() else 0)

    async def read(self, path: str, query: dict[str, Any] | None = None, silence: float = 10) -> Reply:
        async with self._get(path, query or {}, silence) as response:
            try:
                return msgspec.json.decode(await response.read(), type=Reply)
            except ValueError:
                raise ApiError(0, f"its answer to {path} is not Kubernetes JSON") from None

    async def served(self, kind: Kind) -> bool:
        """Asks discovery, because without the RBAC rule a kind that is not served answers 403 too."""
        if kind != "Scheduler":
            return True
        try:
            async with self._get(RESOURCES[kind].root, {}, 10) as response:
                return b'"schedulers"' in await response.read()
        except ApiError as error:
            if error.status == 404:
                return False
            raise

    async def pages(self, kind: Kind, exactly: str = "") -> AsyncIterator[Reply]:
        """One consistent list, as it is now or as it was at a resourceVersion."""
        query = {"resourceVersion": exactly, "resourceVersionMatch": "Exact"} if exactly else {}
        while True:
            page = await self.read(RESOURCES[kind].path, {"limit": _PAGE} | query, silence=70)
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
        async with self._get(RESOURCES[kind].path, query, seconds + 5) as response:
            yield _lines(response, _POD_DOZE if kind == "Pod" else 0)


async def _doze(response: aiohttp.ClientResponse, seconds: float) -> None:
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
    rest, woke = b"", 0.0
    async for chunk in response.content.iter_any():
        complete = io.BytesIO(chunk).readlines()  # three times as fast as `split`
        complete[0] = rest + complete[0]
        rest = b"" if chunk.endswith(b"\n") else complete.pop()
        if len(rest) > MAX_LINE:
            raise ApiError(410, "a watch event is larger than the limit of 16 MiB")
        yield complete
        # Never while catching up: a large read, or one just after a doze, may have more behind it.
        if pause and len(chunk) < _SMALL_READ and time.monotonic() - woke > pause / 20:
            await _doze(response, pause)
            woke = time.monotonic()
    if rest.strip():
        raise ApiError(0, "the watch ended in the middle of an event")


class ApiServer:
    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        self._kubeconfig = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube" / "config")
        self._in_cluster = (
            not (kubeconfig or context or os.environ.get("KUBECONFIG")) and "KUBERNETES_SERVICE_HOST" in os.environ
        )
        self._loading = asyncio.Lock()
        self._configuration: Any = None
        self._expires = 0.0
        self.context = context
        self.host = ""
        self.skew = Skew()

    def expire_credentials(self) -> None:
        self._expires = 0

    async def _load(self) -> Any:
        """All over again each time: that renews tokens, token files, certificates and plugins' answers alike."""
        configuration = client.Configuration()
        if not self._in_cluster and not any(
            Path(path).expanduser().is_file() for path in self._kubeconfig.split(os.pathsep)
        ):
            raise ApiError(0, f"there is no kubeconfig at {self._kubeconfig}")
        try:
            if self._in_cluster:
                config.load_incluster_config(configuration)
                configuration.trust_env = False  # a proxy in the environment is meant for the sinks
            else:
                async with asyncio.timeout(_PLUGIN_TIMEOUT):
                    loader = await config.load_kube_config(self._kubeconfig, self.context, configuration)
                self.context = (loader.current_context or {}).get("name")
        except yaml.YAMLError:
            raise ApiError(0, f"{self._kubeconfig} is not valid YAML") from None
        except (config.ConfigException, OSError) as error:
            # Beyond its first words, the library's message can quote the user's entry, token and all.
            raise ApiError(
                0, f"cannot load credentials: {str(error).partition('{')[0] or 'the plugin timed out'}"
            ) from None
        except Exception as error:
            raise ApiError(0, f"{self._kubeconfig} is not a usable kubeconfig ({type(error).__name__})") from None
        if token := configuration.api_key.get("BearerToken"):
            configuration.api_key["BearerToken"] = token.strip()
        return configuration

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        async with self._loading:
            if time.monotonic() >= self._expires:
                self._configuration = await self._load()
                self._expires = time.monotonic() + _CREDENTIALS_LAST
                self.host = _USERINFO.sub("", self._configuration.host)
        try:
            api = client.ApiClient(self._configuration)
        except OSError as error:
            self.expire_credentials()
            raise ApiError(0, f"cannot load the certificates: {error}") from None
        async with api:
            api.user_agent = f"streamer/{__version__}"
            yield Connection(api, self)

    def explain(self, error: ApiError, verb: str = "get", resource: str = "namespaces") -> StreamerError:
        if not self.host:
            return StreamerError(f"No cluster to talk to: {error}. Give --kubeconfig and --context, or set KUBECONFIG.")
        if error.status == 401:
            return StreamerError(
                f"{self.host} refused the credentials (HTTP 401 Unauthorized). Log in again, or give another "
                "--kubeconfig."
            )
        if error.status == 403:
            return StreamerError(
                f"RBAC forbids this account to {verb} {resource}. Bind it to a ClusterRole with get, list and watch on "
                f"{', '.join(map(str, RESOURCES.values()))}. The server said: {error}"
            )
        return StreamerError(
            f"Cannot reach the API server at {self.host}: {error}. Check the address and CA in the kubeconfig, "
            "and the network."
        )

    async def preflight(self) -> str:
        """Try every request that watching needs. Returns the cluster's identity, the UID of kube-system."""
        verb, resource = "get", "namespaces"
        try:
            async with self.connect() as connection:
                uid = (await connection.read("/api/v1/namespaces/kube-system")).metadata.uid
                for kind in KINDS:
                    verb, resource = "list", str(RESOURCES[kind])
                    try:
                        if await connection.served(kind):
                            version = (
                                await connection.read(RESOURCES[kind].path, {"limit": 1})
                            ).metadata.resource_version
                            verb = "watch"
                            async with connection.watch(kind, version, 1):
                                pass
                    except ApiError as error:
                        if error.status in (401, 403):  # anything else is an outage, which is waited out
                            raise
        except ApiError as error:
            raise self.explain(error, verb, resource) from None
        return uid
