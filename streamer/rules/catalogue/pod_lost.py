"""An evicted pod has no controller to make it again.

Only `whatif` reports this.

Severity: warning; info if it has an owner that is no controller, since that may make it again.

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
        maybe = f" Its owner, {pod.owner.kind} {pod.owner.name}, may do so." if pod.owner else ""
        finding = Finding(
            "info" if pod.owner else "warning",
            "Pods that have no controller would be lost",
            f"{pod_title(pod)} would be evicted from {pod.node}, and has no controller to make it again.{maybe}",
            remedies.note("Keep its manifest, and create it again afterwards."),
        )
        yield Harm(Subject.of(pod), pod.node, finding)
