"""Writes the figures of one group into docs/performance.md, in place of its last ones."""

import os
import platform
import re
import subprocess
from pathlib import Path

from tests.lab.tools import ROOT

_PAGE = ROOT / "docs/performance.md"
_TABLE = re.compile(r"(?<=<!-- figures -->\n).*?(?=<!-- end -->)", re.DOTALL)
_HEAD = "| Group | Measure | Measured | Target | Commit |\n|---|---|---|---|---|\n"


def _machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = processor[1] if processor else platform.machine()
    return f"The machine had {os.cpu_count()} cores ({name}), and Python {platform.python_version()}."


def publish(group, rows, order):
    """`order` lists every group."""
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True).strip()
    page = _PAGE.read_text()
    kept = [line for line in _TABLE.search(page)[0].splitlines(True) if line.startswith("| `")]
    lines = [line for line in kept if line.split("`")[1] != group]
    lines += [f"| `{group}` | {' | '.join(row)} | {commit} |\n" for row in rows]
    lines.sort(key=lambda line: order.index(line.split("`")[1]))
    _PAGE.write_text(_TABLE.sub(lambda _: f"{_machine()}\n\n{_HEAD}{''.join(lines)}", page))
