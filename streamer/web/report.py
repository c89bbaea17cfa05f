"""One HTML file that loads nothing: the incidents, on a timeline and one by one."""

from dataclasses import replace

from streamer.model.incidents import incidents
from streamer.model.text import some
from streamer.query.live.filters import Filters
from streamer.query.story.what_happened import Past
from streamer.web.cards import BLIND_PERIODS, Axis, cards
from streamer.web.rendering import standalone_page
from streamer.web.shown import last_few


def render(pasts: list[Past]) -> str:
    by_cluster = {past.recording.cluster: past for past in pasts}
    axis = Axis(min(past.start for past in pasts), max(past.end for past in pasts))
    every = incidents(case for past in pasts for case in past.cases.values())
    blind = [
        replace(period, why=f"{period.why} (cluster {name})") if len(pasts) > 1 else period
        for name, past in by_cluster.items()
        for period in past.recording.covered.blind(past.start, past.end)
    ]
    shown = cards(every, axis.end, by_cluster)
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
        blind=last_few(sorted(blind, key=lambda period: period.start), BLIND_PERIODS),
        blind_count=len(blind),
        kinds=sorted({kind for past in pasts for kind in past.engine.visibility.listed}),
        estimated=any(past.recording.estimated for past in pasts),
        filters={},
        link=lambda violation: f"#violation-{violation.id}",
    )
