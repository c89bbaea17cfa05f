"""What the watcher could see, and when. Every function here works on the `Visibility` that a checkpoint stores."""

from streamer.engine.history.causes import When
from streamer.model.checkpoint import Visibility
from streamer.model.events import NOT_LISTED, Gap
from streamer.model.kinds import KINDS, Kind
from streamer.model.times import LONGEST_LAG, SETTLE

_RECENT_GAPS = 20


def set_blind(visibility: Visibility, blind: dict[Kind, str], now: int) -> None:
    """Notes which kinds cannot be watched now, and so when each was lost or regained."""
    for kind in blind.keys() - visibility.blind.keys():
        if kind in visibility.listed:
            visibility.last_seen[kind] = now
    for kind in visibility.blind.keys() - blind.keys():
        if kind in visibility.last_seen:
            visibility.regained[kind] = now
    visibility.blind = blind


def backdate_blindness(visibility: Visibility, since: dict[Kind, int]) -> None:
    """Dates each blind kind back to `since`, when its watch was last sure to work. A watch can hang unnoticed."""
    for kind in since.keys() & visibility.last_seen.keys() & visibility.blind.keys():
        visibility.last_seen[kind] = min(visibility.last_seen[kind], since[kind])


def add_gap(visibility: Visibility, gap: Gap) -> None:
    backdate_blindness(visibility, dict.fromkeys(gap.kinds, gap.since))
    visibility.gap_count += 1
    visibility.gaps = [*visibility.gaps[1 - _RECENT_GAPS :], gap]


def unknown_kinds(visibility: Visibility) -> set[Kind]:
    """The kinds that cannot be judged by. While a first list is still awaited, that is all of them."""
    unlisted = set(KINDS) - visibility.listed
    if any(visibility.blind.get(kind) == NOT_LISTED for kind in unlisted):
        return set(KINDS)
    return unlisted | visibility.blind.keys()


def when_made(visibility: Visibility, kind: Kind, now: int, listed: bool) -> When:
    """Dates a change that is seen now. What a resumed watch delivers first was done while it was away."""
    just_resumed = kind in visibility.regained and now < visibility.regained[kind] + SETTLE
    if listed or kind in visibility.blind or just_resumed:
        return When(now, visibility.last_seen.get(kind, now), listed)
    return When(now)


def made_after(visibility: Visibility, kind: Kind, now: int, log_began: int) -> int:
    """A moment before which a change that is seen now cannot have been made, however far the watch lags."""
    return visibility.complete.get(kind) or max(now - LONGEST_LAG, log_began)
