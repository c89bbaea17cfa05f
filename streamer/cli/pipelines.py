"""Findings in the forms that a pipeline shows: SARIF, JUnit XML, and GitHub's workflow commands."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from streamer import __version__
from streamer.model.snapshot import Key, Origin
from streamer.model.text import clean, clean_lines, no_workflow_command
from streamer.model.violations import RANK, Violation

_LEVELS = {"critical": ("error", "error"), "warning": ("warning", "warning"), "info": ("note", "notice")}


class GateResult(NamedTuple):
    command: str
    violations: Sequence[Violation]
    failing: Sequence[Violation]  # those at or above --fail-on
    origins: Mapping[Key, Origin]
    caveats: Sequence[str]
    summaries: Mapping[str, str]  # by rule
    inputs: Sequence[str]  # the paths that the command was given

    def origin(self, violation: Violation) -> Origin | None:
        """Where its subject was written or, in a change that does not hold the subject, its likeliest cause."""
        subject = violation.subject
        own = self.origins.get((subject.kind, subject.namespace or "", subject.name))
        found = own or (self._change_behind(violation) if self.command == "whatif" else None)
        return found if found and found.file != "-" else None

    def _change_behind(self, violation: Violation) -> Origin | None:
        namespace = violation.subject.namespace or ""

        def remoteness(key: Key) -> int:
            if key == ("Node", "", violation.node) or key[2] in violation.group:
                return 0
            if key == ("Namespace", "", namespace):
                return 1
            if not key[1] and key[0] != "Namespace":
                return 2
            return 3 if key[1] == namespace else 4

        return self.origins[min(self.origins, key=remoteness)] if self.origins else None

    def worst_first(self) -> list[Violation]:
        """Sorts by severity, and then puts those with a file first. GitHub shows only ten annotations of a step."""
        return sorted(self.violations, key=lambda each: (-RANK[each.severity], self.origin(each) is None))


def _sarif_text(text: str) -> dict[str, str]:
    # Brackets would make a link, and braces a placeholder.
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", clean_lines(text)).replace("{", "{{").replace("}", "}}")}


def _sarif_result(verdict: GateResult, violation: Violation) -> dict[str, Any]:
    location: dict[str, Any] = {"logicalLocations": [{"fullyQualifiedName": violation.victim, "kind": "resource"}]}
    # GitHub refuses a whole upload if one result has no file.
    origin = verdict.origin(violation) or Origin(next((each for each in verdict.inputs if each != "-"), "cluster"), 1)
    path = PurePath(origin.file)
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
    location["physicalLocation"] = {"artifactLocation": {"uri": uri}, "region": {"startLine": origin.line}}
    return {
        "ruleId": violation.rule,
        "level": _LEVELS[violation.severity][0],
        "message": _sarif_text(violation.message),
        "locations": [location],
        "partialFingerprints": {"violation/v1": violation.id},
        "properties": {"remedy": violation.remedy},
    }


def sarif(verdict: GateResult) -> str:
    named = sorted({violation.rule for violation in verdict.violations})
    rules = [
        {"id": rule, "shortDescription": _sarif_text(verdict.summaries.get(rule, "A house rule is broken."))}
        for rule in named
    ]
    caveats = [{"level": "warning", "message": _sarif_text(caveat)} for caveat in verdict.caveats]
    run = {
        "tool": {"driver": {"name": "Streamer", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": caveats}],
        "results": [_sarif_result(verdict, violation) for violation in verdict.worst_first()],
    }
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=2)


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", " ", "\n".join(map(no_workflow_command, clean_lines(text).split("\n"))))


def junit(verdict: GateResult) -> str:
    """Writes a test case for each violation, or one that passes: some pipelines take an empty report for a fault."""
    counts = {"tests": str(len(verdict.violations) or 1), "failures": str(len(verdict.failing))}
    suites = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(suites, "testsuite", counts, name=f"streamer {verdict.command}")
    failing = {violation.id for violation in verdict.failing}
    for violation in verdict.violations:
        case = ElementTree.SubElement(suite, "testcase", classname=violation.rule, name=_xml(clean(violation.victim)))
        if origin := verdict.origin(violation):
            case.attrib |= {"file": _xml(clean(origin.file)), "line": str(origin.line)}
        if violation.id in failing:
            told = ElementTree.SubElement(
                case, "failure", type=violation.severity, message=_xml(clean(violation.problem))
            )
        else:
            told = ElementTree.SubElement(case, "system-out")
        told.text = _xml(f"{clean(violation.message)}\n\n{violation.remedy}")
    if not verdict.violations:
        ElementTree.SubElement(suite, "testcase", classname="streamer", name="no violation")
    ElementTree.SubElement(suite, "system-err").text = _xml("\n".join(map(clean, verdict.caveats)))
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, "us-ascii", xml_declaration=True).decode()  # type: ignore[no-any-return]


def _command(level: str, text: str, **properties: object) -> str:
    def escaped(value: str, also: str = "") -> str:
        return re.sub(f"[%\n{also}]", lambda found: f"%{ord(found[0]):02X}", value)

    given = ",".join(f"{key}={escaped(clean(str(value)), ':,')}" for key, value in properties.items())
    return f"::{level} {given}::{escaped(clean_lines(text))}"


def github(verdict: GateResult) -> str:
    failing = {violation.id for violation in verdict.failing}
    lines = []
    for violation in verdict.worst_first():
        origin = verdict.origin(violation)
        level = "error" if violation.id in failing else _LEVELS[violation.severity][1]
        where = origin._asdict() if origin else {}
        lines.append(_command(level, violation.message, **where, title=f"{violation.rule} {violation.victim}"))
    return "\n".join(lines + [_command("notice", caveat, title="Not checked") for caveat in verdict.caveats])


FORMATS = {"sarif": sarif, "junit": junit, "github": github}
