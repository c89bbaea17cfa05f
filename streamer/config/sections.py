"""The shape of the configuration file."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, fields

from streamer.log import is_kafka
from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError
from streamer.model.secrets import Secret, Tls
from streamer.model.settings import Section, Settings, WebAddress
from streamer.sinks.api import Links
from streamer.sinks.settings import AnySink, Heartbeat, Silence
from streamer.sources.audit.settings import Audit

# The judging keys again, each of them optional.
ClusterSettings: Any = msgspec.defstruct(
    "ClusterSettings",
    [(key.name, key.type | msgspec.UnsetType, msgspec.UNSET) for key in fields(Settings)],
    bases=(Section,),
    frozen=True,
)


class Web(Section, frozen=True, kw_only=True):
    token: Secret | None = None
    tls: Tls | None = None

    def __post_init__(self) -> None:
        if self.token and not self.token.reveal():
            raise ValueError("token is empty")
        if self.tls and not self.tls.cert_file:
            raise ValueError("tls needs cert_file, the certificate that the console serves")


class Config(Settings, frozen=True, kw_only=True):
    states_policy: ClassVar[bool] = True
    clusters: dict[str, ClusterSettings] = msgspec.field(default_factory=dict)
    silences: tuple[Silence, ...] = ()
    sinks: tuple[AnySink, ...] = ()
    heartbeat: Heartbeat | None = None
    log: LogSettings = LogSettings()
    audit: Audit = Audit()
    web: Web = Web()
    external_url: WebAddress | None = None  # of the console
    unwatched_seconds: Annotated[float, Meta(ge=2)] = 60  # an idle watcher ticks every 10 s

    def judging(self, cluster: str) -> Settings:
        """Each pattern that matches replaces its keys whole, in the order of the file."""
        keys = {key: getattr(self, key) for key in Settings.__struct_fields__}
        for pattern, own in self.clusters.items():
            if fnmatchcase(cluster, pattern):
                keys |= {key: value for key, value in asdict(own).items() if value is not msgspec.UNSET}
        return Settings(**keys)

    def links(self, log: str) -> Links:
        return Links(self.external_url, log if is_kafka(log) or log == "-" else str(Path(log).absolute()))

    def require_sinks(self) -> None:
        if not self.sinks:
            raise StreamerError("There is nothing to deliver to. Give --config a file with a `sinks` section.")


class WithoutPolicy(Config, frozen=True, kw_only=True):
    """The configuration of a file that has no judging key, and so leaves a log's own policy in force."""

    states_policy = False
