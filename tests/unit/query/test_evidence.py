"""`evidence`: it says `held` only of what it saw."""

import csv
import io
import json

import pytest

from streamer.model.events import Gap, Tick
from streamer.model.times import iso
from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer
from tests.timeline import START, Timeline

TOLERANT = {"tolerations": [b.tolerate("compliance")]}
LEDGER = b.pod("ledger", "pci-0", "payments", **TOLERANT)
MINER = b.pod("miner", "pci-0", **TOLERANT)


def at(seconds):
    return iso(START + round(seconds * 1000))


def quiet(*more, start=0):
    return Timeline(b.pci(), b.worker(), b.master(), b.namespace(), LEDGER, *more, start=START + start * 1000)


@pytest.fixture
def ask(write):
    def asked(*timelines, flags=(), pool="pci", policy=None):
        sources = [write(f"{number}.jsonl", each.export()) for number, each in enumerate(timelines)]
        config = write("policy.yaml", policy or {"pools": [b.PCI]})
        done = jsonl("evidence", *sources, "--pool", pool, "--config", config, *flags, exits=(0, 1))
        rows = {
            kind: [row for row in done if row["type"] == kind] for kind in ("pod", "node", "unguarded", "gap", "policy")
        }
        return done[0] | rows

    return asked


def spans(rows):
    return [(row["since"], row["until"]) for row in rows]


def test_a_quiet_pool_held_and_everything_in_it_is_listed(ask, write):
    agent = b.daemonset(tolerations=b.EVERYTHING)
    found = ask(quiet(agent, b.daemon_pod(agent, "pci-0"), b.pod("web", "worker-0")).wait(100))
    assert (found["verdict"], found["seen"], found["since"], found["until"]) == ("held", 1, at(0), at(100))
    assert {(row["name"], row["allowed"]) for row in found["pod"]} == {("ledger", True), ("agent-pci-0", True)}
    assert spans(found["node"]) == spans(found["policy"]) == [(at(0), at(100))]


def test_a_short_sight_of_a_long_period_is_not_called_no_sight(write):
    source, config = write("log.jsonl", quiet().wait(30).export()), write("policy.yaml", {"pools": [b.PCI]})
    period = ("--since", at(-7 * 86400), "--until", at(30))
    said = streamer("evidence", source, "--pool", "pci", "--config", config, *period, exits=(1,)).stdout
    assert "under 0.1% of that was seen" in " ".join(said.split())


def test_a_pod_of_a_tenth_of_a_second_is_a_breach_of_its_own_period_only(ask):
    timeline = quiet().wait(10).put(MINER).wait(0.1).delete(MINER).wait(90)
    found = ask(timeline)
    assert found["verdict"] == "breached"
    assert spans(row for row in found["pod"] if not row["allowed"]) == [(at(10), at(10.1))]
    assert (
        ask(timeline, flags=("--since", at(11)))["verdict"]
        == ask(timeline, flags=("--until", at(9)))["verdict"]
        == "held"
    )


def test_an_intruder_from_before_the_period_counts_in_it(ask):
    found = ask(quiet().wait(10).put(MINER).wait(90), flags=("--since", at(50), "--until", at(60)))
    assert (found["verdict"], spans(found["pod"])) == ("breached", [(at(50), at(60))] * 2)


def test_a_missing_guard_has_its_author(ask):
    timeline = quiet().wait(10).put(b.pci(taints=())).audit("node-tuner", "pci-0").wait(1).put(b.pci()).wait(60)
    (row,) = ask(timeline)["unguarded"]
    assert (row["node"], row["actor"], row["since"], row["until"]) == ("pci-0", "node-tuner", at(10), at(11))


@pytest.mark.parametrize(("delay", "verdict"), [(1, "held"), (3, "breached")])
def test_a_label_that_follows_at_once_excuses_as_in_the_rules(ask, delay, verdict):
    policy = {"pools": [b.PCI | {"allow": [{"namespace_labels": "cards"}, {"namespace": "payments"}]}]}
    timeline = quiet().wait(10).put(MINER).wait(delay).put(b.namespace(labels={"cards": ""})).wait(60)
    assert ask(timeline, policy=policy)["verdict"] == verdict
    assert bool(timeline.told(**policy)) == (verdict == "breached")


