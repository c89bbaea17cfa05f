"""Microsoft Teams, through a Workflows webhook, as an Adaptive Card."""

from collections.abc import Sequence
from typing import Any

import orjson

from streamer.model.text import clean_lines, shorten
from streamer.sinks.api import Outcome, SendResult
from streamer.sinks.chat import Message
from streamer.sinks.http import HttpSink

# The limit of 28 kB applies after Teams has expanded the card, and a card above it vanishes without an error.
_MAX_BYTES = 18_000


def _card(message: Message, room: int) -> bytes:
    def run(text: str, **style: object) -> dict[str, Any]:
        # A TextRun has no Markdown, but still expands {{DATE()}}.
        inert = shorten(clean_lines(text), room).replace("{{", "{ {").replace("<at>", "(at)")
        return {"type": "TextRun", "text": inert, **style}

    rows = [[run(message.headline, weight="Bolder", size="Large")]]
    for label, text in message.parts[:20]:
        rows.append([run(f"{label}: ", weight="Bolder"), run(text)] if label else [run(text)])
    rows += [[run(line, fontType="Monospace")] for line in message.fix.splitlines()[:12]]
    rows += [[run(message.footer, isSubtle=True, size="Small")]] if message.footer else []
    card = {
        "type": "AdaptiveCard",
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "version": "1.4",
        "msteams": {"width": "Full"},
        "body": [{"type": "RichTextBlock", "inlines": row} for row in rows],
        "actions": [{"type": "Action.OpenUrl", "title": title, "url": url} for title, url in message.links.items()],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return orjson.dumps({"type": "message", "attachments": [attachment]})


class TeamsSink(HttpSink[Message]):
    audience = "chat"
    per_second = 1 / 12.5  # 25 in 300 s; what is over is dropped after the webhook has said yes

    async def send(self, batch: Sequence[Message]) -> Outcome:
        room = 3000
        while len(body := _card(batch[0], room)) > _MAX_BYTES:
            room = room * 2 // 3
        outcome, _, answer = await self.post(self.url, body)
        if b"WorkflowTriggerIsNotEnabled" in answer:  # a 400, though nothing is wrong with the message
            return Outcome(SendResult.PAUSE, "its Teams workflow is switched off, suspended or deleted")
        return outcome


SINK = TeamsSink
