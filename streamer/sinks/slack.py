"""Slack: an incoming webhook; or a bot, which also keeps threads and edits its first message."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec
import orjson

from streamer.model.text import clean, clean_lines, shorten
from streamer.sinks.api import ACCEPTED, Outcome, SendResult
from streamer.sinks.chat import Message
from streamer.sinks.http import HttpSink, authorization
from streamer.sinks.settings import Slack

_TRY_AGAIN = {"ratelimited", "rate_limited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"}
_THIS_MESSAGE = {
    "invalid_blocks", "invalid_blocks_format", "msg_too_long", "msg_blocks_too_long", "no_text", "message_not_found",
    "cant_update_message", "edit_window_closed",
}  # fmt: skip
_NO_THREAD = {"restricted_action_thread_locked", "restricted_action_non_threadable_channel", "cannot_reply_to_message"}


class _Reply(msgspec.Struct):
    ok: bool
    error: str = ""
    channel: str = ""
    ts: str = ""


def _escaped(text: str, limit: int) -> str:
    """Escapes the text and cuts it to the limit, without splitting an entity such as `&amp;`."""
    room = limit
    while (
        len(escaped := shorten(clean_lines(text), room).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))
        > limit
    ):
        room = room * 4 // 5
    return escaped or " "


def _plain(text: str, limit: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text, limit), "emoji": False}


def _payload(message: Message) -> dict[str, Any]:
    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(clean(message.headline), 150)}]
    # Besides 3,000 characters a section, Slack refuses about 13,000 in all.
    room = min(3000, 8000 // max(len(message.parts), 1))
    for label, text in message.parts:
        blocks.append({"type": "section", "text": _plain(f"{label}: {text}" if label else text, room)})
    if message.fix:
        code = f"*Fix*\n```{_escaped(message.fix.replace('`', chr(39)), 2980)}```"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": code, "verbatim": True}})
    if message.links:
        links = " · ".join(f"<{url.replace('&', '&amp;')}|{title}>" for title, url in message.links.items())
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": links, "verbatim": True}})
    if message.footer:
        blocks.append({"type": "context", "elements": [_plain(message.footer, 500)]})
    inert = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
    return {"text": _escaped(clean(message.headline), 1000), "blocks": blocks} | inert


class SlackSink(HttpSink[Message]):
    settings: Slack
    audience = "chat"
    per_second = 0.9

    def __init__(self, settings: Slack) -> None:
        super().__init__(settings)
        self.threads = settings.token is not None

    def _archived(self) -> Outcome:
        channel = f"channel {self.settings.channel}" if self.settings.channel else "channel of its webhook"
        return Outcome(SendResult.PAUSE, f"the Slack {channel} is archived: unarchive it, or point the sink at another")

    async def send(self, batch: Sequence[Message]) -> Outcome:
        (message,) = batch
        payload = _payload(message)
        if not self.threads:
            outcome, _, body = await self.post(self.url, orjson.dumps(payload))
            return self._archived() if b"channel_is_archived" in body else outcome
        # An edit needs the channel's id, so a thread is remembered as "id timestamp".
        channel, _, ts = (message.replaces or message.reply_to).partition(" ")
        payload["channel"] = channel or self.settings.channel
        if ts:
            payload["ts" if message.replaces else "thread_ts"] = ts
        url = self.endpoint("/chat.update" if message.replaces else "/chat.postMessage")
        outcome, _, body = await self.post(url, orjson.dumps(payload), authorization(self.settings.token))
        if outcome is not ACCEPTED:
            return outcome
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except ValueError:
            return Outcome(SendResult.PAUSE, "the answer is not that of Slack's Web API")
        if reply.ok:
            message.thread = f"{reply.channel} {reply.ts}"
            return ACCEPTED
        if reply.error == "is_archived":
            return self._archived()
        if reply.error in _NO_THREAD and message.reply_to:
            await self.turn()
            return await self.send([dataclasses.replace(message, reply_to="")])  # to the channel itself
        verdict = SendResult.PAUSE
        if reply.error in _TRY_AGAIN:
            verdict = SendResult.RETRY
        elif reply.error in _THIS_MESSAGE | _NO_THREAD:
            verdict = SendResult.REJECTED
        return Outcome(verdict, f"Slack says {reply.error}")


SINK = SlackSink
