"""A real file system of a few megabytes, which can be filled."""

import contextlib
import subprocess

from tests.lab.tools import Missing


@contextlib.contextmanager
def small_volume(folder, megabytes):
    folder.mkdir(parents=True, exist_ok=True)
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "lab", folder], capture_output=True)
    if mounted.returncode:
        raise Missing(f"a small volume needs the right to mount a tmpfs: {mounted.stderr.decode()}")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    """Takes whatever room is free, as a neighbour would. Returns the file that holds it."""
    neighbour = folder / "neighbour"
    with neighbour.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(b"x" * 65536)
    return neighbour
