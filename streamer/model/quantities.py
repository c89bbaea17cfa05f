"""Amounts of a resource, as Kubernetes spells them. Inside, cpu is in thousandths and all else in whole units."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

Amounts = tuple[tuple[str, int], ...]  # by the name of the resource, in order

_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}))(?:[eE]([+-]?[0-9]{1,2})|([A-Za-z]{0,2}))"
)
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
_FRACTIONS = {letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)}
_UNITS: dict[str, int | Fraction] = {"": 1, **_BINARY, **_DECIMAL, **_FRACTIONS}
_LARGEST = 2**63 - 1


@lru_cache(maxsize=4096)
def parse_amount(resource: str, text: str) -> int:
    """Rounds up, as the scheduler does. Raises ValueError for a text that is no quantity."""
    found = _QUANTITY.fullmatch(text.strip())
    if found is None or (found[3] or "") not in _UNITS:
        raise ValueError(f"{text[:40]!r} is no amount of {resource[:100]}; write one such as 500m, 2 or 4Gi")
    value = Fraction(found[1]) * Fraction(10) ** int(found[2] or 0) * _UNITS[found[3] or ""]
    return max(min(math.ceil(value * 1000 if resource == "cpu" else value), _LARGEST), 0)


def format_amount(resource: str, amount: int) -> str:
    """Spells an amount as a manifest would. Bytes that are no round number are rounded down to Mi."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if "/" in resource or resource == "pods" or not amount:
        return str(amount)
    for suffix, unit in (*reversed(_BINARY.items()), *reversed(_DECIMAL.items())):
        if amount % unit == 0 and amount // unit < 100_000:
            return f"{amount // unit}{suffix}"
    return f"{amount // 2**20}Mi" if amount >= 2**20 else str(amount)


def format_amounts(amounts: Amounts) -> str:
    return ", ".join(f"{resource} {format_amount(resource, amount)}" for resource, amount in amounts)


def added(one: Amounts, other: Amounts) -> Amounts:
    total = dict(one)
    for resource, amount in other:
        total[resource] = min(total.get(resource, 0) + amount, _LARGEST)
    return tuple(sorted(total.items()))


def larger_of_each(*several: Amounts) -> Amounts:
    # Of the amounts of one resource, the largest sorts last and so is the one that is kept.
    return tuple(dict(sorted(pair for amounts in several for pair in amounts)).items())


def share_of(text: str, whole: int, round_up: bool) -> int:
    """The number that `2` or `25%` stands for."""
    if not text.endswith("%"):
        return int(text)
    hundredths = int(text[:-1]) * whole
    return (hundredths + 99) // 100 if round_up else hundredths // 100


def whole_pod(containers: Iterable[tuple[Amounts, bool]]) -> Amounts:
    """Adds up the amounts of containers, each given with whether it ends before the others start."""
    running: Amounts = ()
    while_starting: Amounts = ()
    for amounts, init in containers:
        if init:
            while_starting = larger_of_each(while_starting, added(running, amounts))
        else:
            running = added(running, amounts)
    return tuple(pair for pair in larger_of_each(running, while_starting) if pair[1])
