"""A remedy is a list of steps. It becomes text, with one step on each line, only when a violation is recorded."""

import shlex

from msgspec import Struct


class Step(Struct, frozen=True):
    """One thing to do: either a command, or a note."""

    commands: tuple[str, ...] = ()  # quoted for a shell; a later one is run only if the one before it fails
    note: str = ""  # shown as it is, so it has its own `#`


Remedy = tuple[Step, ...]


def script(remedy: Remedy, context: str = "") -> str:
    """Writes the steps for a shell. With `--context`, a fix pasted at night lands on the cluster that it is for."""
    flag = f" --context={context}" if context and shlex.quote(context) == context else ""
    lines = (step.note or " 2>/dev/null || ".join(command + flag for command in step.commands) for step in remedy)
    return "\n".join(lines)
