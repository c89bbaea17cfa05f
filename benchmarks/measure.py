"""CPU and memory of a process, by the kernel's own count, and the table that they are printed in."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.lab.processes import STREAMER, memory
from tests.lab.tools import ROOT

RELEASE = "1295a98"
misses = []
rows = []  # of the group that is running: what was measured, the figure, and its target


class Cost(NamedTuple):
    cpu: float  # seconds, user and system
    peak: float  # MiB


def cpu(pid):
    threads = Path(f"/proc/{pid}").joinpath("stat").read_text().rpartition(")")[2].split()
    return (int(threads[11]) + int(threads[12])) / os.sysconf("SC_CLK_TCK")


def cost(*command, exits=0):
    """The peak is polled: the one that wait4 gives includes the parent's memory at the fork."""
    child, peak = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE), 0
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        time.sleep(0.02)
        peak = memory(child.pid) or peak
    assert os.waitstatus_to_exitcode(ended[1]) == exits, child.stderr.read().decode()
    return Cost(ended[2].ru_utime + ended[2].ru_stime, peak)


def side_by_side(*commands, rounds=3):
    """The median round of each. They take turns, so that a slow spell of the machine hits all alike."""
    taken = [[cost(*command) for command in commands] for _ in range(rounds)]
    return [sorted(costs)[rounds // 2] for costs in zip(*taken, strict=True)]


def streamer(*arguments):
    return [*STREAMER, *arguments]


def python(program, *arguments):
    return [sys.executable, "-c", program, *arguments]


def released_streamer(folder):
    """Returns the command of the last release. It needs the project's git history."""
    (source := folder / RELEASE).mkdir()
    subprocess.run(f"git archive {RELEASE} streamer | tar x -C {source}", shell=True, check=True, cwd=ROOT)
    subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
    return python(f"import sys; sys.path.insert(0, {str(source)!r}); from streamer.cli import main; main()")


def orjson_lines(path):
    return python("import sys, orjson\nfor line in open(sys.argv[1], 'rb', 2**20): orjson.loads(line)", path)


def report(what, value, unit, detail="", at_most=None, at_least=None):
    missed = (at_most is not None and value > at_most) or (at_least is not None and value < at_least)
    target = f"≤{at_most}" if at_most is not None else f"≥{at_least}" if at_least is not None else ""
    misses.extend([what] * missed)
    figure = (
        f"{value:,.2f}x"
        if unit == "x"
        else f"{value:,.{0 if value >= 100 or isinstance(value, int) else 2}f} {unit}".strip()
    )
    rows.append((what, f"{'**Missed:** ' * missed}{figure}" + (f" ({detail})" if detail else ""), target))
    print(f"{what:<58}{value:>8.2f} {unit:<6}{target:<14}{'MISSED  ' * missed}{detail}", flush=True)


def ratio(what, ours, baseline, unit="s", **target):
    report(what, ours / baseline, "x", f"{ours:,.2f} against {baseline:,.2f} {unit}", **target)
