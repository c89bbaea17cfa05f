"""The shape of the configuration file."""

from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, fields

from streamer.log import is_kafka
from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError
from streamer.model.secrets import Secret, Tls, check_hard_to_guess
from streamer.model.settings import HouseRule, Section, Settings, WebAddress
from streamer.model.silences import Silence
from streamer.model.text import some
from streamer.policy.declared import protections
from streamer.sinks.api import Links
from streamer.sinks.settings import AnySink, Heartbeat
from streamer.sources.audit.settings import Audit

# The judging keys that are lists. Under `add`, a cluster appends to them.
Additions: Any = msgspec.defstruct(
    "Additions",
    [(key.name, key.type, ()) for key in fields(Settings) if key.default == ()],
    bases=(Section,),
    frozen=True,
)
# The judging keys again, each of them optional.
ClusterSettings: Any = msgspec.defstruct(
    "ClusterSettings",
    [
        *((key.name, key.type | msgspec.UnsetType, msgspec.UNSET) for key in fields(Settings)),
        ("add", Additions, Additions()),
    ],
    bases=(Section,),
    frozen=True,
)


def _overridden(settings: Settings, own: Any) -> Settings:
    """Applies one entry of `clusters`. Its keys replace whole, and then its `add` appends."""
    given = {key: value for key, value in asdict(own).items() if key != "add" and value is not msgspec.UNSET}
    keys = asdict(settings) | given
    for key, more in asdict(own.add).items():
        keys[key] += more
    keys["pools"] = tuple({pool.name: pool for pool in keys["pools"]}.values())
    return Settings(**keys)


class Web(Section, frozen=True, kw_only=True):
    token: Secret | None = None
    tls: Tls | None = None
    allow_silences: bool = False
    user_header: Annotated[str, Meta(pattern="^[A-Za-z0-9-]+$")] | None = None  # in which a proxy names the user

    def __post_init__(self) -> None:
        check_hard_to_guess("token", self.token)
        if self.tls and not self.tls.cert_file:
            raise ValueError("tls needs cert_file, the certificate that the console serves")


class Config(Settings, frozen=True, kw_only=True):
    """The whole configuration: the policy, its overrides by cluster, and the settings of each role."""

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

    def _layers(self, cluster: str) -> list[tuple[str, Settings]]:
        """The top-level keys, and then what they become by each pattern that matches, in the order of the file."""
        layers = [("", Settings(**{key: getattr(self, key) for key in Settings.__struct_fields__}))]
        for pattern, own in self.clusters.items():
            if fnmatchcase(cluster, pattern):
                layers.append((pattern, _overridden(layers[-1][1], own)))
        return layers

    def judging(self, cluster: str) -> Settings:
        return self._layers(cluster)[-1][1]

    def all_house_rules(self) -> tuple[HouseRule, ...]:
        """The house rules of any cluster."""
        of_clusters = (
            rule for own in self.clusters.values() for rule in (*(own.house_rules or ()), *own.add.house_rules)
        )
        return (*self.house_rules, *of_clusters)

    def dropped(self, cluster: str) -> list[str]:
        """Says which pools and required DaemonSets the cluster loses because an entry of `clusters` replaces a list."""
        layers = self._layers(cluster)
        lines = []
        in_force = protections(layers[-1][1])
        for (_, before), (pattern, after) in pairwise(layers):
            if lost := set(protections(before)).difference(protections(after), in_force):
                lines.append(
                    f"The entry {pattern} of `clusters` drops {some(lost, 10)} for {cluster}, since it replaces the "
                    "whole list. To append instead, put the list under `add`."
                )
        return lines

    def links(self, log: str) -> Links:
        return Links(self.external_url, log if is_kafka(log) or log == "-" else str(Path(log).absolute()))

    def require_sinks(self) -> None:
        if not self.sinks:
            raise StreamerError("There is nothing to deliver to. Give --config a file with a `sinks` section.")


class WithoutPolicy(Config, frozen=True, kw_only=True):
    """The configuration of a file that has no judging key, and so leaves a log's own policy in force."""

    states_policy = False
