"""The one list of every rule that Streamer can report."""

import inspect
import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from types import ModuleType

from streamer.model.violations import CUT_SHORT, DROPPED, NOT_APPLIED, RECORDS_LOST, SET_ASIDE, UNWATCHED
from streamer.rules import catalogue
from streamer.rules.api import Check, Reporter, Rule, Rules

_ABOUT_STREAMER = [
    Rule(
        UNWATCHED,
        """No watcher sees all of the cluster, or no detector judges what it sees.

`deliver` raises this when, for `unwatched_seconds`, the watcher has been dead or unable to read some kind, or a record
that it wrote has gone unjudged, or the log has taken no writes. Rules are silent meanwhile. Only a silence that
names this rule mutes it, and it cannot be switched off.

Severity: critical.

Remedy: run `streamer doctor` with the watcher's flags, and read the log of the role that the message names.""",
        reporter=Reporter.STREAMER,
    ),
    Rule(
        RECORDS_LOST,
        """A sink will never get some records.

They left the log before the sink took them, as when it was away for longer than retention. `deliver` raises this, and
resolves it at once. Only a silence that names this rule mutes it, and it cannot be switched off.

Severity: critical for chat or a pager; warning for a SIEM.

Remedy: `streamer replay` shows what happened, as far as the log still has the events. Mend the sink sooner, or raise
`log.retention_days`.""",
        reporter=Reporter.STREAMER,
    ),
    Rule(
        CUT_SHORT,
        """The log has dropped history that is younger than `log.retention_days`.

A SQLite log keeps within its volume, and within `log.max_size`, by dropping its oldest records. Watching and alerting
go on. This stays open while the log is that full. Only a silence that names this rule mutes it, and it cannot be
switched off.

Severity: warning.

Remedy: give the log more room, or lower `log.retention_days` to what fits.""",
        reporter=Reporter.STREAMER,
    ),
    Rule(
        DROPPED,
        """A new policy no longer protects something that the last one did.

It has lost a pool or a required DaemonSet, or has switched off a rule that had violations open. Those resolve although
nobody mended them, and this names them. It resolves at once. Only a silence that names this rule mutes it, and it
cannot be switched off.

Severity: critical if a critical violation was open there; otherwise warning.

Remedy: if the change was not meant, put the old policy back.""",
        reporter=Reporter.STREAMER,
    ),
    Rule(
        NOT_APPLIED,
        """The configuration has changed, and the change is not in force.

The file, or one that it refers to, is broken or empty, and the last good configuration stays in force; or a key has
changed that takes a restart. Only a silence that names this rule mutes it, and it cannot be switched off.

Severity: warning.

Remedy: mend the file, or restart, as the message says. A restart with a broken file fails.""",
        reporter=Reporter.STREAMER,
    ),
    Rule(
        SET_ASIDE,
        """A rule has failed, and is no longer asked.

This is a bug in Streamer. The other rules go on, and the open violations of the failed one stay open. Each start of the
detector tries the rule again, and this resolves once it has run for two minutes. Only a silence that names this rule
mutes it, and it cannot be switched off.

Severity: warning.

Remedy: report the traceback from the detector's log, and upgrade to a release that mends it.""",
        reporter=Reporter.STREAMER,
    ),
]


class Collision(ValueError):
    """Two rules share a name, or two checks of one rule could report the same violation."""


def rule_of(module: ModuleType) -> Rule:
    """Makes a rule of a module: its `Check` classes, and its `forecast` and `EXPLAINS` if it has them."""
    name = module.__name__.rpartition(".")[2].replace("_", "-")
    classes = [cls for _, cls in inspect.getmembers(module, inspect.isclass) if cls.__module__ == module.__name__]
    checks = tuple(cls(name) for cls in classes if issubclass(cls, Check))
    return Rule(
        name,
        inspect.getdoc(module) or "",
        checks,
        Reporter.ENGINE if checks else Reporter.WHATIF,
        getattr(module, "forecast", None),
        getattr(module, "EXPLAINS", ()),
    )


def register(rules: Iterable[Rule]) -> Rules:
    """The rules by name. A violation is one rule, subject and node, so no two checks of a rule may share all three."""
    registered: dict[str, Rule] = {}
    for rule in rules:
        if rule.name in registered:
            raise Collision(f"Two rules are named {rule.name}.")
        shapes = [shape for check in rule.checks for shape in check.shapes]
        if twice := [kind for kind, on_node in shapes if shapes.count((kind, on_node)) > 1]:
            raise Collision(f"Two checks of {rule.name} are about the same {twice[0]}. Make them one.")
        registered[rule.name] = rule
    return registered


@cache
def registry() -> Rules:
    """Every rule, also those that only `whatif` reports and those that are about Streamer itself."""
    names = sorted(found.name for found in pkgutil.iter_modules(catalogue.__path__))
    modules = (import_module(f"{catalogue.__name__}.{name}") for name in names)
    return register([*map(rule_of, modules), *_ABOUT_STREAMER])


def reported_by(*reporters: Reporter) -> Rules:
    return {name: rule for name, rule in registry().items() if rule.reporter in reporters}


@cache
def all_rules() -> Rules:
    """The rules that the engine asks."""
    return reported_by(Reporter.ENGINE)
