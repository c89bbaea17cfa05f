"""Derives the functions that copy an object between its working and its stored type.

`msgspec.convert` would do, but pods are many, and it takes several times as long as a call with every field spelt out.
"""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct


def copier(into: type[Struct], translations: Mapping[str, Callable[[Any], Any]]) -> Callable[[Any], Any]:
    """Returns a function that makes an `into` from any object with the same fields. None is never translated."""
    arguments = []
    for name in into.__struct_fields__:
        value = f"obj.{name}"
        if name in translations:
            value = f"None if {value} is None else {name}({value})"
        arguments.append(f"{name}={value}")
    made: Callable[[Any], Any] = eval(f"lambda obj: into({', '.join(arguments)})", {"into": into, **translations})
    return made
