"""A migration: the facts of a record from an earlier release, which stored only the sentences about them.

This is the only code that reads a sentence. Its patterns are the wording of those releases, and must never change.
"""

import re

Facts = tuple[str, str, str | None, str | None]  # what, key, old and new, as in a `Difference`

_FIELD = "(?P<key>nodeSelector|node affinity|tolerations|hostNetwork|priorityClassName|nodeName)"
_CLAUSES = [
    (what, re.compile(pattern))
    for what, pattern in (
        ("label", r"label (?P<key>[^= ]+)(?:=(?P<new>\S*) set on| removed from) .+"),
        ("template", rf"(?:template of \S+ \S+ changed: )?{_FIELD} (?:set to (?P<new>.+)|removed)"),
        ("selector", r'node selector of namespace \S+ (?:set to "(?P<new>.*)"|removed)'),
        ("defaultNodeSelector", r'defaultNodeSelector (?:set to "(?P<new>.*)"|removed)'),
        ("mastersSchedulable", r"mastersSchedulable set to (?P<new>\w+)"),
        ("kubelet", r"kubelet of \S+ changed to (?P<new>.*)"),
        ("created", r"\S+ \S+ created(?: with nodeName (?P<new>.+))?"),
        ("appeared", r"\S+ \S+ appeared while pods were not watched"),
        ("deleted", r"\S+ \S+ deleted"),
        ("marked-for-deletion", r"\S+ \S+ marked for deletion"),
        ("bound", r"\S+ \S+ bound to (?P<new>.+)"),
        ("ended", r"\S+ \S+ ended"),
        ("returned", r"Node \S+ came back (?:without the label (?P<old>.+)|with the label (?P<new>.+))"),
    )
]
_TAINT = re.compile(r"taint (?P<key>[^=: ]+)(?:=(?P<value>\S*))?:(?P<effect>\w+) (?P<verb>added to|removed from) .+")
_FLAGS = {
    " cordoned": ("cordon", "true"),
    " uncordoned": ("cordon", "false"),
    " became Ready": ("ready", "true"),
    " stopped being Ready": ("ready", "false"),
}
_START_UP = re.compile(r"has had the start-up taint (.+?) for more than")
_CASES = {
    "daemonset-blocked-by-taint": {"It still has a pod there": "pod-still-there"},
    "daemonset-runs-nowhere": {"It was seen to lose its last node.": "lost-its-last-node"},
    "node-stuck-tainted": {"has been cordoned": "cordon", "has had the start-up taint": "start-up"},
    "cluster-unwatched": {"No detector has judged": "detector", "watcher": "watcher"},
}


def _facts_in(clause: str) -> Facts:
    if taint := _TAINT.fullmatch(clause):
        key = f"{taint['key']}:{taint['effect']}"
        value = taint["value"] or ""
        return ("taint", key, None, value) if taint["verb"] == "added to" else ("taint", key, value, None)
    for what, pattern in _CLAUSES:
        if found := pattern.fullmatch(clause):
            parts = found.groupdict()
            return what, parts.get("key") or "", parts.get("old"), parts.get("new")
    for ending, (what, value) in _FLAGS.items():
        if clause.endswith(ending):
            return what, "", None, value
    return "change", clause, None, None


def differences_in(summary: str) -> list[Facts]:
    return [_facts_in(clause) for clause in summary.split("; ")]


def case_in(rule: str, message: str) -> tuple[str, tuple[str, ...]]:
    """The `case` and the `group` of a finding, as far as its rule needs them to keep it open."""
    case = next((case for words, case in _CASES.get(rule, {}).items() if words in message), "")
    taints = _START_UP.search(message) if case == "start-up" else None
    return case, tuple(taints[1].split(", ")) if taints else ()


def steps_in(remedy: str) -> list[tuple[tuple[str, ...], str]]:
    """Returns the commands and the note of each line of a remedy that a checkpoint before version 3 has."""
    lines = remedy.splitlines()
    return [((), line) if line.startswith("#") else (tuple(line.split(" 2>/dev/null || ")), "") for line in lines]
