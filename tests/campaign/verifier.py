"""The guarantees of docs/architecture.md, checked on plain JSON against the driver's ledger."""

import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

UNDONE = "undone"  # marks the writes that a restore of etcd takes back
_CATCH_UP = 120  # seconds; a watcher that is upset again and again may be this far behind when history is lost
_MEMORY_GROWTH = 1.5
_STAYS_DOWN = 35  # seconds
_SLEW = 0.1  # how fast the log's clock may drift from the true one


@dataclass
class Evidence:
    cluster: str
    faults: list
    writes: list
    upsets: list
    events: list
    topics: list  # the violations: each part that was deleted or expired, and then what is there now
    replayed: list | None  # None if events were deleted
    after_retiring: tuple = ("", [])  # a rule that was switched off at the end, and the records since
    notices: list = field(default_factory=list)
    deliveries: list = field(default_factory=list)
    received: dict = field(default_factory=dict)
    memory: dict = field(default_factory=dict)
    dropped: dict = field(default_factory=dict)  # by topic: how many of its first records the log dropped for room
    logged: str = ""
    silences: list = field(default_factory=list)  # the ids of those that were stored

    def __post_init__(self):
        self.faults, self.writes = [replace(f, mend=bool(f.mend)) for f in self.faults], list(self.writes)

    @cached_property
    def violations(self):
        """A deleted topic is written again, so a record may be in several parts."""
        once = {_key(record): record for part in self.topics for record in part}
        return list(once.values()) if len(self.topics) == 1 else sorted(once.values(), key=_in_order)

    @cached_property
    def places(self):
        """Where in the log each of the driver's writes is. A restore hands out the undone writes' versions again."""
        logged = {
            (event["object"]["kind"], event["object"]["name"], int(event["resource_version"])): place
            for place, event in enumerate(self.events)
            if event["type"] == "change" and event["resource_version"]
            if UNDONE not in event["object"].get("labels", ())
        }
        return [logged.get((write.kind, write.name, write.version)) for write in self.writes]

    @cached_property
    def unlogged(self):
        return [write for write, place in zip(self.writes, self.places, strict=True) if place is None]

    @cached_property
    def gaps(self):
        """(place, kinds, when it begins by the driver's clock). The watcher's own is among the things upset."""
        made = {place: write.time for write, place in zip(self.writes, self.places, strict=True)}
        starts = [place for place, event in enumerate(self.events) if event["type"] == "started"] + [len(self.events)]

        def true_time(since, place):
            while place and self.events[place]["time"] > since:
                place -= 1
            run = bisect.bisect(starts, place)
            seen = [(self.events[p]["time"], made[p]) for p in range(starts[run - 1], starts[run]) if p in made]
            # A change is logged after it is made, so each gives a moment that the gap cannot begin before.
            return max((true + (since - time - _SLEW * abs(since - time)) / 1000 for time, true in seen), default=0)

        return [
            (place, event["kinds"], true_time(event["since"], place))
            for place, event in enumerate(self.events)
            if event["type"] == "gap"
        ]

    def in_a_gap(self, write):
        """One that began before the write, and ended after the last write of its kind that is logged."""
        earlier = zip(self.writes, self.places, strict=True)
        last = max((place or 0 for w, place in earlier if w.kind == write.kind and w.time < write.time), default=0)
        return any(
            place > last and write.kind in kinds and since <= write.time + 1 for place, kinds, since in self.gaps
        )


def _in_order(record):
    return record["time"], record["state"] != "open", record["id"]


def _key(record):
    return record["id"], record["state"], record.get("revision", 0) if record["state"] == "attributed" else 0


def _subject(record):
    return record["rule"], record["subject"]["name"]


def changes_are_logged_or_in_a_gap(evidence):
    latest = {}
    for event in evidence.events:
        if event["type"] == "gap":
            latest = {kind: version for kind, version in latest.items() if kind not in event["kinds"]}
        elif event["type"] == "change" and event["resource_version"]:
            kind, version = event["object"]["kind"], int(event["resource_version"])
            if version <= latest.get(kind, 0):
                yield f"{kind} version {version} is logged after {latest[kind]}"
            latest[kind] = version
    losses = [
        (upset.ended, upset.name in ("restore_etcd", "delete_events"))
        for upset in evidence.upsets
        if upset.loses_history
    ]
    for write in evidence.unlogged:
        if not evidence.in_a_gap(write):
            yield f"{write} is neither in the log nor in a gap"
        elif not any(-_CATCH_UP * lingers < ended - write.time < _CATCH_UP for ended, lingers in losses):
            yield f"{write} was given up although the server still had it"


