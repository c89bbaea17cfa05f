"""`streamer`, with the detector's commit split in two, and one crash in between: ORDER MARKER-FILE ARGUMENTS…"""

import os
import sys
from pathlib import Path

from streamer.cli import main
from streamer.runtime.detect import Detector

order, died = sys.argv.pop(1), Path(sys.argv.pop(1))


async def commit_in_two(self, records, position, commit=Detector._commit):
    halves = [(records, None), ([], position)]
    first, second = halves if order == "records-first" else reversed(halves)
    await commit(self, *first)
    if any(getattr(record, "state", None) == "resolved" for record in records) and not died.exists():
        died.touch()
        os._exit(9)
    await commit(self, *second)


Detector._commit = commit_in_two
main()
