"""Times are whole milliseconds since the epoch inside, and RFC 3339 in UTC wherever people read them."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
# Kinds are watched separately, so an effect can arrive this long before its cause.
SETTLE = 2 * SECOND
# How long a cluster is given to mend itself.
GRACE = 60 * SECOND
# By then a node has started or come back, and no autoscaler is coming.
STUCK = 15 * MINUTE
# A cloud's audit events come minutes late. Beyond this they name nobody.
PATIENCE = 30 * MINUTE
# Where a source does not say how far it is complete, its watch is taken to have lagged by this much at most.
LONGEST_LAG = MINUTE
# For this long after a sink has refused a record for good, its cluster does not count as delivered.
REFUSAL_COUNTS = HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


@lru_cache(maxsize=64)
def _second(second: int) -> str:
    return (_EPOCH + timedelta(seconds=second)).isoformat()[:19]


def iso(time: int) -> str:
    """Formats a time in UTC at a fixed width, so that these strings sort as their times do."""
    return f"{_second(time // 1000)}.{time % 1000:03}Z"


def millis(moment: datetime | str) -> int:
    """Converts to epoch milliseconds. A moment without a zone is in UTC, as every time in Kubernetes is."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // _MILLISECOND


def parse_span(text: str) -> int | None:
    """A length of time, such as 90m. Returns None for any other text."""
    found = re.fullmatch(r"([0-9]{1,4})([smhd])", text)
    return int(found[1]) * {"s": SECOND, "m": MINUTE, "h": HOUR, "d": 24 * HOUR}[found[2]] if found else None


def parse_moment(text: str, now: int) -> int:
    """A time or an age, as a user gives it."""
    if (age := parse_span(text)) is not None:
        return max(now - age, 1)
    try:
        return min(max(millis(text.upper()), 1), 2**47 - 1)
    except ValueError:
        raise ValueError(
            f"{text[:50]!r} is no time. Write 2027-03-01T10:00:00Z (UTC unless it has an offset), or an age such as "
            "90m, 6h or 2d."
        ) from None


def duration(span: int) -> str:
    if span < SECOND:
        return f"{span} ms"
    if span < 2 * MINUTE:
        return f"{span / SECOND:.1f} s"
    if span < 120 * MINUTE:
        return f"{span // MINUTE} min {span % MINUTE // SECOND} s"
    return f"{span // (60 * MINUTE)} h {span // MINUTE % 60} min"
