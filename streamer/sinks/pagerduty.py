"""PagerDuty's Events API v2. One alert for each incident."""

from collections.abc import Sequence
from typing import Any

import orjson

from streamer.model.text import clean, clean_lines, shorten
from streamer.model.violations import Violation
from streamer.sinks.api import Outcome, Page, SendResult
from streamer.sinks.http import HttpSink
from streamer.sinks.settings import PagerDuty


class PagerDutySink(HttpSink[Page]):
    settings: PagerDuty
    audience = "incident pager"
    per_second = 2  # 120 a minute for each routing key

    def _trigger(self, violation: Violation) -> dict[str, Any]:
        details = {"what": violation.message, "cause": str(violation.cause or ""), "fix": violation.remedy}
        story = self.links.incident(violation.incident)
        details |= {} if story else {"the whole story": self.links.explain(violation)}
        links = {"The whole story": story, "Runbook": violation.runbook_url}
        payload = {
            "summary": shorten(clean(f"{violation.cluster}: {violation.problem}"), 1024),
            "source": violation.cluster,
            "severity": violation.severity,
            "timestamp": violation.since,
            "component": shorten(clean(violation.victim), 255),
            "class": violation.rule,
            "custom_details": {label: clean_lines(text) for label, text in details.items() if text},
        }
        listed = [{"href": href, "text": text} for text, href in links.items() if href]
        return {"event_action": "trigger", "payload": payload, "links": listed, "client": "Streamer"}

    async def send(self, batch: Sequence[Page]) -> Outcome:
        (alert,) = batch
        event = {"event_action": "resolve"} if alert.lead is None else self._trigger(alert.lead)
        event |= {"routing_key": self.settings.routing_key.reveal(), "dedup_key": alert.id}
        outcome, status, body = await self.post(self.endpoint("/v2/enqueue"), orjson.dumps(event))
        wrong_key = status == 400 and b"routing" in body.lower()
        return outcome._replace(verdict=SendResult.PAUSE) if wrong_key else outcome


SINK = PagerDutySink
