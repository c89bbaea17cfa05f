"""The `audit` section of the configuration. Each `wait_seconds` is how late that source's events can be."""

from typing import Annotated

from msgspec import Meta

from streamer.model.secrets import Sasl, Secret, Tls, check_hard_to_guess
from streamer.model.settings import Section, WebAddress

_Wait = Annotated[float, Meta(ge=0, le=1500)]  # well within the half hour for which a change waits for its author


class Firehose(Section, frozen=True, kw_only=True):
    access_key: Secret
    wait_seconds: _Wait = 300

    def __post_init__(self) -> None:
        check_hard_to_guess("access_key", self.access_key)


class PubSub(Section, frozen=True, kw_only=True):
    audience: str
    service_account: str
    keys_url: WebAddress = "https://www.googleapis.com/oauth2/v3/certs"
    wait_seconds: _Wait = 60


class AuditWebhook(Section, frozen=True, kw_only=True):
    """Where audit events are received.

    Callers need the `token`, or a client certificate signed by `tls.ca_file`, or both if both are set.
    """

    listen: str
    token: Secret | None = None
    tls: Tls | None = None
    batch_seconds: _Wait = 30  # the API server's --audit-webhook-batch-max-wait, or a forwarder's delay
    firehose: Firehose | None = None
    pubsub: PubSub | None = None

    @property
    def wants_certificate(self) -> bool:
        return bool(self.tls and self.tls.ca_file)

    def __post_init__(self) -> None:
        check_hard_to_guess("token", self.token)
        if not (self.token or self.wants_certificate or self.firehose or self.pubsub):
            raise ValueError("the audit webhook needs a token, or tls.ca_file for client certificates")
        if self.tls and not self.tls.cert_file:
            raise ValueError("tls needs cert_file, the certificate that the webhook serves")
        if self.wants_certificate and (self.firehose or self.pubsub):
            raise ValueError("Firehose and Pub/Sub have no client certificate: take out tls.ca_file")


class AuditTopic(Section, frozen=True, kw_only=True):
    brokers: str  # host:port[,host:port…]
    topic: str
    tls: Tls | None = None
    sasl: Sasl | None = None
    wait_seconds: _Wait = 600


class Audit(Section, frozen=True, kw_only=True):
    files: tuple[str, ...] = ()
    webhook: AuditWebhook | None = None
    kafka: AuditTopic | None = None
