"""An evicted pod has no controller to make it again.

Only `whatif` reports this.

Severity: warning.

Remedy: keep the pod's manifest, and create it again afterwards.
"""

from collections.abc import Iterator

from streamer.model.violations import Subject
from streamer.rules import remedies
from streamer.rules.api import Cluster, Finding
from streamer.rules.prospects import Harm, Prospect
from streamer.rules.wording import pod_title


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    for pod in prospect.lost:
        finding = Finding(
            "warning",
            "Pods that have no controller would be lost",
            f"{pod_title(pod)} would be evicted from {pod.node}, and has no controller to make it again.",
            remedies.note("Keep its manifest, and create it again afterwards."),
        )
        yield Harm(Subject.of(pod), pod.node, finding)
