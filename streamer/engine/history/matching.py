"""The one matcher for authors: which of the writes to an object can have made each of its versions?

Each version comes from exactly one write, and versions come in the order of their writes. A write makes at most one
version, and none if it changed nothing. So a write is ruled out for a version if:

- it is of another verb, or to another part of the object;
- its body asks for nothing but annotations, and the version changed a node's placement;
- its response shows another resourceVersion, or its request started from a later one;
- it came after the watcher had seen the version, or ended before a moment up to which the log is known to be complete;
- the version's managedFields show another manager than the write's, or the same one at another part of the object;
- it was not under way in the second that a pod's deletionTimestamp gives;
- the version before or after would then be left with no write of its own.

Among rival writes, it does not matter which is closest in time. If the versions outnumber their writes, an audit event
is missing, and nobody is named for those versions that cannot be told apart.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from streamer.model.checkpoint import Authors, Version
from streamer.model.events import Write, managed_entry
from streamer.model.times import MINUTE, SECOND, SETTLE

# The clocks of the API servers and of the watcher may differ by this much, beyond the skew that has been measured.
CLOCKS_DIFFER = 500
_LONGEST_REQUEST = 2 * MINUTE  # an API server gives up after one
_AT_ONCE = 100  # a watch that keeps up delivers a version this soon after its write
_CANDIDATES_SHOWN = 10


class Request(NamedTuple):
    """A write, with its times by the log's clock."""

    received: int
    completed: int
    key: str  # the same for an audit event that is delivered twice
    write: Write

    @classmethod
    def of(cls, write: Write) -> "Request":
        key = f"{write.received} {write.completed} {write.verb} {write.version} {write.user}"
        return cls(write.received - write.skew, write.completed - write.skew, key, write)


def version_number(resource_version: str) -> int:
    """Returns 0 if the version is unknown, or is no number."""
    return int(resource_version) if resource_version.isdecimal() and len(resource_version) < 30 else 0


def _could_make(request: Request, version: Version, previous: int) -> bool:
    """Looks at one version alone. `previous` is the number of the last version that is known before it, or 0."""
    write = request.write
    number = version_number(version.resource_version)
    if write.verb != version.verb or version.part == ("object" if write.to_status else "status"):
        return False
    if request.completed + CLOCKS_DIFFER < version.after or (write.only_annotates and version.cause):
        return False
    if (
        version.stamp
        and not write.received - SECOND - CLOCKS_DIFFER <= version.stamp <= write.completed + CLOCKS_DIFFER
    ):
        return False
    if version.manager and write.manager and version.manager != managed_entry(write.manager, write.to_status):
        return False
    if returned := version_number(write.version):
        return returned == number if number else returned > previous
    if base := version_number(write.base_version):
        return previous <= base and (base < number or not number)
    return True


def _possible(version: Version, previous: int, requests: Sequence[Request]) -> list[Request]:
    """Returns the writes that could have made this version. `requests` are in the order of their arrival."""
    first = bisect_left(requests, version.after - _LONGEST_REQUEST, key=lambda request: request.received)
    last = bisect_right(requests, version.seen + CLOCKS_DIFFER, key=lambda request: request.received)
    found = [request for request in requests[first:last] if _could_make(request, version, previous)]
    # A write that changes nothing returns the version of the write before it. So if one write returned this version in
    # time, another that returned it, and came only after the watcher had seen it, changed nothing.
    if version.resource_version and any(each.write.version and each.received <= version.seen for each in found):
        return [each for each in found if each.received <= version.seen or not each.write.version]
    return found


def _may_precede(earlier: Request, later: Request) -> bool:
    return earlier.key != later.key and earlier.received <= later.completed + CLOCKS_DIFFER


def _kept_up(version: Version, requests: Iterable[Request], following: Version) -> bool:
    """Whether the watch showed this version as soon as these writes were made, and the following one only later."""
    at_once = all(each.received <= version.seen <= each.completed + _AT_ONCE for each in requests)
    return at_once and following.seen - version.seen > _AT_ONCE


