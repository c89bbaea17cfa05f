"""OpenTelemetry logs, as OTLP/HTTP in its JSON encoding. Each body is the native record."""

from collections.abc import Sequence
from typing import Any

import msgspec
import orjson

from streamer import __version__
from streamer.model.violations import Violation
from streamer.sinks import documents
from streamer.sinks.api import Item, Outcome, SendResult
from streamer.sinks.http import HttpSink
from streamer.sinks.settings import Otlp

_SEVERITY_NUMBERS = {"info": 9, "warning": 13, "critical": 17}
# The kinds for which the semantic conventions have `k8s.KIND.name` and `k8s.KIND.uid`.
_CONVENTIONAL = {"Node", "Pod", "Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job", "ResourceQuota"}


class _PartialSuccess(msgspec.Struct, rename="camel"):
    rejected_log_records: int = 0
    error_message: str = ""


class _Response(msgspec.Struct, rename="camel"):
    partial_success: _PartialSuccess = msgspec.field(default_factory=_PartialSuccess)


def _attributes(values: dict[str, str | None]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items() if value]


def _about(item: Item) -> dict[str, str | None]:
    record = item.record
    subject = documents.subject_of(item)
    values: dict[str, str | None] = {"log.record.uid": item.id}
    if isinstance(record, Violation):
        values |= {"streamer.rule": record.rule, "streamer.state": record.state, "k8s.node.name": record.node}
    elif departure := documents.departure_in(item):
        values["k8s.node.name"] = departure.node
    if subject:
        values["k8s.namespace.name"] = subject.name if subject.kind == "Namespace" else subject.namespace
    if subject and subject.kind in _CONVENTIONAL:
        values[f"k8s.{subject.kind.lower()}.name"] = subject.name
        values[f"k8s.{subject.kind.lower()}.uid"] = subject.uid
    return values


def _after_acceptance(body: bytes, sent: int) -> Outcome:
    """Finds out from a successful answer whether records were dropped.

    A receiver says how many records it has dropped, but not which, and the specification forbids a retry.
    """
    try:
        partial = msgspec.json.decode(body or b"{}", type=_Response, strict=False).partial_success
    except ValueError:
        return Outcome(SendResult.PAUSE, "the answer is not OTLP's JSON, so this may be no OTLP receiver")
    if partial.rejected_log_records:
        dropped = f"the receiver dropped {partial.rejected_log_records} of a batch of {sent}, without saying which"
        return Outcome(SendResult.REJECTED, f"{dropped}: {partial.error_message}")
    return Outcome(SendResult.ACCEPTED, partial.error_message)


class OtlpSink(HttpSink[Item]):
    settings: Otlp
    batch = 500

    def _log_record(self, item: Item) -> dict[str, Any]:
        severity = item.record.severity if isinstance(item.record, Violation) else "info"
        return {
            "timeUnixNano": f"{documents.time_of(item)}000000",
            "severityNumber": _SEVERITY_NUMBERS[severity],
            "severityText": severity,
            "eventName": f"streamer.{documents.type_of(item)}",
            "body": {"stringValue": documents.render(item, "native", self.links).decode()},
            "attributes": _attributes(_about(item)),
        }

    async def send(self, batch: Sequence[Item]) -> Outcome:
        resource = _attributes({"service.name": "streamer", "k8s.cluster.name": batch[0].cluster})
        logs = {"scope": {"name": "streamer", "version": __version__}, "logRecords": list(map(self._log_record, batch))}
        body = orjson.dumps({"resourceLogs": [{"resource": {"attributes": resource}, "scopeLogs": [logs]}]})
        answer = await self.post(self.endpoint("/v1/logs"), body, {"Content-Type": "application/json"})
        if answer.outcome.verdict is SendResult.ACCEPTED:
            return _after_acceptance(answer.body, len(batch))
        return answer.outcome


SINK = OtlpSink
