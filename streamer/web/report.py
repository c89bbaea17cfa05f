"""One HTML file that loads nothing: the incidents, on a timeline and one by one."""

from base64 import b64encode
from hashlib import sha256

from streamer.query.past import Past
from streamer.web.cards import Axis, cards
from streamer.web.rendering import asset, page


def render(past: Past) -> str:
    style, script = asset("page.css"), asset("page.js") + asset("report.js")
    hashes = {
        name: b64encode(sha256(text.encode()).digest()).decode()
        for name, text in (("style", style), ("script", script))
    }
    recording = past.recording
    return page(
        "report.html",
        cluster=recording.cluster,
        axis=Axis(past.start, past.end),
        incidents=past.incidents,
        cards=cards(past.incidents, past.end, past),
        violations=len(past.cases),
        blind=recording.covered.blind(past.start, past.end),
        kinds=sorted(past.engine.visibility.listed),
        estimated=recording.estimated,
        style=style,
        script=script,
        hashes=hashes,
        filters={},
        link=lambda violation: f"#violation-{violation.id}",
    )
