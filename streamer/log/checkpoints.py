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
    """Each is freed once it has been used."""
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


def _sliced(data: bytes, sections: list[tuple[Section, str]], key: str, kind: str, blank: Part) -> Iterator[Outgoing]:
    text = data.decode()
    slices = [(None, text[start : start + PART_LENGTH]) for start in range(0, len(text), PART_LENGTH)]
    blank = replace(blank, schema=2 if sections else 1, parts=len(slices) + len(sections))
    for number, (section, piece) in enumerate(chain(slices, _drained(sections))):
        value = to_json(replace(blank, part=number, section=section, text=piece))
        yield Outgoing("checkpoints", key, value, kind, f"{kind}-{blank.time}-{number}", iso(blank.time))


def outgoing_checkpoint(
    taken: Checkpoint, keyframe: int, violations: int, topics: dict[str, str]
) -> Iterator[Outgoing]:
    blank = Part(time=taken.time, keyframe=keyframe, violations=violations, part=0, parts=0, text="", identities=topics)
    return _sliced(*checkpoints.split(taken), str(keyframe), "checkpoint", blank)


def outgoing_policy(change: PolicyChange) -> Iterator[Outgoing]:
    blank = Part(time=change.time, keyframe=-1, violations=0, part=0, parts=0, text="")
    return _sliced(POLICY.encode(change), [], _POLICY_KEY.decode(), "policy", blank)


async def read_policies(cluster: ClusterLog, after: Checkpoint | None) -> list[PolicyChange]:
    found, text = [], ""
    async for entries in scan(cluster, "checkpoints"):
        for entry in entries:
            if entry.key == _POLICY_KEY and (part := decoded(checkpoints.PART.decode, entry, cluster.name)):
                text = text + part.text if part.part else part.text
                whole = part.part + 1 == part.parts and (after is None or part.time > after.time)
                if whole and (change := decoded(POLICY.decode, entry._replace(value=text.encode()), cluster.name)):
                    found.append(convert(change, PolicyChange))
    return found


async def find_checkpoint(cluster: ClusterLog, *, by: int | None = None, oldest_keyframe: int = -1) -> Saved | None:
    """The last one taken `by` that time. If events have been lost and none is that old, the first one still of use."""
    chosen: list[Part] = []
    parts: list[Part] = []
    now, lost = await identities(cluster, "events", "violations"), oldest_keyframe > 0

    def deleted(part: Part, topic: Topic) -> bool:
        return replaced(part.identities.get(topic, ""), now[topic])

    async for entries in scan(cluster, "checkpoints"):
        for entry in entries:
            part = None if entry.key == _POLICY_KEY else decoded(checkpoints.PART.decode, entry, cluster.name)
            if part is None:
                continue
            if deleted(part, "events"):
                part, lost = replace(part, keyframe=-1), True
            parts = parts if part.part else []
            parts.append(part)
            whole = len(parts) == part.parts and part.keyframe >= oldest_keyframe
            if whole and (by is None or part.time < by or (lost and oldest_keyframe >= 0 and not chosen)):
                chosen = parts.copy()
    if not chosen:
        return None
    first = chosen[0]
    try:
        checkpoint = checkpoints.decode("".join(part.text for part in chosen if not part.section).encode())
        sections = [(part.section, part.text) for part in chosen if part.section]
        checkpoints.verify(sections)
    except Undecodable as error:
        log.warning("skipped a damaged checkpoint", cluster=cluster.name, reason=str(error)[:200])
        return None if lost else await find_checkpoint(cluster, by=first.time, oldest_keyframe=oldest_keyframe)
    gone = deleted(first, "violations")
    return Saved(checkpoint, first.keyframe, 0 if gone else first.violations, gone, sections)
