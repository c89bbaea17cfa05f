"""YAML to plain data, with every scalar but null left as text for a typed decoder to judge.

PyYAML's own constructor guesses types that Kubernetes does not (`on`, `=`, `1:20`), recurses in C without a limit, and
lets a few aliases stand for gigabytes. Building from the parser's events avoids all three.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import yaml

MAX_DEPTH = 100
MAX_ALIASED = 1_000_000  # values that aliases may stand for, in one file
MAX_VALUES = 5_000_000  # held at once; an object has a few thousand
_NULLS = ("", "~", "null", "Null", "NULL")


class Lines:
    """Where each part of a document was written."""

    def __init__(self) -> None:
        self._of: dict[tuple[int, str | int], int] = {}
        self._kept: list[Any] = []  # so that no id is used twice

    def note(self, container: Any, key: str | int, line: int) -> None:
        self._of[id(container), key] = line
        self._kept.append(container)

    def find(self, document: Any, path: Iterable[str | int]) -> int | None:
        """Returns the line of the last step of the path that exists."""
        line = None
        for key in path:
            if (id(document), key) not in self._of:
                break
            line = self._of[id(document), key]
            document = document[key]
        return line


class BadYaml(ValueError):
    pass


@dataclass(slots=True)
class _Open:
    value: Any
    anchor: str | None
    size_before: int
    line: int
    key: str | None = None


def _merge(mapping: dict[str, Any]) -> None:
    merged = mapping.pop("<<")
    for defaults in merged if isinstance(merged, list) else [merged]:
        if not isinstance(defaults, dict):
            raise BadYaml("<< needs a mapping")
        mapping.update(defaults | mapping)


class Node(NamedTuple):
    value: Any
    line: int
    is_item: bool = False


def documents(data: bytes, lines: Lines | None = None) -> Iterator[Any]:
    """Yields the documents, and fills in `lines` as they are read."""
    return (node.value for node in nodes(data, lines))


def nodes(data: bytes | IO[bytes], lines: Lines | None = None, items: str | None = None) -> Iterator[Node]:
    """The documents. The members of a list under the top-level key `items` come one by one, ahead of the rest."""
    parser: Any = yaml.CSafeLoader(data)
    stack: list[_Open] = []
    anchors: dict[str, tuple[Any, int]] = {}
    size = aliased = yielded = 0
    event: Any = None
    try:
        while (event := parser.get_event()) is not None:
            value: Any
            kind = type(event)
            size = size + 1
            if kind is yaml.ScalarEvent:
                value = None if event.implicit[0] and event.value in _NULLS else event.value
                if event.anchor:
                    anchors[event.anchor] = value, 1 + len(event.value) // 64
                size += len(event.value) // 64
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if len(stack) >= MAX_DEPTH:
                    raise BadYaml(f"nested deeper than the limit of {MAX_DEPTH} levels")
                stack.append(
                    _Open({} if kind is yaml.MappingStartEvent else [], event.anchor, size, event.start_mark.line + 1)
                )
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                closed = stack.pop()
                value = closed.value
                if kind is yaml.MappingEndEvent and "<<" in value:
                    _merge(value)
                if closed.anchor:
                    anchors[closed.anchor] = value, size - closed.size_before
            elif kind is yaml.AliasEvent:
                if event.anchor not in anchors:
                    raise BadYaml(f"the alias *{event.anchor} is not defined")
                value, weight = anchors[event.anchor]
                size = size + weight
                aliased = aliased + weight
                if aliased > MAX_ALIASED:
                    raise BadYaml(f"aliases stand for more than the limit of {MAX_ALIASED:,} values")
            else:
                continue
            if not stack or type((parent := stack[-1]).value) is list:
                line = closed.line if isinstance(event, yaml.CollectionEndEvent) else event.start_mark.line + 1
                if not stack or (items and len(stack) == 2 and stack[0].key == items):
                    if value is not None:
                        yield Node(value, line, is_item=bool(stack))
                    yielded = size
                    continue
                if lines:
                    lines.note(parent.value, len(parent.value), line)
                parent.value.append(value)
                if size - yielded > MAX_VALUES:
                    raise BadYaml(f"one document or item holds more than the limit of {MAX_VALUES:,} values")
            elif parent.key is not None:
                parent.value[parent.key] = value
                parent.key = None
            elif type(value) is not str:
                raise BadYaml("a key is not text")
            elif value in parent.value:
                raise BadYaml(f"the key {value[:80]!r} is repeated (documents need `---` between them)")
            else:
                parent.key = value
                if lines:
                    lines.note(parent.value, value, event.start_mark.line + 1)
    except BadYaml as error:
        raise BadYaml(f"line {event.start_mark.line + 1}: {error}") from None
    except yaml.MarkedYAMLError as error:
        # Not str(error): it can quote the line, and the line can hold a secret.
        raise BadYaml(f"line {error.problem_mark.line + 1 if error.problem_mark else '?'}: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError):
        raise BadYaml("not text in UTF-8 or UTF-16") from None