def _strike_forwards(versions: Sequence[Version], possible: list[list[Request]]) -> list[int]:
    """Rules out the writes that the earlier versions need. Returns the indexes of the versions that have a write."""
    explained: list[int] = []
    taken: set[str] = set()  # the writes that are the only one left for some version
    for index, version in enumerate(versions):
        own = possible[index]
        if version.listed or not own:
            continue
        possible[index] = [
            request
            for request in own
            if request.key not in taken
            and (not explained or any(_may_precede(earlier, request) for earlier in possible[explained[-1]]))
        ]
        if possible[index]:
            explained.append(index)
            if len(possible[index]) == 1:
                taken.add(possible[index][0].key)
            continue
        # A write is missing. It may as well be that of a version that came in the same burst, and wants the same
        # writes.
        wanted = {request.key for request in own}
        for other in explained[::-1]:
            if version.seen - versions[other].seen > SETTLE:
                break
            rival = any(request.key in wanted for request in possible[other])
            if rival and not _kept_up(versions[other], possible[other], version):
                taken -= {request.key for request in possible[other]}
                possible[other] = []
                explained.remove(other)
    return explained


def _strike_backwards(explained: list[int], possible: list[list[Request]]) -> None:
    """Rules out the writes that the later versions need."""
    taken: set[str] = set()
    for later, earlier in pairwise(reversed(explained)):
        if len(possible[later]) == 1:
            taken.add(possible[later][0].key)
        left = [
            request
            for request in possible[earlier]
            if request.key not in taken and any(_may_precede(request, other) for other in possible[later])
        ]
        possible[earlier] = left or possible[earlier]


def match(versions: Sequence[Version], requests: Iterable[Request], matched: int = 0) -> list[list[Request]]:
    """Returns, for each version of one object, oldest first, the writes that are not ruled out.

    The first `matched` versions have been matched before, and keep the writes that they had then.
    """
    spoken_for = {each.possible[0] for each in versions[:matched] if len(each.possible) == 1 and not each.listed}
    by_key = {request.key: request for request in requests}
    free = sorted((request for key, request in by_key.items() if key not in spoken_for), key=lambda each: each[:3])
    # The last of the matched versions goes along, since the writes of the later ones must follow its own.
    start = max(matched - 1, 0)
    possible = []
    previous = 0
    for index, version in enumerate(versions[start:], start):
        if index < matched:
            possible.append([by_key[key] for key in version.possible if key in by_key])
        else:
            possible.append(_possible(version, previous, free))
        previous = version_number(version.resource_version) or previous
    explained = _strike_forwards(versions[start:], possible)
    _strike_backwards(explained, possible)
    taken = {possible[index][0].key for index in explained if len(possible[index]) == 1}
    for index, version in enumerate(versions[start:]):
        if version.listed:
            possible[index] = [request for request in possible[index] if request.key not in taken]
    return possible[matched - start :]


def _only(values: set[str | None]) -> str | None:
    return values.pop() if len(values) == 1 else None


def authors_among(version: Version, possible: Sequence[Request]) -> Authors:
    """Names a user only if every write that is left is theirs."""
    writes = [request.write for request in possible]
    users = sorted({write.user for write in writes})
    # Audit events may have been lost while the watcher was away, so it then takes a resourceVersion to name anybody.
    proven = bool(version.stamp) or (bool(version.resource_version) and all(write.version for write in writes))
    if len(users) != 1 or (version.late and not proven):
        return Authors(None, None, tuple(users[:_CANDIDATES_SHOWN]))
    return Authors(
        actor=users[0],
        impersonated=_only({write.impersonated for write in writes}),
        candidates=(),
        source_ip=_only({write.source_ip for write in writes}),
        user_agent=_only({write.user_agent for write in writes}),
    )
