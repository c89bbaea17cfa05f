"""Wording helpers, and the one place that makes text from a cluster safe to show."""

import re
from collections.abc import Iterable, Sequence

# Control characters drive terminals and forge log lines; bidirectional marks reorder what a reader sees.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """Makes text safe to show, as one line with no control characters."""
    return _UNSAFE.sub(" ", text)


def clean_lines(text: str) -> str:
    return "\n".join(map(clean, text.split("\n")))


def no_workflow_command(line: str) -> str:
    """Breaks up what GitHub's runner would obey in any output: `::` at the start of a line, and `##[` anywhere."""
    if line.lstrip().startswith("::"):
        line = line.replace("::", ": :", 1)
    return line.replace("##[", "# #[")


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def count(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("ss") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names in order, and how many were left out."""
    ordered = sorted(names)
    rest = f" and {len(ordered) - limit:,} more" if len(ordered) > limit else ""
    return ", ".join(ordered[:limit]) + rest


def first(lines: Sequence[str], limit: int | None, rest: str = "more") -> list[str]:
    """The first few lines and, if any were left out, one that counts them. A limit of None keeps all."""
    if limit is None or len(lines) <= limit:
        return list(lines)
    return [*lines[:limit], f"… and {len(lines) - limit:,} {rest}"]


def name_from(text: str | None, limit: int = 100) -> str:
    """Makes a name for a cluster or a pool out of a kubeconfig context or a label."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text or "")[-limit:].strip("-") or "default"
