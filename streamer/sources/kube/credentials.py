"""All that a request to the API server needs, from a kubeconfig or from the pod's own account."""

import math
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from kubernetes_asyncio import client, config

from streamer.model.times import millis
from streamer.sources.kube import exec_plugin, oidc
from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.kubeconfig import Choice, Cluster, User, content


@dataclass(repr=False)
class Credentials:
    server: str
    cluster: Cluster
    authority: bytes
    headers: list[tuple[str, str]] = field(default_factory=list)
    certificate: bytes = b""  # with its key
    expires: float = math.inf  # epoch seconds
    in_cluster: bool = False

    def bear(self, token: str) -> None:
        if not token.strip().isprintable():
            raise ApiError(0, "the token holds a character that cannot go in a header")
        self.headers.append(("Authorization", f"Bearer {token.strip()}"))

    def client(self) -> Any:
        settings: Any = client.Configuration()
        settings.verify_ssl = not self.cluster.insecure_skip_tls_verify
        settings.disable_strict_ssl_verification = True  # see `as_kubectl_verifies`
        settings.tls_server_name = self.cluster.tls_server_name or None
        settings.proxy = self.cluster.proxy_url or None
        settings.trust_env = not self.in_cluster  # there, a proxy in the environment is meant for the sinks
        try:
            with TemporaryDirectory() as folder:
                for name, pem in (("ssl_ca_cert", self.authority), ("cert_file", self.certificate)):
                    if pem:
                        Path(folder, name).write_bytes(pem)
                        setattr(settings, name, f"{folder}/{name}")
                return client.rest.RESTClientObject(settings)
        except OSError as error:
            raise ApiError(0, f"cannot load the certificates: {error}") from None


def of_pod() -> Credentials:
    settings: Any = client.Configuration()
    try:
        config.load_incluster_config(settings)
        found = Credentials(settings.host, Cluster(), Path(settings.ssl_ca_cert).read_bytes(), in_cluster=True)
    except (config.ConfigException, OSError) as error:
        raise ApiError(0, f"cannot load the pod's own account: {error}") from None
    found.bear(settings.api_key["BearerToken"].removeprefix("Bearer "))
    return found


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *((f"Impersonate-Extra-{quote(key, '')}", v) for key, values in user.as_user_extra.items() for v in values),
    ]
    return [(name, value) for name, value in headers if value]


async def of_kubeconfig(choice: Choice) -> Credentials:
    cluster = choice.cluster
    user = choice.user
    if not cluster.server.startswith(("https://", "http://")):
        raise ApiError(0, f"the server of context {choice.context} must begin with https://")
    if cluster.proxy_url.startswith("socks"):
        raise ApiError(0, "a SOCKS proxy-url is not supported; use an HTTP proxy, or `kubectl proxy`")
    authority = content(cluster.certificate_authority_data, cluster.certificate_authority, choice.cluster_file)
    certificate = content(user.client_certificate_data, user.client_certificate, choice.user_file)
    found = Credentials(cluster.server.rstrip("/"), cluster, authority, _impersonation(user))
    if found.headers and not user.as_user:
        raise ApiError(0, f"user {choice.user_name} has as-uid, as-groups or as-user-extra without `as`")
    if cluster.server.startswith("http://"):
        return found  # as kubectl does, it sends no credential in the clear
    if certificate:
        found.certificate = certificate + b"\n" + content(user.client_key_data, user.client_key, choice.user_file)
    if user.token_file and (not user.token or (choice.user_file.parent / user.token_file).exists()):
        found.bear(content("", user.token_file, choice.user_file).decode("latin-1"))
    elif user.token:
        found.bear(user.token)
    elif user.username:
        pair = b64encode(f"{user.username}:{user.password}".encode()).decode()
        found.headers.append(("Authorization", f"Basic {pair}"))
    elif provider := user.auth_provider:
        if provider.name != "oidc":
            raise ApiError(0, f"the {provider.name} auth-provider is gone from kubectl too; use its exec plugin")
        found.bear(token := await oidc.id_token(provider.config, choice))
        found.expires = oidc.expiry(token)
    elif user.exec and not certificate:
        granted = await exec_plugin.run(user.exec, choice, authority)
        if granted.token:
            found.bear(granted.token)
        if granted.client_certificate_data:
            found.certificate = f"{granted.client_certificate_data}\n{granted.client_key_data}".encode()
        if granted.expiration_timestamp:
            found.expires = millis(granted.expiration_timestamp) / 1000
    return found
