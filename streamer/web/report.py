"""One HTML file that loads nothing: the incidents, on a timeline and one by one."""

from base64 import b64encode
from dataclasses import replace
from hashlib import sha256

from streamer.model.incidents import incidents
from streamer.model.text import some
from streamer.query.story.what_happened import Past
from streamer.web.cards import Axis, cards
from streamer.web.rendering import asset, page


def render(pasts: list[Past]) -> str:
    style, script = asset("page.css"), asset("page.js") + asset("report.js")
    hashes = {
        name: b64encode(sha256(text.encode()).digest()).decode()
        for name, text in (("style", style), ("script", script))
    }
    by_cluster = {past.recording.cluster: past for past in pasts}
    axis = Axis(min(past.start for past in pasts), max(past.end for past in pasts))
    every = incidents(case for past in pasts for case in past.cases.values())
    blind = [
        replace(period, why=f"{period.why} (cluster {name})") if len(pasts) > 1 else period
        for name, past in by_cluster.items()
        for period in past.recording.covered.blind(past.start, past.end)
    ]
    return page(
        "report.html",
        cluster=some(by_cluster),
        several=len(pasts) > 1,
        axis=axis,
        incidents=every,
        cards=cards(every, axis.end, by_cluster),
        violations=sum(len(past.cases) for past in pasts),
        blind=sorted(blind, key=lambda period: period.start),
        kinds=sorted({kind for past in pasts for kind in past.engine.visibility.listed}),
        estimated=any(past.recording.estimated for past in pasts),
        style=style,
        script=script,
        hashes=hashes,
        filters={},
        link=lambda violation: f"#violation-{violation.id}",
    )
