"""A watch capture as log records: `kubectl get --watch --output-watch-events -o json`, with or without a `time`."""

import io
import re
from collections.abc import Callable, Generator, Iterator
from datetime import datetime
from itertools import chain

import msgspec

from streamer.model.differences import differences_between
from streamer.model.errors import StreamerError
from streamer.model.events import Change, Event, Gap, KeyframeEnd, KeyframeStart, Listed, Part, Sighting, Tick, Verb
from streamer.model.kinds import KINDS, RESOURCES, Kind, kind_of, refuse_misspelling
from streamer.model.objects import Object, Pod, is_kept
from streamer.model.times import SETTLE, millis
from streamer.sources import files
from streamer.sources.relists import Relists
from streamer.sources.trim import RawObject, WatchEvent
from streamer.sources.versions import Made, Versions

HOW_TO_CAPTURE = "Make one with: kubectl get nodes --watch --output-watch-events -o json > capture.json"
VERBS: dict[str, Verb] = {"ADDED": "create", "MODIFIED": "update", "DELETED": "delete"}
_BROKEN = "the captured watch ended with an error"
_PART = 500
_RECENT_PODS = 2000
_PAST_MOMENT = re.compile(
    rb'"(?:creationTimestamp|time|lastHeartbeatTime|lastTransitionTime|timeAdded)": ?"([^"]{20,35})"'
)


class _Seen(msgspec.Struct, gc=False):
    time: int
    type: str
    kind: Kind | None
    object: Object | None
    version: str = ""
    part: Part | None = None  # set if it changed nothing about placement: which write made it
    manager: str = ""
    repeat: bool = False  # it changed nothing that is kept


class _Other(msgspec.Struct, rename="camel"):
    kind: str = ""
    api_version: str = ""


_ours: msgspec.json.Decoder[WatchEvent[RawObject]] = msgspec.json.Decoder(WatchEvent[RawObject], strict=False)
_other = msgspec.json.Decoder(WatchEvent[_Other], strict=False)


def _decode(text: bytes) -> tuple[datetime | None, str, Object | None, str]:
    """The event's time and type, its object if that is of a kind of ours, and the object's resourceVersion."""
    try:
        event = _ours.decode(text)
    except msgspec.ValidationError:
        other = _other.decode(text)
        kind = kind_of(other.object.kind, other.object.api_version)
        if not other.object.kind or (kind and not RESOURCES[kind].best_effort):
            raise
        refuse_misspelling(other.object.kind, other.object.api_version)
        return other.time, other.type, None, ""
    obj = event.object.trim()
    version = event.object.api_version
    if event.type not in VERBS and event.type != "BOOKMARK":
        raise ValueError(f"{event.type[:40]!r} is no type of watch event")
    if not obj.name and event.type in VERBS:
        raise ValueError("the object has no name")
    ours = (version == "v1" or kind_of(obj.kind, version)) and is_kept(obj)
    return event.time, event.type, obj if ours else None, event.object.metadata.resource_version or ""


def _texts(stream: io.BufferedReader, name: str) -> Iterator[tuple[int, bytes]]:
    """Yields each event with the number of its first line. An indented event ends at a `}` in the first column."""
    lines = enumerate(files.lines(stream, name), 1)
    for number, line in lines:
        if len(line) < 8 and line.strip() == b"{":
            whole = bytearray(line)
            for _, more in lines:
                whole += more
                if more.startswith(b"}") or len(whole) > files.MAX_LINE:
                    break
            yield number, bytes(whole)
        elif not line.isspace():
            yield number, line


