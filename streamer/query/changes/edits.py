"""A write that changed an object: how the object was before and after, and who made it."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from streamer.engine.history.authorship import KEPT_FOR, Authorship
from streamer.model.checkpoint import Authors
from streamer.model.differences import Setting, settings_of
from streamer.model.objects import Object
from streamer.model.times import iso, millis
from streamer.model.violations import Cause


def _only_in(one: Object | None, other: Object | None) -> list[Setting]:
    shared = set(settings_of(other))
    return [setting for setting in settings_of(one) if setting not in shared]


@dataclass
class Edit:
    cause: Cause  # it tells of every aspect that the write changed
    old: Object | None
    new: Object | None

    @property
    def removed(self) -> list[Setting]:
        return _only_in(self.old, self.new)

    @property
    def added(self) -> list[Setting]:
        return _only_in(self.new, self.old)

    @property
    def diff(self) -> list[str]:
        return [f"- {setting.text}" for setting in self.removed] + [f"+ {setting.text}" for setting in self.added]

    def undoes(self, other: "Edit") -> bool:
        """Whether it takes away something that the other added, or puts back something that the other took away."""
        if self.cause.object != other.cause.object:
            return False
        return not (set(self.removed).isdisjoint(other.added) and set(self.added).isdisjoint(other.removed))


class RecentEdits:
    """Gives each edit its author when the engine finds one, and again whenever it corrects that."""

    def __init__(self, authors: Authorship) -> None:
        self._by_key: OrderedDict[str, Edit] = OrderedDict()
        self.revised: Callable[[Edit], None] | None = None  # is told of each edit whose author has changed
        authors.listener = self._sign

    def add(self, edit: Edit) -> None:
        oldest = iso(max(millis(edit.cause.time) - KEPT_FOR, 0))
        while self._by_key and next(iter(self._by_key.values())).cause.time < oldest:
            self._by_key.popitem(last=False)
        self._by_key[edit.cause.key] = edit

    def _sign(self, key: str, authors: Authors) -> None:
        if edit := self._by_key.get(key):
            edit.cause = authors.sign(edit.cause)
            if self.revised:
                self.revised(edit)
