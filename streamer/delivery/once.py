"""Sends records that are in no log: those of `replay --deliver`, and the alarm that the log cannot be written."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import structlog

from streamer.clock import wall_clock
from streamer.delivery import retry
from streamer.delivery.cursors import Cursor
from streamer.delivery.follower import dispatcher_for, in_force
from streamer.model.errors import StreamerError
from streamer.model.silences import Silence
from streamer.model.violations import Violation
from streamer.sinks import open_sinks
from streamer.sinks.api import Item, Links, Outcome, SendResult, Sink
from streamer.sinks.settings import SinkSettings
from streamer.tasks import together

log = structlog.get_logger()
_PATIENCE = 45  # seconds


async def deliver_once(
    records: Sequence[Violation],
    cluster: str,
    configured: Sequence[SinkSettings],
    silences: Sequence[Silence],
    links: Links,
) -> None:
    """There is no cursor to come back to, so a sink that stays down is an error."""
    failures: list[str] = []

    async def to(sink: Sink[Any]) -> None:
        name = sink.settings.name
        dispatcher = dispatcher_for(sink, Cursor(sink=name))
        failing_since = time.monotonic()

        async def report(outcome: Outcome, rejected: Sequence[Any]) -> None:
            failures.extend(f"sink {name} rejected {what.id}: {outcome.reason}" for what in rejected)
            if outcome.verdict is SendResult.PAUSE or (not rejected and time.monotonic() - failing_since > _PATIENCE):
                raise StreamerError(f"sink {name} did not take every record: {outcome.reason}")
            log.warning("a send failed", sink=name, reason=outcome.reason)

        dispatcher.silences = in_force(silences, wall_clock())
        items = [Item.of(record) for record in records if sink.settings.takes(record)]
        outgoing = [*dispatcher.take(items, wall_clock()), *dispatcher.due(wall_clock(), everything=True)]
        try:
            for start in range(0, len(outgoing), sink.batch):
                failing_since = time.monotonic()
                await retry.deliver(sink, outgoing[start : start + sink.batch], report)
        except StreamerError as error:
            failures.insert(0, str(error))

    async with open_sinks(configured, links) as sinks:
        await together(*(to(sink) for sink in sinks if sink.settings.serves(cluster)))
    if failures:
        raise StreamerError(f"Delivery is incomplete: {'; '.join(failures[:5])}. Try `streamer doctor --send-test`.")


async def keep_telling(sink: Sink[Any], record: Violation, silences: Sequence[Silence]) -> None:
    """Sends one open violation to chat or a pager, and again as often as that needs it, until it is cancelled."""

    async def report(outcome: Outcome, rejected: Sequence[Any]) -> None:
        log.warning("a send failed", sink=sink.settings.name, reason=outcome.reason)

    dispatcher = dispatcher_for(sink, Cursor(sink=sink.settings.name))
    dispatcher.silences = in_force(silences, wall_clock())
    outgoing = dispatcher.take([Item.of(record)], wall_clock())
    while True:
        for one in outgoing:
            await retry.deliver(sink, [one], report)
            dispatcher.sent(one, wall_clock())
        await asyncio.sleep(0.25)
        outgoing = dispatcher.due(wall_clock())
