"""A Deployment or StatefulSet still runs, but will not come back from a restart.

It has live pods on nodes, yet no node accepts its template, or any of those pods, by selector, affinity and lasting
taints. Kubernetes checks these only when it places a pod, so a label that was taken off weeks ago bites at the next
rollout or reboot. Where an imposed selector is to blame, `default-selector-conflict` is reported instead.

Severity: warning, after a minute.

Remedy: put the label back, or change the workload to fit.
"""

from streamer.model.objects import Deployment, StatefulSet
from streamer.model.text import count, some
from streamer.model.violations import Cause
from streamer.rules import remedies, stranded
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.questions import group_of, stranded_by_selector
from streamer.rules.wording import workload_title
from streamer.scheduling.fit import accepts
from streamer.scheduling.imposed import clashes


def _selector_to_blame(cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
    imposed = cluster.imposed(workload.namespace)
    waiting = [replica.placement for replica in cluster.replicas(workload) if replica.platform is None]
    return imposed is not None and (
        bool(clashes(workload.placement, imposed.selector))
        or any(stranded_by_selector(cluster, workload.namespace, placement) for placement in waiting)
    )


def _lost_by_its_host(cluster: Cluster, workload: Deployment | StatefulSet) -> stranded.Stranded:
    """With no history, the node that it runs on shows what was lost."""
    found = stranded.why_stranded(cluster, workload.placement)
    if found.near_miss:
        return found
    for host in filter(None, map(cluster.node, cluster.hosts(workload))):
        lacked = {key: value for key, value in workload.placement.selector if key not in host.node.labels}
        if lacked and accepts(workload.placement, host.with_labels(host.node.labels | lacked)):
            near_miss = f" {host.name}, where it runs, may have lost the label."
            return found._replace(near_miss=near_miss, relabel=remedies.label(host, lacked))
    return found


class FitsNoNode(Check[Deployment | StatefulSet]):
    scope = Scope.WORKLOAD
    needs = ("Node", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
        if not cluster.all_nodes_known or cluster.any_node(accepts, workload.placement):
            return False
        # Admission can add tolerations that the template lacks.
        running = {replica.placement for replica in cluster.replicas(workload) if replica.platform is not None}
        fit = [placement for placement in running if cluster.any_node(accepts, placement)]
        return bool(running) and not fit and not _selector_to_blame(cluster, workload)

    def cause(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Cause | None:
        return stranded.cause_for(cluster, workload, workload.placement)

    def describe(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Finding:
        title, found = workload_title(workload), _lost_by_its_host(cluster, workload)
        return Finding(
            "warning",
            f"{title} will not come back from its next restart",
            f"{title} still runs on {some(cluster.hosts(workload), 3)}, but a new pod of it fits none of "
            f"{count(len(cluster.nodes()), 'node')}: {found.reasons}.{found.near_miss}",
            remedies.steps(
                stranded.way_out(workload.placement, found), remedies.note("Until then, do not restart its pods.")
            ),
            group=group_of(workload),
        )
