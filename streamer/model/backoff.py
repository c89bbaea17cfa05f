"""How long to wait before trying again."""

from collections.abc import Callable


class Backoff:
    """Doubles up to a ceiling. `jitter` gives a number in [0, 1), so that clients do not return in step."""

    def __init__(self, first: float, ceiling: float, jitter: Callable[[], float]) -> None:
        self._first = first
        self._ceiling = ceiling
        self._jitter = jitter
        self.failures = 0

    def next(self, at_least: float = 0) -> float:
        span: float = min(self._first * 2 ** min(self.failures, 30), self._ceiling)
        self.failures += 1
        return max(span * (1 + self._jitter()) / 2, at_least)

    def reset(self) -> None:
        self.failures = 0
