"""CEF in RFC 5424 syslog, over TCP or TLS, framed by octet counting or by newline.

Syslog has no acknowledgement. Each batch gets its own connection, and counts as accepted only when the receiver, having
read to the end, closes its side.
"""

import asyncio
from collections.abc import Sequence

from streamer import __version__
from streamer.model.text import clean, clean_lines, shorten
from streamer.model.times import iso
from streamer.model.violations import Violation
from streamer.sinks import documents
from streamer.sinks.api import ACCEPTED, Item, Links, Outcome, SendResult, Sink
from streamer.sinks.settings import Syslog

_LEVELS = {"info": (6, 2), "warning": (4, 6), "critical": (2, 10)}  # syslog's severity, and CEF's


def _header(text: str) -> str:
    return clean(text).replace("\\", "\\\\").replace("|", "\\|")


def _value(text: str) -> str:
    return clean_lines(text).replace("\\", "\\\\").replace("=", "\\=").replace("\n", "\\n")


def _cef(item: Item, room: int, links: Links) -> str:
    record = item.record
    fields = {"rt": str(documents.time_of(item)), "externalId": item.id}
    custom = {"cluster": item.cluster}
    if isinstance(record, Violation):
        signature = record.rule
        name = record.problem
        level = _LEVELS[record.severity][1]
        fields |= {
            "externalId": record.id,
            "act": record.state,
            "dhost": record.node or "",
            "reason": record.reason or "",
        }
        fields |= {"msg": shorten(record.message, 1000), "request": links.violation(record.id) or ""}
        custom |= {"subject": str(record.subject), "cause": str(record.cause or ""), "remedy": record.remedy}
        custom["runbook"] = record.runbook_url or ""
    else:
        signature = documents.type_of(item)
        name = documents.trail_summary(item)
        level = 0
        custom["record"] = item.json.decode()
        if told := item.told:
            fields |= {"act": told.verb, "msg": told.summary}
            custom |= {"old": "; ".join(told.old), "new": "; ".join(told.new)}
        if departure := documents.departure_in(item):
            signature = f"pod-{departure.how}"
            fields |= {"act": departure.how, "dhost": departure.node, "sproc": departure.via or ""}
    if (by := record.cause if isinstance(record, Violation) else item.told) and by.actor:
        address = "c6a2" if ":" in (by.source_ip or "") else "src"  # src is for IPv4 only
        fields |= {"suser": by.actor, "duser": by.impersonated or "", address: by.source_ip or ""}
        fields["requestClientApplication"] = by.user_agent or ""
    for number, (label, text) in enumerate(custom.items(), 1):
        fields |= {f"cs{number}Label": label, f"cs{number}": text} if text else {}
    extension = " ".join(f"{key}={_value(shorten(text, room))}" for key, text in fields.items() if text)
    title = _header(shorten(name, min(room, 500)))
    return f"CEF:0|Streamer|Streamer|{__version__}|{_header(signature)}|{title}|{level}|{extension}"


class SyslogSink(Sink[Item]):
    settings: Syslog
    batch = 500

    def __init__(self, settings: Syslog) -> None:
        super().__init__(settings)
        self._tls = settings.tls.context() if settings.tls else None

    def frame(self, item: Item) -> bytes:
        level = _LEVELS[item.record.severity if isinstance(item.record, Violation) else "info"][0]
        head = (
            f"<{self.settings.facility * 8 + level}>1 {iso(documents.time_of(item))} {item.cluster} streamer - "
            f"{documents.type_of(item)} - "
        )
        room = 4000
        # Shorten the values, never the line: a cut could land inside an escape.
        while len(message := (head + _cef(item, room, self.links)).encode()) > self.settings.max_bytes:
            room = room * 2 // 3
        return message + b"\n" if self.settings.framing == "newline" else b"%d %b" % (len(message), message)

    async def send(self, batch: Sequence[Item]) -> Outcome:
        settings = self.settings
        writer = None
        port = settings.port or (6514 if self._tls else 514)
        try:
            async with asyncio.timeout(settings.timeout_seconds):
                reader, writer = await asyncio.open_connection(settings.host, port, ssl=self._tls)
                writer.write(b"".join(map(self.frame, batch)))
                await writer.drain()
                if writer.can_write_eof():
                    writer.write_eof()
                    await reader.read(1)
                writer.close()  # with TLS, this waits for the receiver's own close
                await writer.wait_closed()
        except OSError as error:
            return Outcome(SendResult.RETRY, f"{settings.host}:{port}: {str(error) or 'no answer in time'}")
        finally:
            if writer:
                writer.transport.abort()
        return ACCEPTED


SINK = SyslogSink
