"""The past of one workload or pod, from a long log. Most of a log is the pods of other namespaces, which it skips."""

from msgspec.structs import replace

from streamer.engine.core import Engine
from streamer.log import stored
from streamer.log.checkpoints import find_checkpoint
from streamer.log.protocol import ClusterLog
from streamer.model.settings import Settings
from streamer.model.times import SECOND
from streamer.query.recording.open_source import recording_of
from streamer.query.recording.watched_periods import Period
from streamer.query.story.what_happened import Past

_JUST_BEHIND = 10 * SECOND


async def _is_judged(cluster: ClusterLog) -> bool:
    """Whether the detector has judged all but the last few seconds of the events."""
    position = await cluster.position("detect")
    if position is None:
        return False
    began = 0
    async for batch in stored.events(cluster, position):
        began = began or batch[0].time
        if batch[-1].time - began > _JUST_BEHIND:
            return False
    return True


async def past_of_workload(cluster: ClusterLog, namespace: str, name: str) -> Past | None:
    """Reads the past of one workload or pod. Returns None if the detector has not reached the end of the log.

    No rule can be asked about a part of the pods, so the violations are the detector's own.
    """
    saved = await find_checkpoint(cluster)
    if saved is None or not await _is_judged(cluster):
        return None
    past = await _read(cluster, {namespace}, name, saved.keyframe)
    preemptors = {edit.going.preemptor for edit in past.departures() if edit.going and edit.going.preemptor}
    if others := {preemptor.split("/")[1] for preemptor in preemptors} - {namespace}:
        return await _read(cluster, {namespace, *others}, name, saved.keyframe)
    return past


async def _read(cluster: ClusterLog, namespaces: set[str], name: str, last_keyframe: int) -> Past:
    async with recording_of(cluster, Period()) as recording:
        recording.record_filter.narrow_pods(namespaces, until=last_keyframe)  # what is wrong now may be due to any pod
        checkpoint = recording.checkpoint and replace(recording.checkpoint, open=[], holds=[])
        past = Past(recording, Engine.as_recorded(cluster.name, {}, Settings(), checkpoint, recording.policies), name)
        async for records in stored.violations(cluster, "violations"):
            past.note_records(records)
        return await past.read()
