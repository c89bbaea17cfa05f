"""What a second source shows of a time that the first has covered already."""

from collections.abc import Iterator

from streamer.formats.evidence import PodStay, Row, Unguarded
from streamer.model.times import SETTLE, iso, millis
from streamer.query.evidence.periods import Stretch


def _subject(row: PodStay | Unguarded) -> tuple[object, ...]:
    if isinstance(row, Unguarded):
        return row.node, row.guard
    return row.node, row.namespace, row.name, row.allowed


class Overlaps:
    """Collects the rows of a second look, and gives those that the first look missed. A breach in either counts."""

    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], list[tuple[str, str]]] = {}  # the periods of each that was written
        self._second: list[PodStay | Unguarded] = []
        self.unseen: list[Stretch] = []  # by the first look; any pod from those times is news

    def _matters(self, row: PodStay | Unguarded) -> bool:
        if isinstance(row, Unguarded) or not row.allowed:
            return True
        return any(iso(gap.start) <= row.since and row.until <= iso(gap.end) for gap in self.unseen)

    def written(self, row: Row) -> None:
        if isinstance(row, PodStay | Unguarded) and self._matters(row):
            self._first.setdefault(_subject(row), []).append((row.since, row.until))

    def seen_again(self, row: Row) -> None:
        if isinstance(row, PodStay | Unguarded) and self._matters(row):
            self._second.append(row)

    def missed(self) -> Iterator[Row]:
        """Yields each row that is no repeat. Two watchers date the same change a little differently."""
        for row in self._second:
            since = iso(millis(row.since) - SETTLE)
            until = iso(millis(row.until) + SETTLE)
            if not any(start <= until and since <= end for start, end in self._first.get(_subject(row), ())):
                yield row
