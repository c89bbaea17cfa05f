"""`make authors`: contested changes on the real API server, with a stalling watcher and an unruly audit log.

Two watchers see the same changes. One is given the audit events whole, and the other without their bodies.
"""

import json
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests import builders as b
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import Streamer, jsonl, wait_for

# Each user's agent, and the query that their client adds.
CLIENTS = {
    "admin": ("kubectl/v1.34.3 (linux/amd64)", "?fieldManager=kubectl-label"),
    "node-tuner": ("node-tuning-operator/v0.0.0 (linux/amd64)", ""),
    "on-call": ("kubectl/v1.34.3 (linux/amd64)", "?fieldManager=kubectl-annotate"),
    "lab-kubelet": ("kubelet/v1.34.3 (linux/amd64)", ""),
}
USERS = tuple(CLIENTS)
_NODES, _LATEST = 25, 15  # seconds, for the second


class Courier:
    """Copies the server's audit events to two files: some late, some twice, and so in no order."""

    def __init__(self, source, folder, rng):
        self._source, self._rng, self._rest = source.open(), rng, ""
        self.files = {name: folder / f"{name}.log" for name in ("with bodies", "without bodies")}
        self.waiting = []
        for file in self.files.values():
            file.touch()

    def carry(self):
        *lines, self._rest = (self._rest + self._source.read()).split("\n")
        for line in lines:
            for _ in range(self._rng.choice([1, 1, 1, 1, 2])):
                delay = self._rng.uniform(0, self._rng.choice([0, 0.5, 0.5, 3, _LATEST]))
                self.waiting.append((time.monotonic() + delay, line))
        now = time.monotonic()
        due = [json.loads(line) for moment, line in sorted(self.waiting) if moment <= now]
        self.waiting = [each for each in self.waiting if each[0] > now]
        bare = [{key: value for key, value in event.items() if not key.endswith("Object")} for event in due]
        for file, events in zip(self.files.values(), (due, bare), strict=True):
            with file.open("a") as out:
                out.writelines(json.dumps(event) + "\n" for event in events)


def _contest(plane, rng, number, threads):
    """One user changes a label while others write to the same node at the same moment. Returns the true author."""
    author, *others = rng.sample(USERS, rng.randint(2, 4))
    path = f"/api/v1/nodes/n{number % _NODES}"
    writes = [(author, rng.choice([path, path, f"{path}/status"]), {"metadata": {"labels": {"round": f"r{number}"}}})]
    for user in others:
        heartbeat = {"status": {"nodeInfo": {"bootID": f"{number}-{user}"}}}
        annotation, unchanged = (
            {"metadata": {"annotations": pair}} for pair in ({user: str(number)}, {"absent": None})
        )
        harmless = [(path, annotation), (path, unchanged), (f"{path}/status", heartbeat)]
        writes.append((user, *rng.choice(harmless)))

    # One rival in five has the author's own client.
    clients = {user: CLIENTS[author if rng.random() < 0.2 else user] for user in others} | {author: CLIENTS[author]}

    def write(delay, user, where, body):
        time.sleep(delay)
        agent, query = clients[user]
        plane.call("PATCH", f"{where}{query}", body, user, headers={"User-Agent": agent})

    for sent in [threads.submit(write, rng.uniform(0, rng.choice([0.005, 0.1])), *each) for each in writes]:
        sent.result()
    return author


def _tally(log, truth):
    counts = Counter()
    for change in jsonl("changes", log):
        if found := re.search(r"round=r(\d+)", " ".join(change["new"])):
            author, named = truth[int(found[1])], change["actor"]
            if named:
                counts["named" if named == author else "wrong"] += 1
            elif change["candidates"]:
                counts["among the candidates" if author in change["candidates"] else "wrong"] += 1
            else:
                counts["unknown"] += 1
    return counts


def run(folder, changes, seed=1):
    """Returns, for each sort of audit log, how many changes were named rightly, wrongly, or not at all."""
    rng = random.Random(seed)
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(folder / "plane", controllers=False))
        # Through the API, since the server keeps no managedFields for an object that was stored without any.
        plane.create(*(b.worker(f"n{n}") for n in range(_NODES)))
        courier, threads = Courier(plane.audit_log, folder, rng), stack.enter_context(ThreadPoolExecutor(4))
        watchers = []
        for name, file in courier.files.items():
            flags = ("--log", folder / f"{name}.db", "--kubeconfig", plane.kubeconfig(), "--audit-log", file)
            watchers.append(Streamer(folder / name, "watch", *flags).start().ready())
            stack.callback(watchers[-1].kill)
        truth = []
        for number in range(changes):
            if number % 50 in (10, 40):  # stalled for thirty changes in fifty
                for watcher in watchers:
                    watcher.signal(signal.SIGSTOP if number % 50 == 10 else signal.SIGCONT)
            truth.append(_contest(plane, rng, number, threads))
            courier.carry()
        for watcher in watchers:
            watcher.signal(signal.SIGCONT)
        wait_for(lambda: courier.carry() or not courier.waiting)
        time.sleep(12)  # the last events are read, and have waited for their rivals
        return {name: _tally(folder / f"{name}.db", truth) for name in courier.files}


def missed_targets(results, changes):
    missed = [
        f"{name}: {dict(counts)}" for name, counts in results.items() if counts["wrong"] or counts.total() != changes
    ]
    least = {"with bodies": 0.9, "without bodies": 0.75}
    return missed + [
        f"{name}, fewer than {share:.0%} are named"
        for name, share in least.items()
        if results[name]["named"] < share * changes
    ]


if __name__ == "__main__":
    total = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as temporary:
        print(outcome := run(Path(temporary), total))
    sys.exit("\n".join(missed_targets(outcome, total)) or 0)
