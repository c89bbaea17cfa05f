"""`make faults`. Exits 1 if a guarantee was breached, and then keeps the logs."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests import campaign

parser = argparse.ArgumentParser(prog="make faults ARGS=", description=campaign.__doc__)
parser.add_argument("--log", choices=["sqlite", "kafka"], help="default: one after the other")
parser.add_argument("--upsets", type=int, default=120, help="for each log")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--sabotage", choices=["records-first", "position-first"], help="break the commit order")
options = parser.parse_args()

failed = False
for back_end in [options.log] if options.log else ["sqlite", "kafka"]:
    folder = Path(tempfile.mkdtemp(prefix=f"faults-{back_end}-"))
    print(f"{back_end}, seed {options.seed}, in {folder}", flush=True)
    evidence, breaches = campaign.run(folder, back_end, options.upsets, options.seed, options.sabotage)
    kinds = Counter(upset.name for upset in evidence.upsets)
    reported = {(record["rule"], record["subject"]["name"]) for record in evidence.violations}
    unreported = sum((fault.rule, fault.name) not in reported for fault in evidence.faults)
    print(f"  {kinds.total()} upsets: {', '.join(f'{count} {name}' for name, count in kinds.most_common())}")
    print(f"  {len(evidence.writes)} changes, {len(evidence.unlogged())} of them not in the log")
    print(f"  {len(evidence.faults)} faults, {unreported} of them not reported; {len(evidence.violations)} records")
    print(f"  {len(evidence.notices)} notices, {len(evidence.rejections)} rejections")
    print(f"  the roles lost the log {sum(map(evidence.logged.count, ('the log failed', 'lost hold')))} times")
    print("  MiB:", ", ".join(f"{role} {first:.0f} to {most:.0f}" for role, (first, most) in evidence.memory.items()))
    print(*(f"  {breach}" for breach in breaches or ["all five guarantees held"]), sep="\n", flush=True)
    failed |= bool(breaches)
    if not breaches:
        shutil.rmtree(folder)
sys.exit(failed)
