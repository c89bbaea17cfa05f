"""The rules. A module in `catalogue/` is one rule: its name is the rule's, and its docstring is its manual page."""

import inspect
import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType

from streamer.rules import catalogue
from streamer.rules.api import Check, Rule, Rules


def rule_of(module: ModuleType) -> Rule:
    name = module.__name__.rpartition(".")[2].replace("_", "-")
    classes = [cls for _, cls in inspect.getmembers(module, inspect.isclass) if cls.__module__ == module.__name__]
    return Rule(name, inspect.getdoc(module) or "", tuple(cls(name) for cls in classes if issubclass(cls, Check)))


@cache
def all_rules() -> Rules:
    names = sorted(found.name for found in pkgutil.iter_modules(catalogue.__path__))
    return {rule.name: rule for rule in (rule_of(import_module(f"{catalogue.__name__}.{name}")) for name in names)}
