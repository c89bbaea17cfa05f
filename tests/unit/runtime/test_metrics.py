"""Open violations by place, and a start that stalls."""

import os
import signal
import sys

from msgspec.structs import replace

from streamer.runtime.metrics import OpenByPlace
from tests import builders as b
from tests.lab.processes import Streamer, wait_for
from tests.timeline import Timeline


def test_the_series_are_bounded_and_add_up():
    (stray,) = Timeline(b.master(), b.worker(), b.pod("p", "master-0")).wait(5).records()
    many = [replace(stray, subject=replace(stray.subject, namespace=f"team-{n}")) for n in range(1000)]
    metric = OpenByPlace()
    metric.add("lab", [stray, stray, *many], 1)
    metric.add("lab", many[:10], -1)
    samples = next(metric.collect()).samples
    assert len(samples) == 101 and sum(sample.value for sample in samples) == 992
    assert samples[0].labels == {"cluster": "lab", "severity": "critical", "namespace": "shop", "pool": "masters"}


def test_a_start_that_logs_nothing_dumps_its_stacks(tmp_path):
    os.mkfifo(config := tmp_path / "config.yaml")  # nobody writes to it, so reading it never ends
    program = "from streamer.cli import main, terminal; terminal._SILENT_START = 3; main()"
    run = Streamer(tmp_path / "run", "run", "--config", config, program=[sys.executable, "-c", program]).start()
    wait_for(lambda: "most recent call first" in run.logged())
    run.signal(signal.SIGKILL)
    assert "in _serve" in run.logged()
