"""The map of a cluster's nodes: a row for each zone, and a cell for each node that there is room for."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from streamer.analysis.node_states import NodeState
from streamer.web.shown import Few, few

# Worst first. A cell has the letter of each, so that the map does not depend on colour.
LETTERS = {"unguarded": "U", "hit": "H", "down": "D", "cordoned": "C", "full": "F"}
_EVERY_NODE_UP_TO = 400
_CELLS = 1200
_ZONES = 150


class Cell(NamedTuple):
    name: str
    troubles: list[str]

    @property
    def letters(self) -> str:
        return "".join(LETTERS[each] for each in self.troubles)

    @property
    def rank(self) -> int:
        return list(LETTERS).index(self.troubles[0]) if self.troubles else len(LETTERS)


class Zone(NamedTuple):
    name: str
    size: int
    tally: str
    dead: bool  # at least half of its nodes are down
    cells: Few[Cell]
    undrawn_well: int


def _zone(name: str, cells: list[Cell], room: int, well_too: bool) -> Zone:
    counts = Counter(trouble for cell in cells for trouble in cell.troubles)
    tally = ", ".join(f"{counts[each]:,} {each}" for each in LETTERS if counts[each])
    drawn = cells if well_too else sorted((cell for cell in cells if cell.troubles), key=lambda cell: cell.rank)
    return Zone(name, len(cells), tally, 2 * counts["down"] >= len(cells), few(drawn, room), len(cells) - len(drawn))


def node_map(nodes: list[NodeState], hit: set[str]) -> Few[Zone]:
    """Draws the nodes by zone.

    Dead zones come first, and then those with something amiss. In a large cluster the well nodes share a cell.
    """
    cells = {}
    for zone, members in groupby(nodes, lambda node: node.zone):
        cells[zone] = [
            Cell(node.name, [each for each in LETTERS if each in node.troubles or (each == "hit" and node.name in hit)])
            for node in members
        ]
    small = len(nodes) <= _EVERY_NODE_UP_TO
    room = len(nodes) if small else _CELLS // min(len(cells), _ZONES)
    zones = (_zone(name, cells[name], room, small) for name in cells)
    return few(sorted(zones, key=lambda zone: (not zone.dead, not zone.tally)), _ZONES)
