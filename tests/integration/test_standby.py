"""Two watchers for one cluster."""

import signal
import time

from tests.integration.test_run import blip
from tests.lab.processes import jsonl, wait_for


def test_a_standby_takes_over_from_a_frozen_and_from_a_dead_watcher(plane, start, log_flags):
    def watching(process):
        return process.logged().count('"event": "watching"')

    def reported():
        return sum(record["state"] == "open" for record in jsonl("replay", *log_flags[1:]))

    flags = ("--standby", "--kubeconfig", plane.kubeconfig(), *log_flags)
    first = start("watch", *flags).ready()
    second = start("watch", *flags).wait_logged("standing by")

    first.signal(signal.SIGSTOP)
    blip(plane)
    second.wait_logged('"event": "watching"')
    first.signal(signal.SIGCONT)
    first.wait_logged("standing by")
    time.sleep(20)  # longer than a standby's patience
    assert (watching(first), watching(second), reported()) == (1, 1, 1)

    second.kill()
    blip(plane)
    wait_for(lambda: watching(first) == 2 and reported() == 2, first.logged, every=1)
    assert jsonl("status", *log_flags)[0]["gap_count"] == 0
