"""Tells a log, an export and a capture from each other and from a dump, by their first bytes."""

import re
from pathlib import Path

from streamer.log import is_kafka
from streamer.sources import files

_WATCH_EVENT = re.compile(rb'\s*\{\s*"(time|type|object)"\s*:')


def is_export(head: bytes) -> bool:
    return b'"streamer-export"' in head[:64]


def is_log(source: str) -> bool:
    if is_kafka(source) or not Path(source).is_file():
        return is_kafka(source)
    with files.open_file(source) as stream:
        return stream.peek(64).startswith(files.SQLITE)


def has_history(source: str) -> bool:
    """Whether it is a SOURCE, and no dump."""
    if is_log(source) or not Path(source).is_file():
        return is_log(source)
    with files.open_file(source) as stream:
        return is_export(stream.peek(64)) or bool(_WATCH_EVENT.match(stream.peek(64)))
