"""Our own parsers, on damaged copies of good input: a result or one clear error, and nothing else.

Seeded and quick by default. FUZZ_EXAMPLES=20000 makes it a campaign.
"""

import asyncio
import contextlib
import gzip
import json
import os
import resource
import zipfile

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamer.analysis.admission.manifests import manifests
from streamer.analysis.whatif import WhatIf
from streamer.analysis.whatif.proposals import Proposal
from streamer.analysis.why import waiting_pods
from streamer.config import Config, load_config
from streamer.engine.core import Engine
from streamer.engine.scan import scan, state_of
from streamer.model.errors import StreamerError
from streamer.model.labels import parse_pairs, parse_selector, well_formed
from streamer.query.recording import export
from streamer.query.recording.open_source import open_source
from streamer.query.recording.watched_periods import Period
from streamer.query.story.what_happened import Past
from streamer.rules import all_rules
from streamer.sources import files
from streamer.sources.audit.events import AuditReader
from streamer.sources.audit.files import read_writes
from streamer.sources.dumps import read_dumps
from streamer.sources.manifests import read_manifests
from tests import builders as b
from tests.lab import envelopes
from tests.lab.processes import Streamer
from tests.unit.analysis.test_whatif import job
from tests.unit.query.test_replay import AUDIT_TEXT
from tests.unit.sources.test_dumps import BOMB, MUST_GATHER, OBJECTS, pack

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "80")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
ODD = st.sampled_from(
    [
        None,
        True,
        -1,
        2**70,
        1.5,
        "",
        "x",
        "\ud800",
        "9999-12-31T23:59:59Z",
        "0001-01-01T00:00:00+23:00",
        [],
        {},
        [None],
        [[]],
        {"kind": "Pod"},
    ]
)
WATCHED = [*OBJECTS, b.master(), b.master(taints=[]), b.worker()]
CAPTURE = [
    {"time": f"2026-06-01T10:00:{n * n:02}Z" if n < 7 else f"2026-06-01T10:0{n}:00Z", "type": "ADDED", "object": obj}
    for n, obj in enumerate(WATCHED)
]
CONFIG = {
    "rules": {"pod-on-master": {"severity": "info"}},
    "silences": [{"reason": "r", "until": "2027-06-01"}],
    "sinks": [{"name": "s", "type": "webhook", "url": "http://127.0.0.1:1/", "secret": "whsec_YQ==", "tls": {}}],
    "log": {"retention_days": 3, "kafka": {"sasl": {"mechanism": "PLAIN", "username": "u", "password": "p"}}},
}


