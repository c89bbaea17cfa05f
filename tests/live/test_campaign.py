"""A short slice of `make faults`, and proof that its verifier can fail."""

import pytest

from tests import campaign


@pytest.mark.timeout(500)
@pytest.mark.parametrize("back_end", ["sqlite", "kafka"])
def test_a_slice_of_the_campaign_breaches_no_guarantee(tmp_path, back_end):
    evidence, breaches = campaign.run(tmp_path, back_end, count=8, seed=3)
    assert breaches == []
    assert len(evidence.upsets) == 8 and len(evidence.violations) > 5


@pytest.mark.parametrize(
    ("order", "breach"), [("records-first", "is written 2 times"), ("position-first", "told as []")]
)
def test_the_verifier_catches_a_broken_commit_order(tmp_path, order, breach):
    _, breaches = campaign.run(tmp_path, "sqlite", count=0, seed=1, sabotage=order)
    assert any(found.startswith("guarantee 2") and breach in found for found in breaches), breaches
