"""The past around one violation of a log, read from the nearest keyframe and not from the log's beginning."""

from collections.abc import Callable

from msgspec.structs import replace

from streamer.clock import wall_clock
from streamer.engine.core import Engine
from streamer.log import stored
from streamer.log.checkpoints import find_checkpoint
from streamer.log.protocol import ClusterLog
from streamer.log.record_filter import RecordFilter
from streamer.model.events import Gap
from streamer.model.incidents import FRESH_AFTER, Case
from streamer.model.times import MINUTE, iso, millis
from streamer.model.violations import Cause, Violation
from streamer.query.changes.audit_files import AuditLogs
from streamer.query.changes.edits import Edit
from streamer.query.changes.listing import Changes, Question
from streamer.query.recording.open_source import recording_of
from streamer.query.recording.replay import Recording
from streamer.query.recording.watched_periods import Period
from streamer.query.story.what_happened import Past


async def past_around(
    cluster: ClusterLog, violation: Violation, engine: Callable[[Recording], Engine], audit_logs: AuditLogs | None
) -> Past:
    """Reads what happened around a violation.

    The events are judged for half an hour past its opening. What followed comes from the detector's records.
    """
    cause = violation.cause
    start = millis(min(cause.time, violation.since) if cause else violation.since)
    # A cause can be weeks older than its violation, and it tells its own story.
    period = Period(max(start, millis(violation.since) - FRESH_AFTER), millis(violation.opened) + FRESH_AFTER)
    async with recording_of(cluster, period) as recording:
        past = await Past(recording, engine(recording), violation.subject.name).read(audit_logs)
    past.cases.setdefault(violation.id, Case(violation))
    await _add_later_records(past, cluster, violation)
    same = (case for case in past.cases.values() if cause and case.opened.cause and case.opened.cause.key == cause.key)
    ended = min((millis(case.resolved.time) for case in same if case.resolved), default=0)
    if cause and ended > past.end:
        target = (cause.object.kind, cause.object.namespace or "", cause.object.name)
        async with recording_of(cluster, Period(max(ended - MINUTE, past.end), ended + MINUTE)) as recording:
            async for batch in Changes(recording, Question(target)).batches():
                past.edits += [what for what in batch if isinstance(what, Edit)]
        _end_unguarded_periods(past, cause)
    if past.recording.afterwards:
        past.recording.covered.add_later(await _recent_gaps(cluster))
        past.known_until = wall_clock()
    if audit_logs:
        past.name_actors(audit_logs)
    return past


async def _recent_gaps(cluster: ClusterLog) -> list[Gap]:
    """The gaps that the last checkpoint remembers, and all since."""
    saved = await find_checkpoint(cluster)
    record_filter = RecordFilter()
    record_filter.narrow(())
    gaps = list(saved.head.visibility.gaps) if saved else []
    async for batch in stored.events(cluster, saved.keyframe if saved else 0, record_filter=record_filter):
        gaps += [event for event in batch if isinstance(event, Gap) and event not in gaps]
    return gaps


def _end_unguarded_periods(past: Past, cause: Cause) -> None:
    if (edit := past.edit(cause)) and (repair := past.repair(edit)):
        for period in (each for periods in past.unguarded_periods.values() for each in periods):
            if period.end is None and period.cause and period.cause.key == cause.key:
                period.end = millis(repair.cause.time)


async def _add_later_records(past: Past, cluster: ClusterLog, violation: Violation) -> None:
    end = iso(past.end)
    cause = violation.cause.key if violation.cause else None
    async for batch in stored.violations(cluster, "violations"):
        for record in batch:
            if (case := past.cases.get(record.id)) is None:
                of_the_cause = record.cause is not None and record.cause.key == cause
                if record.time > end and (of_the_cause or record.incident == violation.incident):
                    past.cases[record.id] = Case(record, record if record.state == "resolved" else None)
            elif record.state == "open":  # another release may have grouped it otherwise, and its id was announced
                case.opened = replace(case.opened, incident=record.incident)
            elif record.state == "resolved":
                case.resolved = record
            elif record.state == "attributed":
                case.opened = replace(case.opened, cause=record.cause)
