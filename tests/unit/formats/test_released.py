"""What each release stored opens whole. A folder of `released/` is one run in the lab, and is never edited."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest

from tests import builders as b
from tests.lab import standins
from tests.lab.processes import jsonl, streamer, wait_for


@pytest.fixture
def release():
    return Path(__file__).parents[2] / "released/v1"


def facts(records):
    """The wording may change."""
    return [(r["id"], r["state"], r["rule"], r["time"], r["subject"], r["cause"]["actor"]) for r in records]


@pytest.fixture
def log(release, write):
    return write("log.db", gzip.decompress((release / "log.db.gz").read_bytes()))


@pytest.fixture
def written(release):
    return [json.loads(line) for line in (release / "violations.jsonl").read_text().splitlines()]


def test_the_log_replays_to_what_was_written(log, written):
    assert facts(jsonl("replay", log)) == facts(written)


def test_the_export_replays_from_its_checkpoint(release, written):
    with gzip.open(release / "export.jsonl.gz") as file:
        assert json.loads(file.readline())["checkpoint_parts"]
    replayed = jsonl("replay", release / "export.jsonl.gz")
    assert 2 < len(replayed) < len(written) and facts(replayed) == facts(written[-len(replayed) :])


def test_the_roles_go_on_from_its_checkpoint_and_cursors(log, written, write, start):
    (before,) = jsonl("status", "--log", log)
    assert [violation["subject"]["name"] for violation in before["open"]] == ["refused"]
    assert {sink["name"]: bool(sink["rejected"]) for sink in before["sinks"]} == {"siem": True, "chat": False}

    with closing(standins.Splunk()) as siem:
        sinks = [{"name": "siem", "type": "splunk", "url": siem.url, "token": standins.TOKEN}]
        config = write("config.yaml", {"sinks": sinks, "rules": {"pod-on-master": {"enabled": False}}})
        for role in ("deliver", "detect"):
            start(role, "--log", log, "--config", config).ready()
        first, *_ = wait_for(lambda: siem.accepted, "the resolution")
    assert (first["id"], first["reason"]) == (before["open"][0]["id"], "reconfigured")


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4"])
def test_every_command_answers(version, write, tmp_path):
    log = write("log.db", gzip.decompress((Path(__file__).parents[2] / f"released/{version}/log.db.gz").read_bytes()))
    assert jsonl("evidence", log, "--pool", "masters", exits=(1,))[0]["verdict"] == "breached"
    (added,) = jsonl("silence", "add", "--log", log, "--for", "1h", "--reason", "r", "--by", "me")
    assert jsonl("status", "--log", log)[0]["silences"][-1] == added
    for command in (
        ["check"],
        ["why"],
        ["coverage"],
        ["changes"],
        ["whatif", "--each", "kubernetes.io/hostname", "--drain"],
    ):
        assert streamer(*command, log, exits=(0, 1)).stdout
    for command in ("report", "export"):
        streamer(command, log, "--out", tmp_path / command)


def test_the_third_release_keeps_its_silences_its_open_incidents_and_its_optional_kinds(write, start):
    release = Path(__file__).parents[2] / "released/v3"
    log = write("log.db", gzip.decompress((release / "log.db.gz").read_bytes()))
    written = [json.loads(line) for line in (release / "violations.jsonl").read_text().splitlines()]
    assert facts(jsonl("replay", log)) == facts(written)
    assert facts(jsonl("replay", release / "export.jsonl.gz")) == facts(written[-6:])
    reasons = [each["silence"]["reason"] for each in jsonl("silence", "list", "--all", "--log", log)]
    assert reasons == ["firmware", "known", "a mistake"]
    assert "1 PodDisruptionBudget" in " ".join(streamer("check", log, "--all", exits=(1,)).stdout.split())
    before = jsonl("status", "--log", log)[0]["open"]
    detector = start("detect", "--log", log, "--config", write("policy.yaml", {"pools": [b.PCI]})).ready()
    assert '"open": 5' in detector.logged() and jsonl("status", "--log", log)[0]["open"] == before
