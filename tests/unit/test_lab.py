import subprocess
import sys

from tests.lab.processes import free_port
from tests.lab.tools import ROOT


def test_a_port_that_one_worker_was_given_is_kept_from_another_before_anything_listens_on_it():
    asking = f"from tests.lab.processes import reserve_port; print(reserve_port({free_port()}))"
    other = subprocess.run([sys.executable, "-c", asking], cwd=ROOT, capture_output=True, text=True, check=True)
    assert other.stdout == "False\n"


def test_a_worker_is_never_given_a_port_twice():
    assert len({free_port() for _ in range(500)}) == 500
