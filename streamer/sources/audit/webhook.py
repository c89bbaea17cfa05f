"""Audit events that are posted to us: by the API server or a forwarder, by Firehose, and by Pub/Sub."""

import cramjam
import msgspec
from aiohttp import web

from streamer.clock import wall_clock
from streamer.listen import Guesses
from streamer.sources.audit.events import DAMAGED, EVENTS
from streamer.sources.audit.intake import Intake
from streamer.sources.audit.settings import AuditWebhook, Firehose, PubSub
from streamer.sources.files import MIB

MAX_BODY = 32 * MIB  # a batch of 400 events at Metadata level is under 1 MiB
_MAX_FIREHOSE_BODY = 90 * MIB  # its own limit of 64, in base64: a batch that we call too large is dropped for good


class _Delivery(msgspec.Struct, rename="camel"):
    request_id: str
    records: list[msgspec.Raw]


_GUESSES = web.AppKey("guesses", Guesses)


def _offers(request: web.Request, header: str, secret: str) -> bool:
    return request.app[_GUESSES].is_right(request, request.headers.get(header, ""), secret)


async def _body(request: web.Request, limit: int, intake: Intake) -> bytes:
    """Reads the body, unpacked. aiohttp undoes gzip and deflate; OpenShift's forwarder can also send snappy."""
    if (request.content_length or 0) > limit:
        raise web.HTTPRequestEntityTooLarge(limit, request.content_length or 0)
    try:
        body = await request.clone(client_max_size=limit).read()
        if request.headers.get("Content-Encoding", "").lower() != "snappy":
            return body
        if (size := cramjam.snappy.decompress_raw_len(body)) > limit:
            raise web.HTTPRequestEntityTooLarge(limit, size)
        return bytes(cramjam.snappy.decompress_raw(body))
    except (web.RequestPayloadError, cramjam.DecompressionError):
        intake.reader.tally[DAMAGED] += 1
        raise web.HTTPBadRequest(text="the body is damaged, or is not in its Content-Encoding") from None


def _direct(settings: AuditWebhook, intake: Intake) -> web.RouteDef:
    token = settings.token.reveal() if settings.token else ""
    enabled = bool(token or settings.wants_certificate)
    accept = intake.source(settings.batch_seconds if enabled else 0)

    async def receive(request: web.Request) -> web.Response:
        if not enabled or (token and not _offers(request, "Authorization", f"Bearer {token}")):
            raise web.HTTPUnauthorized(text="the bearer token is missing or wrong")
        body = await _body(request, MAX_BODY, intake)
        tally = intake.reader.tally
        events = tally[EVENTS]
        damaged = tally[DAMAGED]
        writes = intake.reader.document(body)
        if not body.strip() or (tally[DAMAGED] > damaged and tally[EVENTS] == events):
            raise web.HTTPBadRequest(text="the body is no audit EventList, array of events, or lines of them")
        await accept(writes)
        await intake.stored()
        return web.Response()

    return web.post("/{path:.*}", receive)


def _firehose(settings: Firehose, intake: Intake) -> web.RouteDef:
    accept = intake.source(settings.wait_seconds)

    def reply(status: int, request_id: str, **more: str) -> web.Response:
        body = msgspec.json.encode({"requestId": request_id, "timestamp": wall_clock()} | more)
        return web.Response(status=status, body=body, content_type="application/json")

    async def receive(request: web.Request) -> web.Response:
        request_id = request.headers.get("X-Amz-Firehose-Request-Id", "").encode(errors="replace").decode()[:200]
        if not _offers(request, "X-Amz-Firehose-Access-Key", settings.access_key.reveal()):
            return reply(401, request_id, errorMessage="the access key is missing or wrong")
        try:
            delivery = msgspec.json.decode(await _body(request, _MAX_FIREHOSE_BODY, intake), type=_Delivery)
        except (ValueError, RecursionError):
            return reply(400, request_id, errorMessage="the body is no Firehose delivery")
        for record in delivery.records:
            await accept(intake.reader.each([record]))
        await intake.stored()
        return reply(200, delivery.request_id)

    return web.post("/firehose", receive)


def _pubsub(settings: PubSub, intake: Intake) -> web.RouteDef:
    from streamer.sources.audit.google_tokens import GoogleTokens

    tokens = GoogleTokens(settings)
    accept = intake.source(settings.wait_seconds)

    async def receive(request: web.Request) -> web.Response:
        if why := await tokens.refusal(request.headers.get("Authorization", "").removeprefix("Bearer ")):
            raise web.HTTPUnauthorized(text=why)
        # Even one that cannot be read is acknowledged, or it would be sent again for days.
        await accept(intake.reader.document(await _body(request, MAX_BODY, intake)))
        await intake.stored()
        return web.Response(status=204)

    return web.post("/pubsub", receive)


def application(settings: AuditWebhook, intake: Intake) -> web.Application:
    """Serves the audit webhook.

    A batch is acknowledged once it is in the log, apart from the heartbeats of nodes that have not changed.
    """
    app = web.Application()
    app[_GUESSES] = Guesses("the audit webhook")
    app.add_routes([_firehose(settings.firehose, intake)] if settings.firehose else [])
    app.add_routes([_pubsub(settings.pubsub, intake)] if settings.pubsub else [])
    app.add_routes([_direct(settings, intake)])
    return app


def standby_application() -> web.Application:
    """Sends each caller away to try again, on a new connection, which a Service may route to the active watcher.

    An API server makes five attempts at a port that is closed, and then drops the batch. Told to wait, it makes ten
    more for each.
    """

    async def refuse(_: web.Request) -> web.Response:
        response = web.Response(status=503, headers={"Retry-After": "1"}, text="this watcher is standing by")
        response.force_close()
        return response

    app = web.Application()
    app.add_routes([web.post("/{path:.*}", refuse)])
    return app
