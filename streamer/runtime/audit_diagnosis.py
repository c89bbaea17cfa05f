"""For `doctor`: whether audit events arrive, and whether they name anybody."""

import os
from collections.abc import Mapping
from statistics import median_low

from streamer.clock import wall_clock
from streamer.log import stored
from streamer.log.checkpoints import find_keyframe
from streamer.log.protocol import ClusterLog, LogUnavailable
from streamer.log.record_filter import RecordFilter
from streamer.model.errors import StreamerError
from streamer.model.events import Tick, Write
from streamer.model.kinds import AUDITED_KINDS
from streamer.model.objects import path
from streamer.model.text import count, some
from streamer.model.times import SETTLE, duration, iso, millis
from streamer.query.changes.edits import Edit
from streamer.query.changes.listing import Tracker
from streamer.runtime.audit import tail_of
from streamer.runtime.diagnosis import Diagnosis
from streamer.sources.audit.events import DAMAGED, EVENTS, KEPT, LATE, UNFINISHED, AuditReader
from streamer.sources.audit.settings import Audit
from streamer.sources.files import MIB


def _file(file: str) -> Diagnosis:
    reader = AuditReader()
    try:
        with open(file, "rb") as stream:
            stream.seek(max(os.fstat(stream.fileno()).st_size - MIB, 0))
            reader.lines(stream.read(MIB))
    except OSError as error:
        text = f"Cannot read {file}: {error.strerror}. Mount the file named by --audit-log-path."
        return Diagnosis("audit", "failed", text)
    if reader.last is None:
        text = f"{file} ends with no audit event. Check the path, and that deploy/audit-policy.yaml is in force."
        return Diagnosis("audit", "failed", text)
    return Diagnosis("audit", "ok", f"The last event in {file} is from {iso(reader.last)}.")


async def examine_audit(settings: Audit) -> list[Diagnosis]:
    found = list(map(_file, settings.files))
    if hook := settings.webhook:
        text = f"The watcher takes the audit webhook on {hook.listen}; that is not tried from here."
        found.append(Diagnosis("audit", "note", text))
    if topic := settings.kafka:
        tail = tail_of(topic)
        try:
            text = f"Topic {topic.topic} can be reached, and has {count(len(await tail.partitions()), 'partition')}."
            found.append(Diagnosis("audit", "ok", text))
        except (LogUnavailable, StreamerError) as error:
            found.append(Diagnosis("audit", "failed", f"Cannot read {topic.topic}: {error}. Check audit.kafka."))
        finally:
            tail.close()
    return found or [Diagnosis("audit", "note", "No audit input, so changes get no actor. See docs/audit.md.")]


def _why_none_is_kept(tally: Mapping[str, int]) -> str:
    if tally.get(LATE):
        return "The writes among them came more than half an hour late. Shorten the buffering on their way."
    if tally.get(UNFINISHED):
        return "The writes among them are never at the stage ResponseComplete. Take that out of omitStages."
    if not tally.get(EVENTS):
        return "None could be read as an audit event. docs/audit.md lists the envelopes that are known."
    return "None is a write to a node, a namespace or a workload. Check the policy, and any filter on their way."


def _why_none_fits(edits: list[Edit], writes: list[Write], skew: int) -> str:
    by_object: dict[str, list[int]] = {}
    for write in writes:
        by_object.setdefault(path(write.kind, write.namespace, write.name), []).append(write.received - skew)
    leads = [
        min((received - millis(edit.cause.time) for received in by_object[obj]), key=abs)
        for edit in edits[-100:]
        if (obj := str(edit.cause.object)) in by_object
    ]
    if not leads:
        return (
            f"They are about other objects ({some(by_object, 2)}) than those that changed: they may be of another "
            "cluster, or of only one of its API servers."
        )
    lead = median_low(leads)
    return f"They are {duration(abs(lead))} {'later' if lead > 0 else 'earlier'} than the changes. Check the clocks."


async def examine_matches(cluster: ClusterLog) -> list[Diagnosis]:
    """Says whether the changes since the last keyframe got authors. It is silent if no audit event has come."""
    record_filter = RecordFilter()
    tracker = Tracker(AUDITED_KINDS)
    record_filter.narrow(AUDITED_KINDS)
    edits = list[Edit]()
    writes = list[Write]()
    tick = Tick(time=0)
    async for batch in stored.events(cluster, await find_keyframe(cluster), record_filter=record_filter):
        for event in batch:
            edits += tracker.feed(event)
            if type(event) is Write:
                writes.append(event)
            elif type(event) is Tick:
                tick = event
    tracker.engine.authors.conclude(wall_clock())
    arrived = tick.audit.get(EVENTS, 0) + tick.audit.get(DAMAGED, 0)
    due = [edit for edit in edits if millis(edit.cause.time) + tick.audit_wait + SETTLE < tick.time]
    if named := sum(bool(edit.cause.author) for edit in edits):
        return [Diagnosis("audit", "ok", f"{named:,} of the last {count(len(edits), 'change')} have an author.")]
    if not arrived:
        return []
    if not due:
        return [Diagnosis("audit", "note", f"{count(arrived, 'audit event')} came, and nothing has changed lately.")]
    why = _why_none_fits(due, writes, tick.skew) if tick.audit.get(KEPT) and writes else _why_none_is_kept(tick.audit)
    text = f"{count(arrived, 'audit event')} came, but none matches any of the last {count(len(due), 'change')}. {why}"
    return [Diagnosis("audit", "failed", text)]
