"""One line of what `doctor` says."""

from typing import Literal

from msgspec import Struct


class Diagnosis(Struct):
    check: str
    result: Literal["ok", "note", "found", "failed"]  # `found` is a fault of a running installation
    detail: str
