"""Derives the functions that copy an object between its working and its stored type.

`msgspec.convert` would do, but pods are many, and it takes several times as long as a call with every field spelt out.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct


def copier(into: type[Struct], translations: Mapping[str, Sequence[Callable[[Any], Any]]]) -> Callable[[Any], Any]:
    """Returns a function that makes an `into` from any object with the same fields.

    A field's value goes through each of its translations in turn, unless it is None.
    """
    arguments = []
    names: dict[str, Any] = {"into": into}
    for field in into.__struct_fields__:
        value = f"obj.{field}"
        for step, translate in enumerate(translations.get(field, ())):
            names[f"{field}_{step}"] = translate
            value = f"{field}_{step}({value})"
        if field in translations:
            value = f"None if obj.{field} is None else {value}"
        arguments.append(f"{field}={value}")
    made: Callable[[Any], Any] = eval(f"lambda obj: into({', '.join(arguments)})", names)
    return made
