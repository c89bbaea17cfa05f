"""The rules. A module in `catalogue/` is one rule: its name is the rule's, and its docstring is its manual page."""

import inspect
import pkgutil
from functools import cache
from importlib import import_module

from streamer.rules import catalogue
from streamer.rules.api import Check, Rule


@cache
def all_rules() -> dict[str, Rule]:
    rules = {}
    for found in sorted(pkgutil.iter_modules(catalogue.__path__), key=lambda found: found.name):
        module = import_module(f"{catalogue.__name__}.{found.name}")
        classes = [cls for _, cls in inspect.getmembers(module, inspect.isclass) if cls.__module__ == module.__name__]
        name = found.name.replace("_", "-")
        checks = tuple(cls() for cls in classes if issubclass(cls, Check))
        rules[name] = Rule(name, inspect.getdoc(module) or "", checks)
    return rules
