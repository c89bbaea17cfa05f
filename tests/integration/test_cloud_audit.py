"""The real API server's audit events, sent late and out of order in each live envelope."""

import gzip
import json
import time
import urllib.error
import urllib.request
from contextlib import closing

import confluent_kafka
import jwt
import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from cryptography.hazmat.primitives.asymmetric import rsa

from tests import builders as b
from tests.lab import envelopes as e
from tests.lab.processes import free_port, jsonl, streamer, wait_for
from tests.lab.standins import TOKEN, Receiver, Slack

KEY, ACCOUNT = rsa.generate_private_key(65537, 2048), "pusher@example.test"


class GoogleKeys(Receiver):
    def take(self, request, half):
        return 200, {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "k"}]}


def signed(**changes):
    claims = {"iss": "https://accounts.google.com", "aud": "streamer", "exp": time.time() + 600, "email": ACCOUNT}
    token = jwt.encode(claims | {"email_verified": True} | changes, KEY, "RS256", {"kid": "k"})
    return {"Authorization": f"Bearer {token}"}


def post(url, body, headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers), timeout=20) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


@pytest.fixture
def clouds(plane, start, write, tmp_path, cleanup, broker, prefix):
    keys, slack = (cleanup.enter_context(closing(kind())) for kind in (GoogleKeys, Slack))
    admin, wait = (
        AdminClient({"bootstrap.servers": (brokers := broker.url.removeprefix("kafka://"))}),
        {"wait_seconds": 8},
    )
    admin.create_topics([NewTopic(prefix, 2, 1)])[prefix].result()
    hook = {
        "listen": f"127.0.0.1:{free_port()}",
        "token": TOKEN,
        "batch_seconds": 8,
        "firehose": {"access_key": f"key-{TOKEN}"} | wait,
        "pubsub": {"audience": "streamer", "service_account": ACCOUNT, "keys_url": keys.url} | wait,
    }
    sinks = [
        {"name": "siem", "type": "file", "path": str(tmp_path / "siem.jsonl"), "events": True},
        {"name": "chat", "type": "slack", "url": slack.url, "token": TOKEN, "channel": "#ops"},
    ]
    audit = {"webhook": hook, "kafka": {"brokers": brokers, "topic": prefix} | wait}
    flags = ("--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db")
    flags += ("--config", write("config.yaml", {"audit": audit, "sinks": sinks}))
    return start("run", *flags).ready(), f"http://{hook['listen']}", slack, flags, brokers


def test_each_live_envelope_names_the_author(clouds, plane, tmp_path, prefix):
    run, url, slack, flags, brokers = clouds
    bearer, access = {"Authorization": f"Bearer {TOKEN}"}, {"X-Amz-Firehose-Access-Key": f"key-{TOKEN}"}

    def to_kafka(events):
        producer = confluent_kafka.Producer({"bootstrap.servers": brokers})
        for number, event in enumerate(events):
            producer.produce(prefix, json.dumps({"records": e.azure([event])}), partition=number % 2)
        assert producer.flush(20) == 0

    def to_firehose(events):
        body = gzip.compress(json.dumps(e.firehose(events)).encode())
        status, reply = post(f"{url}/firehose", body, access | {"Content-Encoding": "gzip"})
        assert (status, json.loads(reply)["requestId"]) == (200, "r-1")

    senders = {
        "array": lambda events: post(url, e.forwarded(events), bearer),
        "lines": lambda events: post(url, e.lines(e.forwarded(events)).encode(), bearer),
        "firehose": to_firehose,
        "pubsub": lambda events: [post(f"{url}/pubsub", e.push(event), signed()) for event in events],
        "kafka": to_kafka,
    }
    plane.store([b.master(name) for name in senders])
    time.sleep(2)
    for user, taints in (("node-tuner", ()), ("on-call", (b.GUARD,))):
        for name in senders:
            plane.set_taints(name, *taints, user=user)
        time.sleep(2.5)  # or the repair could be either's
    assert {record["cause"]["actor"] for record in run.wait_records(5, state="open")} == {None}

    post(url, [e.event("other", "elsewhere", run.records()[0]["time"])], bearer)
    wait_for(lambda: "of another cluster" in streamer("doctor", *flags, exits=(0, 2)).stdout, "doctor", every=1)
    real = [json.loads(line) for line in plane.audit_log.read_text().splitlines()]
    for name, send in senders.items():
        send([event for event in reversed(real) if event.get("objectRef", {}).get("name") == name])
    named = run.wait_records(5, state="attributed")
    assert {(r["cause"]["actor"], r["cause"]["source_ip"]) for r in named} == {("node-tuner", "127.0.0.1")}
    wait_for(lambda: any("node-tuner" in str(message) and "ts" in message for message in slack.accepted), "the thread")
    assert [row["actor"] for row in jsonl("changes", flags[3], "Node/pubsub")][-2:] == ["node-tuner", "on-call"]

    # An author that comes within the wait is in the change that the SIEM gets, too.
    plane.call("PATCH", "/api/v1/nodes/kafka/status", {"metadata": {"labels": {"gpu": "a100"}}}, "lab-kubelet")
    time.sleep(1)
    written = wait_for(lambda: [line for line in plane.audit_log.read_text().splitlines() if "kafka/status" in line])
    to_kafka([json.loads(line) for line in written])
    siem = tmp_path / "siem.jsonl"
    sent = wait_for(lambda: [line for line in siem.read_text().splitlines() if "label gpu=a100" in line])
    assert [(change["new"], change["actor"]) for change in map(json.loads, sent)] == [
        (["label gpu=a100"], "lab-kubelet")
    ]

    wrong = [signed(email="x@example.test"), signed(aud="x"), signed(exp=1), signed(iss="x"), bearer, {}]
    assert {post(f"{url}/pubsub", {}, headers)[0] for headers in wrong} == {401}
    assert post(f"{url}/firehose", e.firehose([]), bearer)[0] == post(url, [], access)[0] == 401
    assert TOKEN not in run.logged()
