"""The servers, the receivers, and Streamer's roles, which are started again when they exit, as a kubelet would."""

import json
import sqlite3
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress

from tests import builders as b
from tests.lab import standins, tools
from tests.lab.broker import ThreeBrokers
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import Streamer, free_port, jsonl, memory
from tests.lab.proxy import Proxy
from tests.lab.volumes import small_volume

POISON = "poison"  # the SIEM refuses, for good, any record with this word in it
CONVERGED = "converged"
STANDBY = "watch-lab+standby"
_LOADED_AFTER = 20  # seconds; a role is ready before it has read the clusters that its memory depends on


class Rig:
    def __init__(self, folder, back_end, masters, clusters, sabotage=None):
        self.folder, self._back_end, self._sabotage = folder, back_end, sabotage
        self.masters = [f"master-{n}" for n in range(masters)]
        # Every cluster is the one control plane under another name. Only the last has its topics deleted or cut.
        self.clusters = ["lab", "lab-2", "lab-3"][: clusters if back_end == "kafka" else 1]
        self.fragile = self.clusters[-1]
        self.removed = defaultdict(list)  # by topic: a list of records for each time that some were taken away
        # On SQLite, by topic and offset: each record as it was first seen, since a full volume makes the log drop some.
        self._seen = {"events": {}, "violations": {}}
        self.broker = self.driver = None
        self.held_down = set()
        self._config = folder / "config.yaml"
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            self._start_servers(stack)
            self._start_roles(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start_servers(self, stack):
        self.plane = stack.enter_context(ControlPlane(self.folder / "plane"))
        converged = b.master(CONVERGED, taints=(), labels={b.WORKER: ""})
        self.plane.reset([*map(b.master, self.masters), converged, b.worker("worker-0"), b.worker("worker-1")])
        self.proxies = {"the API server": [stack.enter_context(closing(Proxy(self.plane.port)))]}
        if self._back_end == "kafka":
            self.broker = stack.enter_context(ThreeBrokers(self.folder / "brokers", proxied=True))
            self.proxies["the brokers"], self.log = self.broker.proxies, self.broker.url
        else:
            self.log = stack.enter_context(small_volume(self.folder / "volume", 256)) / "log.db"
        self.receivers = {
            name: stack.enter_context(closing(kind()))
            for name, kind in (("hook", standins.Receiver), ("siem", standins.Splunk))
        }
        self.receivers["siem"].poison = POISON

    def configure(self, **more):
        siem = {"name": "siem", "type": "splunk", "url": self.receivers["siem"].url, "token": standins.TOKEN}
        sinks = [
            {"name": "dead", "type": "webhook", "url": f"http://127.0.0.1:{self._dead_port}", "events": True},
            {"name": "hook", "type": "webhook", "url": self.receivers["hook"].url, "timeout_seconds": 2},
            siem | {"events": True},
        ]
        log = {"keyframe_hours": 20 / 3600, "kafka": {"session_timeout_seconds": 4}}
        rules = {"pod-cannot-start": {"enabled": False}} | more.pop("rules", {})  # no kubelet starts the pods
        self._config.write_text(
            json.dumps({"sinks": sinks, "log": log, "rules": rules, "unwatched_seconds": 15} | more)
        )

    def break_configuration(self):
        self._config.write_text(self._config.read_text()[:40])

    def _start_roles(self, stack):
        self._dead_port = free_port()
        self.configure()
        first = [*(f"watch-{cluster}" for cluster in self.clusters), "detect", "deliver"]
        self.roles = {name: self._role(name) for name in first + ["detect-2", "deliver-2", STANDBY] * bool(self.broker)}
        for process in self.roles.values():
            stack.callback(process.kill)
        for name in first:
            self.roles[name].start().ready()
        self._memory = {name.partition("-")[0]: [memory(self.roles[name].child.pid)] * 2 for name in first}
        self._loaded_at = time.monotonic() + _LOADED_AFTER

    def _role(self, name):
        (role, _, cluster), options = name.partition("-"), {}
        flags = ["--log", self.log, "--config", self._config]
        if role == "watch":
            kubeconfig = self.plane.kubeconfig(port=self.proxies["the API server"][0].port)
            flags += [
                "--cluster",
                cluster.partition("+")[0],
                "--kubeconfig",
                kubeconfig,
                "--audit-log",
                self.plane.audit_log,
            ]
            flags += ["--standby"] * bool(self.broker and name in ("watch-lab", STANDBY))
        if role == "detect" and self._sabotage:
            options["program"] = [sys.executable, "-m", "tests.campaign.sabotage", self._sabotage, self.folder / "died"]
        self.set_clock(name, 0)
        environment = {
            "PYTHONPATH": str(tools.ROOT),
            "LD_PRELOAD": str(tools.faketime()),
            "FAKETIME_TIMESTAMP_FILE": str(self.folder / f"{name}.clock"),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }
        return Streamer(self.folder / name, role, *flags, env=environment, **options)

    def set_clock(self, name, offset):
        (draft := self.folder / "clock").write_text(f"{offset:+d}\n")
        draft.replace(self.folder / f"{name}.clock")

    def supervise(self):
        for topic in () if self.broker else self._seen:
            self._read_on(topic)
        for name, process in self.roles.items():
            if process.alive:
                sizes = self._memory[name.partition("-")[0]]
                sizes[1] = max(sizes[1], memory(process.child.pid))
                if time.monotonic() < self._loaded_at:
                    sizes[0] = sizes[1]
            elif name not in self.held_down:
                process.start()

    def retire(self, rule):
        self.configure(rules={rule: {"enabled": False}})
        for name, process in self.roles.items():
            if name.startswith("detect"):
                process.kill()

    def _entries(self, topic, cluster):
        """Offsets and records, read without the product: by librdkafka, or by SQL."""
        if self.broker:
            messages = self.broker.messages(f"streamer.{topic}.{cluster}")
            return [(message.offset(), json.loads(message.value())) for message in messages]
        if topic in self._seen:
            self._read_on(topic)
            return list(self._seen[topic].items())
        return self._rows(topic)

    def _rows(self, topic, after=-1):
        with closing(sqlite3.connect(self.log)) as db:
            rows = db.execute(f"SELECT offset, value FROM {topic} WHERE offset > ? ORDER BY offset", (after,))
            return [(offset, json.loads(value)) for offset, value in rows]

    def _read_on(self, topic):
        with suppress(sqlite3.OperationalError):  # a reader needs a little room too, and tries again in a moment
            self._seen[topic].update(self._rows(topic, next(reversed(self._seen[topic]), -1)))

    def dropped_for_room(self, topic):
        """How many of the records that `stored` gives the log has dropped by itself."""
        return 0 if self.broker else len(self._entries(topic, self.fragile)) - len(self._rows(topic))

    def stored(self, topic, cluster):
        return [record for _, record in self._entries(topic, cluster)]

    def delete(self, topic):
        self.removed[topic].append(self.stored(topic, self.fragile))
        self.broker.delete_topic(f"streamer.{topic}.{self.fragile}")

    def expire_violations(self):
        """As retention would: up to the last checkpoint."""
        last = self.stored("checkpoints", self.fragile)[-1]
        entries = self._entries("violations", self.fragile)
        if self.removed["violations"] and not any(offset + 1 == last["violations"] for offset, _ in entries):
            return  # it may be about the topic that was deleted
        self.removed["expired"].append([record for offset, record in entries if offset < last["violations"]])
        if self.broker:
            return self.broker.delete_records(f"streamer.violations.{self.fragile}", last["violations"])
        self._seen["violations"] = {offset: record for offset, record in entries if offset >= last["violations"]}
        with closing(sqlite3.connect(self.log, timeout=60)) as db, db:
            db.execute("DELETE FROM violations WHERE offset < ?", (last["violations"],))
            db.execute("REPLACE INTO meta VALUES ('first violations', ?)", (last["violations"],))

    def heard(self, receiver):
        """(rule, subject's name) of what has arrived there from every cluster."""
        clusters = defaultdict(set)
        for record in list(self.receivers[receiver].accepted):
            if "rule" in record:
                clusters[record["rule"], record["subject"]["name"]].add(record["cluster"])
        return {key for key, names in clusters.items() if len(names) == len(self.clusters)}

    def replay(self, cluster):
        source = self.log
        if self.dropped_for_room("events"):
            head = {"format": "streamer-export", "schema": 1, "cluster": cluster, "since": None, "until": None}
            lines = [head, *self.stored("events", cluster), {"format": "streamer-export-end"}]
            source = self.folder / "every-event.jsonl"
            source.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
        return jsonl("replay", source, "--config", self._config, "--cluster", cluster)

    def silence(self, reason):
        """Stores one for every cluster. It mutes nothing here, since each sink is a SIEM."""
        clusters = [word for cluster in self.clusters for word in ("--cluster", cluster)]
        flags = ("--log", self.log, "--config", self._config, *clusters, "--for", "1m", "--reason", reason)
        return jsonl("silence", "add", *flags, "--by", "on-call", exits=(0, 2))

    def memory(self):
        """For each role: MiB once it had read its clusters, and the most that it ever took."""
        return self._memory

    def logged(self):
        return "".join(process.logged() for process in self.roles.values())