class Capture:
    """Reads a capture once, and yields the keyframe, changes, ticks and gaps that a watcher would have written."""

    def __init__(self, stream: io.BufferedReader, name: str, warn: Callable[[str], None]) -> None:
        self._stream = stream
        self._name = name
        self._warn = warn
        self.timed = True
        self._now = 0
        self._versions = Versions()
        self._latest: dict[tuple[Kind, str, str], Object] = {}  # of the kinds whose changes get an author
        self._recent: dict[str, Pod] = {}  # by uid; most of a pod's versions follow each other closely
        self._relists = {kind: Relists(kind) for kind in KINDS}
        self._seen = self._events()
        self._first = next(self._seen)

    def _events(self) -> Iterator[_Seen]:
        texts = _texts(self._stream, self._name)
        read = 0
        try:
            for number, text in texts:
                try:
                    moment, type_, obj, version = _decode(text)
                except (ValueError, RecursionError) as error:
                    if not read:
                        raise StreamerError(self._no_capture(f"line {number}: {error}")) from None
                    if ("truncated" not in str(error) and text.endswith(b"\n")) or next(texts, None):
                        raise StreamerError(f"{self._name}, line {number}, is no watch event: {error}.") from None
                    self._warn(f"{self._name} is cut off in line {number}; replayed up to there")
                    return
                if not read:
                    self.timed = moment is not None
                read += 1
                time = millis(moment) if moment else self._now if self.timed else self._estimate(text)
                if time > self._now:
                    self._now = time
                if obj is None or type_ == "BOOKMARK":
                    yield _Seen(self._now, type_, obj.kind if obj else None, None)
                elif type(obj) is Pod:
                    yield _Seen(self._now, type_, "Pod", obj, version, None, "", self._is_repeat(type_, obj))
                else:
                    same = self._latest.get((obj.kind, obj.namespace, obj.name)) == obj
                    made = self._made(type_, obj, text)
                    yield _Seen(self._now, type_, obj.kind, obj, version, *made, same and made.part is not None)
        except files.DAMAGED as error:
            if not read or not (isinstance(error, EOFError) or "truncated" in str(error)):
                raise StreamerError(f"{self._name} is damaged after {read:,} events: {error}.") from None
            self._warn(f"{self._name} is cut off after {read:,} events; replayed up to there")
        if not read:
            raise StreamerError(self._no_capture("it is empty"))

    def _is_repeat(self, type_: str, pod: Pod) -> bool:
        """Whether a pod is known to be just as it was, apart from what is not kept of its status."""
        if type_ == "DELETED":
            self._recent.pop(pod.uid, None)
            return False
        if type_ == "MODIFIED" and self._recent.get(pod.uid) == pod:
            return True
        if len(self._recent) >= _RECENT_PODS:
            self._recent.clear()
        self._recent[pod.uid] = pod
        return False

    def _made(self, type_: str, obj: Object, text: bytes) -> Made:
        """Says which write made a version. It gives the part only if the version changed nothing about placement."""
        name = (obj.namespace, obj.name)
        known = self._latest.pop((obj.kind, *name), None)
        if type_ == "DELETED" or not RESOURCES[obj.kind].audited:
            self._versions.deleted(obj.kind, name)
            return Made()
        self._latest[obj.kind, *name] = obj
        made = self._versions.watched(obj.kind, name, text)
        if type_ != "MODIFIED" or not self.timed:  # a list may have passed over any number of writes
            return Made()
        return Made(None, made.manager) if differences_between(known, obj) else made

    def _no_capture(self, why: str) -> str:
        return (
            f"{self._name} is neither a log, an export nor a watch capture ({why}). For a dump, use `streamer check`. "
            f"{HOW_TO_CAPTURE}"
        )

    def _estimate(self, text: bytes) -> int:
        """Guesses an event's time, which kubectl does not print. It is no older than anything in its object."""
        try:
            return max(self._now + 1, millis(max(_PAST_MOMENT.findall(text)).decode()))
        except ValueError:
            return self._now + 1

    def records(self) -> Iterator[Event]:
        events = self._seen
        first = self._first
        if not self.timed:
            self._warn(f"{self._name} has no times: they are estimated from the objects, and no actor can be named")
        known: set[Kind] = set()
        held = yield from self._list(first, events, known)
        broken = None  # since when a watch has been down
        relisted = 0  # until when it lists again
        listing: list[Relists] = []  # the kinds whose watch has started again, and is still listing
        last = 0
        ends_in_a_repeat = False
        for seen in chain(held, events):
            time = seen.time
            type_ = seen.type
            kind = seen.kind
            obj = seen.object
            for relist in [each for each in listing if each.listing_until <= time] if listing else ():
                listing.remove(relist)
                self._recent.clear()  # a pod that the list lacked is taken as deleted, so its next version is news
                seen.repeat = False
                yield from relist.end_list(last)
            last = time
            if type_ == "ERROR":
                broken = broken or time
                yield Tick(time=time, blind=dict.fromkeys(sorted(known), _BROKEN))
                continue
            if broken:
                yield Gap(time=time, since=broken, kinds=(), reason=_BROKEN)
                yield Tick(time=time)
                broken = None
                relisted = time + SETTLE
            if kind and kind not in known:
                known.add(kind)
                yield KeyframeStart(time=time, kinds=(kind,))
                yield KeyframeEnd(time=time, kinds=(kind,))
            if obj is not None and self.timed and not RESOURCES[obj.kind].best_effort:
                relist = self._relists[obj.kind]
                if opening := relist.see(time, VERBS[type_], obj):
                    listing.append(relist)
                    # After an error, the gap has been recorded already.
                    yield from (each for each in opening if type(each) is not Gap or time >= relisted)
                    relisted = time + SETTLE
            if obj is not None and seen.part:
                sighting = Sighting(time, obj.kind, obj.namespace, obj.name, seen.version, seen.part, seen.manager)
                yield Tick(time=time, sightings=(sighting,))
            ends_in_a_repeat = seen.repeat and not listing
            if ends_in_a_repeat:
                continue
            if obj is not None:
                inferred = not self.timed or (time < relisted and type_ == "ADDED")
                yield Change(
                    time=time,
                    verb=VERBS[type_],
                    object=obj,
                    resource_version=seen.version,
                    inferred=inferred,
                    manager=seen.manager,
                )
            else:
                yield Tick(time=time)
        if ends_in_a_repeat and not broken:
            yield Tick(time=last)  # the capture covers the time up to there
        for relist in listing:
            yield from relist.end_list(last)
        if broken:  # all that came before the end was seen, so its holds may end
            yield Gap(time=self._now, since=broken, kinds=(), reason=_BROKEN)
            yield Tick(time=self._now)
        if not self.timed:
            # The watch went on for an unknown time after its last event: long enough, at least, to settle.
            yield Tick(time=self._now + SETTLE)

    def _list(self, first: _Seen, events: Iterator[_Seen], known: set[Kind]) -> Generator[Event, None, list[_Seen]]:
        """The opening ADDED events as a keyframe. Returns the other events that were read meanwhile."""
        start = first.time
        held = []
        part = []
        changed: set[tuple[Kind, str, str]] = set()
        yield KeyframeStart(time=start, kinds=KINDS)
        for seen in chain([first], events):
            obj = seen.object
            if (seen.time >= start + SETTLE) if self.timed else (obj is not None and seen.type != "ADDED"):
                held.append(seen)
                break
            if seen.kind:
                known.add(seen.kind)
            if obj is None or seen.type != "ADDED" or (changed and (obj.kind, obj.namespace, obj.name) in changed):
                held.append(seen)
                if obj is not None:
                    changed.add((obj.kind, obj.namespace, obj.name))
                continue
            part.append(obj)
            self._relists[obj.kind].listed(seen.time, obj)
            if not self.timed:
                start = seen.time
            if len(part) == _PART:
                yield Listed(time=start, objects=part)
                part = []
        known.add("Scheduler")  # without one, the cluster is not OpenShift
        yield Listed(time=start, objects=part)
        yield KeyframeEnd(time=start, kinds=tuple(kind for kind in KINDS if kind in known))
        return held
