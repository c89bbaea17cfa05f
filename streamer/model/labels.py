"""The syntax of labels and selectors, and how one requirement matches."""

import re
from collections.abc import Mapping
from functools import lru_cache

from streamer.model.objects import Requirement, Selector

NAMESPACE_NAME = "kubernetes.io/metadata.name"
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_INTEGER = re.compile(r"[-+]?[0-9]{1,64}")
_WORD = r"[^\s!=<>(),]"
_CLAUSE = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD}++)|(?P<key>{_WORD}++)"
    rf"(?:\s*+(?P<sign>==|!=|=|<|>)\s*+(?P<value>{_WORD}*+)|\s++(?P<set>in|notin)\s*+\((?P<values>[^()]*+)\))?)"
    r"\s*+(?:,(?!\s*+\Z)|\Z)"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}
_SET_BY_THE_PLATFORM = re.compile(
    r"(?:[^/]+\.)?(?:kubernetes\.io|k8s\.io|amazonaws\.com|google\.com|gke\.io|azure\.com|karpenter\.sh|nvidia\.com)/.*"
    r"|(?:topology|karpenter|node)\.[^/]+/.*|(?:.*[/.])?(?:zone|region|hostname|arch|os|instance-type)"
)


def states_a_fact(key: str) -> bool:
    """Whether a node's label tells what or where the node is, such as its name, zone, role or processor."""
    return _SET_BY_THE_PLATFORM.fullmatch(key) is not None


def valid_key(key: str) -> bool:
    return len(key) <= 317 and _KEY.fullmatch(key) is not None


def valid_value(value: str) -> bool:
    return _VALUE.fullmatch(value) is not None


def int64(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


@lru_cache(maxsize=16384)
def well_formed(requirement: Requirement) -> bool:
    values = requirement.values
    if not valid_key(requirement.key) or not all(map(valid_value, values)):
        return False
    match requirement.operator:
        case "In" | "NotIn":
            return bool(values)
        case "Exists" | "DoesNotExist":
            return not values
        case "Gt" | "Lt":
            return len(values) == 1 and int64(values[0]) is not None
    return False


def satisfies(labels: Mapping[str, str], requirement: Requirement) -> bool:
    """Whether the labels meet the requirement. A malformed one matches nothing."""
    if not well_formed(requirement):
        return False
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    number = int64(value or "")
    bound = int(requirement.values[0])
    return number is not None and (number > bound if requirement.operator == "Gt" else number < bound)


def selects(selector: tuple[Requirement, ...], labels: Mapping[str, str]) -> bool:
    for requirement in selector:  # noqa: SIM110 (a generator would double the cost, for every pod)
        if not satisfies(labels, requirement):
            return False
    return True


@lru_cache(maxsize=1024)
def parse_pairs(text: str) -> Selector | None:
    """Parses admission's `key=value,…` syntax. Returns None if admission would refuse the text."""
    pairs = {}
    for part in text.split(",") if text.strip() else ():
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not valid_key(key) or not valid_value(value):
            return None
        pairs[key] = value
    return tuple(sorted(pairs.items()))


@lru_cache(maxsize=1024)
def parse_selector(text: str) -> tuple[Requirement, ...] | None:
    """The whole label-selector grammar, as in `kubectl get -l`. None when it does not parse."""
    requirements = []
    position = 0
    text = text.strip()
    while position < len(text):
        clause = _CLAUSE.match(text, position)
        if clause is None:
            return None
        position = clause.end()
        if clause["absent"]:
            requirements.append(Requirement(clause["absent"], "DoesNotExist"))
        elif clause["sign"]:
            requirements.append(Requirement(clause["key"], _OPERATORS[clause["sign"]], (clause["value"],)))
        elif clause["set"]:
            values = tuple(value.strip() for value in clause["values"].split(","))
            requirements.append(Requirement(clause["key"], _OPERATORS[clause["set"]], values))
        else:
            requirements.append(Requirement(clause["key"], "Exists"))
    return tuple(requirements) if all(map(well_formed, requirements)) else None


def format_pairs(selector: Selector) -> str:
    return ",".join(f"{key}={value}" for key, value in selector)


def namespace_selected(selector: str, namespace: str | None, labels: tuple[str, ...]) -> bool:
    """Whether the selector matches a namespace, whose `labels` are `key=value`. None is never selected."""
    given = dict(pair.partition("=")[::2] for pair in labels) | {NAMESPACE_NAME: namespace or ""}
    return namespace is not None and selects(parse_selector(selector) or (), given)
