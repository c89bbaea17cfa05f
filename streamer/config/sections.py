"""The shape of the configuration file."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, fields

from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError
from streamer.model.secrets import Secret, Tls
from streamer.model.settings import Section, Settings
from streamer.sinks.settings import AnySink, Heartbeat, Silence

# The judging keys again, each of them optional.
ClusterSettings: Any = msgspec.defstruct(
    "ClusterSettings",
    [(key.name, key.type | msgspec.UnsetType, msgspec.UNSET) for key in fields(Settings)],
    bases=(Section,),
    frozen=True,
)


class AuditWebhook(Section, frozen=True, kw_only=True):
    """Callers need the `token`, or a client certificate signed by `tls.ca_file`, or both if both are set."""

    listen: str
    token: Secret | None = None
    tls: Tls | None = None
    batch_seconds: Annotated[float, Meta(ge=0, le=120)] = 30  # the API server's --audit-webhook-batch-max-wait

    def __post_init__(self) -> None:
        if not (self.token and self.token.reveal()) and not (self.tls and self.tls.ca_file):
            raise ValueError("the audit webhook needs a token, or tls.ca_file for client certificates")
        if self.tls and not self.tls.cert_file:
            raise ValueError("tls needs cert_file, the certificate that the webhook serves")


class Audit(Section, frozen=True, kw_only=True):
    files: tuple[str, ...] = ()
    webhook: AuditWebhook | None = None


class Config(Settings, frozen=True, kw_only=True):
    states_policy: ClassVar[bool] = True
    clusters: dict[str, ClusterSettings] = msgspec.field(default_factory=dict)
    silences: tuple[Silence, ...] = ()
    sinks: tuple[AnySink, ...] = ()
    heartbeat: Heartbeat | None = None
    log: LogSettings = LogSettings()
    audit: Audit = Audit()
    unwatched_seconds: Annotated[float, Meta(ge=2)] = 60  # an idle watcher ticks every 10 s

    def judging(self, cluster: str) -> Settings:
        """Each pattern that matches replaces its keys whole, in the order of the file."""
        keys = {key: getattr(self, key) for key in Settings.__struct_fields__}
        for pattern, own in self.clusters.items():
            if fnmatchcase(cluster, pattern):
                keys |= {key: value for key, value in asdict(own).items() if value is not msgspec.UNSET}
        return Settings(**keys)

    def require_sinks(self) -> None:
        if not self.sinks:
            raise StreamerError("There is nothing to deliver to. Give --config a file with a `sinks` section.")


class WithoutPolicy(Config, frozen=True, kw_only=True):
    """Of a file with no judging key, which therefore leaves a log's own policy in force."""

    states_policy = False
