"""Pieces of CEL. A user's text enters only through `text`, and so stays text."""

import json
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from streamer.model.objects import Requirement, Taint

TRUE = "true"
FALSE = "false"
_TOKEN = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)
_ASCII = [chr(code) for code in range(128)]
_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}


class Inexact(ValueError):
    """CEL cannot say this exactly. The text says why."""


def text(value: str | Iterable[str]) -> str:
    """A literal of one string, or of a list. JSON's escapes are CEL's too."""
    return json.dumps(value if isinstance(value, str) else list(value), ensure_ascii=False)


def _joined(parts: Iterable[str], sign: str, neutral: str, decisive: str) -> str:
    kept = [part for part in dict.fromkeys(parts) if part != neutral]
    if decisive in kept:
        return decisive
    if len(kept) < 2:
        return kept[0] if kept else neutral
    return "(" + f" {sign} ".join(kept) + ")"


def all_of(parts: Iterable[str]) -> str:
    return _joined(parts, "&&", TRUE, FALSE)


def any_of(parts: Iterable[str]) -> str:
    return _joined(parts, "||", FALSE, TRUE)


def negated(part: str) -> str:
    return {TRUE: FALSE, FALSE: TRUE}.get(part, f"!({part})")


def _regex_of(token: str) -> str:
    """Translates one wildcard, one set in brackets or one plain character of a pattern."""
    if token in ("*", "?"):
        return ".*" if token == "*" else "."
    if len(token) == 1:
        return f"\\{token}" if token in r"\.+()|[]{}^$" else token
    if not token.isascii():
        raise Inexact(f"the set {token} has a character beyond ASCII")
    excludes = token.startswith("[!")
    listed = "".join(f"\\x{ord(char):02x}" for char in _ASCII if fnmatchcase(char, token) != excludes)
    if not listed:
        raise Inexact(f"the set {token} is empty")
    return f"[^{listed}]" if excludes else f"[{listed}]"


def like(subject: str, pattern: str) -> str:
    """Tests a string against a pattern with `*`, `?` and `[…]`, as the rules do."""
    if pattern == "*":
        return TRUE
    if not any(sign in pattern for sign in "*?["):
        return f"{subject} == {text(pattern)}"
    return f"{subject}.matches({text('(?s)^' + ''.join(map(_regex_of, _TOKEN.findall(pattern))) + '$')})"


def any_like(subjects: str, patterns: Iterable[str]) -> str:
    """Tests whether some string of a list matches some pattern."""
    test = any_of(like("each", pattern) for pattern in patterns)
    return test if test in (TRUE, FALSE) else f"{subjects}.exists(each, {test})"


def opposite(wish: Requirement) -> Requirement:
    if wish.operator not in _OPPOSITE:
        raise Inexact(f"it compares {wish.key} as a number; list the values with `in` instead")
    return Requirement(wish.key, _OPPOSITE[wish.operator], wish.values)


def satisfies(labels: str, wish: Requirement) -> str:
    """Tests a map of labels against one requirement."""
    key = text(wish.key)
    if wish.operator == "In":
        return f"({key} in {labels} && {labels}[{key}] in {text(wish.values)})"
    if wish.operator == "Exists":
        return f"{key} in {labels}"
    return negated(satisfies(labels, opposite(wish)))


def selects(labels: str, selector: Iterable[Requirement]) -> str:
    return all_of(satisfies(labels, wish) for wish in selector)


def selector_ensures(node_selector: str, wish: Requirement) -> str:
    """Tests whether every node that a pod's nodeSelector accepts meets the requirement."""
    present = f"{text(wish.key)} in {node_selector}"
    if wish.operator == "DoesNotExist":
        return FALSE
    return (
        all_of([present, satisfies(node_selector, wish)])
        if wish.operator == "NotIn"
        else satisfies(node_selector, wish)
    )


def term_ensures(term: str, wish: Requirement) -> str:
    """Tests whether every node that one term of a node affinity accepts meets the requirement."""
    values = text(wish.values)
    expressions = f"{term}.?matchExpressions.orValue([])"
    # The expressions about one key count together: `In (a, b)` beside `NotIn (a)` leaves only b.
    refuses = 'o.operator == "DoesNotExist" || (o.operator == "In" && !(v in o.values))'
    refuses += ' || (o.operator == "NotIn" && v in o.values)'
    ruled_out = f"{expressions}.exists(o, o.key == {text(wish.key)} && ({refuses}))"
    if wish.operator == "NotIn":
        return f"{values}.all(v, {ruled_out})"
    if wish.operator == "In":
        test = f'(e.operator == "In" && e.values.all(v, v in {values} || {ruled_out}))'
    elif wish.operator == "Exists":
        test = 'e.operator in ["In", "Exists", "Gt", "Lt"]'
    else:
        test = 'e.operator == "DoesNotExist"'
    return f"{expressions}.exists(e, e.key == {text(wish.key)} && {test})"


def carries(taints: str, guard: Taint) -> str:
    """Tests a node's taints for a guard. One without a value takes any."""
    value = f't.?value.orValue("") == {text(guard.value)}' if guard.value else TRUE
    return f"{taints}.exists(t, {all_of([f't.key == {text(guard.key)}', f't.effect == {text(guard.effect)}', value])})"


def tolerates(tolerations: str, guard: Taint) -> str:
    """Tests whether a pod could get past a guard. One without a value may have any on its nodes."""
    value = TRUE
    if guard.value:
        # A toleration that compares numbers counts, whatever its bound.
        operators = text(["Exists", "Gt", "Lt"] if guard.value.isdecimal() else ["Exists"])
        value = any_of([f't.?operator.orValue("") in {operators}', f't.?value.orValue("") == {text(guard.value)}'])
    key = f't.?key.orValue("") in {text(["", guard.key])}'
    effect = f't.?effect.orValue("") in {text(["", guard.effect])}'
    return f"{tolerations}.exists(t, {all_of([key, effect, value])})"
