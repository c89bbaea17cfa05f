"""The verifier itself, on small made-up logs."""

import pytest

from tests.campaign.driver import Write
from tests.campaign.upsets import Upset
from tests.campaign.verifier import UNDONE, Evidence, changes_are_logged_or_in_a_gap


def change(second, version, **labels):
    node = {"kind": "Node", "name": "worker-0", "labels": labels}
    return {"type": "change", "time": second * 1000, "object": node, "resource_version": str(version)}


def gap(second, since):
    return {"type": "gap", "time": second * 1000, "kinds": ["Node"], "since": since * 1000}


@pytest.mark.parametrize(("since", "covered"), [(1, True), (9, False)])
def test_a_gap_must_begin_before_what_it_hides(since, covered):
    seen, hidden = Write("Node", "worker-0", 1, 500.0), Write("Node", "worker-0", 2, 503.0)
    events = [{"type": "started", "time": 0}, change(0.01, 1), gap(20, since)]
    assert Evidence("lab", [], [seen, hidden], [], events, [[]], []).in_a_gap(hidden) == covered


@pytest.mark.parametrize(("later", "breached"), [([gap(40, since=25)], []), ([], [7, 8])])
def test_an_undone_change_does_not_stand_in_for_the_write_that_reuses_its_version(later, breached):
    restore = [change(10, 7, **{UNDONE: "r"}), change(10, 8, **{UNDONE: "r"}), gap(15, since=5)]
    events = [{"type": "started", "time": 0}, *restore, change(20, 6), *later]
    writes = [Write("Node", "worker-0", version, second) for version, second in [(6, 20), (7, 30), (8, 31)]]
    evidence = Evidence("lab", [], writes, [Upset("compact_history", "", 39, True)], events, [[]], [])
    assert [write.version for write in evidence.unlogged] == [7, 8]
    assert list(changes_are_logged_or_in_a_gap(evidence)) == [
        f"{write} is neither in the log nor in a gap" for write in writes if write.version in breached
    ]
