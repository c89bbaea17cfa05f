"""Apache Kafka in KRaft mode, as one node or three, with a listener for each way of connecting; and another client."""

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
from tests.lab.proxy import Proxy

PASSWORD = "lab-broker-password"
_LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "OAUTH": "SASL_SSL"} | dict.fromkeys(
    ["PLAIN", "PEERS", "CONTROLLER"], "PLAINTEXT"
)
_SMALL_JVM = ["-Xmx512m", "-Xmn32m", "-XX:+UseSerialGC", *tools.QUICK_JVM]


def _pkcs8(leaf):
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return key.private_bytes(*form) + leaf.cert_chain_pems[0].bytes()


class Clients:
    """librdkafka, at `self.address`."""

    def admin(self):
        return AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def topics(self):
        return set(self.admin().list_topics(timeout=30).topics)

    def delete_topic(self, topic):
        admin = self.admin()
        admin.delete_topics([topic])[topic].result()

    def delete_records(self, topic, before):
        admin = self.admin()
        for deletion in admin.delete_records([confluent_kafka.TopicPartition(topic, 0, before)]).values():
            deletion.result()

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


class Listening(Clients):
    """A broker as its clients know it: its ports, and the folder with its certificates."""

    def __init__(self, folder, ports):
        self.folder, self.ports = Path(folder), ports
        self.address = f"127.0.0.1:{ports['PLAIN']}"
        self.url = f"kafka://{self.address}"


class Broker(Listening):
    """The user `limited` has no rights until a test grants some. Everyone else may do anything."""

    def __init__(self, folder, libraries=None):
        super().__init__(folder, {name: free_port() for name in _LISTENERS})
        self.folder.mkdir(parents=True, exist_ok=True)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        (self.folder / "server.pem").write_bytes(_pkcs8(authority.issue_cert("127.0.0.1")))
        (self.folder / "client.pem").write_bytes(_pkcs8(authority.issue_cert("client.example.test")))
        java, self._environment = tools.java_tool("java")
        self._java = [java, *_SMALL_JVM, "-cp", f"{libraries or tools.kafka_libraries()}/*"]
        self.process = Process(
            [*self._java, "kafka.Kafka", self.folder / "server.properties"], self.folder / "kafka", self._environment
        )

    def properties(self):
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
            "inter.broker.listener.name": "PEERS",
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
            "offsets.retention.minutes": 10**7,  # the benchmarks keep a broker's records
            "num.network.threads": 1,
            "num.io.threads": 4,
            "background.threads": 2,
            "log.cleaner.dedupe.buffer.size": 2 << 20,
            "metadata.max.idle.interval.ms": 0,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^.*$/full/",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{security}.scram.ScramLoginModule required;",
            "listener.name.sasl.plain.sasl.jaas.config": f"{security}.plain.PlainLoginModule required {account};",
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            # It takes unsigned tokens, and cuts a connection once its token has expired.
            "listener.name.oauth.oauthbearer.sasl.jaas.config": f"{security}.oauthbearer.OAuthBearerLoginModule "
            'required unsecuredLoginStringClaim_sub="full";',
            "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 60_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:full",
        }

    def format(self, cluster_id, properties):
        (self.folder / "server.properties").write_text("\n".join(f"{k}={v}" for k, v in properties.items()))
        if (self.folder / "data").exists():  # it starts on the records that it had
            self.process.err.unlink()
            return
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

    def __enter__(self):
        self.format(_cluster_id(), self.properties())
        return self.start()

    def __exit__(self, *_):
        self.process.kill()

    def start(self):
        _start([self])
        return self


def shared_broker(folder):
    """The first process to ask starts it. It is never stopped, but ends with that process."""
    ports = folder / "ports.json"
    with tools.locked(folder.with_suffix(".lock")):
        if not ports.exists():
            ports.write_text(json.dumps(Broker(folder).__enter__().ports))
    return Listening(folder, json.loads(ports.read_text()))


def _cluster_id():
    return base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


def _start(brokers):
    def starts(broker):
        return broker.process.logged().count("Kafka Server started") if broker.process.child else 0

    before = list(map(starts, brokers))
    for broker in brokers:
        broker.process.start()

    def started():
        for broker in brokers:
            assert broker.process.alive, broker.process.logged()[-2000:]
        return all(starts(broker) > count for broker, count in zip(brokers, before, strict=True))

    wait_for(started, lambda: brokers[0].process.logged()[-2000:], 180, 0.2)


class ThreeBrokers(Clients):
    """Replication 3 and two in sync, with Kafka's own timeouts. `proxied` puts a proxy before each for its clients."""

    def __init__(self, folder, proxied=False):
        self.nodes = [Broker(Path(folder) / str(number)) for number in (1, 2, 3)]
        self.proxies = [Proxy(node.ports["PLAIN"]) for node in self.nodes if proxied]
        self._ports = [proxy.port for proxy in self.proxies] or [node.ports["PLAIN"] for node in self.nodes]
        self.address = ",".join(f"127.0.0.1:{port}" for port in self._ports)
        self.url = f"kafka://{self.address}"

    def __enter__(self):
        voters = [f"{number}@127.0.0.1:{node.ports['CONTROLLER']}" for number, node in enumerate(self.nodes, 1)]
        cluster_id = _cluster_id()
        for number, (node, port) in enumerate(zip(self.nodes, self._ports, strict=True), 1):
            properties = {key: value for key, value in node.properties().items() if not key.startswith("broker.")}
            properties |= {
                "node.id": number,
                "controller.quorum.voters": ",".join(voters),
                "advertised.listeners": properties["listeners"].replace(node.address, f"127.0.0.1:{port}"),
                "offsets.topic.replication.factor": 3,
                "offsets.topic.num.partitions": 3,
                "transaction.state.log.replication.factor": 3,
                "transaction.state.log.min.isr": 2,
                "transaction.state.log.num.partitions": 3,
                "min.insync.replicas": 2,
            }
            node.format(cluster_id, properties)
        return self.start()

    def __exit__(self, *_):
        for node in self.nodes:
            node.process.kill()
        for proxy in self.proxies:
            proxy.close()

    def start(self):
        """Those that are down."""
        _start([node for node in self.nodes if not node.process.alive])
        return self

    def leader(self, topic):
        return self.nodes[self.admin().list_topics(timeout=30).topics[topic].partitions[0].leader - 1]
