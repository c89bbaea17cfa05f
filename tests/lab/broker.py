"""One Apache Kafka node in KRaft mode, with a listener for each way of connecting, and an independent reader."""

import base64
import json
import subprocess
import uuid
from pathlib import Path

import confluent_kafka
import trustme
from confluent_kafka.admin import AdminClient
from cryptography.hazmat.primitives import serialization

from tests.lab import tools
from tests.lab.processes import Process, free_port, wait_for

PASSWORD = "lab-broker-password"
_LISTENERS = {"PLAIN": "PLAINTEXT", "TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "CONTROLLER": "PLAINTEXT"}


def _pkcs8(leaf):
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return key.private_bytes(*form) + leaf.cert_chain_pems[0].bytes()


class Broker:
    """The user `limited` has no rights until a test grants some. Everyone else may do anything."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ports = {name: free_port() for name in _LISTENERS}
        self.address = f"127.0.0.1:{self.ports['PLAIN']}"
        self.url = f"kafka://{self.address}"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        (self.folder / "server.pem").write_bytes(_pkcs8(authority.issue_cert("127.0.0.1")))
        (self.folder / "client.pem").write_bytes(_pkcs8(authority.issue_cert("client.example.test")))
        (self.folder / "server.properties").write_text("\n".join(f"{k}={v}" for k, v in self._properties().items()))
        java, self._environment = tools.java_tool("java")
        self._java = [
            java,
            "-Xmx512m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{tools.kafka_libraries()}/*",
        ]
        self.process = Process(
            [*self._java, "kafka.Kafka", self.folder / "server.properties"], self.folder / "kafka", self._environment
        )

    def _properties(self):
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in self.ports.items())
        account = f'user_full="{PASSWORD}"'
        security = "org.apache.kafka.common.security"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{self.ports['CONTROLLER']}",
            "log.dirs": self.folder / "data",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAIN",
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in _LISTENERS.items()),
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^.*$/full/",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{security}.scram.ScramLoginModule required;",
            "listener.name.sasl.plain.sasl.jaas.config": f"{security}.plain.PlainLoginModule required {account};",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:full",
        }

    def __enter__(self):
        cluster_id = base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        users = [f"--add-scram=SCRAM-SHA-512=[name={name},password={PASSWORD}]" for name in ("full", "limited")]
        format_storage = [
            "kafka.tools.StorageTool",
            "format",
            "-t",
            cluster_id,
            "-c",
            self.folder / "server.properties",
        ]
        subprocess.run([*self._java, *format_storage, *users], env=self._environment, check=True, capture_output=True)
        return self.start()

    def __exit__(self, *_):
        self.process.kill()

    def start(self):
        before = self.process.logged().count("Kafka Server started") if self.process.child else 0
        self.process.start()
        wait_for(
            lambda: self.process.logged().count("Kafka Server started") > before,
            lambda: self.process.logged()[-2000:],
            120,
            0.2,
        )
        return self

    def admin(self):
        return AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def produce(self, topic, value):
        producer = confluent_kafka.Producer({"bootstrap.servers": self.address, "log_level": 0})
        producer.produce(topic, value)
        assert producer.flush(30) == 0

    def messages(self, topic):
        """Everything committed, as librdkafka reads it."""
        settings = {
            "group.id": "verifier",
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "log_level": 0,
        }
        consumer = confluent_kafka.Consumer(
            {"bootstrap.servers": self.address, "enable.auto.commit": False, "fetch.wait.max.ms": 20} | settings
        )
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)])
        found = []
        while (message := consumer.poll(30)) is not None and not message.error():
            found.append(message)
        consumer.close()
        assert message is not None and message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF, (
            message and message.error()
        )
        return found

    def records(self, topic):
        return [json.loads(message.value()) for message in self.messages(topic)]