def test_a_confined_pod_elsewhere_is_a_breach(ask):
    stray = b.pod("stray", "worker-0", "payments")
    found = ask(
        quiet().wait(5).put(stray).wait(5), policy={"pools": [b.PCI | {"confine": [{"namespace": "payments"}]}]}
    )
    assert [(row["name"], row["in_pool"]) for row in found["pod"] if not row["allowed"]] == [("stray", False)]


def test_what_was_not_seen_is_unknown(ask):
    lost = quiet().wait(30).add(Gap, since=START + 20_000, kinds=("Pod",), reason="the watch expired").wait(70)
    assert (ask(lost)["verdict"], ask(lost)["seen"], spans(ask(lost)["gap"])) == ("unknown", 0.9, [(at(20), at(30))])
    for flags in (("--since", at(-1)), ("--until", at(101)), ("--since", at(200), "--until", at(300))):
        assert ask(quiet().wait(100), flags=flags)["verdict"] == "unknown"
    assert ask(quiet().wait(50).wait(1, blind=["Node"]).wait(9, blind=["Node"]))["verdict"] == "unknown"
    by_label = {"pools": [b.PCI | {"allow": [{"namespace_labels": "cards"}]}]}
    assert ask(quiet().wait(9), policy=by_label)["verdict"] == "unknown", "the namespace payments is not in the source"
    assert ask(quiet().wait(9), policy={"pools": [b.PCI | {"nodes": "zone=pic"}]})["verdict"] == "unknown"


def test_the_end_of_a_log_counts_only_as_far_as_its_watches_are_known_to_have_come(ask):
    timeline = quiet().wait(50).add(Tick, complete={"Node": START + 50_000, "Pod": START + 40_000}).wait(50)
    assert (ask(timeline)["verdict"], ask(timeline)["until"]) == ("held", at(40))
    assert spans(ask(timeline, flags=("--until", at(90)))["gap"]) == [(at(40), at(90))]


def test_exports_that_overlap_are_one_story_and_a_break_between_them_is_a_gap(ask):
    found = ask(quiet(start=90).wait(110), quiet().wait(100))
    assert (found["verdict"], spans(found["pod"]), len(found["policy"])) == ("held", [(at(0), at(200))], 1)
    found = ask(quiet().wait(100), quiet(start=101).wait(99))
    assert (found["verdict"], spans(found["gap"])) == ("unknown", [(at(100), at(101))])
    assert spans(found["pod"]) == [(at(0), at(100)), (at(101), at(200))]


def test_an_exception_is_shown_and_ends_and_a_rule_that_is_off_hides_nothing(ask):
    exception = {"name": "miner", "reason": "a migration", "until": at(50)}
    found = ask(quiet(MINER).wait(100), policy={"pools": [b.PCI], "exceptions": [exception]})
    assert [(row["allowed"], row["reason"], row["until"]) for row in found["pod"] if row["name"] == "miner"] == [
        (True, "by exception: a migration", at(50)),
        (False, "the pool does not allow it", at(100)),
    ]
    off = {"pools": [b.PCI], "rules": {"pod-in-reserved-pool": {"enabled": False}}}
    assert ask(quiet(MINER).wait(100), policy=off)["verdict"] == "breached"


def test_each_recorded_policy_is_shown_and_a_time_without_the_pool_is_a_gap(write):
    changes = [(0, {}), (20, {"pools": [b.PCI]}), (60, {"pools": [b.PCI | {"allow": [{"namespace": "*"}]}]})]
    header = json.dumps([{"time": START + seconds * 1000, "settings": settings} for seconds, settings in changes])
    export = (
        quiet().wait(70).put(MINER).wait(30).export().replace(b'"since"', f'"policies":{header},"since"'.encode(), 1)
    )
    verdict, *rows = jsonl("evidence", source := write("log.jsonl", export), "--pool", "pci", exits=(1,))
    assert (verdict["verdict"], verdict["seen"]) == ("unknown", 0.8)
    assert spans(row for row in rows if row["type"] == "policy") == [
        (at(0), at(20)),
        (at(20), at(60)),
        (at(60), at(100)),
    ]
    verdict, *rows = jsonl(
        "evidence", source, "--pool", "pci", "--config", write("p.yaml", {"pools": [b.PCI]}), exits=(1,)
    )
    assert [row["applied"] for row in rows if row["type"] == "policy"] == [True, False, False, False]
    assert "There is: masters, pci" in refusal("evidence", source, "--pool", "pic")


