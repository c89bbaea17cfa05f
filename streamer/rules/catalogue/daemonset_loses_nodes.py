"""A DaemonSet would no longer be eligible for a node where it has a pod.

Only `whatif` reports this.

Severity: warning.

Remedy: keep the DaemonSet eligible or, if the change is meant, add an exception.
"""

from collections.abc import Iterator

from streamer.model.violations import Subject
from streamer.rules import remedies
from streamer.rules.api import Cluster, Finding
from streamer.rules.prospects import Harm, Prospect
from streamer.rules.questions import group_of


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    for change in prospect.daemons:
        daemon = change.daemon
        for node, why in change.lost.items():
            finding = Finding(
                "warning",
                f"{daemon.title} would lose nodes",
                f"{daemon.title} has a pod on {node}, and would no longer be eligible for it, because {why}.",
                remedies.note("Keep it eligible or, if this is meant, add an exception for daemonset-loses-nodes."),
                group=group_of(daemon.obj),
            )
            yield Harm(Subject.of(daemon.obj), node, finding)
