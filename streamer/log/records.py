"""Records on their way into the log: each with its key, and its CloudEvents type and id."""

from collections.abc import Iterator
from zlib import crc32

from msgspec.structs import replace

from streamer.formats import events, violations
from streamer.log.protocol import MAX_RECORD, Outgoing, Topic
from streamer.model.events import Change, Event, Gap, Listed
from streamer.model.objects import path
from streamer.model.times import iso
from streamer.model.violations import Violation

TICK_KEY = b"tick"


def event_id(time: int, value: bytes) -> str:
    return f"{time}-{crc32(value):08x}"


def outgoing_event(event: Event) -> Iterator[Outgoing]:
    """Encodes an event as one record. If that is too large, a keyframe's part is split and an object becomes a gap."""
    value = events.encode(event)
    tag = event.type
    if len(value) <= MAX_RECORD:
        key = path(event.object.kind, event.object.namespace, event.object.name) if type(event) is Change else tag
        yield Outgoing("events", key, value, tag, event_id(event.time, value), iso(event.time))
    elif isinstance(event, Listed) and len(event.objects) > 1:
        half = len(event.objects) // 2
        yield from outgoing_event(replace(event, objects=event.objects[:half]))
        yield from outgoing_event(replace(event, objects=event.objects[half:]))
    else:
        assert isinstance(event, Change | Listed)
        obj = event.object if isinstance(event, Change) else event.objects[0]
        reason = f"{path(obj.kind, obj.namespace, obj.name)} is above {MAX_RECORD:,} bytes even when trimmed"
        yield from outgoing_event(Gap(time=event.time, since=event.time, kinds=(obj.kind,), reason=reason))


def outgoing_violation(violation: Violation, topic: Topic = "violations") -> Outgoing:
    value = violations.encode(violation)
    type_ = f"violation.{violation.state}"
    return Outgoing(topic, violation.id, value, type_, violation.record_id, violation.time)
