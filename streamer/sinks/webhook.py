"""One POST per record, signed as Standard Webhooks when there is a secret."""

import hmac
import time
from base64 import b64encode
from collections.abc import Sequence

from streamer.sinks import documents
from streamer.sinks.api import Item, Outcome
from streamer.sinks.http import HttpSink, authorization
from streamer.sinks.settings import Webhook


class WebhookSink(HttpSink[Item]):
    settings: Webhook

    async def send(self, batch: Sequence[Item]) -> Outcome:
        (item,) = batch
        body = documents.render(item, self.settings.format, self.links)
        now = str(int(time.time()))
        headers = {"webhook-id": item.id, "webhook-timestamp": now} | authorization(self.settings.token)
        if key := self.settings.signing_key():
            signature = hmac.digest(key, f"{item.id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
        return (await self.post(self.url, body, headers)).outcome


SINK = WebhookSink
