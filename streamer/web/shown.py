"""Small decisions about what a page shows, made here so that the templates only lay things out."""

from collections import Counter
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

from aiohttp import web

from streamer.model.settings import Accepted
from streamer.model.times import millis
from streamer.model.violations import RANK
from streamer.query.live.filters import BadParameter
from streamer.query.live.status import SinkStatus, Stage

_T = TypeVar("_T")


class Few(NamedTuple, Generic[_T]):
    """As much of a list as fits a page."""

    shown: Sequence[_T]
    left_out: int


def few(items: Sequence[_T], limit: int) -> Few[_T]:
    return Few(items[:limit], max(len(items) - limit, 0))


def last_few(items: Sequence[_T], limit: int) -> Few[_T]:
    return Few(items[-limit:], max(len(items) - limit, 0))


def skip_of(request: web.Request) -> int:
    """How many entries of a long list lie on the pages before this one."""
    text = request.query.get("skip") or "0"
    if not (text.isascii() and text.isdecimal() and len(text) < 7):
        raise BadParameter("skip", "it takes a number below a million")
    return int(text)


def query_of(given: dict[str, list[str]], *without: str) -> str:
    return urlencode({name: texts for name, texts in given.items() if name not in without}, doseq=True)


def tally_of(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[each]:,} {each}" for each in reversed(RANK) if counts[each])


def worst_of(counts: Counter[str]) -> str:
    """The worst severity that is counted, or empty."""
    return next((each for each in reversed(RANK) if counts[each]), "")


class Tag(NamedTuple):
    tone: str  # its CSS classes
    text: str


def stage_tag(stage: Stage) -> Tag:
    if stage.well is None:
        return Tag("quiet blind", stage.detail)
    return Tag("quiet good", stage.name) if stage.well else Tag("critical", f"not {stage.name}")


def sink_tag(sink: SinkStatus, served: bool) -> Tag:
    """Returns the tag for a sink's state. `served` says that its deliverer is known to be running."""
    if sink.state != "ok":
        return Tag("critical", sink.state)
    if not served:
        return Tag("quiet blind", "unknown")
    return Tag("quiet blind", "behind") if sink.waiting_since else Tag("quiet good", "up to date")


def exception_tag(exception: Accepted, now: int) -> Tag | None:
    """Says when an exception ends. Returns None for one that never does."""
    if exception.until is None:
        return None
    if millis(exception.until) <= now:
        return Tag("quiet warning", f"ended {exception.until}")
    return Tag("quiet blind", f"until {exception.until}")
