"""Stretches of time that a source did not show, and what is left of them once other sources are counted."""

from collections.abc import Iterable
from typing import NamedTuple


class Stretch(NamedTuple):
    start: int
    end: int
    reason: str = ""  # why it was not seen


def uncovered(stretch: Stretch, others: Iterable[Stretch]) -> list[Stretch]:
    """Returns the parts of a stretch that none of the others covers. One of no length can be covered too."""
    parts = [stretch]
    for other in others:
        left = []
        for part in parts:
            if other.start > part.end or other.end < part.start:
                left.append(part)
                continue
            if part.start < other.start:
                left.append(part._replace(end=other.start))
            if other.end < part.end:
                left.append(part._replace(start=other.end))
        parts = left
    return parts
