"""The machine's time, for the edges. The core has only that of the records."""

import time


def wall_clock() -> int:
    return int(time.time() * 1000)
