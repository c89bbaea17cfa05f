"""What managed services ask for: tokens that expire, and fewer topic settings. On the real broker."""

import time
from base64 import b64decode, urlsafe_b64decode
from contextlib import aclosing, closing

import jwt
import pytest
from confluent_kafka.admin import ConfigResource

from streamer.kafka.tokens import Tokens
from streamer.log import open_log
from streamer.log.kafka import diagnosis
from streamer.log.kafka.brokers import Brokers
from streamer.log.settings import KafkaSettings, LogSettings
from streamer.model.secrets import Sasl
from tests.integration.test_kafka import assert_exactly, feed, flapping, secured
from tests.lab.processes import refusal, streamer
from tests.lab.standins import TOKEN, Receiver

LIFE = 24  # seconds. A connection may begin with half of it left, and a start on a busy machine must fit into that.


def unsigned(life):
    return jwt.encode({"sub": "full", "exp": time.time() + life}, None, "none")


class Issuer(Receiver):
    def take(self, request, half):
        assert request.body == b"grant_type=client_credentials&scope=kafka"
        if b64decode(request.headers["Authorization"].split()[1]).decode() != f"streamer:{TOKEN}":
            return 401, {"error": "invalid_client"}
        return 200, {"access_token": unsigned(LIFE), "expires_in": LIFE}


def test_a_token_is_renewed_and_no_record_is_lost_or_doubled(broker, prefix, write, start, cleanup):
    issuer = cleanup.enter_context(closing(Issuer()))
    sasl = {"mechanism": "OAUTHBEARER", "token_url": issuer.url, "client_id": "streamer", "scope": "kafka"}
    wrong = refusal("detect", *secured(broker, prefix, write, "OAUTH", sasl=sasl | {"client_secret": "n0t-it"}))
    assert "HTTP 401" in wrong and "n0t-it" not in wrong
    feed(broker, prefix, "early", timeline := flapping(1))
    detect = start("detect", *secured(broker, prefix, write, "OAUTH", sasl=sasl | {"client_secret": TOKEN})).ready()
    time.sleep(LIFE + 1)
    feed(broker, prefix, "late", timeline)
    for name in ("early", "late"):
        assert_exactly(broker, prefix, name, timeline)
    assert len(issuer.requests) > 2 and TOKEN not in detect.logged()

    by_file = {"mechanism": "OAUTHBEARER", "token_file": str(write("token", f"{unsigned(600)}\r\n"))}
    assert "late" in streamer("status", *secured(broker, prefix, write, "OAUTH", sasl=by_file)).stdout


async def test_msk_gets_a_signed_request_as_its_token(monkeypatch):
    for name, value in {
        "ACCESS_KEY_ID": "AKIDEXAMPLE",
        "SECRET_ACCESS_KEY": "x",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    token = await Tokens(Sasl(mechanism="AWS_MSK_IAM", region="eu-west-1")).token()
    assert all(part in urlsafe_b64decode(f"{token}==").decode() for part in ("eu-west-1", "AKIDEXAMPLE", "Signature"))


async def test_topic_settings_can_be_changed_or_left_out(broker, prefix):
    kafka = KafkaSettings(
        prefix=prefix, topic_settings={"max.message.bytes": "2000000"}, omit_topic_settings=("segment.ms",)
    )
    async with aclosing(await open_log(broker.url, LogSettings(kafka=kafka), create=True)) as log:
        await log.cluster("c").prepare()
    admin = broker.admin()
    (described,) = admin.describe_configs([ConfigResource("topic", f"{prefix}.events.c")]).values()
    found = described.result()
    assert found["max.message.bytes"].value == "2000000" and found["segment.ms"].is_default


@pytest.mark.parametrize("lacking", [False, True])
async def test_doctor_says_when_a_service_has_no_transactions(broker, monkeypatch, lacking):
    if lacking:  # no real broker can be made to lack them, so ask for a request that none has
        monkeypatch.setattr(diagnosis, "_TRANSACTION_APIS", {22, 9999})
    with closing(Brokers(broker.url, KafkaSettings())) as brokers:
        await brokers.topics([])
        assert [flaw.text for flaw in await diagnosis.of_brokers(brokers)] == [diagnosis.NO_TRANSACTIONS] * lacking
