"""The lost nodes would leave no API server, or no majority of etcd.

Only `whatif --lose` reports this. The change is "not proved" instead if there is only one master, or if nothing shows
that etcd runs on the masters.

Severity: critical.

Remedy: spread the masters, so that no one failure takes half of them.
"""

from collections.abc import Iterator

from streamer.model.text import some
from streamer.model.violations import Finding, Subject
from streamer.rules import remedies
from streamer.rules.api import Cluster
from streamer.rules.prospects import Harm, Prospect


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    loss = prospect.control_plane
    if loss is None or not loss.certain:
        return
    down = some([name for name in loss.members if name not in loss.left])
    if loss.part == "etcd":
        result = f"etcd would have {len(loss.left)} of its {len(loss.members)} members, which is no majority"
    else:
        result = "no API server would be left"
    finding = Finding(
        "critical",
        "The control plane would be down",
        f"Without {down}, {result}. No pod would be made again or placed until that is mended.",
        remedies.note("Spread the masters, so that no one failure takes half of them, and mend any that is not Ready."),
    )
    yield Harm(Subject("ControlPlane", None, loss.part), "", finding)
