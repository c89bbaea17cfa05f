"""The page of `evidence`, in real Chromium."""

import re

from streamer import __version__
from streamer.model.events import Tick
from tests import builders as b
from tests.lab.browser import assert_accessible, browse
from tests.lab.processes import streamer
from tests.timeline import Timeline


def test_it_names_every_pod_and_a_fresh_breach_is_not_among_what_was_not_seen(write):
    miner, ledger = b.workload("Deployment", "miner"), b.workload("Deployment", "ledger", "payments")
    timeline = Timeline(b.pci(), b.worker(), *(b.replica(ledger, f"ledger-{n}", "pci-0") for n in range(5))).wait(71)
    timeline.add(Tick, complete=dict.fromkeys(["Node", "Pod"], timeline.now)).wait(3)
    timeline.put(*(b.replica(miner, f"miner-{n}", "pci-0") for n in range(13))).wait(6.7)
    source, config = write("today.export", timeline.export()), write("policy.yaml", {"pools": [b.PCI]})
    out = source.with_name("evidence.html")
    said = streamer("evidence", source, "--pool", "pci", "--config", config, "--out", out, exits=(1,)).stdout
    with browse(out.as_uri()) as page:
        head, body = page.inner_text("header"), page.inner_text("main")
        assert re.search(rf"Made on 20\d\d-\d\d-\d\d by Streamer {__version__}, from today.export", head)
        assert "87.9% of that" in head and "87.9% of that" in said
        assert all(f"miner-{n} on pci-0" in body for n in range(13))
        assert "ledger-4 on pci-0" in page.text_content("main")
        assert "the end" in page.locator("tr", has_text="Deployment/miner").inner_text()
        assert re.search(r"Not seen\s+Nothing\.\s+Watched, and perhaps not complete", body)
        assert_accessible(page)
