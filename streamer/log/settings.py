"""The `log` section of the configuration."""

from typing import Annotated, Literal

from msgspec import Meta, field

from streamer.model.quantities import parse_amount
from streamer.model.secrets import Sasl, Tls
from streamer.model.settings import Section


class KafkaSettings(Section, frozen=True, kw_only=True):
    prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$")] = "streamer"
    tls: Tls | None = None
    sasl: Sasl | None = None
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "lz4"
    replication_factor: Annotated[int, Meta(ge=1)] | None = None  # default: 3, or fewer if there are fewer brokers
    topic_settings: dict[str, str] = field(default_factory=dict)  # over ours, for the topics that we create
    omit_topic_settings: tuple[str, ...] = ()
    session_timeout_seconds: Annotated[float, Meta(ge=1, le=1800)] = 10


class LogSettings(Section, frozen=True, kw_only=True):
    retention_days: Annotated[float, Meta(gt=0, le=36500)] = 14
    keyframe_hours: Annotated[float, Meta(gt=0, le=144)] = 6  # Kafka forgets an idle group's offsets after 7 days
    max_size: str | None = None  # such as 8Gi
    kafka: KafkaSettings = KafkaSettings()

    def __post_init__(self) -> None:
        if self.max_bytes is not None and self.max_bytes < 2**20:
            raise ValueError("max_size must be at least 1Mi. Write it as for a volume, such as 8Gi")
        if self.keyframe_hours * 2 > self.retention_days * 24:
            raise ValueError("retention_days must cover two keyframes: raise it, or lower keyframe_hours")

    @property
    def retention(self) -> int:
        return round(self.retention_days * 86_400_000)

    @property
    def max_bytes(self) -> int | None:
        return None if self.max_size is None else parse_amount("max_size", self.max_size)
