"""A Pending pod fits no node, and no autoscaler will change that.

No node accepts it by selector, affinity and lasting taints, and no other rule explains why. It may be waiting for a
new node, so it is given 15 minutes, unless the cluster has nothing but masters or the pod asks for one.

Severity: warning.

Remedy: the message says what each node holds against the pod, and names a near miss: a node that has lost the label, or
a `beta.` label for a stable one. Change the pod, or the taint or label in its way.
"""

from streamer.model.objects import Pod
from streamer.model.text import count
from streamer.model.times import STUCK
from streamer.model.violations import Cause
from streamer.policy.roles import asks_for_master
from streamer.rules import stranded
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.questions import fits_nowhere, group_of, stranded_by_selector, stranded_by_spelling
from streamer.rules.wording import pod_family, pod_title


def _hopeless(cluster: Cluster, pod: Pod) -> bool:
    return cluster.masters_only or asks_for_master(pod.placement)


class FitsNoNode(Check[Pod]):
    scope = Scope.PENDING_POD
    needs = ("Node", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return (
            fits_nowhere(cluster, pod)
            and (_hopeless(cluster, pod) or cluster.passed(cluster.since(pod, "created", pod.created) + STUCK))
            and not stranded_by_spelling(cluster, pod)
            and not stranded_by_selector(cluster, pod.namespace, pod.placement)
        )

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        return stranded.cause_for(cluster, pod, pod.placement)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        found = stranded.why_stranded(cluster, pod.placement)
        no_master = asks_for_master(pod.placement) and not cluster.masters()
        why = "it asks for a master, and this cluster shows none" if no_master else found.reasons
        return Finding(
            "warning",
            f"{pod_family(pod)} fit no node",
            f"{pod_title(pod)} fits none of {count(len(cluster.nodes()), 'node')}: {why}.{found.near_miss}",
            stranded.way_out(pod.placement, found),
            group=group_of(pod),
        )
