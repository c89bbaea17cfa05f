"""Runs `streamer` in a fork of a process that has done the imports, which take most of a short command's time."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

_libc = ctypes.CDLL(None)
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.lab.preloaded"])


def die_with_parent():
    if sys.platform == "linux":
        _libc.prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG


def _die_with_the_test():
    multiprocessing.parent_process().join()
    os._exit(1)


def _main(arguments, environment, files):
    from streamer.cli import main

    threading.Thread(target=_die_with_the_test, daemon=True).start()
    for number, file in enumerate(files):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND if number else os.O_RDONLY), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.stdin = ["streamer", *arguments], os.fdopen(0, closefd=False)
    sys.stderr.reconfigure(line_buffering=True)
    main()


class Forked:
    """As much of `subprocess.Popen` as the tests use. `files` are standard input, output and error."""

    def __init__(self, arguments, environment, *files):
        self._process = _forks.Process(target=_main, args=(arguments, environment, files))
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("streamer", timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)
