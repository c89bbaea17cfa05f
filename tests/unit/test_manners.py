"""As a Unix command: signals, pipes, and logs that are read-only, cut off, or cut by retention."""

import gzip
import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from streamer.log import open_log
from streamer.log.protocol import Outgoing
from streamer.log.settings import LogSettings
from tests.lab.processes import STREAMER, refusal
from tests.lab.tools import ROOT
from tests.timeline import CAPTURE

RELEASED = gzip.decompress((ROOT / "tests/released/v1/log.db.gz").read_bytes())


def test_a_closed_pipe_is_not_taken_for_violations():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*STREAMER, "replay", CAPTURE], stdout=writing, stderr=subprocess.PIPE)
    assert (done.returncode, b"Traceback" in done.stderr) == (128 + signal.SIGPIPE, False)


def test_ctrl_c_ends_the_reading_of_a_capture():
    capture = gzip.decompress(CAPTURE.read_bytes())
    with subprocess.Popen([*STREAMER, "replay", "-"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as child:
        child.stdin.write(capture * (2**22 // len(capture)))  # more than a pipe holds, so it has begun
        child.stdin.flush()
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 128 + signal.SIGINT


def test_a_log_in_a_read_only_folder_is_read(write):
    log = write("archive/log.db", RELEASED)
    log.parent.chmod(0o555)
    as_nobody = ["unshare", "--user", "--map-user=1000"] * (os.geteuid() == 0)  # root may write anywhere
    done = subprocess.run([*as_nobody, *STREAMER, "replay", log], capture_output=True, text=True)
    assert done.returncode == 0 and "master-taint-missing" in done.stdout, done.stderr
    assert list(log.parent.iterdir()) == [log]


def test_a_log_that_is_cut_off_is_said_to_be(write):
    assert "damaged or cut off" in refusal("replay", write("log.db", RELEASED[: len(RELEASED) // 2]))


@pytest.mark.parametrize("released", [False, True], ids=["new", "of the first release"])
async def test_the_file_shrinks_after_retention(write, tmp_path, released):
    path = write("log.db", RELEASED) if released else tmp_path / "log.db"
    log = await open_log(str(path), LogSettings(), create=True)
    async with log.cluster("lab").writer("detect") as writer:
        await writer.commit([Outgoing("violations", "k", b"x" * 2000, "", "", "")] * 10_000)
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE violations SET stored = 0")
        full = path.stat().st_size
        await writer.expire()
        assert path.stat().st_size < full / 10


def test_a_full_disk_is_not_taken_for_violations():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*STREAMER, "replay", CAPTURE], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: Cannot write the output: No space left on device.\n")
