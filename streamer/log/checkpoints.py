"""Checkpoints and changes of policy, as the detector stores them in parts."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, TypeVar

import structlog
from msgspec.structs import replace

from streamer.formats import checkpoints
from streamer.formats.checkpoints import PART_LENGTH, Part, Section
from streamer.formats.codec import Undecodable, convert, to_json
from streamer.formats.policies import POLICY
from streamer.log.protocol import ClusterLog, Outgoing, Topic, replaced, scan
from streamer.log.stored import decoded, identities
from streamer.model.checkpoint import Checkpoint, PolicyChange
from streamer.model.times import iso
from streamer.model.violations import Violation

log = structlog.get_logger()
_T = TypeVar("_T")
_POLICY_KEY = b"policy"


def _drained(items: list[_T]) -> Iterator[_T]:
    """Yields the items and empties the list, so that each is freed once it has been used."""
    items.reverse()
    while items:
        yield items.pop()


class Saved(NamedTuple):
    head: Checkpoint  # a large one lacks its `sections`
    keyframe: int  # -1 if the events have been deleted since
    violations: int
    violations_deleted: bool
    sections: list[tuple[Section, str]]

    def whole(self) -> Checkpoint:
        """Moves the sections into the head."""
        checkpoints.join(self.head, _drained(self.sections))
        return self.head

    def open(self) -> Iterator[Violation]:
        yield from self.head.open
        for section, text in self.sections:
            yield from checkpoints.unpack(section, text) if section == "open" else ()


def _sliced(text: str, sections: list[tuple[Section, str]], key: str, kind: str, blank: Part) -> Iterator[Outgoing]:
    starts = range(0, len(text), PART_LENGTH)
    slices = ((None, text[start : start + PART_LENGTH]) for start in starts)
    blank = replace(blank, parts=len(starts) + len(sections))
    for number, (section, piece) in enumerate(chain(slices, _drained(sections))):
        value = to_json(replace(blank, part=number, section=section, text=piece))
        yield Outgoing("checkpoints", key, value, kind, f"{kind}-{blank.time}-{number}", iso(blank.time))


def outgoing_checkpoint(
    taken: Checkpoint, keyframe: int, violations: int, topics: dict[str, str]
) -> Iterator[Outgoing]:
    blank = Part(time=taken.time, keyframe=keyframe, violations=violations, part=0, parts=0, text="", identities=topics)
    head, sections = checkpoints.split(taken)
    return _sliced(head.decode(), sections, str(keyframe), "checkpoint", blank)


def outgoing_policy(change: PolicyChange) -> Iterator[Outgoing]:
    blank = Part(time=change.time, keyframe=-1, violations=0, part=0, parts=0, text="")
    return _sliced(POLICY.encode(change).decode(), [], _POLICY_KEY.decode(), "policy", blank)


async def read_policies(cluster: ClusterLog, after: Checkpoint | None) -> list[PolicyChange]:
    found = []
    text = ""
    async for entries in scan(cluster, "checkpoints"):
        for entry in entries:
            if entry.key == _POLICY_KEY and (part := decoded(checkpoints.PART.decode, entry, cluster.name)):
                text = text + part.text if part.part else part.text
                whole = part.part + 1 == part.parts and (after is None or part.time > after.time)
                if whole and (change := decoded(POLICY.decode, entry._replace(value=text.encode()), cluster.name)):
                    found.append(convert(change, PolicyChange))
    return found


def _deleted(part: Part, topic: Topic, now: dict[str, str]) -> bool:
    return replaced(part.identities.get(topic, ""), now[topic])


async def _find_parts(
    cluster: ClusterLog, now: dict[str, str], by: int | None, oldest_keyframe: int
) -> tuple[list[Part], bool]:
    """Returns the parts of the checkpoint that `find_checkpoint` wants, and whether any events have been lost."""
    chosen: list[Part] = []
    parts: list[Part] = []
    lost = oldest_keyframe > 0
    async for entries in scan(cluster, "checkpoints"):
        for entry in entries:
            part = None if entry.key == _POLICY_KEY else decoded(checkpoints.PART.decode, entry, cluster.name)
            if part is None:
                continue
            if _deleted(part, "events", now):
                part = replace(part, keyframe=-1)
                lost = True
            parts = parts if part.part else []
            parts.append(part)
            whole = len(parts) == part.parts and part.keyframe >= oldest_keyframe
            if whole and (by is None or part.time < by or (lost and oldest_keyframe >= 0 and not chosen)):
                chosen = parts.copy()
    return chosen, lost


async def find_checkpoint(cluster: ClusterLog, *, by: int | None = None, oldest_keyframe: int = -1) -> Saved | None:
    """The last one taken `by` that time. If events have been lost and none is that old, the first one still of use."""
    now = await identities(cluster, "events", "violations")
    parts, lost = await _find_parts(cluster, now, by, oldest_keyframe)
    if not parts:
        return None
    first = parts[0]
    sections = [(part.section, part.text) for part in parts if part.section]
    try:
        checkpoint = checkpoints.decode(b"".join(part.text.encode() for part in _drained(parts) if not part.section))
        checkpoints.verify(sections)
    except Undecodable as error:
        log.warning("skipped a damaged checkpoint", cluster=cluster.name, reason=str(error)[:200])
        return None if lost else await find_checkpoint(cluster, by=first.time, oldest_keyframe=oldest_keyframe)
    gone = _deleted(first, "violations", now)
    return Saved(checkpoint, first.keyframe, 0 if gone else first.violations, gone, sections)


async def find_keyframe(cluster: ClusterLog, *, by: int | None = None) -> int:
    """Returns where the keyframe of the last checkpoint `by` that time begins, or 0 if there is none."""
    parts, _ = await _find_parts(cluster, await identities(cluster, "events"), by, -1)
    return parts[0].keyframe if parts else 0
