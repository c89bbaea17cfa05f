"""One HTML file that loads nothing: the incidents, on a timeline and one by one."""

import zlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import replace

from streamer.analysis.checked import scope_with_exceptions
from streamer.formats.codec import to_json
from streamer.model.incidents import Case, incidents
from streamer.model.text import clean, clean_lines, some
from streamer.model.times import MINUTE, duration, millis
from streamer.query.live.filters import Filters
from streamer.query.recording.state_at import snapshot_after
from streamer.query.recording.watched_periods import BlindPeriod
from streamer.query.story.what_happened import Past
from streamer.rules import all_rules
from streamer.web.cards import BLIND_PERIODS, Axis, cards, context_of, outcome_of
from streamer.web.rendering import standalone_page
from streamer.web.shown import last_few

_OFFERED = 200


def _searchable(case: Case, blind: list[BlindPeriod]) -> dict[str, object]:
    """What `report.js` filters a violation by, and shows of it."""
    violation = case.opened
    cause = case.opened.cause
    texts = {
        "id": violation.id,
        "incident": violation.incident,
        "cluster": violation.cluster,
        "state": "resolved" if case.resolved else "open",
        "severity": violation.severity,
        "rule": violation.rule,
        "namespace": violation.subject.namespace or "",
        "node": violation.node or "",
        "actor": cause.author if cause else "",
        "victim": violation.victim,
        "message": violation.message,
        "cause": str(cause) if cause else "The log holds none that explains it.",
        "outcome": outcome_of(case, blind),
    }
    return {key: clean(text) for key, text in texts.items()} | {
        "fix": "" if case.resolved else clean_lines(violation.remedy),
        "start": millis(violation.since),
        "end": case.resolved and millis(case.resolved.time),
    }


def _every_violation(pasts: list[Past]) -> Iterator[bytes]:
    """A line of JSON for each, compressed. So one that is past the page's limits can still be found and linked to."""
    packer = zlib.compressobj()
    for past in pasts:
        blind = past.recording.covered.blind()
        for case in past.cases.values():
            yield packer.compress(to_json(_searchable(case, blind)) + b"\n")
    yield packer.flush()


def _values(pasts: list[Past]) -> dict[str, list[str]]:
    opened = [case.opened for past in pasts for case in past.cases.values()]
    found = {
        "cluster": {each.cluster for each in opened},
        "rule": {each.rule for each in opened},
        "namespace": {each.subject.namespace or "" for each in opened},
        "node": {each.node or "" for each in opened},
        "actor": {each.cause.actor or "" for each in opened if each.cause},
    }
    return {name: sorted(values - {""})[:_OFFERED] for name, values in found.items()}


def _were_short(pasts: list[Past]) -> list[tuple[str, str]]:
    """Lists the workloads that lacked ready pods for a minute or more, the longest first."""
    spells = [
        (span, f"{past.recording.cluster}: {workload}" if len(pasts) > 1 else workload)
        for past in pasts
        for workload, span in past.short_for.items()
        if span >= MINUTE
    ]
    return [(workload, duration(span)) for span, workload in sorted(spells, reverse=True)[:_OFFERED]]


def render(pasts: list[Past]) -> str:
    by_cluster = {past.recording.cluster: past for past in pasts}
    axis = Axis(min(past.start for past in pasts), max(past.end for past in pasts))
    every = incidents(case for past in pasts for case in past.cases.values())
    blind = [
        replace(period, why=f"{period.why} (cluster {name})") if len(pasts) > 1 else period
        for name, past in by_cluster.items()
        for period in past.recording.covered.blind(past.start, past.end)
    ]
    shown = cards(every, axis.end, lambda cases: context_of(by_cluster[cases[0].opened.cluster], cases))
    left_out = every[len(shown) :]
    return standalone_page(
        "report.html",
        ("page.js", "report.js"),
        cluster=some(by_cluster),
        several=len(pasts) > 1,
        axis=axis,
        incidents=every,
        cards=shown,
        left_out=len(left_out),
        left_out_open=sum(1 for incident in left_out if incident.still_open),
        still_open=sum(len(incident.still_open) for incident in every),
        filter_fields=[name for name in Filters.__struct_fields__ if name != "cluster" or len(pasts) > 1],
        violations=sum(len(past.cases) for past in pasts),
        packed=b64encode(b"".join(_every_violation(pasts))).decode(),
        blind=last_few(sorted(blind, key=lambda period: period.start), BLIND_PERIODS),
        blind_count=len(blind),
        caveats=[caveat for past in pasts for caveat in past.recording.covered.caveats(past.recording.asked)[:1]],
        scopes={
            name: scope_with_exceptions(all_rules(), past.engine.state, snapshot_after(past.recording, past.engine))
            for name, past in by_cluster.items()
        },
        short=_were_short(pasts),
        estimated=any(past.recording.estimated for past in pasts),
        filters={},
        values=_values(pasts),
        link=lambda violation: f"#violation-{violation.id}",
    )
