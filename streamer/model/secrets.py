"""Credentials, and the TLS settings that several sections share."""

import ipaddress
import ssl
from collections.abc import Iterable, Iterator
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import astuple

from streamer.model.errors import StreamerError
from streamer.model.settings import Section, WebAddress

_SHORTEST_TOKEN = 16


class Secret:
    """Text that does not show itself in a log, an error or a traceback."""

    def __init__(self, value: str) -> None:
        self._value = value

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return "[secret]"


def parts_of(settings: object) -> Iterator[object]:
    """Yields a section of the configuration, and everything within it at any depth."""
    yield settings
    if isinstance(settings, Struct):
        within: Iterable[object] = astuple(settings)
    elif isinstance(settings, dict):
        within = settings.items()
    else:
        within = settings if isinstance(settings, tuple) else ()
    for each in within:
        yield from parts_of(each)


def check_hard_to_guess(key: str, secret: Secret | None) -> None:
    """Refuses a secret that callers must present to us, if it is short."""
    if secret is not None and len(secret.reveal()) < _SHORTEST_TOKEN:
        raise ValueError(f"{key} needs at least {_SHORTEST_TOKEN} characters: try `openssl rand -hex 32`")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_in_the_clear(url: str, proxied: bool = False) -> bool:
    """Whether others on the network could read a request to that address."""
    parts = urlsplit(url)
    return parts.scheme == "http" and (proxied or not is_loopback(parts.hostname))


def as_kubectl_verifies(context: ssl.SSLContext) -> ssl.SSLContext:
    """Verifies chain, dates and host, but not the extensions that Python 3.13 wants and older clusters' CAs lack."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class Tls(Section, frozen=True, kw_only=True):
    ca_file: str | None = None  # default: the system's authorities
    cert_file: str | None = None
    key_file: str | None = None

    def context(self, purpose: ssl.Purpose = ssl.Purpose.SERVER_AUTH) -> ssl.SSLContext:
        loading = self.ca_file
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca_file)
            if self.cert_file:
                loading = f"{self.cert_file} with its key {self.key_file or 'inside'}"
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise StreamerError(
                f"Cannot load {loading}: {error.strerror}. It must be readable, unencrypted PEM."
            ) from None
        return as_kubectl_verifies(context)


class Sasl(Section, frozen=True, kw_only=True):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
    username: str | None = None
    password: Secret | None = None
    token_file: str | None = None
    token_url: WebAddress | None = None
    client_id: str | None = None
    client_secret: Secret | None = None
    scope: str | None = None
    extensions: dict[str, str] = field(default_factory=dict)
    region: str | None = None

    def __post_init__(self) -> None:
        if self.mechanism == "AWS_MSK_IAM" and not self.region:
            raise ValueError("AWS_MSK_IAM needs a region")
        client = self.token_url and self.client_id and self.client_secret
        if self.mechanism == "OAUTHBEARER" and bool(self.token_file) == bool(client):
            raise ValueError("OAUTHBEARER needs either token_file, or token_url, client_id and client_secret")
        if self.token_url and is_in_the_clear(self.token_url):
            raise ValueError("token_url must be an https:// address, since it is sent the client_secret")
        if not self.by_token and (self.username is None or self.password is None):
            raise ValueError(f"{self.mechanism} needs a username and a password")

    @property
    def by_token(self) -> bool:
        return self.mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")
