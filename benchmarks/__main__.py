"""`make bench`, or some of it: `make bench ARGS="replay check"`. Exits 1 if a target is missed.

Each group's figures go into docs/performance.md as soon as it has ended.
"""

import compileall
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import (
    admission,
    cluster_events,
    engine,
    files,
    full_size,
    logs,
    measure,
    outages,
    planning,
    trail,
    volume,
    watcher,
)
from benchmarks.publish import publish
from tests.lab.tools import ROOT

ALL = {
    benchmark.__name__: benchmark
    for benchmark in (
        files.replay, files.growth, files.turnover, files.check, files.check_yaml, files.audit,
        files.released, files.house_rules, logs.drain_to_streams, volume.finding_things,
        planning.planning, planning.budgets, planning.placing, engine.pod_event, engine.storms,
        outages.refusals, outages.dead_zone, cluster_events.rollout, cluster_events.with_events,
        logs.kafka, logs.fleet, logs.drain, trail.trail, trail.trail_on_kafka,
        volume.volume, volume.console, volume.churned_nodes, admission.admission,
        watcher.watcher, watcher.watcher_in_bursts, watcher.quiet, watcher.quiet_on_kafka, full_size.full_size,
    )
}  # fmt: skip

if unknown := set(sys.argv[1:]) - ALL.keys():
    sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {' '.join(ALL)}")
# The last release is measured compiled. With PYTHONDONTWRITEBYTECODE, this source would be compiled in each round.
compileall.compile_dir(ROOT / "streamer", quiet=1)
broken = []
for name in sys.argv[1:] or ALL:
    began = time.monotonic()
    measure.rows.clear()
    try:
        with tempfile.TemporaryDirectory() as folder:
            ALL[name](Path(folder))
    except Exception:  # the other groups take too long to be lost with it
        traceback.print_exc()
        broken.append(name)
        continue
    took = time.monotonic() - began
    print(f"{name} took {took:.0f} s", flush=True)
    publish(name, took, measure.rows, list(ALL))
sys.exit(f"These did not finish: {' '.join(broken)}" if broken else bool(measure.misses))
