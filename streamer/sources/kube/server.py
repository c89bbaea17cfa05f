"""The API server that the user means, with credentials that are kept fresh."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from streamer.model.errors import StreamerError
from streamer.model.kinds import KINDS, OPTIONAL_KINDS, RESOURCES, Kind
from streamer.sources.kube import credentials, kubeconfig
from streamer.sources.kube.api import Connection, Skew
from streamer.sources.kube.credentials import Credentials
from streamer.sources.kube.errors import ApiError, without_password

_CREDENTIALS_LAST = 240  # seconds; well inside the 15 minutes of an EKS token


class ApiServer:
    """Opens connections by a kubeconfig or the pod's service account, and turns their errors into advice."""

    forbidden: set[Kind]

    def __init__(self, kubeconfig_file: Path | None = None, context: str | None = None) -> None:
        self._files = kubeconfig.files(kubeconfig_file)
        self._may_use_pod = not (kubeconfig_file or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        self._loading = asyncio.Lock()
        self._credentials: Credentials | None = None
        self._renew_at = 0.0
        self.context = context
        self.host = ""
        self.skew = Skew()

    def _expire_credentials(self) -> None:
        self._credentials = None

    async def _load(self) -> Credentials:
        """Reads the credentials afresh, which renews tokens, token files, certificates and plugins' answers alike."""
        if choice := kubeconfig.choose(self._files, self.context):
            self.context = choice.context  # for good: `kubectl config use-context` must not move a watcher
            return await credentials.of_kubeconfig(choice)
        if self._may_use_pod:
            return credentials.of_pod()
        raise ApiError(0, f"there is no kubeconfig at {os.pathsep.join(map(str, self._files))}")

    @asynccontextmanager
    async def connect(self, *, patient: bool = True) -> AsyncIterator[Connection]:
        async with self._loading:
            if self._credentials is None or time.monotonic() >= self._renew_at:
                self._credentials = await self._load()
                lasts = min(self._credentials.expires - time.time() - 10, _CREDENTIALS_LAST)
                self._renew_at = time.monotonic() + max(lasts, 1)
                self.host = without_password(self._credentials.server)
            current = self._credentials
        client = current.client()
        try:
            yield Connection(client, current, self.skew, self._expire_credentials, patient)
        finally:
            await client.close()

    def is_current(self, connection: Connection) -> bool:
        """Whether a new connection would have the same credentials."""
        return connection.credentials is self._credentials and time.monotonic() < self._renew_at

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
        """Try every request that watching needs. Returns the cluster's identity, the UID of kube-system.

        An optional kind that RBAC forbids is no error, and is noted in `forbidden`.
        """
        verb = "get"
        resource = "namespaces"
        self.forbidden = set()
        try:
            async with self.connect() as connection:
                uid = await connection.cluster_uid()
                for kind in KINDS:
                    verb = "list"
                    resource = str(RESOURCES[kind])
                    try:
                        if await connection.served(kind):
                            version = await connection.current_version(kind, everywhere=True)
                            verb = "watch"
                            async with connection.watch(kind, version, 1):
                                pass
                    except ApiError as error:
                        if kind in OPTIONAL_KINDS and error.status == 403:
                            self.forbidden.add(kind)
                        elif error.status in (401, 403):  # anything else is an outage, which is waited out
                            raise
        except ApiError as error:
            raise self.explain(error, verb, resource) from None
        return uid
