"""Starts the sources of audit events that the configuration names."""

import ssl
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from streamer import listen
from streamer.log.settings import KafkaSettings
from streamer.model.errors import StreamerError
from streamer.model.times import MINUTE, PATIENCE
from streamer.sources.audit import webhook
from streamer.sources.audit.follow import follow_file
from streamer.sources.audit.intake import Intake
from streamer.sources.audit.settings import Audit, AuditTopic, AuditWebhook
from streamer.sources.kube.recorder import Recorder
from streamer.tasks import Work

if TYPE_CHECKING:
    from streamer.log.kafka.tail import Tail


def tail_of(topic: AuditTopic) -> "Tail":
    from streamer.log.kafka.tail import Tail

    return Tail(topic.brokers, KafkaSettings(tls=topic.tls, sasl=topic.sasl), topic.topic)


def _serving(app: web.Application, hook: AuditWebhook) -> AbstractAsyncContextManager[None]:
    tls = hook.tls.context(ssl.Purpose.CLIENT_AUTH) if hook.tls else None
    if tls and hook.wants_certificate:
        tls.verify_mode = ssl.CERT_REQUIRED
    return listen.serving(app, hook.listen, "audit.webhook.listen", tls)


@asynccontextmanager
async def turning_senders_away(settings: Audit) -> AsyncIterator[None]:
    """Answers the webhook while this watcher stands by, so that its senders try the active one."""
    async with AsyncExitStack() as stack:
        if settings.webhook:
            # Two watchers on one machine cannot share the address, and there the active one gets every request anyway.
            with suppress(StreamerError):
                await stack.enter_async_context(_serving(webhook.standby_application(), settings.webhook))
        yield


@asynccontextmanager
async def audit_sources(settings: Audit, recorder: Recorder, last_watched: int) -> AsyncIterator[list[Work]]:
    """Serves the webhook, and gives the work of following the rest."""
    intake = Intake(recorder)
    async with AsyncExitStack() as stack:
        if hook := settings.webhook:
            await stack.enter_async_context(_serving(webhook.application(hook, intake), hook))
        work: list[Work] = []
        if topic := settings.kafka:
            accept = intake.source(topic.wait_seconds)
            now = recorder.clock.now()
            since = max((last_watched or now) - MINUTE, now - PATIENCE)
            work.append(tail_of(topic).follow(since, lambda text: accept(intake.reader.document(text))))
        yield work + [follow_file(Path(file), intake.reader, intake.source(0)) for file in settings.files]
