"""The one retry loop: gets records to a sink, in order per violation, however long it takes."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import structlog

from streamer.model.backoff import Backoff
from streamer.model.violations import Violation
from streamer.sinks.api import Item, Outcome, SendResult, Sink

log = structlog.get_logger()
MAX_BATCH_BYTES = 800_000
Report = Callable[[Outcome, Sequence[Any]], Awaitable[None]]


def _next_batch(sink: Sink[Any], pending: list[Any], limit: int) -> list[int]:
    """Chooses the records to send next, and returns their indexes in `pending`."""
    chosen: list[int] = []
    size = 0
    in_flight = set()
    for index, item in enumerate(pending):
        if len(chosen) == limit or size > MAX_BATCH_BYTES:
            break
        if not sink.keeps_order and isinstance(item.record, Violation):
            if item.record.id in in_flight:
                continue
            in_flight.add(item.record.id)
        chosen.append(index)
        size += len(item.json) if type(item) is Item else 0
    return chosen


async def attempt(sink: Sink[Any], batch: Sequence[Any]) -> Outcome:
    await sink.turn()
    outcome = await sink.send(batch)
    return outcome._replace(reason=sink.scrub(outcome.reason)) if outcome.reason else outcome


async def deliver(sink: Sink[Any], records: Sequence[Any], report: Report) -> None:
    """Returns once each record is accepted or rejected. `report` hears of every failure, and of what it rejected."""
    pending = list(records)
    limit = sink.batch
    backoff = Backoff(0.25, 15, random.random)
    while pending:
        chosen = _next_batch(sink, pending, limit)
        batch = [pending[index] for index in chosen]
        outcome = await attempt(sink, batch)
        if outcome.verdict is SendResult.ACCEPTED and outcome.reason:
            log.warning("a part of the sink is failing", sink=sink.settings.name, reason=outcome.reason)
        if outcome.verdict is SendResult.SPLIT:
            if len(batch) > 1:
                limit = len(batch) // 2
                continue
            outcome = outcome._replace(verdict=SendResult.REJECTED)
        if outcome.verdict is SendResult.ACCEPTED and len(batch) == len(pending):
            return
        verdicts = dict(zip(chosen, outcome.each or [outcome.verdict] * len(batch), strict=True))
        if outcome.verdict is not SendResult.ACCEPTED:
            await report(outcome, [pending[index] for index in chosen if verdicts[index] is SendResult.REJECTED])
        done = {index for index, verdict in verdicts.items() if verdict in (SendResult.ACCEPTED, SendResult.REJECTED)}
        pending = [item for index, item in enumerate(pending) if index not in done]
        if done:
            backoff.reset()
        if outcome.verdict in (SendResult.RETRY, SendResult.PAUSE):
            await asyncio.sleep(backoff.next(max(outcome.retry_after, 5 if outcome.verdict is SendResult.PAUSE else 0)))
