"""Destinations. A sink's module is named after its `type`; it formats, sends once and classifies the outcome."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamer.sinks.settings import SinkSettings

if TYPE_CHECKING:
    from streamer.sinks.api import Links, Sink


def make_sink(settings: SinkSettings) -> "Sink[Any]":
    sink: Sink[Any] = import_module(f"{__name__}.{settings.type}").SINK(settings)
    return sink


def make_sinks(configured: Iterable[SinkSettings], links: "Links") -> list["Sink[Any]"]:
    sinks = [make_sink(settings) for settings in configured]
    for sink in sinks:
        sink.links = links
    return sinks


@asynccontextmanager
async def open_sinks(configured: Iterable[SinkSettings], links: "Links") -> AsyncIterator[list["Sink[Any]"]]:
    sinks = make_sinks(configured, links)
    try:
        yield sinks
    finally:
        for sink in sinks:
            await sink.close()
