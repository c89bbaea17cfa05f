"""The `sinks` and `heartbeat` sections of the configuration."""

import binascii
import re
from base64 import b64decode
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from streamer.model.secrets import Sasl, Secret, Tls, is_in_the_clear
from streamer.model.settings import Section
from streamer.model.silences import check_selector, in_labelled_namespace
from streamer.model.violations import RANK, Severity, Violation

Format = Literal["native", "ocsf"]
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OF_THE_PROTOCOL = ("content-length", "transfer-encoding", "content-encoding", "connection")
_HOST = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*", re.ASCII)


def _matches(value: str, patterns: tuple[str, ...]) -> bool:
    return not patterns or any(fnmatchcase(value, pattern) for pattern in patterns)


def _check_url(name: str, url: Secret | None) -> None:
    try:
        parts = urlsplit(url.reveal()) if url else None
        usable = parts is None or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
    except ValueError:
        usable = False
    if not usable or (url and not all(" " < char <= "~" for char in url.reveal())):
        raise ValueError(f"{name} must be an http:// or https:// address, in ASCII and without blanks")


def _check_not_in_the_clear(url: Secret, proxy: Secret | None, credential: str) -> None:
    """Refuses to send the named `credential`, or a password in the address, unencrypted."""
    if not credential and urlsplit(url.reveal()).username:
        credential = "the password in url"
    if credential and is_in_the_clear(url.reveal(), proxied=proxy is not None):
        raise ValueError(
            f"{credential} would cross the network unencrypted. Use https://, or set `allow_plain_http: true` if "
            "that is meant"
        )


def _check_header(name: str, value: Secret) -> None:
    if not _HEADER_NAME.fullmatch(name) or name.lower() in _OF_THE_PROTOCOL:
        raise ValueError("headers has a name that is not a header's, or one that HTTP itself sets")
    if not value.reveal() or not all(" " <= char <= "~" for char in value.reveal()):
        raise ValueError(f"the header {name} is empty, or holds a character that cannot go in a header")


class Heartbeat(Section, frozen=True, kw_only=True):
    """A dead man's switch: whoever is at this address pages somebody when the calls stop."""

    url: Secret
    every_seconds: Annotated[float, Meta(ge=1, le=3600)] = 60
    tls: Tls = Tls()
    proxy: Secret | None = None
    allow_plain_http: bool = False

    def __post_init__(self) -> None:
        _check_url("url", self.url)
        _check_url("proxy", self.proxy)
        if not self.allow_plain_http:
            _check_not_in_the_clear(self.url, self.proxy, "the secret url")


class SinkSettings(Section, frozen=True, kw_only=True, tag_field="type"):
    """What every sink has: a name, the filters that choose what it gets, a rate limit and a timeout."""

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]
    min_severity: Severity = "info"
    rules: tuple[str, ...] = ()  # these three are patterns; none means all
    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    namespace_labels: str | None = None
    max_per_second: Annotated[float, Meta(gt=0)] | None = None  # requests
    timeout_seconds: Annotated[float, Meta(gt=0, le=120)] = 15

    def __post_init__(self) -> None:
        check_selector("namespace_labels", self.namespace_labels)

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def wants_events(self) -> bool:
        """Whether the sink gets changes too. Only the SIEMs have that key."""
        return getattr(self, "events", False)

    def serves(self, cluster: str) -> bool:
        return _matches(cluster, self.clusters)

    def takes(self, violation: Violation) -> bool:
        return (
            RANK[violation.severity] >= RANK[self.min_severity]
            and _matches(violation.rule, self.rules)
            and _matches(violation.subject.namespace or "", self.namespaces)
            and in_labelled_namespace(violation, self.namespace_labels)
        )


class HttpSettings(SinkSettings, frozen=True, kw_only=True):
    url_is_secret: ClassVar[bool] = False  # whoever knows the address can post there
    url: Secret
    headers: dict[str, Secret] = field(default_factory=dict)
    tls: Tls = Tls()
    proxy: Secret | None = None
    allow_plain_http: bool = False

    @property
    def addresses(self) -> tuple[Secret, ...]:
        return (self.url,)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_url("proxy", self.proxy)
        for name in ("token", "api_key"):
            if (secret := getattr(self, name, None)) and not all(" " < char <= "~" for char in secret.reveal() or " "):
                raise ValueError(f"{name} is empty, or holds a blank or a character that cannot go in a header")
        for name, value in self.headers.items():
            _check_header(name, value)
        keys = ("token", "api_key", "password", "routing_key", "headers")
        credentials = [name for name in keys if getattr(self, name, None)]
        if self.url_is_secret:
            credentials.append("the secret url")
        for address in self.addresses:
            _check_url("url", address)
            if not self.allow_plain_http:
                _check_not_in_the_clear(address, self.proxy, credentials[0] if credentials else "")


