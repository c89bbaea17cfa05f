"""A Pending pod fits no node, and no autoscaler will change that.

No node accepts it by selector, affinity and lasting taints, and no other rule explains why. It is reported only when
the cluster has nothing but masters, or the pod asks for a master: any other such pod may be waiting for a new node.

Severity: warning.

Remedy: the message says what each node holds against the pod. Change the pod, or the taint or label in its way.
"""

from collections import Counter

from streamer.model.objects import Pod
from streamer.model.text import count
from streamer.model.violations import Cause
from streamer.placement.fit import label_refusal, refusal
from streamer.placement.roles import asks_for_master
from streamer.placement.taints import untolerated
from streamer.rules import common, remedies
from streamer.rules.api import Check, Cluster, Finding, Scope


def _remedy(cluster: Cluster, pod: Pod) -> str:
    for master in cluster.masters():
        if not label_refusal(pod.placement, master.node):
            blocking = untolerated(pod.placement, master.lasting)
            if not set(blocking) & set(master.guards):
                return remedies.untaint(master, blocking)
            advice = f"First make its manifest tolerate {', '.join(map(str, blocking))}, or add a worker node."
            break
    else:
        advice = "First correct the selector or affinity in its manifest, or label a node to match."
    return remedies.steps(remedies.note(advice), remedies.delete(pod))


class FitsNoNode(Check[Pod]):
    scope = Scope.PENDING_POD
    needs = ("Node", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return (
            (cluster.masters_only or asks_for_master(pod.placement))
            and common.fits_nowhere(cluster, pod)
            and not common.stranded_by_spelling(cluster, pod)
            and not common.stranded_by_selector(cluster, pod)
        )

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        return common.own_change(cluster, pod)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        masters = cluster.masters()
        reasons = Counter(str(refusal(pod.placement, master.node, master.lasting)) for master in masters)
        why = "; ".join(f"on {count(number, 'master')}, {reason}" for reason, number in sorted(reasons.items()))
        return Finding(
            "warning",
            f"{common.pod_family(pod)} fit no node",
            f"{common.pod_title(pod)} fits none of {count(len(cluster.nodes()), 'node')}: "
            f"{why or 'it asks for a master, and this cluster shows none'}.",
            _remedy(cluster, pod),
        )
