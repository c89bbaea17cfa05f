"""Replaces every word of a cluster's text that means nothing to Streamer, the same word always alike.

`billing-db-0` becomes `x3f9a1c07e2-x77b0d4c591-0`. Since it goes word by word, a pod still belongs to its StatefulSet,
and a selector still matches its label. `known_words.txt` has the words that stay; `make generate` takes them from the
code.
"""

import hmac
import re
import secrets
from functools import lru_cache
from importlib.resources import files
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from streamer.model.events import NOT_INSTALLED, NOT_LISTED, KeyframeStart
from streamer.model.kinds import KINDS

_T = TypeVar("_T")
_MOMENT = r"(?P<moment>\d{4}-\d\d-\d\d(?:T[\d:.]+(?:Z|[+-]\d\d:\d\d))?(?![^\W_]))"
_IPV4 = r"\d{1,3}(?:[.-]\d{1,3}){3}(?![^\W_])"
_IPV6 = r"(?:[0-9a-fA-F]{1,4}:{1,2}){2,7}[0-9a-fA-F]{1,4}(?![^\W_])"
_WORD = re.compile(rf"{_MOMENT}|{_IPV4}|{_IPV6}|[^\W_]+")
# An ordinal, a version, an amount, or the minute in a Job's name. A cloud account's number is longer.
_NUMBER = re.compile(r"v?[0-9]{1,11}(?:m|[kMGT]i?)?")
_OUR_OWN = {NOT_INSTALLED, NOT_LISTED, *KINDS}


class Disguise(Protocol):
    def __call__(self, value: _T, /) -> _T: ...


def as_it_is(value: _T, /) -> _T:
    return value


class Anonymizer:
    """Replaces names with pseudonyms. Its key is random and is not kept, so nobody can try out a guess at a name."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._known = frozenset(files(__package__).joinpath("known_words.txt").read_text().split())
        self._text = lru_cache(2**16)(self._disguised)

    def _word(self, found: re.Match[str]) -> str:
        word = found[0]
        if found["moment"] or word in self._known or _NUMBER.fullmatch(word):
            return word
        return "x" + hmac.digest(self._key, word.encode(), "sha256").hex()[:10]

    def _disguised(self, text: str) -> str:
        return text if text in _OUR_OWN else _WORD.sub(self._word, text)

    def __call__(self, value: Any, /) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, Struct):
            fields = {name: self(getattr(value, name)) for name in value.__struct_fields__}
            if isinstance(value, KeyframeStart):
                fields["fields"] = value.fields  # these are the names of our own fields
            return type(value)(**fields)
        if isinstance(value, dict):
            return {self(key): self(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        if isinstance(value, tuple):
            items = tuple(map(self, value))
            # Labels and amounts are pairs, and are compared in their order.
            return tuple(sorted(items)) if items and type(items[0]) is tuple else items
        return value