@st.composite
def reshaped(draw, value):
    """One value, somewhere inside, replaced by an odd one."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 9)) == 9:
        return draw(ODD)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = draw(reshaped(value[key]))
    return copy


@st.composite
def mangled(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        insert = draw(
            st.binary(max_size=3) | st.sampled_from([b"\n", b"}\n{", b'"', b"&a ", b"*a", b"<<: ", b"---\n", b"!!x "])
        )
        data = data[:at] + insert + data[at + draw(st.sampled_from([0, 1, 20, len(data)])) :]
    return data


def as_lines(values):
    return "".join(json.dumps(value) + "\n" for value in (values if isinstance(values, list) else [values])).encode()


def damaged(values, dump=as_lines):
    good = dump(values)
    return (
        reshaped(values).map(dump)
        | mangled(good)
        | mangled(gzip.compress(good, mtime=0))
        | mangled(good.decode().encode("utf-16"))
    )


async def replay(path, out=None):
    async with (
        open_source(str(path), (), Config().log, lambda _: None) as (source,),
        source.open(Period()) as recording,
    ):
        if out:
            with open(out, "wb") as file:
                return await export.write(recording, file)
        return await Past(recording, Engine("c", all_rules(), Config(), recording.checkpoint)).read()


def check(path):
    snapshot = read_dumps([path])
    scan("c", all_rules(), state_of(snapshot, Config()), snapshot, 0)


@fuzz
@given(damaged(b.as_list(OBJECTS)) | damaged(b.as_list(OBJECTS), lambda value: yaml.safe_dump(value).encode()))
def test_dump(write, data):
    with contextlib.suppress(StreamerError):
        check(write("dump", data))


@fuzz
@given(st.data(), st.sampled_from(["tar", "tar.gz", "zip"]))
def test_archive(write, data, form):
    with contextlib.suppress(StreamerError):
        check(write("dump", data.draw(mangled(pack(write, MUST_GATHER, form).read_bytes()))))


@fuzz
@given(damaged(CAPTURE))
def test_capture(write, data):
    with contextlib.suppress(StreamerError):
        asyncio.run(replay(write("capture", data)))


@fuzz
@given(st.data())
def test_export(write, tmp_path, data):
    if not (good := tmp_path / "good.gz").exists():
        asyncio.run(replay(write("capture", as_lines(CAPTURE)), good))
    records = [json.loads(line) for line in gzip.decompress(good.read_bytes()).splitlines()]
    with contextlib.suppress(StreamerError):
        asyncio.run(replay(write("export", data.draw(damaged(records)))))


@fuzz
@given(damaged([json.loads(line) for line in AUDIT_TEXT.splitlines()[-4:]]))
def test_audit_log(write, data):
    with contextlib.suppress(StreamerError):
        assert all(found.user and found.name for found in read_writes(AuditReader(), [write("audit.log", data)]))


EVENT = envelopes.event("tuner", "n1", "2026-06-01T10:00:00Z")
WRAPPED = [
    envelopes.log_entry(EVENT),
    envelopes.push(EVENT),
    envelopes.firehose([EVENT]),
    envelopes.subscription([EVENT]),
]


@fuzz
@given(damaged([*WRAPPED, {"records": envelopes.azure([EVENT])}, envelopes.forwarded([EVENT])]))
def test_envelopes(write, data):
    assert all(found.user and found.name for found in AuditReader().document(data))
    with contextlib.suppress(StreamerError):
        list(read_writes(AuditReader(), [write("audit.log", data)]))


@fuzz
@given(damaged(b.as_list([job("CronJob", "c"), job("Job", "j", selector={"a": "b"}), b.pod("p"), b.daemonset()])))
def test_manifests(write, data):
    snapshot = read_dumps([write("dump", b.as_list(OBJECTS))])
    with contextlib.suppress(StreamerError):
        proposal = Proposal(manifests=read_manifests([str(write("manifest", data))], "shop"))
        WhatIf("c", all_rules(), snapshot, Config(), 0).forecast(proposal)


@fuzz
@given(damaged(CONFIG, lambda value: yaml.safe_dump(value).encode()))
def test_configuration(write, data):
    with contextlib.suppress(StreamerError):
        load_config(write("config.yaml", data), "log", "watching", "sending")


@fuzz
@given(st.lists(st.sampled_from([*"ab/1=!,()<> \t-.é", " in ", " notin "])).map("".join))
def test_selectors(text):
    pairs, requirements = parse_pairs(text), parse_selector(text)
    assert requirements is None or all(map(well_formed, requirements))
    if pairs is not None:  # the narrow syntax is a part of the wide one
        assert dict(pairs) == {requirement.key: requirement.values[0] for requirement in requirements}


def _zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("nodes.json", b" " * (150 * files.MIB))


def _sparse(path):
    with path.open("wb") as file:
        file.truncate(files.MAX_FILE + 1)


@pytest.mark.parametrize(
    ("command", "make", "cause"),
    [
        ("check", lambda path: path.write_bytes(gzip.compress(b" " * (64 * files.MIB)) * 200), "expands more than"),
        ("check", _zip_bomb, "expands more than"),
        ("check", _sparse, "larger than the limit"),
        ("check", lambda path: path.write_text(BOMB), "aliases"),
        ("check", lambda path: path.write_text("- " * 5_000_000), "nested deeper"),
        ("replay", lambda path: path.write_text("x" * (files.MAX_LINE + 1)), "line longer"),
        ("replay", lambda path: path.write_text('{"object":{"x":' + "[" * 5_000_000), "nor a watch capture"),
        ("rules --config", lambda path: path.write_text("#" * 2 * files.MIB), "larger than the limit"),
    ],
)
def test_input_past_a_limit_is_refused_within_a_cap_on_memory_and_cpu(tmp_path, command, make, cause):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (500 * files.MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))

    make(path := tmp_path / "input")
    process = Streamer(tmp_path / "run", *command.split(), path, prepare=cap).start()
    assert process.child.wait(120) == 2 and cause in process.logged(), process.logged()


DEMANDING = b.database(cpu="1", port=80, apart="db", near="web", spread=("db", b.ZONE))
NEWER_KINDS = [
    b.worker(labels={b.ZONE: "a"}, cordoned=True),
    DEMANDING,
    b.replica(DEMANDING, "db-0", "worker-0"),
    b.replica(DEMANDING, "db-1", why="no room"),
    *b.disk("data-db-0", "a"),
    b.budget("db", minAvailable="50%"),
    b.runtime_class("sandbox", {"a": "b"}),
    b.node_pool("batch", [b.GPU_GUARD], requirements=["zone In a"]),
    b.cron_job("nightly", cpu="2"),
]


@fuzz
@given(damaged(b.as_list(NEWER_KINDS)))
def test_room_volumes_and_budgets(write, data):
    with contextlib.suppress(StreamerError):
        snapshot = read_dumps([write("dump", data)])
        state = state_of(snapshot, Config())
        assert scan("c", all_rules(), state, snapshot, 0).failures == {}
        assert all(each.headline for each in waiting_pods(state))
        WhatIf("c", all_rules(), snapshot, Config(), 0).forecast(Proposal(["worker-0"], drain=True))


@fuzz
@given(damaged({"pools": [b.PCI | {"maintainers": ["a*"], "allow_daemonsets": []}], "clusters": {"*": {"add": {}}}}))
def test_a_policy_that_is_exported(write, data):
    with contextlib.suppress(StreamerError):
        export = manifests(load_config(write("config.yaml", data)).judging("c"), enforce=True, now=0)
        assert len(list(yaml.safe_load_all(export))) == 6