def violations_are_logged_exactly_once(evidence):
    for part in evidence.topics:
        for key, times in Counter(map(_key, part)).items():
            if times > 1:
                yield f"{key} is written {times} times"
    told = defaultdict(list)
    for record in evidence.violations:
        if record["state"] != "attributed":
            told[_subject(record)].append(record)
    for fault in evidence.faults:
        records = told.pop((fault.rule, fault.name), [])
        states, expected = [record["state"] for record in records], ["open"] + ["resolved"] * (not fault.mend)
        # A change that was logged can be hidden only by the deletion of its topic.
        lost = (write for write in fault.fleeting if evidence.replayed is None or write in evidence.unlogged)
        hidden = not records and (fault.undone or any(map(evidence.in_a_gap, lost)))
        if not hidden and (states != expected or len({record["id"] for record in records}) != 1):
            yield f"{fault.rule} of {fault.name} is told as {states}, not as {expected}"
    for subject in told:
        yield f"{subject} is a false alarm"
    replayed = evidence.replayed and (
        evidence.replayed if len(evidence.topics) == 1 else sorted(evidence.replayed, key=_in_order)
    )
    if replayed not in (None, evidence.violations):
        differing = [
            _subject(record)
            for these, those in ((replayed, evidence.violations), (evidence.violations, replayed))
            for record in these
            if record not in those
        ]
        yield f"replay differs from the live run in {differing[:5] or 'order'}"


def records_reach_every_sink(evidence):
    records = [*evidence.violations, *evidence.after_retiring[1], *evidence.notices]
    for sink, received in evidence.received.items():
        mine = [record for record in evidence.deliveries if record["sink"] == sink]
        rejected = [record["record"] for record in mine if record["type"] == "rejection"]
        # What was taken from the log may be lost, but only if the sink's cursor says so.
        overrun = any(record.get("overruns") for record in mine)
        dropped = evidence.topics[-1][: evidence.dropped.get("violations", 0)]
        removed = {_key(record) for part in (*evidence.topics[:-1], dropped) for record in part if overrun}
        first, copies = {}, defaultdict(list)
        for place, record in enumerate(received):
            if "rule" in record:
                record = {key: value for key, value in record.items() if key not in ("type", "timestamp")}
                first.setdefault(_key(record), (place, record))
                copies[_key(record)].append(record)
        for record in records:
            place, copy = first.pop(_key(record), (None, None))
            # What is open is written again after its topic is deleted, with the author that is known by then.
            got = copies[_key(record)]
            excused = _key(record) in removed and all(any(each in part for part in evidence.topics) for each in got)
            if record not in got and record not in rejected and not excused:
                yield f"{sink} never got {_key(record)}, {_subject(record)}"
            elif copy and record["state"] == "open" and first.get((record["id"], "resolved", 0), (place,))[0] < place:
                yield f"{sink} got the resolution of {record['id']} before its opening"
        for key in first:
            yield f"{sink} got {key}, which is not in the log"
        for id_ in set(evidence.silences) - {record.get("silence_id") for record in received}:
            yield f"{sink} never got the silence {id_}"
        if sink == "siem":
            trail = {_change(record) for record in received + rejected if record.get("type") == "change"}
            deleted = [p for p, e in enumerate(evidence.events) if overrun and "were deleted" in e.get("reason", "")]
            for event in evidence.events[max([*deleted, evidence.dropped.get("events", 0) * overrun]) :]:
                if event["type"] == "change" and _change(event) not in trail:
                    yield f"{sink} never got the change {_change(event)}"


def _change(event):
    return event["time"], event["verb"], event["object"]["uid"], event["resource_version"]


def restarts_keep_ids(evidence):
    """That no restart announced anything again is shown above. This is the change of configuration."""
    rule, records = evidence.after_retiring
    records = [record for record in records if record["state"] != "attributed"]
    last = {record["id"]: record for record in evidence.violations if record["state"] != "attributed"}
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


def no_cluster_falls_silent(evidence):
    if any(evidence.dropped.values()) and not any(each["rule"] == "retention-cut-short" for each in evidence.notices):
        yield "nobody was told that history was dropped"
    for upset in evidence.upsets:
        if upset.alerted_after is None:
            yield f"some cluster did not alert again after {upset.name} of {upset.target}"
    alarms = [
        datetime.fromisoformat(notice["time"]).timestamp()
        for notice in evidence.notices
        if (notice["rule"], notice["state"]) == ("cluster-unwatched", "open")
    ]
    for upset in evidence.upsets:
        if upset.name == "stay_down" and not any(0 < upset.ended - alarm < _STAYS_DOWN for alarm in alarms):
            yield f"nobody was told of the outage that ended at {upset.ended:.0f}"


def no_innocent_is_named(evidence):
    """A name may be corrected, so the last record that has a cause counts."""
    authors = {(fault.rule, fault.name): fault.author for fault in evidence.faults}
    causes = {_subject(record): record["cause"] for record in evidence.violations if record["state"] != "resolved"}
    for subject, cause in causes.items():
        # A pod that got in during a gap may have only its own creation for a cause.
        author = "admin" if cause and cause["object"]["kind"] == "Pod" else authors.get(subject)
        if cause and cause["actor"] not in (None, author):
            yield f"{subject} is put down to {cause['actor']}, and not to {author}"


GUARANTEES = {
    1: changes_are_logged_or_in_a_gap,
    2: violations_are_logged_exactly_once,
    3: records_reach_every_sink,
    4: restarts_keep_ids,
    5: memory_is_bounded,
    6: no_cluster_falls_silent,
    8: no_innocent_is_named,
}


def verify(evidence):
    breaches = [
        f"guarantee {number}: {breach}" for number, guarantee in GUARANTEES.items() for breach in guarantee(evidence)
    ]
    _, crashed, traceback = evidence.logged.partition("Traceback (most recent call last)")
    return breaches + [f"a role printed a traceback: {traceback[:3000]}"] * bool(crashed)
