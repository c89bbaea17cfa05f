"""The index that spares a pinned pod a scan of every node."""

import pytest

from streamer.engine.scan import state_of
from streamer.model.settings import Settings
from streamer.model.snapshot import Snapshot
from streamer.scheduling.fit import accepts
from tests import builders as b
from tests.timeline import trimmed


def by_name(operator):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": ["n1"]}]}


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        ({}, "n0 n1 n2 n3"),
        ({"selector": {"rack": "1", "id": "3"}}, "n3"),
        ({"selector": {"rack": "7"}}, ""),
        ({"terms": [b.term("id In 0 3")]}, "n0 n3"),
        ({"terms": [b.term("id In 0", "rack Exists"), b.term("rack In 1")]}, "n0 n1 n3"),
        ({"terms": [b.term("id In 0"), b.term("rack NotIn 0")]}, "n0 n1 n2 n3"),
        ({"terms": [by_name("In")]}, "n1"),
        ({"terms": [by_name("NotIn")]}, "n0 n1 n2 n3"),
        ({"nodeName": "n2"}, "n2"),
        ({"nodeName": "gone"}, ""),
    ],
)
def test_the_candidates_are_few_and_hold_every_node_that_accepts(spec, wanted):
    snapshot = Snapshot(kinds={"Node"})
    for n in range(4):
        snapshot.add(trimmed(b.node(f"n{n}", {"id": str(n), "rack": str(n % 2)})))
    state, placement = state_of(snapshot, Settings()), trimmed(b.workload("Deployment", "web", **spec)).placement
    found = set(state.search.candidates(placement))
    assert found == set(wanted.split())
    assert found >= {name for name, node in state.nodes.items() if accepts(placement, node)}
