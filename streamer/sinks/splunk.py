"""Splunk's HTTP Event Collector."""

from collections.abc import Sequence

import msgspec
import orjson

from streamer.sinks import documents
from streamer.sinks.api import Item, Outcome, SendResult
from streamer.sinks.http import HttpSink
from streamer.sinks.settings import Splunk

# HTTP 400 for what is wrong with the token, the index or the channel, and not with any record.
_CONFIGURATION_FAULTS = {1, 2, 3, 4, 7, 10, 11, 14, 16, 21, 22}


class _Reply(msgspec.Struct):
    code: int | None = None
    invalid: int | None = msgspec.field(name="invalid-event-number", default=None)


class SplunkSink(HttpSink[Item]):
    settings: Splunk
    batch = 500

    def _envelopes(self, batch: Sequence[Item]) -> bytes:
        shared = {"host": batch[0].cluster, "source": "streamer"} | (
            {"index": self.settings.index} if self.settings.index else {}
        )
        head = orjson.dumps(shared)[:-1]
        format = self.settings.format
        return b"".join(
            [
                b'%b,"time":%.3f,"sourcetype":"streamer:%b","event":%b}\n'
                % (
                    head,
                    documents.time_of(item) / 1000,
                    documents.type_of(item).encode(),
                    documents.render(item, format, self.links),
                )
                for item in batch
            ]
        )

    async def send(self, batch: Sequence[Item]) -> Outcome:
        url = self.url if "/services/collector" in self.url else self.endpoint("/services/collector/event")
        headers = {"Authorization": f"Splunk {self.settings.token.reveal()}"}
        outcome, status, body = await self.post(url, self._envelopes(batch), headers)
        if status != 400:
            return outcome
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except ValueError:
            return outcome._replace(verdict=SendResult.PAUSE)  # not from Splunk, so not about the records
        if reply.code in _CONFIGURATION_FAULTS:
            return outcome._replace(verdict=SendResult.PAUSE)
        if reply.invalid is None or not 0 <= reply.invalid < len(batch):
            return outcome
        # It stops at the first event that it cannot take.
        later = len(batch) - reply.invalid - 1
        each = [SendResult.ACCEPTED] * reply.invalid + [SendResult.REJECTED] + [SendResult.RETRY] * later
        return outcome._replace(verdict=SendResult.REJECTED, each=each)


SINK = SplunkSink
