"""What can be wrong with a configuration that has the right shape. Each mistake comes with the path of its key."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import filter as matching
from typing import Any

from msgspec import UNSET

from streamer.config.sections import Config
from streamer.model.labels import parse_selector
from streamer.model.settings import HOUSE, Accepted, HouseRule, PodMatch, PoolSettings
from streamer.model.silences import Silence
from streamer.model.times import millis
from streamer.rules.api import Reporter, Rules
from streamer.rules.registry import reported_by
from streamer.scheduling.taints import HARD, parse_taint

Path = tuple[str | int, ...]
Mistakes = Iterator[tuple[Path, str]]
_RESOURCE = re.compile(r"!?[A-Za-z0-9][A-Za-z0-9./_-]*")


def did_you_mean(word: str, known: list[str]) -> str:
    close = get_close_matches(word, known, 1)
    return f" (did you mean {close[0]}?)" if close else ""


def _under(path: Path, found: Mistakes) -> Mistakes:
    return (((*path, *inner), text) for inner, text in found)


def _each(key: str, entries: Any, check: Any) -> Mistakes:
    for index, entry in enumerate(entries or ()):
        yield from _under((key, index), check(entry))


def _selector(key: str, text: str | None) -> Mistakes:
    if text is not None and parse_selector(text) is None:
        yield (key,), f"{text!r} is no label selector: write it as for `kubectl get -l`, such as zone=pci"


def settable_rules() -> Rules:
    """The rules that can be switched off, and excepted."""
    return reported_by(Reporter.ENGINE, Reporter.WHATIF)


def _routed_rules() -> Rules:
    """The rules that reach sinks, and so can be routed and silenced."""
    return reported_by(Reporter.ENGINE, Reporter.STREAMER)


def _rule_pattern(key: Path, pattern: str, known: list[str]) -> Mistakes:
    if not matching(known, pattern):
        yield key, f"no rule matches {pattern}{did_you_mean(pattern, known)}"


def _workload(pattern: str | None) -> Mistakes:
    if pattern is not None and "/" not in pattern and not pattern.startswith("*"):
        yield ("workload",), f"write it as Kind/name, such as Deployment/{pattern}"
    elif pattern is not None and pattern[:1].islower():
        yield ("workload",), "a kind is written as Kubernetes does, such as Deployment or StatefulSet"


def _traits(entry: PodMatch | Accepted) -> Mistakes:
    yield from _selector("pod_labels", entry.pod_labels)
    if entry.requests is not None and not _RESOURCE.fullmatch(entry.requests):
        yield ("requests",), f'{entry.requests!r} is no resource: write one name, such as nvidia.com/gpu or "!cpu"'


def _pod_match(entry: PodMatch) -> Mistakes:
    if entry == PodMatch():
        yield (), "give namespace, namespace_labels, workload, pod_labels or requests"
    yield from _selector("namespace_labels", entry.namespace_labels)
    yield from _workload(entry.workload)
    yield from _traits(entry)


def _house_rule(rule: HouseRule) -> Mistakes:
    if sum(map(bool, (rule.never_on, rule.only_on, rule.never_beside))) != 1:
        yield (), "give exactly one of never_on, only_on and never_beside"
    for key in ("never_on", "only_on"):
        if (selector := getattr(rule, key)) is not None and not selector.strip():
            yield (key,), "an empty selector would take every node"
        yield from _selector(key, selector)
    yield from _each("pods", rule.pods, _pod_match)
    yield from _each("never_beside", rule.never_beside, _pod_match)


def _guard(text: str) -> Mistakes:
    if ":" not in text:
        yield (), f"the taint {text} has no effect: write {text}:NoSchedule"
    elif (taint := parse_taint(text)) is None:
        yield (), f"{text!r} is no taint: write KEY[=VALUE]:NoSchedule or KEY[=VALUE]:NoExecute"
    elif taint.effect not in HARD:
        yield (), f"{taint.effect} keeps no pod out, so it is no guard"


def _pool(pool: PoolSettings) -> Mistakes:
    if not pool.nodes.strip():
        yield ("nodes",), "an empty selector would take every node"
    yield from _selector("nodes", pool.nodes)
    yield from _each("taints", pool.taints, _guard)
    yield from _each("allow", pool.allow, _pod_match)
    yield from _each("allow_daemonsets", pool.allow_daemonsets, _pod_match)
    yield from _each("confine", pool.confine, _pod_match)


def _exception(entry: Accepted, settable: list[str]) -> Mistakes:
    if str(entry) == "{}":
        yield (), "it would accept everything: give rule, namespace, name, workload, node, pod_labels or requests"
    yield from _rule_pattern(("rule",), entry.rule, settable)
    yield from _traits(entry)
    yield from _workload(entry.workload)
    try:
        millis(entry.until or "2000-01-01")
    except ValueError:
        yield ("until",), f"write it as 2027-06-01 or 2027-06-01T12:00:00Z, not {entry.until!r}"


def _twice(key: str, entries: Any, why: str) -> Mistakes:
    seen = set()
    for index, entry in enumerate(entries or ()):
        if entry.name in seen:
            yield (key, index, "name"), f"two {key} are named {entry.name}{why}"
        seen.add(entry.name)


def _judging(settings: Any, settable: list[str]) -> Mistakes:
    for name in settings.rules or ():
        if name not in settable:
            yield ("rules", name), f"there is no rule {name}{did_you_mean(name, settable)}"
    yield from _lists(settings, settable)


def _additions(config: Config, own: Any, settable: list[str]) -> Mistakes:
    yield from _lists(own.add, settable)
    for key, what in (("pools", "pool"), ("house_rules", "house rule")):
        there = {entry.name for entry in getattr(config if getattr(own, key) is UNSET else own, key)}
        for index, entry in enumerate(getattr(own.add, key)):
            if entry.name in there:
                yield (key, index, "name"), f"there is a {what} named {entry.name} already, and `add` only appends"


def _lists(settings: Any, settable: list[str]) -> Mistakes:
    yield from _twice("house_rules", settings.house_rules, "")
    yield from _each("house_rules", settings.house_rules, _house_rule)
    yield from _twice("pools", settings.pools, "")
    yield from _each("pools", settings.pools, _pool)
    yield from _each("required_daemonsets", settings.required_daemonsets, lambda entry: _selector("nodes", entry.nodes))
    yield from _each("exceptions", settings.exceptions, lambda entry: _exception(entry, settable))
    for index, selector in enumerate(settings.autoscaled or ()):
        yield from ((("autoscaled", index), text) for _, text in _selector("", selector))


def silence_mistakes(silence: Silence) -> Mistakes:
    """Checks the rule of a silence for the log. Any house rule passes, as its author may lack the configuration."""
    if not silence.rule.startswith(HOUSE):
        yield from _rule_pattern(("rule",), silence.rule, list(_routed_rules()))


def mistakes(config: Config) -> Mistakes:
    own_rules = [rule.rule for rule in config.all_house_rules()]
    settable = [*settable_rules(), *own_rules]
    routed = [*_routed_rules(), *own_rules]
    yield from _judging(config, settable)
    for pattern, own in config.clusters.items():
        yield from _under(("clusters", pattern), _judging(own, settable))
        yield from _under(("clusters", pattern, "add"), _additions(config, own, settable))
    yield from _each("silences", config.silences, lambda silence: _rule_pattern(("rule",), silence.rule, routed))
    for index, sink in enumerate(config.sinks):
        yield from _under(("sinks", index), _each("rules", sink.rules, lambda rule: _rule_pattern((), rule, routed)))
    yield from _twice("sinks", config.sinks, ", and each needs its own cursor")
