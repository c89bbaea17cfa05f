"""The log: one protocol, two back ends."""

import re
from pathlib import Path

from streamer.log.protocol import Log
from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError

_ADDRESSES = re.compile(r"[\w.-]+:[0-9]+(,[\w.-]+:[0-9]+)*")


def is_kafka(location: str) -> bool:
    if _ADDRESSES.fullmatch(location) and not Path(location).exists():
        raise StreamerError(f"{location} looks like a broker's address. Write kafka://{location}, or ./ before a file.")
    return location.startswith("kafka://")


async def open_log(location: str, settings: LogSettings, *, create: bool) -> Log:
    """Opens the log at a SQLite path or at `kafka://host:port[,host:port…]`. Only that back end is imported."""
    if is_kafka(location):
        from streamer.log.kafka import KafkaLog

        if settings.max_size:
            raise StreamerError(
                "log.max_size is for a SQLite log. On Kafka, set retention.bytes under log.kafka.topic_settings."
            )
        return await KafkaLog.connect(location, settings)
    from streamer.log.sqlite import SqliteLog

    return SqliteLog(Path(location), settings, create=create)