class Splunk(HttpSettings, frozen=True, kw_only=True, tag="splunk"):
    token: Secret
    index: str | None = None
    format: Format = "native"
    events: bool = False  # also send the trimmed changes and the gaps


class Elasticsearch(HttpSettings, frozen=True, kw_only=True, tag="elasticsearch"):
    index: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,200}$")] = "streamer"
    username: str | None = None
    password: Secret | None = None
    api_key: Secret | None = None
    format: Literal["ecs", "ocsf"] = "ecs"
    events: bool = False


class Webhook(HttpSettings, frozen=True, kw_only=True, tag="webhook"):
    secret: Secret | None = None
    token: Secret | None = None  # sent as a bearer token
    format: Format = "native"
    events: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            if self.secret and not self.signing_key():
                raise binascii.Error
        except ValueError:
            raise ValueError("secret must be base64, after an optional whsec_: try `openssl rand -base64 32`") from None

    def signing_key(self) -> bytes:
        return b64decode(self.secret.reveal().removeprefix("whsec_"), validate=True) if self.secret else b""


class Otlp(HttpSettings, frozen=True, kw_only=True, tag="otlp"):
    events: bool = False


class Alertmanager(HttpSettings, frozen=True, kw_only=True, tag="alertmanager"):
    url: Secret | None = None  # type: ignore[assignment]
    urls: tuple[Secret, ...] = ()  # of every peer
    username: str | None = None
    password: Secret | None = None
    token: Secret | None = None
    resend_seconds: Annotated[float, Meta(ge=1, le=3600)] = 60

    @property
    def addresses(self) -> tuple[Secret, ...]:
        return (self.url,) if self.url else self.urls

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.url) == bool(self.urls):
            raise ValueError("give either url, or urls with one for each peer")


class PagerDuty(HttpSettings, frozen=True, kw_only=True, tag="pagerduty"):
    routing_key: Secret
    url: Secret = field(default_factory=lambda: Secret("https://events.pagerduty.com"))


class Slack(HttpSettings, frozen=True, kw_only=True, tag="slack"):
    """A Slack channel: either `url`, an incoming webhook; or a bot's `token` and a `channel`."""

    url_is_secret = True
    url: Secret = field(default_factory=lambda: Secret("https://slack.com/api"))
    token: Secret | None = None
    channel: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.token) != bool(self.channel) or (not self.token and self.url.reveal().endswith("slack.com/api")):
            raise ValueError("give either url (an incoming webhook), or token and channel (a bot)")


class Teams(HttpSettings, frozen=True, kw_only=True, tag="teams"):
    url_is_secret = True


class Syslog(SinkSettings, frozen=True, kw_only=True, tag="syslog"):
    host: str
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None  # default: 514, or 6514 with TLS
    tls: Tls | None = None
    framing: Literal["octet-counting", "newline"] = "octet-counting"
    facility: Annotated[int, Meta(ge=0, le=23)] = 13  # log audit
    max_bytes: Annotated[int, Meta(ge=2048)] = 8000  # rsyslog splits longer ones
    events: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _HOST.fullmatch(self.host):
            raise ValueError("host must be a name or an address, with no scheme; the port has a key of its own")


class File(SinkSettings, frozen=True, kw_only=True, tag="file"):
    path: str
    format: Format = "native"
    events: bool = False


class Kafka(SinkSettings, frozen=True, kw_only=True, tag="kafka"):
    brokers: Annotated[tuple[Annotated[str, Meta(pattern=r"^[^/,@ ]+:[0-9]{1,5}$")], ...], Meta(min_length=1)]
    topic: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
    tls: Tls | None = None
    sasl: Sasl | None = None
    format: Format = "native"
    events: bool = True


AnySink = Splunk | Elasticsearch | Webhook | Alertmanager | PagerDuty | Slack | Teams | Syslog | File | Otlp | Kafka
