"""The large inputs. Each is built once and kept in `.lab`, until the code that makes it changes."""

import hashlib
import itertools

from benchmarks.cluster import Cluster
from tests.lab import tools

_MADE_BY = ("benchmarks/cluster.py", "benchmarks/objects.py", "benchmarks/inputs.py", "tests/builders.py")


def kept(name, build, *sources):
    """Returns the folder that `build` has filled. `sources` are patterns of further files that it depends on."""
    files = sorted(file for pattern in (*_MADE_BY, *sources) for file in tools.ROOT.glob(pattern))
    return tools.once(f"bench-{name}", hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest(), build)


def write(path, *parts):
    with path.open("wb") as file:
        file.writelines(itertools.chain(*parts))
    return path


def capture(nodes=5000, pods=150_000, events=150_000):
    def build(folder):
        cluster = Cluster(nodes, pods)
        write(folder / "capture", cluster.listing(), cluster.life(events))

    return kept(f"capture-{nodes}-{pods}-{events}", build) / "capture"


def dump(nodes=5000, pods=150_000):
    def build(folder):
        items = (b"," * bool(n) + json for n, json in enumerate(Cluster(nodes, pods).everything()))
        write(folder / "dump.json", [b'{"apiVersion":"v1","kind":"List","items":['], items, [b"]}"])

    return kept(f"dump-{nodes}-{pods}", build) / "dump.json"
