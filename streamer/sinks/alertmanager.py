"""Prometheus Alertmanager, API v2. An alert lapses unless it is sent again, which `dispatchers.Firing` sees to."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import orjson

from streamer.clock import wall_clock
from streamer.model.text import clean, clean_lines
from streamer.model.times import MINUTE, iso, millis
from streamer.model.violations import Violation
from streamer.sinks.api import ACCEPTED, Item, Outcome
from streamer.sinks.http import HttpSink, authorization
from streamer.sinks.settings import Alertmanager

# Alertmanager tells nobody of an alert that ends within its group_wait (30 s by default). A brief fault of a node or of
# the whole cluster can leave its harm behind, so it lingers.
_BRIEF = MINUTE
_LINGER = 2 * MINUTE
_SIT_OUT = 30  # seconds


def _inert(text: str) -> str:
    # Its templates pass annotations to chat unescaped, where `<!channel>` would be a mention.
    return clean_lines(text).replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")


class AlertmanagerSink(HttpSink[Item]):
    settings: Alertmanager
    audience = "pager"
    batch = 200

    def __init__(self, settings: Alertmanager) -> None:
        super().__init__(settings)
        self.resend_seconds = settings.resend_seconds
        self._peers = [url.reveal() for url in settings.urls] or [self.url]
        self._failed: dict[int, float] = {}  # when each peer that is down was last tried

    def _alert(self, violation: Violation, now: int) -> dict[str, Any]:
        subject = violation.subject
        cause = violation.cause
        labels = {"alertname": violation.rule, "severity": violation.severity, "cluster": violation.cluster}
        where = {"kind": subject.kind, "namespace": subject.namespace, "name": subject.name, "node": violation.node}
        notes = {"summary": violation.problem, "description": violation.message, "remedy": violation.remedy}
        notes |= {"cause": str(cause or ""), "actor": cause.author if cause else ""}
        notes["runbook_url"] = violation.runbook_url or ""
        link = self.links.incident(violation.incident)
        lasts = round(4000 * self.settings.resend_seconds)
        if violation.state == "resolved":
            brief = millis(violation.time) - millis(violation.opened) < _BRIEF
            lasts = _LINGER if brief and subject.kind in ("Node", "Cluster") else 0
        return {
            "labels": labels
            | {key: _inert(clean(value)) for key, value in where.items() if value}
            | {"violation_id": violation.id},
            "annotations": {key: _inert(text) for key, text in notes.items() if text},
            "startsAt": min(violation.since, iso(now - 1)),
            "endsAt": iso(now + lasts),
        } | ({"generatorURL": link} if link else {})

    async def send(self, batch: Sequence[Item]) -> Outcome:
        now = wall_clock()
        settings = self.settings
        latest = {item.record.id: item.record for item in batch if isinstance(item.record, Violation)}
        body = orjson.dumps([self._alert(violation, now) for violation in latest.values()])
        headers = authorization(settings.token, settings.username, settings.password)
        # A peer that is down must not hold up the others. The next resending tells it what it has missed.
        every = range(len(self._peers))
        asked = [n for n in every if time.monotonic() - self._failed.get(n, -_SIT_OUT) >= _SIT_OUT] or every
        posts = (self.post(self.endpoint("/api/v2/alerts", self._peers[n]), body, headers) for n in asked)
        outcomes = {n: answer.outcome for n, answer in zip(asked, await asyncio.gather(*posts), strict=True)}
        failed = {n: outcome for n, outcome in outcomes.items() if outcome is not ACCEPTED}
        self._failed = {n: at for n, at in self._failed.items() if n not in asked} | dict.fromkeys(
            failed, time.monotonic()
        )
        if len(failed) == len(outcomes):
            return outcomes[asked[0]]
        reason = "; ".join(f"peer {n + 1} of {len(every)}: {outcome.reason}" for n, outcome in failed.items())
        return ACCEPTED._replace(reason=reason) if reason else ACCEPTED


SINK = AlertmanagerSink
