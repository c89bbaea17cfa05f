"""The rules. A module in `catalogue/` is one rule: its name is the rule's, and its docstring is its manual page."""

from streamer.rules.registry import all_rules, registry

__all__ = ["all_rules", "registry"]
