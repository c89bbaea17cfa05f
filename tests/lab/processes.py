"""Child processes that can be killed, frozen and started again, and that never outlive their parent."""

import fcntl
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.lab.forks import Forked, die_with_parent

STREAMER = [sys.executable, "-m", "streamer"]
# Below the ephemeral range, so that no outgoing connection can take a port while its server is being restarted.
_PORTS = range(15000, 32000)
_untried_ports = random.SystemRandom().sample(_PORTS, len(_PORTS))
_reservations = os.open(
    Path(tempfile.gettempdir(), f"streamer-lab-ports-{os.getuid()}"), os.O_WRONLY | os.O_CREAT, 0o600
)


def reserve_port(port):
    """Keeps a port from the lab's other processes until this one ends. Returns whether it was free.

    Seconds may pass before a server listens on it, so the reservation is a lock on one byte of a shared file.
    """
    with socket.socket() as probe:
        try:
            fcntl.lockf(_reservations, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_port():
    """Returns a port that nothing listens on, and that no other test has been given."""
    while True:
        port = _untried_ports.pop()
        if reserve_port(port):
            return port


def wait_for(condition, what="the condition", timeout=90, every=0.05):
    """Returns the condition's first true value. A refused connection counts as not yet."""
    began, last = time.monotonic(), None
    while (waited := time.monotonic() - began) < timeout:
        try:
            if last := condition():
                return last
        except OSError as error:
            last = error
        time.sleep(max(every, min(waited / 20, 1)))  # on a busy machine, asking must not starve the answer
    raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}; last saw {last!r}")


def memory(pid, field="VmHWM"):
    """In MiB; by default, the peak."""
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


class Process:
    def __init__(self, command, output, env=None, prepare=None):
        self.command, self.env, self._prepare = [str(word) for word in command], env, prepare
        self.out, self.err = Path(f"{output}.out"), Path(f"{output}.err")
        self.child = None

    def start(self):
        self.out.touch()
        self.err.touch()
        self.child = self._spawn()
        return self

    def _spawn(self):
        def in_child():
            die_with_parent()
            if self._prepare:
                self._prepare()

        with self.out.open("ab") as out, self.err.open("ab") as err:
            return subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=self.env, preexec_fn=in_child
            )

    @property
    def alive(self):
        return self.child is not None and self.child.poll() is None

    def signal(self, number):
        self.child.send_signal(number)

    def kill(self):
        if self.alive:
            self.child.kill()
            self.child.wait()

    def stop(self):
        self.child.terminate()
        return self.child.wait(60)

    def logged(self):
        return self.err.read_text(errors="replace")


class Streamer(Process):
    """A long-running command, with `-o jsonl`."""

    def __init__(self, output, *arguments, env=None, prepare=None, program=STREAMER):
        super().__init__([*program, *arguments, "-o", "jsonl"], output, os.environ | (env or {}), prepare)
        self._log_start = 0

    def start(self):
        self._log_start = len(self.logged()) if self.err.exists() else 0
        return super().start()

    def wait_logged(self, *texts, timeout=90):
        """Since its last start."""

        def logged():
            alive, log = self.alive, self.logged()[self._log_start :]
            assert alive or all(text in log for text in texts), log[-3000:]
            return all(text in log for text in texts)

        wait_for(logged, lambda: f"{texts} in:\n{self.logged()[-3000:]}", timeout)
        return self

    def ready(self):
        events = {
            "watch": ["watching"],
            "detect": ["detecting"],
            "deliver": ["delivering"],
            "run": ["watching", "detecting"],
        }
        role = next(word for word in self.command if word in events)
        return self.wait_logged(*(f'"event": "{event}"' for event in events[role]))

    def records(self, **fields):
        lines = self.out.read_text().split("\n")[:-1]
        return [record for record in map(json.loads, lines) if fields.items() <= record.items()]

    def wait_records(self, number=1, timeout=90, **fields):
        def enough():
            return len(found := self.records(**fields)) >= number and found

        return wait_for(enough, lambda: f"{number} of {fields} in {self.records()}\n{self.logged()[-3000:]}", timeout)


class ForkedStreamer(Streamer):
    """Starts at once, but shares its memory with the process that it is forked from, so it is not for measuring."""

    def _spawn(self):
        return Forked(self.command[len(STREAMER) :], self.env, os.devnull, self.out, self.err)


def streamer(*arguments, exits=(0,), stdin=None, env=None):
    """Run a command that ends."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in", "out", "err")]
        files[0].write_bytes(stdin or b"")
        child = Forked([*map(str, arguments)], os.environ | (env or {}), *files)
        try:
            status = child.wait(200)
        finally:
            child.kill()
        done = subprocess.CompletedProcess(arguments, status, *(file.read_bytes().decode() for file in files[1:]))
    assert done.returncode in exits and "Traceback" not in done.stderr, (done.returncode, done.stderr[-3000:])
    return done


def jsonl(*arguments, **options):
    return [json.loads(line) for line in streamer(*arguments, "-o", "jsonl", **options).stdout.splitlines()]


def refusal(*arguments, **options):
    """The one message of a command that must exit 2."""
    error = streamer(*arguments, exits=(2,), **options).stderr
    assert error.count("error: ") == 1, error
    return error
