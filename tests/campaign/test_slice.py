"""A short slice of `make faults`, and proof that its verifier can fail."""

import pytest

from tests import campaign


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("back_end", "count", "only"),
    [
        ("kafka", 4, ["kill_a_broker", "delete_events", "delete_violations", "overrun_sinks"]),
        ("sqlite", 10, ["kill", "freeze", "restore_etcd"]),
    ],
    ids=["kafka", "sqlite"],
)
def test_a_slice_of_the_campaign_breaches_no_guarantee(tmp_path, back_end, count, only):
    """`count` is one of each card."""
    found, breaches = campaign.run(tmp_path, back_end, count, seed=3, only=only, light=True)
    assert breaches == []
    assert {upset.name for upset in found[0].upsets} == set(only) and len(found[0].violations) > 5


@pytest.mark.parametrize(
    ("order", "breach"), [("records-first", "is written 2 times"), ("position-first", "told as []")]
)
def test_the_verifier_catches_a_broken_commit_order(tmp_path, order, breach):
    _, breaches = campaign.run(tmp_path, "sqlite", count=0, seed=1, sabotage=order)
    assert any(found.startswith("guarantee 2") and breach in found for found in breaches), breaches
