"""The map of a cluster's nodes: a group for each zone and pool, and a cell for each node that there is room for."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from streamer.analysis.node_states import NodeState
from streamer.web.shown import Few, few

# Worst first. A cell has the letter of each, so that the map does not depend on colour.
LETTERS = {"unguarded": "U", "hit": "H", "down": "D", "cordoned": "C", "full": "F"}
_EVERY_NODE_UP_TO, _CELLS, _GROUPS = 400, 1200, 150


class Cell(NamedTuple):
    name: str
    troubles: list[str]

    @property
    def letters(self) -> str:
        return "".join(LETTERS[each] for each in self.troubles)

    @property
    def rank(self) -> int:
        return list(LETTERS).index(self.troubles[0]) if self.troubles else len(LETTERS)


class Group(NamedTuple):
    zone: str
    pool: str
    size: int
    tally: str
    cells: Few[Cell]


def _group(zone: str, pool: str, cells: list[Cell], room: int, well_too: bool) -> Group:
    counts = Counter(trouble for cell in cells for trouble in cell.troubles)
    tally = ", ".join(f"{counts[each]:,} {each}" for each in LETTERS if counts[each])
    drawn = cells if well_too else sorted((cell for cell in cells if cell.troubles), key=lambda cell: cell.rank)
    return Group(zone, pool, len(cells), tally, few(drawn, room))


def node_map(nodes: list[NodeState], hit: set[str]) -> Few[Group]:
    """In a large cluster only the nodes with something amiss get a cell, and groups that have one come first."""
    places = {}
    for place, members in groupby(nodes, lambda node: (node.zone, node.pool)):
        places[place] = [
            Cell(node.name, [each for each in LETTERS if each in node.troubles or (each == "hit" and node.name in hit)])
            for node in members
        ]
    small = len(nodes) <= _EVERY_NODE_UP_TO
    troubled = {place for place, cells in places.items() if any(cell.troubles for cell in cells)}
    room = len(nodes) if small else _CELLS // max(min(len(troubled), _GROUPS), 1)
    order = (
        list(places) if small and len(places) <= _GROUPS else sorted(places, key=lambda place: place not in troubled)
    )
    return few([_group(*place, places[place], room, small) for place in order], _GROUPS)