def test_the_masters(ask):
    assert ask(quiet(b.mirror_apiserver("master-0")).wait(9), pool="masters")["verdict"] == "held"
    for change in (b.master(taints=()), b.pod("web", "master-0"), b.pod("web", "master-0", tolerations=b.EVERYTHING)):
        assert ask(quiet().wait(9).put(change).wait(1), pool="masters")["verdict"] == "breached"


def test_a_blanket_toleration_on_a_master_is_a_breach_from_when_a_worker_could_have_taken_it(ask):
    blanket = b.pod("blanket", "master-0", tolerations=b.EVERYTHING)
    found = ask(Timeline(b.master(), blanket).wait(10).put(b.worker()).wait(90), pool="masters")
    assert [(row["allowed"], row["until"]) for row in found["pod"]] == [(True, at(10)), (False, at(100))]


def test_a_pod_counts_although_its_node_is_shown_late_or_has_been_deleted(ask):
    miner = b.pod("miner", "pci-1", **TOLERANT)
    late = quiet().wait(10).put(miner).wait(0.3).delete(miner).wait(0.2).put(b.pci("pci-1")).wait(60)
    deleted = quiet(b.pci("pci-1")).wait(9).delete(b.pci("pci-1")).wait(1).put(miner).wait(0.3).delete(miner).wait(60)
    for timeline in (late, deleted):
        assert spans(row for row in ask(timeline)["pod"] if not row["allowed"]) == [(at(10), at(10.3))]


@pytest.mark.parametrize(("seconds", "verdict"), [(60, "held"), (600, "unknown")])
def test_a_confined_pod_that_lasts_on_a_node_which_is_never_shown_is_a_doubt(ask, seconds, verdict):
    timeline = quiet().wait(10).put(b.pod("pay", "gone", "payments")).wait(seconds)
    assert ask(timeline, policy={"pools": [b.PCI | {"confine": [{"namespace": "payments"}]}]})["verdict"] == verdict


def test_an_export_that_ends_blind_is_made_good_by_the_next_if_nothing_was_lost(ask):
    def blind_at_100():
        return quiet().wait(100).wait(5, blind=("Pod",)).wait(5, blind=("Pod",))

    assert ask(blind_at_100())["verdict"] == "unknown"
    assert ask(blind_at_100(), blind_at_100().wait(5).wait(50))["verdict"] == "held"
    lost = blind_at_100().wait(5).add(Gap, since=START + 104_000, kinds=("Pod",), reason="expired").wait(50)
    assert ask(blind_at_100(), lost)["verdict"] == "unknown"


def test_a_capture_without_times_proves_nothing_and_neither_does_its_export(write, tmp_path):
    later = b.pod("later", "pci-0", "payments", created="2026-12-01T00:00:00Z", **TOLERANT)
    events = [("ADDED", b.pci()), ("ADDED", LEDGER), ("MODIFIED", LEDGER), ("ADDED", later)]
    capture = write("capture.json", "\n".join(json.dumps({"type": type_, "object": obj}) for type_, obj in events))
    streamer("export", capture, "--out", export := tmp_path / "export.gz")
    for source in (capture, export):
        verdict, *_ = jsonl("evidence", source, "--pool", "pci", "--config", write("p", {"pools": [b.PCI]}), exits=(1,))
        assert (verdict["verdict"], verdict["seen"], verdict["estimated"]) == ("unknown", 0, True)


def test_each_form_keeps_text_as_text(write, tmp_path):
    name = "=cmd|'<b>\x1b[2J"
    source = write("log.jsonl", quiet(b.pod(name, "pci-0")).wait(9).export())
    command = ("evidence", source, "--pool", "pci", "--config", write("policy.yaml", {"pools": [b.PCI]}))
    rows = list(csv.DictReader(io.StringIO(streamer(*command, "-o", "csv", exits=(1,)).stdout)))
    assert rows[0]["verdict"] == "breached" and "'=cmd|'<b> [2J" in {row["name"] for row in rows}
    assert "\x1b" not in streamer(*command, exits=(1,)).stdout
    assert streamer(*command, "--out", tmp_path / "q3.html", exits=(1,)).stdout.startswith("BREACHED")
    assert "&lt;b&gt;" in (tmp_path / "q3.html").read_text()
