"""A Deployment or StatefulSet still runs, but will not come back from a restart.

It has live pods on nodes, yet no node could ever accept their successors: by selector, affinity, lasting taints,
RuntimeClass, bound volumes and size. Kubernetes checks these only when it places a pod, so a label that was taken off
weeks ago bites at the next rollout or reboot. A StatefulSet is judged pod by pod, since each has its own volume. It is
silent if a NodePool may make a node for the pod. Where an imposed selector already strands or refuses its pods,
`default-selector-conflict` is reported instead.

Severity: warning, after a minute.

Remedy: put the label back, or change the workload to fit.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from streamer.model.objects import NO_DEMANDS, Deployment, Pod, StatefulSet, Workload
from streamer.model.text import count, some
from streamer.model.violations import Cause, latest
from streamer.rules import remedies, stranded
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.questions import group_of, node_pool_may_take, stranded_by_selector
from streamer.rules.wording import workload_title
from streamer.scheduling.fit import accepts
from streamer.scheduling.imposed import clashes
from streamer.scheduling.next_pod import next_pod, replica_named, successor
from streamer.scheduling.pod_request import Needs, needs_of


def _selector_to_blame(cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
    imposed = cluster.imposed(workload.namespace)
    waiting = [replica.placement for replica in cluster.replicas(workload) if replica.platform is None]
    return imposed is not None and (
        bool(clashes(workload.placement, imposed.selector))
        or any(stranded_by_selector(cluster, workload.namespace, placement) for placement in waiting)
    )


def _has_a_home(cluster: Cluster, pod: Pod) -> bool:
    needs = needs_of(pod, cluster)
    return cluster.any_node(accepts, needs.nameless()) or node_pool_may_take(cluster, needs)


def _from_the_template(cluster: Cluster, workload: Workload) -> Iterator[tuple[str, Pod]]:
    """Yields its next pod. A StatefulSet with volumes gives one for each replica, with that replica's name."""
    made = next_pod(workload, cluster)
    if isinstance(workload, StatefulSet) and workload.claim_templates and cluster.knows("PersistentVolume", ""):
        for name in workload.pod_names():
            yield name, replica_named(made, workload, name)
    else:
        yield "", made


def _like_those_running(cluster: Cluster, workload: Workload, name: str, made: Pod) -> list[Pod]:
    """Returns the successor of each sort of running pod, which shows what webhooks add to the template."""
    pods = cluster.pods_of(workload)
    rolling_out = any(not pod.node for pod in pods)  # `pod-fits-no-node` speaks of the new template then
    sorts = {(pod.placement, pod.demands): pod for pod in pods if name in ("", pod.name) and cluster.node(pod.node)}
    again = (successor(sorts[sort], workload, cluster) for sort in sorted(sorts, key=repr))
    found = []
    for pod in again:
        # Only a running pod shows that a resource of its template is met through a device claim.
        as_it_runs = rolling_out or (pod.demands is not None and pod.demands.devices)
        found.append(replace(made, placement=pod.placement, demands=pod.demands if as_it_runs else made.demands))
    return found


def _homeless(cluster: Cluster, workload: Workload) -> Pod | None:
    """Returns the successor of the first of its running pods that could not come back."""
    runtime_class = (workload.demands or NO_DEMANDS).runtime_class
    only_its_pods_tell = bool(runtime_class) and cluster.get("RuntimeClass", "", runtime_class) is None
    for name, made in _from_the_template(cluster, workload):
        template_fits = _has_a_home(cluster, made)
        if only_its_pods_tell or not template_fits:
            running = _like_those_running(cluster, workload, name, made)
            if running and not any(_has_a_home(cluster, each) for each in running):
                return running[0] if template_fits else made
    return None


def _lost_by_its_host(cluster: Cluster, workload: Workload, needs: Needs) -> stranded.Stranded:
    """With no history, the node that it runs on shows what was lost."""
    found = stranded.why_stranded(cluster, needs)
    if found.near_miss:
        return found
    for host in filter(None, map(cluster.node, cluster.hosts(workload))):
        lacked = {key: value for key, value in needs.placement.selector if key not in host.node.labels}
        if (
            lacked
            and all(map(cluster.policy.may_label, lacked))
            and accepts(needs, host.with_labels(host.node.labels | lacked))
        ):
            near_miss = f" {host.name}, where it runs, may have lost the label."
            return found._replace(near_miss=near_miss, relabelling=stranded.Relabelling(host.name, lacked))
    return found


class FitsNoNode(Check[Deployment | StatefulSet]):
    scope = Scope.WORKLOAD
    needs = ("Node", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
        return (
            cluster.all_nodes_known and bool(_homeless(cluster, workload)) and not _selector_to_blame(cluster, workload)
        )

    def cause(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Cause | None:
        pod = _homeless(cluster, workload)
        assert pod
        needs = needs_of(pod, cluster)
        runtime = cluster.get("RuntimeClass", "", (workload.demands or NO_DEMANDS).runtime_class)
        return latest(stranded.cause_for(cluster, workload, needs.nameless()), cluster.change(runtime, "spec"))

    def describe(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Finding:
        pod = _homeless(cluster, workload)
        assert pod
        needs = needs_of(pod, cluster)
        title = workload_title(workload)
        found = _lost_by_its_host(cluster, workload, needs)
        runtime_class = (workload.demands or NO_DEMANDS).runtime_class
        added_by_runtime = runtime_class and needs.placement.selector != workload.placement.selector
        source = f" That selector comes from its RuntimeClass {runtime_class}." if added_by_runtime else ""
        if imposed := cluster.imposed(workload.namespace):
            source = f" Admission adds {imposed}."
        return Finding(
            "warning",
            f"{title} will not come back from its next restart",
            f"{title} still runs on {some(cluster.hosts(workload), 3)}, but a new pod of it fits none of "
            f"{count(len(cluster.nodes()), 'node')}: {found.reasons}.{source}{found.near_miss}",
            remedies.steps(
                stranded.way_out(cluster, pod, found), remedies.note("Until then, do not restart its pods.")
            ),
            group=group_of(workload),
        )
