"""The cluster as it was, for the questions that are asked of a snapshot."""

from streamer.clock import wall_clock
from streamer.engine.core import Engine
from streamer.log.checkpoints import find_checkpoint
from streamer.model.snapshot import Snapshot
from streamer.model.times import MINUTE, iso
from streamer.query.recording.open_source import Recorded
from streamer.query.recording.replay import Recording, replay
from streamer.query.recording.watched_periods import Period

_STALE = MINUTE


async def snapshot_at(recording: Recording, engine: Engine) -> Snapshot:
    """Replays a recording, and returns the cluster as it was at the end of its period."""
    if recording.asked.until is None:  # the start was only where to begin reading
        recording.asked = Period()
    async for _ in replay(recording, engine):
        pass
    return snapshot_after(recording, engine)


def snapshot_after(recording: Recording, engine: Engine) -> Snapshot:
    """The cluster as an engine has it after the whole recording."""
    time = recording.covered.within(recording.period)[1]
    visibility = engine.visibility
    snapshot = Snapshot(
        kinds=set(visibility.listed),
        taken=time,
        context=visibility.context or None,
        memory=engine.memory(),
        open=engine.open_violations(),
    )
    for objects in engine.state.objects.values():
        for obj in objects.values():
            snapshot.add(obj)
    snapshot.unread = [
        f"This moment is uncertain: from {iso(blind.start)} to {iso(blind.end)}, {blind.what}"
        for blind in recording.covered.blind(time, time)
    ]
    if recording.period.until is None and wall_clock() - time > _STALE:
        snapshot.unread.append(f"The source ends at {iso(time)}, and nothing later is known")
    return snapshot


async def latest(recorded: Recorded) -> Period:
    """The shortest period that is read to learn how a source ends."""
    saved = await find_checkpoint(recorded.log) if recorded.log else None
    return Period(saved.head.time + 1 if saved else None)
