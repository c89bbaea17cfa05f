"""The five guarantees of docs/architecture.md, checked on plain JSON against the driver's ledger."""

import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field

_CATCH_UP = 120  # seconds; a watcher that is upset again and again may be this far behind when history is lost
_MEMORY_GROWTH = 1.5


@dataclass
class Evidence:
    faults: list
    writes: list
    upsets: list
    events: list
    violations: list
    replayed: list
    after_retiring: tuple = ("", [])  # a rule that was switched off at the end, and the records since
    notices: list = field(default_factory=list)
    rejections: list = field(default_factory=list)
    received: dict = field(default_factory=dict)
    memory: dict = field(default_factory=dict)
    logged: str = ""

    def __post_init__(self):
        self.faults, self.writes = list(self.faults), list(self.writes)

    def changes(self):
        """(place in the log, kind, resourceVersion) of those that were seen as they happened."""
        return [
            (place, event["object"]["kind"], int(event["resource_version"]))
            for place, event in enumerate(self.events)
            if event["type"] == "change" and event["resource_version"]
        ]

    def unlogged(self):
        logged = {(kind, version) for _, kind, version in self.changes()}
        return [write for write in self.writes if (write.kind, write.version) not in logged]


def _key(record):
    return record["id"], record["state"]


def _subject(record):
    return record["rule"], record["subject"]["name"]


def changes_are_logged_or_in_a_gap(evidence):
    places, versions = defaultdict(list), defaultdict(list)
    for place, kind, version in evidence.changes():
        if versions[kind] and version <= versions[kind][-1]:
            yield f"{kind} version {version} is logged after {versions[kind][-1]}"
        places[kind].append(place)
        versions[kind].append(version)
    losses = [upset.ended for upset in evidence.upsets if upset.loses_history]
    for write in evidence.unlogged():
        # By its place in the log, because the watcher's clock is among the things that are upset.
        after, edges = bisect.bisect(versions[write.kind], write.version), [0, *places[write.kind], None]
        between = evidence.events[edges[after] : edges[after + 1]]
        if not any(event["type"] == "gap" and write.kind in event["kinds"] for event in between):
            yield f"{write} is neither in the log nor in a gap"
        elif not any(0 < ended - write.time < _CATCH_UP for ended in losses):
            yield f"{write} was given up although the server still had it"


def violations_are_logged_exactly_once(evidence):
    for key, times in Counter(map(_key, evidence.violations)).items():
        if times > 1:
            yield f"{key} is written {times} times"
    told, unlogged = defaultdict(list), evidence.unlogged()
    for record in evidence.violations:
        told[_subject(record)].append(record)
    for fault in evidence.faults:
        records = told.pop((fault.rule, fault.name), [])
        states, expected = [record["state"] for record in records], ["open"] + ["resolved"] * (not fault.mend)
        hidden = not records and any(write in unlogged for write in fault.fleeting)
        if not hidden and (states != expected or len({record["id"] for record in records}) != 1):
            yield f"{fault.rule} of {fault.name} is told as {states}, not as {expected}"
    for subject in told:
        yield f"{subject} is a false alarm"
    if evidence.replayed != evidence.violations:
        differing = [
            _subject(record)
            for these, those in ((evidence.replayed, evidence.violations), (evidence.violations, evidence.replayed))
            for record in these
            if record not in those
        ]
        yield f"replay differs from the live run in {differing[:5] or 'order'}"


def records_reach_every_sink(evidence):
    records = [*evidence.violations, *evidence.after_retiring[1], *evidence.notices]
    for sink, received in evidence.received.items():
        rejected = [rejection["record"] for rejection in evidence.rejections if rejection["sink"] == sink]
        first = {}
        for place, record in enumerate(received):
            if "rule" in record:
                first.setdefault(_key(record), (place, record))
        for record in records:
            place, copy = first.pop(_key(record), (None, None))
            if copy != record and record not in rejected:
                yield f"{sink} never got {_key(record)}, {_subject(record)}"
            elif copy and record["state"] == "open" and first.get((record["id"], "resolved"), (place,))[0] < place:
                yield f"{sink} got the resolution of {record['id']} before its opening"
        for key in first:
            yield f"{sink} got {key}, which is not in the log"
        if sink == "siem":
            trail = {_change(record) for record in received + rejected if record.get("type") == "change"}
            for event in evidence.events:
                if event["type"] == "change" and _change(event) not in trail:
                    yield f"{sink} never got the change {_change(event)}"


def _change(event):
    return event["time"], event["verb"], event["object"]["uid"], event["resource_version"]


def restarts_keep_ids(evidence):
    """That no restart announced anything again is shown above. This is the change of configuration."""
    rule, records = evidence.after_retiring
    last = {record["id"]: record for record in evidence.violations}
    due = sorted(id_ for id_, record in last.items() if record["state"] == "open" and record["rule"] == rule)
    known = set(map(_subject, evidence.violations))
    told = sorted((record["id"], record["reason"] or "") for record in records if _subject(record) in known)
    if not due or told != [(id_, "reconfigured") for id_ in due]:
        yield f"switching {rule} off should have resolved {due} and nothing else, but told {told}"


def memory_is_bounded(evidence):
    """One sink is dead throughout, so there is always a backlog."""
    for role, (first, most) in evidence.memory.items():
        if most > first * _MEMORY_GROWTH:
            yield f"{role} grew from {first:.0f} to {most:.0f} MiB"


GUARANTEES = (
    changes_are_logged_or_in_a_gap, violations_are_logged_exactly_once, records_reach_every_sink, restarts_keep_ids,
    memory_is_bounded,
)  # fmt: skip


def verify(evidence):
    breaches = [
        f"guarantee {number}: {breach}"
        for number, guarantee in enumerate(GUARANTEES, 1)
        for breach in guarantee(evidence)
    ]
    _, crashed, traceback = evidence.logged.partition("Traceback (most recent call last)")
    return breaches + [f"a role printed a traceback: {traceback[:3000]}"] * bool(crashed)
