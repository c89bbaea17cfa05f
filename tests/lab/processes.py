"""Child processes that can be killed, frozen and started again, and that never outlive their parent."""

import ctypes
import json
import multiprocessing
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STREAMER = [sys.executable, "-m", "streamer"]
_libc = ctypes.CDLL(None)


def free_port():
    # Below the ephemeral range, so that no outgoing connection can take it while its server is being restarted.
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
                return port
            except OSError:
                continue


def wait_for(condition, what="the condition", timeout=60, every=0.05):
    """Returns the condition's first true value. A refused connection counts as not yet."""
    deadline, last = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except OSError as error:
            last = error
        time.sleep(every)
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
        def in_child():
            if sys.platform == "linux":
                _libc.prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
            if self._prepare:
                self._prepare()

        with self.out.open("ab") as out, self.err.open("ab") as err:
            self.child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=self.env, preexec_fn=in_child
            )
        return self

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
        return self.child.wait(30)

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

    def wait_records(self, number=1, timeout=60, **fields):
        def enough():
            return len(found := self.records(**fields)) >= number and found

        return wait_for(enough, lambda: f"{number} of {fields} in {self.records()}\n{self.logged()[-3000:]}", timeout)


def _main(arguments, environment, files):
    from streamer.cli import main

    for number, file in enumerate(files):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT if number else os.O_RDONLY), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.stdin = ["streamer", *arguments], os.fdopen(0, closefd=False)
    main()


_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.lab.preloaded"])


def streamer(*arguments, exits=(0,), stdin=None, env=None):
    """Run a command that ends. It is forked from a process that has done the imports, which take most of its time."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in", "out", "err")]
        files[0].write_bytes(stdin or b"")
        child = _forks.Process(target=_main, args=([*map(str, arguments)], os.environ | (env or {}), files))
        child.start()
        child.join(200)
        child.kill()
        done = subprocess.CompletedProcess(
            arguments, child.exitcode, *(file.read_bytes().decode() for file in files[1:])
        )
    assert done.returncode in exits and "Traceback" not in done.stderr, (done.returncode, done.stderr[-3000:])
    return done


def jsonl(*arguments, **options):
    return [json.loads(line) for line in streamer(*arguments, "-o", "jsonl", **options).stdout.splitlines()]


def refusal(*arguments, **options):
    """The one message of a command that must exit 2."""
    error = streamer(*arguments, exits=(2,), **options).stderr
    assert error.count("error: ") == 1, error
    return error
