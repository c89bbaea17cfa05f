"""A short slice of `make faults`, and proof that its verifier can fail."""

import copy
from dataclasses import replace

import pytest

from tests import campaign
from tests.campaign import authors, drains, stalls, verifier


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("back_end", "count", "only"),
    [
        ("kafka", 4, ["kill_a_broker", "delete_events", "delete_violations", "overrun_sinks"]),
        ("sqlite", 14, ["kill", "freeze", "restore_etcd", "stay_down", "fill_the_volume", "reload"]),
    ],
    ids=["kafka", "sqlite"],
)
def test_a_slice_of_the_campaign_breaches_no_guarantee(tmp_path, back_end, count, only):
    """`count` is one of each card."""
    found, breaches = campaign.run(tmp_path, back_end, count, seed=3, only=only, light=True)
    assert breaches == []
    assert {upset.name for upset in found[0].upsets} == set(only) and len(found[0].violations) > 5
    if back_end == "sqlite":
        for number, tamper in TAMPERINGS:
            tampered = replace(copy.deepcopy(found[0]))
            tamper(tampered)
            assert any(breach.startswith(f"guarantee {number}") for breach in verifier.verify(tampered)), tamper


def _lose_a_change(evidence):
    evidence.events = [event for event in evidence.events if event.get("object", {}).get("name") != "worker-0"]
    evidence.events = [event for event in evidence.events if event["type"] != "gap"]


def _blame_the_repairer(evidence):
    named = [record for record in evidence.topics[-1] if (record["cause"] or {}).get("actor") == "node-tuner"]
    for record in named:
        record["cause"]["actor"] = "on-call"


# What a broken product would have left, and the guarantee that must then be found breached.
TAMPERINGS = [
    (1, _lose_a_change),
    (2, lambda evidence: evidence.topics[-1].append(evidence.topics[-1][0])),
    (3, lambda evidence: evidence.received["hook"].clear()),
    (3, lambda evidence: evidence.silences.append("never sent")),
    (4, lambda evidence: evidence.after_retiring[1].clear()),
    (5, lambda evidence: evidence.memory.update(deliver=[100, 151])),
    (6, lambda evidence: evidence.notices.clear()),
    (8, _blame_the_repairer),
]


@pytest.mark.long
@pytest.mark.parametrize(
    ("order", "breach"), [("records-first", "is written 2 times"), ("position-first", "told as []")]
)
def test_the_verifier_catches_a_broken_commit_order(tmp_path, order, breach):
    _, breaches = campaign.run(tmp_path, "sqlite", count=0, seed=1, sabotage=order)
    assert any(found.startswith("guarantee 2") and breach in found for found in breaches), breaches


@pytest.mark.long
def test_a_slice_of_the_contested_changes_has_no_wrong_name(tmp_path):
    assert authors.missed_targets(authors.run(tmp_path, 60), 60) == []


@pytest.mark.long
def test_a_slice_of_the_real_drains_ends_as_whatif_said(tmp_path):
    with drains.real_plane(tmp_path) as plane:
        counts = drains.compare(plane, range(8))
    assert not counts["safe", True] and counts["unsafe", True] and counts["safe", False]


def test_every_way_to_stall_is_reported_once_each_and_the_verifier_can_fail(tmp_path):
    played, records = stalls.run(tmp_path, len(stalls.FAULTS) + len(stalls.STOPPED), seed=1)
    assert list(played.breaches(records)) == []
    assert {played.faults[name] for *_, short in played.rounds for name in short} == {*stalls.FAULTS, *stalls.STOPPED}
    assert "not reported" in next(played.breaches([each for each in records if each["rule"] != "pod-not-scheduled"]))
    assert "not resolved" in next(played.breaches([each for each in records if each["state"] == "open"]))
