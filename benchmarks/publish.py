"""Writes the figures of one group into docs/performance.md, in place of its last ones."""

import os
import platform
import re
import subprocess
from pathlib import Path

from tests.lab.tools import ROOT

_PAGE = ROOT / "docs/performance.md"
_TABLE = re.compile(r"(?<=<!-- figures -->\n).*?(?=<!-- end -->)", re.DOTALL)
_GROUP = re.compile(r"^(\| \*\*`(\w+)`.*\n(?:\| (?!\*\*`).*\n)*)", re.MULTILINE)
_HEAD = "| Measure | Measured | Target |\n|---|---|---|\n"


def _machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = processor[1] if processor else platform.machine()
    return f"The machine had {os.cpu_count()} cores ({name}), and Python {platform.python_version()}."


def publish(group, seconds, rows, order):
    """`order` lists every group."""
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True).strip()
    page = _PAGE.read_text()
    groups = {name: lines for lines, name in _GROUP.findall(_TABLE.search(page)[0])}
    groups[group] = f"| **`{group}`**, {commit}, {seconds:.0f} s |\n" + "".join(
        f"| {' | '.join(row)} |\n" for row in rows
    )
    table = "".join(groups[name] for name in order if name in groups)
    _PAGE.write_text(_TABLE.sub(lambda _: f"{_machine()}\n\n{_HEAD}{table}", page))
