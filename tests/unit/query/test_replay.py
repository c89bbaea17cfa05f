"""Captures, audit logs, exports and stories. The fixture is the demo's recording."""

import gzip
import json
import os
from datetime import datetime, timedelta

import pytest

from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer
from tests.timeline import AUDIT, CAPTURE

TEXT, AUDIT_TEXT = (gzip.decompress(path.read_bytes()).decode() for path in (CAPTURE, AUDIT))
EVENTS = [json.loads(line) for line in TEXT.splitlines()]


@pytest.fixture(scope="module")
def clean():
    records = jsonl("replay", CAPTURE)
    assert {record["rule"] for record in records} == {"master-taint-missing", "pod-on-master"}
    return records


def test_the_demo_shows_the_lost_taint_its_author_and_the_pods_it_let_in(tmp_path):
    text = streamer("demo", "--save", tmp_path / "demo").stdout
    assert all(
        words in text
        for words in (
            "master-taint-missing",
            "pod-on-master",
            "pod-in-reserved-pool",
            "by node-tuner",
            " UTC  CRITICAL",
        )
    )
    assert "node-tuner" in streamer(*text.splitlines()[-1].split()[2:]).stdout, "the command that it suggests"


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n\r\n"),
        "\ufeff" + TEXT,
        TEXT.encode("utf-16"),
        "\n".join(json.dumps(event, indent=2) for event in EVENTS),
        TEXT.replace('Z","type"', '+00:00","type"'),
        TEXT + json.dumps({"type": "ADDED", "object": {"kind": "Service", "apiVersion": "v1"}}),
    ],
    ids=["CRLF and blank lines", "BOM", "UTF-16", "indented", "offsets", "other kinds"],
)
def test_every_spelling_of_a_capture_replays_alike(write, clean, saved):
    assert jsonl("replay", write("capture", saved)) == clean


@pytest.mark.parametrize(
    "cut", [(TEXT + TEXT[:500]).encode(), gzip.compress(TEXT.encode())[:-8]], ids=["plain", "gzip"]
)
def test_a_cut_off_capture_is_replayed_up_to_there(write, clean, cut):
    done = streamer("replay", write("capture", cut), "-o", "jsonl")
    assert list(map(json.loads, done.stdout.splitlines())) == clean and "cut off" in done.stderr


def test_kubectls_own_capture_has_no_times(write):
    events = [
        {"type": event["type"], "object": event["object"]} for event in EVENTS if event["object"]["kind"] == "Node"
    ]
    done = streamer("replay", write("capture", "\n".join(map(json.dumps, events))))
    assert "lost its guard" in done.stdout and "no times" in done.stderr and "no list of Namespace" in done.stderr


def test_what_is_no_capture_is_refused(write):
    for content in ("", "hello\n", json.dumps(b.as_list([b.master()]), indent=2), b"\x00\x01\xff\xfe" * 9):
        assert "given" in refusal("replay", write("given", content))
    assert "line 3" in refusal(
        "replay", write("given", "\n".join([*TEXT.splitlines()[:2], "{oops", *TEXT.splitlines()[2:]]))
    )


def actors(*paths):
    done = streamer("replay", CAPTURE, *(word for path in paths for word in ("--audit-log", path)), "-o", "jsonl")
    return {json.loads(line)["cause"]["actor"] for line in done.stdout.splitlines()}, done.stderr


def shifted(**span):
    events = [json.loads(line) for line in AUDIT_TEXT.splitlines()]
    for event in events:
        for field in ("requestReceivedTimestamp", "stageTimestamp"):
            event[field] = (datetime.fromisoformat(event[field]) + timedelta(**span)).isoformat()
    return "\n".join(map(json.dumps, events))


def test_audit_logs_as_people_have_them(write):
    lines = AUDIT_TEXT.splitlines(keepends=True)
    write("logs/master-0/audit-1.log.gz", gzip.compress("".join(lines[::2]).encode()))
    folder = write("logs/master-1/audit.log", "".join(lines[1::2])).parents[1]
    prefixed = write("prefixed", "".join(f"master-0 {line}" for line in lines))
    for paths in ([AUDIT], [folder], [prefixed], [AUDIT, AUDIT], [write("utf16", AUDIT_TEXT.encode("utf-16"))]):
        assert actors(*paths) == ({"node-tuner"}, "")
    named, warnings = actors(write("damaged", "junk\n" + AUDIT_TEXT + lines[0][:50]))
    assert named == {"node-tuner"} and "2 damaged lines" in warnings


@pytest.mark.parametrize("seconds", [-90, -1.6, 0.5, 7])
def test_clock_skew_is_measured_and_allowed_for(write, seconds):
    assert actors(write("audit.log", shifted(seconds=seconds)))[0] == {"node-tuner"}


def test_an_audit_log_that_is_none_or_of_another_day_is_said_to_be_so(write):
    assert "no API server audit log" in refusal("replay", CAPTURE, "--audit-log", CAPTURE)
    named, warnings = actors(write("audit.log", shifted(days=1)))
    assert named == {None} and "does not overlap" in warnings


def test_explain_tells_the_story_in_order_on_one_screen(clean):
    stray = next(record for record in clean if record["rule"] == "pod-on-master")
    text = streamer("explain", CAPTURE, f"pod/shop/{stray['subject']['name']}", "--audit-log", AUDIT).stdout
    story = [
        "no taint to",
        "Before",
        f"- taint {b.GUARD}",
        "node-tuner",
        "Followed",
        "on-call",
        "gap of 1.",
        "Still wrong",
        "Fix",
    ]
    positions = [" ".join(text.split()).index(words) for words in story]
    assert positions == sorted(positions) and len(text.splitlines()) <= 40
    assert streamer("explain", CAPTURE, stray["id"][:8], "--audit-log", AUDIT).stdout == text
    assert "Node/master-1" in refusal("explain", CAPTURE, "Node/mastr-1")
    assert "no violation" in streamer("explain", CAPTURE, "Node/worker-0").stdout


@pytest.mark.parametrize("command", ["report", "export"])
def test_out_replaces_nothing_but_a_plain_file(command, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert all("not a plain file" in refusal(command, CAPTURE, "--out", out) for out in (pipe, "."))
    assert pipe.is_fifo()


def test_explain_takes_the_ids_of_the_demo_and_the_owners_of_its_pods():
    stray = next(record for record in jsonl("demo") if record["rule"] == "pod-on-master")
    replica_set = stray["subject"]["name"].rpartition("-")[0]
    for target in (stray["id"], "Deployment/shop/checkout", f"ReplicaSet/shop/{replica_set}"):
        assert jsonl("explain", CAPTURE, target)[0]["headline"].startswith("pod-on-master")


def test_a_log_where_a_dump_belongs_and_an_address_without_its_scheme_are_told_so(write):
    assert "it is a log" in refusal("check", write("log.db", "SQLite format 3\0"), write("dump.json", "{}"))
    assert "kafka://127.0.0.1:9" in refusal("detect", "--log", "127.0.0.1:9")
