"""The commands that read files: replay, check, and the scan of an audit log."""

import gzip
import itertools
import subprocess
import time
from functools import partial

import orjson
import yaml

from benchmarks import inputs, objects
from benchmarks.cluster import POLICY, Cluster, policy_file
from benchmarks.measure import (
    RELEASE,
    cost,
    cpu,
    orjson_lines,
    python,
    ratio,
    released_streamer,
    report,
    side_by_side,
    streamer,
)
from tests.lab.processes import memory
from tests.lab.tools import ROOT


def replay(folder):
    capture = inputs.capture()
    ours, baseline = side_by_side(streamer("replay", capture, "--config", policy_file(folder)), orjson_lines(capture))
    ratio("replay: CPU against orjson.loads", ours.cpu, baseline.cpu, at_most=1)
    report("replay: peak memory", ours.peak, "MiB", f"a capture of {capture.stat().st_size / 1e9:.1f} GB", at_most=220)


def growth(folder):
    """Net of the CPU that starting takes, which would flatter the ratio."""
    sizes = {
        "pods": [(500, 15_000, 0), (500, 150_000, 0)],
        "nodes": [(500, 0, 0), (5000, 0, 0)],
        "events": [(10, 200, 30_000), (10, 200, 300_000)],
    }
    for what, pair in sizes.items():
        captures = [inputs.capture(*size) for size in [(4, 0, 0), *pair]]
        start, small, large = side_by_side(
            *(streamer("replay", capture, "--config", policy_file(folder)) for capture in captures)
        )
        ratio(f"replay: CPU for ten times the {what}", large.cpu - start.cpu, small.cpu - start.cpu, at_most=12)


def turnover(folder):
    cluster = Cluster(encode=partial(objects.pod, slim=True))
    with subprocess.Popen(streamer("replay", "-"), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as child:

        def resident_after(*parts):
            child.stdin.writelines(itertools.chain(*parts))
            child.stdin.flush()
            used = None
            while used != (used := cpu(child.pid)):
                time.sleep(0.5)
            return memory(child.pid, "VmRSS")

        before = resident_after(cluster.listing(), cluster.life(3000, status_updates=0))
        after = resident_after(cluster.life(3_000_000, after=20_000, status_updates=0))
    assert child.returncode == 0
    ratio("the engine's memory after a million departures, against before", after, before, "MiB", at_most=1.1)


def check(folder):
    small, large = inputs.dump(500, 15_000), inputs.dump()
    # Without the collector and without freeing, either of which would make the baseline several times slower.
    loads = python(
        "import gc, os, sys, orjson; gc.disable(); x = orjson.loads(open(sys.argv[1], 'rb').read()); os._exit(0)", large
    )
    drain = streamer("whatif", large, "-l", "tier=secure", "--drain", "--fail-on", "never")
    tenth, ours, baseline, whatif = side_by_side(streamer("check", small), streamer("check", large), loads, drain)
    ratio("whatif, draining 1,000 nodes: CPU against check", whatif.cpu, ours.cpu, at_most=2)
    ratio("check: CPU against orjson.loads", ours.cpu, baseline.cpu, at_most=2)
    ratio("check: CPU against a tenth of the size", ours.cpu, tenth.cpu, at_most=12)
    report("check: peak memory", ours.peak, "MiB", f"a dump of {large.stat().st_size / 2**20:,.0f} MiB", at_most=400)


def released(folder):
    """Against the last release, each with all its rules."""
    old = released_streamer(folder)
    files = {"replay": inputs.capture(1000, 30_000, 60_000), "check": inputs.dump(1000, 30_000)}
    for command, path in files.items():
        arguments = command, path, "--config", policy_file(folder)
        ours, theirs = side_by_side(streamer(*arguments), [*old, *arguments], rounds=9)
        ratio(f"{command}: CPU against {RELEASE}", ours.cpu, theirs.cpu, at_most=1)
        ratio(f"{command}: memory against {RELEASE}", ours.peak, theirs.peak, "MiB", at_most=1.1)
    sizes = []
    for exporter in (streamer(), old):
        cost(*exporter, "export", files["replay"], "--out", folder / "export.gz")
        with gzip.open(folder / "export.gz") as lines:
            changes = [len(line) for line in lines if line.startswith(b'{"type":"change"')]
        sizes.append(sum(changes) / len(changes))
    ratio(f"a pod's change in the log, against {RELEASE}", *sizes, "B", at_most=1.3)


def house_rules(folder):
    """At a fifth of full size. Each rule is about the pods of one namespace, and none is broken."""
    ways = [{"never_on": "spot"}, {"only_on": "pool"}, {"never_beside": [{"pod_labels": "app=miner"}]}]
    rules = [
        {"name": f"r{n}", "pods": [{"namespace": f"team-{n}", "pod_labels": "app"}]} | ways[n % 3] for n in range(50)
    ]
    (config := folder / "house.yaml").write_bytes(orjson.dumps(POLICY | {"house_rules": rules}))
    capture = inputs.capture(1000, 30_000, 60_000)
    ours, plain = side_by_side(
        *(streamer("replay", capture, "--config", each) for each in (config, policy_file(folder)))
    )
    ratio("replay: CPU with fifty house rules, against none", ours.cpu, plain.cpu, at_most=1.2)


def check_yaml(folder):
    """Each pod is a copy of one, under another name, since writing YAML is slower than reading it."""
    cluster = Cluster(500, 15_000)
    others = yaml.dump({"items": list(cluster.all_but_pods())}, Dumper=yaml.CSafeDumper).encode()
    model = yaml.dump([orjson.loads((pod := cluster.replica(0)).body)], Dumper=yaml.CSafeDumper).encode()
    pods = (model.replace(pod.name, b"pod-%d" % n) for n in range(300_000_000 // len(model)))
    dump = inputs.write(folder / "dump.yaml", [others], pods, [b"kind: List\n"])
    peak = cost(*streamer("check", dump, "--fail-on", "never")).peak
    report("check: peak memory", peak, "MiB", f"{dump.stat().st_size / 1e6:,.0f} MB of YAML", at_most=400)


def audit(folder):
    """The demo's real audit events, then copies of them about other objects: all are writes, the costly case."""
    demo = ROOT / "streamer/demo"
    real = gzip.decompress((demo / "audit.log.gz").read_bytes())
    events = [orjson.loads(line) for line in real.splitlines()]
    for event in events:
        event["objectRef"]["name"] = "another"
    others = b"".join(orjson.dumps(event) + b"\n" for event in events)
    small, large = (
        inputs.write(folder / f"{size}.log", [real], [others] * (size // len(others))) for size in (10**8, 10**9)
    )
    scans = (streamer("replay", demo / "capture.jsonl.gz", "--audit-log", log) for log in (small, large))
    tenth, ours, baseline = side_by_side(*scans, orjson_lines(large))
    ratio("audit log of 1 GB: CPU against orjson.loads", ours.cpu, baseline.cpu, at_most=1)
    ratio("audit log of 1 GB: memory against a tenth of it", ours.peak, tenth.peak, "MiB", at_most=1.1)
