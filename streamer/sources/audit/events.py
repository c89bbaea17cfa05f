"""The API server's audit events, reduced to the writes that can bear on placement. Bodies are never read."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import msgspec
from msgspec import Raw, Struct

from streamer.model.errors import StreamerError
from streamer.model.events import Verb, Write
from streamer.model.times import millis
from streamer.sources import files
from streamer.sources.resources import BY_PLURAL, RESOURCES

_NULL = Raw(b"null")
_VERBS: dict[str, Verb] = {"create": "create", "update": "update", "patch": "update", "delete": "delete"}
_NODE_PREFIX = re.compile(rb"^[^\s{]+[ \t]+(?=\{)", re.MULTILINE)  # from `oc adm node-logs`


class _Reference(Struct, gc=False, rename="camel"):
    resource: str = ""
    subresource: str = ""
    api_group: str = ""
    namespace: str = ""
    name: str = ""


class AuditEvent(Struct, gc=False, rename="camel"):
    """Nearly every event is dropped on its verb or object, so the rest is left unparsed until then."""

    stage: str
    verb: str
    request_received_timestamp: Raw
    stage_timestamp: Raw = _NULL
    object_ref: _Reference | None = None
    uri: Raw = msgspec.field(name="requestURI", default=_NULL)
    user: Raw = _NULL
    impersonated_user: Raw = _NULL
    response_status: Raw = _NULL


class EventList(Struct):
    items: list[Raw]


class _User(Struct):
    username: str = ""


class _Status(Struct):
    code: int = 0


_event = msgspec.json.Decoder(AuditEvent)
_user: Any = msgspec.json.Decoder(_User | None)
_status: Any = msgspec.json.Decoder(_Status | None)
_uri: Any = msgspec.json.Decoder(str | None)
_moment = msgspec.json.Decoder(datetime)


def _write(event: AuditEvent, ref: _Reference) -> Write | None:
    kind = BY_PLURAL[ref.resource]
    binding = kind == "Pod" and ref.subresource == "binding"
    if event.stage != "ResponseComplete" or ref.api_group != RESOURCES[kind].group or (ref.subresource and not binding):
        return None
    status, user, uri = _status.decode(event.response_status), _user.decode(event.user), _uri.decode(event.uri) or ""
    if not (status and 200 <= status.code < 300 and user and user.username):
        return None
    if "?" in uri and "dryRun" in parse_qs(uri.partition("?")[2]):
        return None
    verb = "create" if status.code == 201 else _VERBS[event.verb]  # a server-side apply can create
    if kind == "Pod" and verb != "create":
        return None
    impersonated = _user.decode(event.impersonated_user)
    return Write(
        time=0,
        kind=kind,
        namespace="" if kind == "Namespace" else ref.namespace[:253],
        name=ref.name[:253],
        verb="bind" if binding else verb,
        user=user.username[:500],
        impersonated=impersonated.username[:500] if impersonated else None,
        received=max(millis(_moment.decode(event.request_received_timestamp)), 0),
        completed=max(millis(_moment.decode(event.stage_timestamp)), 0),
    )


class AuditReader:
    """`names`, if given, are the only objects of interest."""

    def __init__(self, names: set[str] | None = None) -> None:
        self._names = names
        self.events = self.damaged = 0
        self.first: int | None = None
        self.last: int | None = None

    def lines(self, block: bytes) -> list[Write]:
        """The writes in a block of whole lines."""
        if not block.startswith(b"{"):
            block = _NODE_PREFIX.sub(b"", block)
        try:
            return self._writes(_event.decode_lines(block))
        except (ValueError, RecursionError):
            return self.each(line for line in _NODE_PREFIX.sub(b"", block).split(b"\n") if line.strip())

    def each(self, texts: Iterable[bytes | Raw]) -> list[Write]:
        events = []
        for text in texts:
            try:
                events.append(_event.decode(text))
            except (ValueError, RecursionError):
                self.damaged += 1
        return self._writes(events)

    def _writes(self, events: list[AuditEvent]) -> list[Write]:
        writes, names = [], self._names
        self.events += len(events)
        for event in events:
            if event.verb in _VERBS and (ref := event.object_ref) and ref.name and ref.resource in BY_PLURAL:
                try:
                    if (names is None or ref.name in names) and (write := _write(event, ref)):
                        writes.append(write)
                except ValueError:
                    self.damaged += 1
        for event in events[:1] + events[-1:]:
            self._cover(event)
        return writes

    def _cover(self, event: AuditEvent) -> None:
        try:
            time = millis(_moment.decode(event.stage_timestamp))
        except ValueError:
            return
        self.first, self.last = min(self.first or time, time), max(self.last or time, time)

    def files(self, paths: Sequence[Path]) -> Iterator[Write]:
        """Every write in these files and folders, in constant memory."""
        for path in paths:
            before = self.events
            inside = [
                Path(folder, name)
                for folder, _, names in os.walk(path)
                for name in names
                if "audit" in name or ".log" in name
            ]
            for file in sorted(inside) if path.is_dir() else [path]:
                yield from self._file(file)
            if self.events == before:
                raise StreamerError(
                    f"{path} is no API server audit log: no audit event was found in it. It is the file named by "
                    "--audit-log-path; on OpenShift, `oc adm node-logs --role=master --path=kube-apiserver/audit.log`."
                )

    def _file(self, path: Path) -> Iterator[Write]:
        with files.open_file(path) as stream:
            rest = b""
            try:
                for chunk in iter(partial(stream.read1, files.MIB // 4), b""):
                    block, newline, tail = chunk.rpartition(b"\n")
                    if newline:
                        yield from self.lines(rest + block)
                    rest = tail if newline else rest + tail
                    if len(rest) > files.MAX_LINE:
                        raise files.TooLarge(
                            f"{path} has a line longer than the limit of 16 MiB, so it is no audit log."
                        )
            except files.DAMAGED:
                self.damaged += 1
            yield from self.lines(rest)
