"""The log: one protocol, two back ends."""

from pathlib import Path

from streamer.log.protocol import Log
from streamer.log.settings import LogSettings


def is_kafka(location: str) -> bool:
    return location.startswith("kafka://")


async def open_log(location: str, settings: LogSettings, *, create: bool) -> Log:
    """`location` is a SQLite path or `kafka://host:port[,host:port…]`. Only the back end in use is imported."""
    if is_kafka(location):
        from streamer.log.kafka import KafkaLog

        return await KafkaLog.connect(location, settings)
    from streamer.log.sqlite import SqliteLog

    return SqliteLog(Path(location), settings, create=create)
