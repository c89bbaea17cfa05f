"""`make faults`. Exits 1 if a guarantee was breached, and then keeps the logs."""

import argparse
import math
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests import campaign

parser = argparse.ArgumentParser(prog="make faults ARGS=", description=campaign.__doc__)
parser.add_argument("--log", choices=["sqlite", "kafka"], help="default: one after the other")
parser.add_argument("--upsets", type=int, default=120, help="for each log")
parser.add_argument("--minutes", type=float, default=math.inf, help="begin no upset after this long")
parser.add_argument("--seed", type=int, default=1, help="fixes the driver's choices, but not the races of processes")
parser.add_argument("--only", nargs="+", default=(), metavar="UPSET", help="as named in upsets.py")
parser.add_argument(
    "--sabotage",
    choices=["records-first", "position-first"],
    help="split the detector's commit, so that the verifier must fail",
)
options = parser.parse_args()

failed = False
for back_end in [options.log] if options.log else ["sqlite", "kafka"]:
    folder = Path(tempfile.mkdtemp(prefix=f"faults-{back_end}-"))
    print(f"{back_end}, seed {options.seed}, in {folder}", flush=True)
    found, breaches = campaign.run(
        folder, back_end, options.upsets, options.seed, options.sabotage, options.only, minutes=options.minutes
    )
    first = found[0]
    kinds, delays = Counter(upset.name for upset in first.upsets), [upset.alerted_after or 0 for upset in first.upsets]
    print(f"  {kinds.total()} upsets: {', '.join(f'{count} {name}' for name, count in kinds.most_common())}")
    print(f"  every cluster alerted again within {max(delays, default=0):.0f} s")
    for evidence in found:
        reported = {(record["rule"], record["subject"]["name"]) for record in evidence.violations}
        unreported = sum((fault.rule, fault.name) not in reported and not fault.undone for fault in evidence.faults)
        print(
            f"  {evidence.cluster}: {len(evidence.writes)} changes, {len(evidence.unlogged)} not in the log; "
            f"{len(evidence.faults)} faults, {unreported} not reported; {len(evidence.violations)} records; "
            f"{len(evidence.notices)} notices"
        )
    print(f"  the roles lost the log {first.logged.count('the log failed')} times")
    print("  MiB:", ", ".join(f"{role} {start:.0f} to {most:.0f}" for role, (start, most) in first.memory.items()))
    print(*(f"  {breach}" for breach in breaches or ["every guarantee held"]), sep="\n", flush=True)
    failed |= bool(breaches)
    if not breaches:
        shutil.rmtree(folder)
sys.exit(failed)
