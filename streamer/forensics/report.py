"""One HTML file that loads nothing: the incidents by cause, then a timeline."""

from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
from msgspec.structs import replace

from streamer.forensics.chronicle import Case, Chronicle
from streamer.forensics.explain import diff, fix_lines
from streamer.model.text import clean_lines, count
from streamer.model.times import duration, iso, millis
from streamer.model.violations import RANK, Cause, Violation

_IN_FULL = 50  # incidents written out as text; the timeline has every one
_VICTIMS = 8


@dataclass
class Incident:
    number: int
    lead: Violation
    cases: list[Case]

    @property
    def left(self) -> list[Violation]:
        return [case.opened for case in self.cases if not case.resolved]

    @property
    def fix(self) -> str:
        lines = fix_lines(self.cases)
        return "\n".join(lines[:_VICTIMS] + ["# … and more: see streamer check"] * (len(lines) > _VICTIMS))


def _incidents(chronicle: Chronicle) -> list[Incident]:
    groups: dict[str, list[Case]] = {}
    for case in sorted(chronicle.cases.values(), key=lambda case: case.opened.since):
        cause = case.opened.cause
        groups.setdefault(cause.key if cause and cause.object.kind != "Pod" else case.opened.problem, []).append(case)
    incidents = [
        Incident(
            0, max((case.opened for case in cases), key=lambda v: (RANK[v.severity], v.subject.kind == "Node")), cases
        )
        for cases in groups.values()
    ]
    incidents.sort(key=lambda incident: (-RANK[incident.lead.severity], incident.lead.since))
    for number, incident in enumerate(incidents, 1):
        incident.number = number
    return incidents


def _timeline(chronicle: Chronicle, incidents: list[Incident], diffs: dict[str, list[str]]) -> dict[str, Any]:
    lanes: dict[str, dict[str, list[Any]]] = {}
    changes: dict[str, dict[str, Any]] = {}

    def lane(name: str) -> dict[str, list[Any]]:
        return lanes.setdefault(name, {"violations": [], "gaps": [], "pods": [], "changes": []})

    def change(cause: Cause | None) -> str | None:
        if cause:
            told = {
                "time": millis(cause.time),
                "summary": cause.summary,
                "author": cause.author,
                "late": bool(cause.earliest),
            }
            changes.setdefault(cause.key, told | {"diff": diffs.get(cause.key, [])})
        return cause.key if cause else None

    for incident in incidents:
        for case in incident.cases:
            v = case.opened
            mark = {
                "incident": incident.number, "rule": v.rule, "severity": v.severity, "victim": v.victim,
                "start": millis(v.since), "end": millis(case.resolved.time) if case.resolved else None,
                "message": v.message, "remedy": v.remedy, "change": change(v.cause),
            }  # fmt: skip
            if v.subject.kind == "DaemonSet" or not v.node:
                name = f"Pending in {v.subject.namespace}" if v.subject.kind == "Pod" else str(v.subject)
                lane(name)["violations"].append(mark)
            if v.node:
                lane(f"Node/{v.node}")["violations"].append(mark)
    for master, exposures in chronicle.exposures.items():
        if f"Node/{master}" in lanes:
            lane(f"Node/{master}")["gaps"] = [
                {"start": e.start, "end": e.end, "change": change(e.cause)} for e in exposures
            ]
    for name, landing in chronicle.landings.items():
        if f"Node/{landing.pod.node}" in lanes:
            lane(f"Node/{landing.pod.node}")["pods"].append({"start": landing.time, "name": name})
    for edit in chronicle.edits:
        cause = edit.causes[0]
        if str(cause.object) in lanes or cause.object.kind == "Scheduler":
            changes.pop(cause.key, None)
            lane(str(cause.object))["changes"].append(
                {"start": millis(cause.time), "change": change(replace(cause, summary=edit.summary))}
            )
    return {
        "start": chronicle.start,
        "end": max(chronicle.engine.now, chronicle.start + 1000),
        "lanes": [{"name": name} | marks for name, marks in lanes.items()],
        "changes": changes,
        "blind": [
            {"start": period.start, "end": period.end, "what": period.what, "lost": period.lost}
            for period in chronicle.blind
        ],
    }


def _inert(value: Any) -> Any:
    return clean_lines(value) if type(value) is str else value


def render(chronicle: Chronicle) -> str:
    assets = files(__package__) / "page"
    script = (assets / "timeline.js").read_text("utf-8")
    incidents = _incidents(chronicle)
    diffs = {edit.causes[0].key: diff(edit) for edit in chronicle.edits}
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_inert, undefined=jinja2.StrictUndefined
    )
    environment.globals |= {"count": count, "iso": iso, "millis": millis, "duration": duration}
    return environment.from_string((assets / "report.html").read_text("utf-8")).render(
        chronicle=chronicle,
        incidents=incidents,
        in_full=_IN_FULL,
        victims=_VICTIMS,
        diffs=diffs,
        still_open=sum(len(incident.left) for incident in incidents),
        timeline=_timeline(chronicle, incidents, diffs),
        style=(assets / "report.css").read_text("utf-8"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
