"""A write that changed an object: how the object was before and after, and who made it."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from streamer.engine.core import Engine
from streamer.engine.history.authorship import KEPT_FOR
from streamer.model.checkpoint import Authors
from streamer.model.departures import Departure, Going, departure_of
from streamer.model.differences import Setting, settings_of
from streamer.model.objects import Object, Pod
from streamer.model.times import millis
from streamer.model.violations import Cause, Subject


def _only_in(one: Object | None, other: Object | None) -> list[Setting]:
    shared = set(settings_of(other))
    return [setting for setting in settings_of(one) if setting not in shared]


@dataclass
class Edit:
    """One write, with its diff and, if it made a pod go, the reason for that."""

    cause: Cause  # it tells of every aspect that the write changed
    old: Object | None
    new: Object | None
    going: Going | None = None  # set once a departure has settled
    # The request that made the pod go and the change behind that, each with its author so far.
    evidence: tuple[Cause, ...] = ()

    @property
    def departure(self) -> Departure | None:
        if self.going is None:
            return None
        request, *behind = self.evidence
        return departure_of(self.going, request, behind[0] if behind else None)

    @property
    def causes(self) -> tuple[Cause, ...]:
        """Every change whose author this edit tells. The end of a pod that was going already has none."""
        if self.going is None and (self.cause.object.kind, self.cause.verb) == ("Pod", "delete"):
            return ()
        return self.cause, *self.evidence

    def sign(self, named: Mapping[str, Authors]) -> None:
        """Puts the authors on its causes. `named` is by the key of a cause."""
        signed = [named[cause.key].sign(cause) if cause.key in named else cause for cause in self.causes]
        if signed:
            self.cause = signed[0]
            self.evidence = tuple(signed[1:])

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

    def __init__(self, engine: Engine) -> None:
        self._authors = engine.authors
        self._by_key: OrderedDict[str, tuple[int, list[Edit]]] = OrderedDict()  # with when the last was added
        self._unsettled: dict[str, Edit] = {}  # by the uid of a pod that is going
        self.revised: Callable[[Edit], None] | None = None  # is told of each edit whose author has changed
        engine.authors.listener = self._sign
        engine.departures.listener = self._settled

    def add(self, edit: Edit, departs: bool = False) -> None:
        time = millis(edit.cause.time)
        while self._by_key and next(iter(self._by_key.values()))[0] < time - KEPT_FOR:
            self._by_key.popitem(last=False)
        self._follow(edit, edit.cause.key, time)
        if departs:
            self._unsettled[edit.cause.object.uid] = edit

    def awaits_departure(self, edit: Edit) -> bool:
        return self._unsettled.get(edit.cause.object.uid) is edit

    def _follow(self, edit: Edit, key: str, time: int) -> None:
        edits = self._by_key.pop(key, (0, []))[1]
        if not edits or edits[-1] is not edit:
            edits.append(edit)
        self._by_key[key] = time, edits

    def _settled(self, going: Going) -> None:
        if edit := self._unsettled.pop(going.pod.uid, None):
            edit.going = going
            edit.evidence = tuple(map(self._authors.sign, filter(None, (going.told, going.behind))))
            for cause in edit.evidence:
                self._follow(edit, cause.key, going.time)

    def _sign(self, key: str, authors: Authors) -> None:
        for edit in self._by_key.get(key, (0, []))[1]:
            edit.sign({key: authors})
            if self.revised:
                self.revised(edit)


def edit_of_departure(engine: Engine, old: Object | None, new: Object | None) -> Edit | None:
    """Returns an edit for the change that the engine has just taken, if a pod departed by it."""
    unsettled = engine.history.memory.unsettled
    if type(old) is Pod and old.live and unsettled and unsettled[-1].pod == Subject.of(old):
        return Edit(unsettled[-1].told, old, new)
    return None
