"""The configuration file, the generated files, and the start-up cost of the command."""

import json
import subprocess
import sys

import jsonschema
import pytest

from streamer.config import load_config
from streamer.formats import events, violations
from streamer.model.errors import StreamerError
from tests.generated import ROOT, generated
from tests.histories import random_timeline
from tests.lab.processes import jsonl, refusal, streamer
from tests.timeline import CAPTURE

SINK = "sinks: [{name: s, type: splunk, url: 'https://splunk.example.test', token: t%s}]"


def test_generated_files_are_current():
    stale = [name for name, text in generated().items() if (ROOT / name).read_text() != text]
    assert stale == [], "run `make generate`"


USES = ("log", "watching", "sending")


def test_real_records_satisfy_the_schemas():
    timeline = random_timeline(1, 100, upsets=True)
    for name, format, records in (("event", events, timeline.events), ("violation", violations, timeline.records())):
        validator = jsonschema.Draft202012Validator(json.loads((ROOT / f"schemas/{name}.v1.json").read_text()))
        assert records
        for record in records:
            validator.validate(json.loads(format.encode(record)))


def test_secrets_come_from_the_environment_or_a_file_and_stay_values(write, monkeypatch):
    monkeypatch.setenv("INDEX", "a\n- b: {c")
    token = write("token", "from-file\n")
    keys = f"url: 'https://h/$${{X}}', token: '${{file:{token}}}', index: '${{INDEX}}'"
    text = f"sinks:\n- {{name: s, type: splunk, {keys}}}"
    (sink,) = load_config(write("config.yaml", text), *USES).sinks
    assert (sink.token.reveal(), sink.index, sink.url.reveal()) == ("from-file", "a\n- b: {c", "https://h/${X}")
    assert "from-file" not in repr(sink)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffmasters: dedicated\r\nrules:\r\n",
        "---\n---\nmasters: dedicated\n---\n",
        "masters: dedicated".encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it(write, saved):
    assert load_config(write("config.yaml", saved), *USES).masters == "dedicated"


def test_an_empty_tls_section_does_not_mean_plain_text(write):
    assert load_config(write("config.yaml", "log:\n  kafka:\n    tls:\n"), *USES).log.kafka.tls is not None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("master: auto", r"unknown key `master` \(did you mean masters"),
        ("masters: yes", "one of: auto, dedicated, schedulable"),
        ("rules: {pod-on-mastr: {}}", "did you mean pod-on-master"),
        ("rules: {pod-on-master: {severity: high}}", "one of: critical, info, warning"),
        ("silences: [{rule: pod-on-master, until: 2027-06-01}]", "reason"),
        ("silences: [{reason: r, until: 01/06/2027}]", "until must look like"),
        ("sinks: [{name: s, type: pigeon}]", "pigeon.*one of: alertmanager"),
        ("sinks: [{name: s, type: slack}]", "either url"),
        ("sinks: [{name: s, type: webhook, url: 'hooks/s3cr3t'}]", "http://"),
        ("sinks: [{name: s, type: webhook, url: 'http://h', secret: 's3cr3t!'}]", "base64"),
        ("sinks: [{name: s, type: file, path: a}, {name: s, type: file, path: b}]", "two sinks"),
        (SINK % "${UNSET_TOKEN}", "line 1"),
        (SINK % ", index: '${UNSET_INDEX}'", "UNSET_INDEX is not set"),
        ("audit: {webhook: {listen: '127.0.0.1:1'}}", "needs a token"),
        ("masters: auto\nmasters: dedicated", "repeated"),
        ("token: 's3cr3t", "line"),
        ("guard_keys: ['dedicated=infra:NoSchedule']", "key alone"),
        ("rules: {pod-on-master: {enabled: no}}", "write true or false"),
        ("rules: {pod-on-master: false}", "enabled: false"),
        ("sinks: [{name: s, type: slack, url: ${URL}}]", "needs its quotes"),
        ("sinks: [{name: s, type: syslog, host: a..b}]", "host must be"),
        ("sinks: [{name: s, type: syslog, host: 'tcp://a:514'}]", "host must be"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(write, text, cause):
    with pytest.raises(StreamerError, match=cause) as refused:
        load_config(write("config.yaml", text), *USES)
    assert "s3cr3t" not in str(refused.value)


POOL = "masters: auto\npools:\n  - name: pci\n    nodes: %s\n    taints:\n      - %s\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (POOL % ("zone in pci", "a:NoSchedule"), r"line 4, at `pools\[0\].nodes`: .* no label selector"),
        (POOL % ("zone=pci", "compliance=pci"), r"line 6, at `pools\[0\].taints\[0\]`: .* has no effect"),
        (POOL % ("zone=pci", "a:PreferNoSchedule"), "line 6.* no guard"),
        (POOL % ("zone=pci", "a:NoSchedule") + "    alow: []", "line 7.*did you mean allow"),
        ("exceptions:\n- reason: r\n  rule: pod-on-mastr", r"line 3, at `exceptions\[0\].rule`.*pod-on-master"),
        ("exceptions:\n- {reason: r}", "line 2.* accept everything"),
        ("exceptions:\n- {name: x}", "line 2.*reason"),
        ("exceptions:\n- {name: x, reason: r, until: 01/06/2027}", "line 2.*2027-06-01"),
        ("clusters:\n  a: {}\n  b:\n    sinks: []", "line 4, at `clusters.b.sinks`"),
    ],
)
def test_a_mistake_in_the_policy_has_its_key_and_line(write, text, cause):
    with pytest.raises(StreamerError, match=cause):
        load_config(write("config.yaml", text))


def test_only_a_role_that_sends_needs_the_sinks_secrets(write, tmp_path):
    config = write("config.yaml", SINK % ", index: '${UNSET_INDEX}'")
    assert "UNSET_INDEX" in refusal("deliver", "--config", config, "--log", tmp_path / "log.db")
    assert "pod-on-master" in streamer("rules", "--config", config).stdout


def test_help_imports_no_client():
    code = "import sys, streamer.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "streamer.cli" in loaded and not {"aiohttp", "aiokafka", "kubernetes_asyncio", "jinja2", "structlog"} & set(
        loaded
    )


def test_a_command_that_only_reads_needs_no_secret(write):
    secrets = {
        "audit": {"webhook": {"listen": "127.0.0.1:1", "token": "${UNSET}"}},
        "heartbeat": {"url": "${UNSET}"},
        "log": {"kafka": {"sasl": {"mechanism": "PLAIN", "username": "u", "password": "${UNSET}"}}},
    }
    assert jsonl("replay", CAPTURE, "--config", write("config.yaml", secrets))
