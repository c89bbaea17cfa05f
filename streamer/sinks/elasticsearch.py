"""The bulk API of Elasticsearch and OpenSearch."""

from collections.abc import Sequence

import msgspec
import orjson

from streamer.model.times import iso
from streamer.sinks import documents
from streamer.sinks.api import ACCEPTED, Item, Outcome, SendResult
from streamer.sinks.http import HttpSink, authorization, classify
from streamer.sinks.settings import Elasticsearch

# These come with status 400, yet the same document will be taken once the index is mended.
_INDEX_FAULTS = (
    "index_closed_exception",
    "invalid_index_name_exception",
    "validation_exception",
    "cluster_block_exception",
)


class _Error(msgspec.Struct):
    type: str = ""
    reason: str | None = None


class _Result(msgspec.Struct):
    status: int
    error: _Error | None = None


class _Reply(msgspec.Struct):
    items: list[dict[str, _Result]]


def _verdict(result: _Result) -> SendResult:
    if result.status == 409:  # the id is taken: an earlier attempt got through
        return SendResult.ACCEPTED
    if result.error and result.error.type in _INDEX_FAULTS:
        return SendResult.PAUSE
    verdict = classify(result.status)
    return SendResult.REJECTED if verdict is SendResult.SPLIT else verdict


class ElasticsearchSink(HttpSink[Item]):
    settings: Elasticsearch
    batch = 500
    keeps_order = False

    def _document(self, item: Item) -> bytes:
        text = documents.render(item, self.settings.format, self.links)
        if self.settings.format == "ecs":
            return text
        document = orjson.loads(text) | {"@timestamp": iso(documents.time_of(item))}  # a data stream demands it
        if labels := document.get("object", {}).get("labels"):
            # A dot makes an object, so `app` beside `app.kubernetes.io/name` would be refused.
            document["object"]["labels"] = {key.replace(".", "_"): value for key, value in labels.items()}
        return orjson.dumps(document)

    async def send(self, batch: Sequence[Item]) -> Outcome:
        settings = self.settings
        lines = []
        for item in batch:
            lines += [
                orjson.dumps({"create": {"_index": settings.index, "_id": item.id}}),
                self._document(item),
            ]
        headers = {"Content-Type": "application/x-ndjson"} | authorization(None, settings.username, settings.password)
        if settings.api_key:
            headers["Authorization"] = f"ApiKey {settings.api_key.reveal()}"
        outcome, status, body = await self.post(self.endpoint("/_bulk"), b"\n".join([*lines, b""]), headers)
        if outcome is not ACCEPTED:
            # A bad document is refused inside a 200, so any other refusal but "too large" is not the record's fault.
            return (
                outcome._replace(verdict=SendResult.PAUSE)
                if outcome.verdict is SendResult.SPLIT and status != 413
                else outcome
            )
        try:
            results = [result for item in msgspec.json.decode(body, type=_Reply).items for result in item.values()]
        except ValueError:
            results = []
        if len(results) != len(batch):
            return Outcome(SendResult.PAUSE, "the answer is not that of a bulk API")
        each = list(map(_verdict, results))
        for worst in (SendResult.PAUSE, SendResult.RETRY, SendResult.REJECTED):
            if worst in each:
                error = results[each.index(worst)].error or _Error()
                return Outcome(worst, f"{error.type}: {error.reason}", each=each)
        return ACCEPTED


SINK = ElasticsearchSink
