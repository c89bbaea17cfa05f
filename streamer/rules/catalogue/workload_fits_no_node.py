"""A Deployment or StatefulSet still runs, but will not come back from a restart.

It has live pods on nodes, yet no node could ever accept their successors: by selector, affinity, lasting taints,
RuntimeClass, bound volumes and size. Kubernetes checks these only when it places a pod, so a label that was taken off
weeks ago bites at the next rollout or reboot. A StatefulSet is judged pod by pod, since each has its own volume. It is
silent if a NodePool may make a node for the pod. Where an imposed selector is to blame, `default-selector-conflict` is
reported instead.

Severity: warning, after a minute.

Remedy: put the label back, or change the workload to fit.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from streamer.model.objects import NO_DEMANDS, Deployment, StatefulSet, Workload
from streamer.model.text import count, some
from streamer.model.violations import Cause, latest
from streamer.rules import remedies, stranded
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.questions import group_of, node_pool_may_take, stranded_by_selector
from streamer.rules.wording import workload_title
from streamer.scheduling.admission import pod_from, pod_names
from streamer.scheduling.applicant import Needs, needs_of
from streamer.scheduling.fit import accepts
from streamer.scheduling.imposed import clashes


def _selector_to_blame(cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
    imposed = cluster.imposed(workload.namespace)
    waiting = [replica.placement for replica in cluster.replicas(workload) if replica.platform is None]
    return imposed is not None and (
        bool(clashes(workload.placement, imposed.selector))
        or any(stranded_by_selector(cluster, workload.namespace, placement) for placement in waiting)
    )


def _has_a_home(cluster: Cluster, needs: Needs) -> bool:
    return cluster.any_node(accepts, needs.nameless()) or node_pool_may_take(cluster, needs)


def _successors(cluster: Cluster, workload: Workload) -> Iterator[tuple[str, Needs]]:
    """Yields what a new pod would need. A StatefulSet with volumes gives one for each pod, with that pod's name."""
    made = pod_from(workload, cluster)
    if isinstance(workload, StatefulSet) and workload.claim_templates and cluster.knows("PersistentVolume", ""):
        for name in pod_names(workload):
            yield name, needs_of(replace(made, claims=workload.claims_of(name)), cluster)
    else:
        yield "", needs_of(made, cluster)


def _as_running(cluster: Cluster, workload: Workload, name: str, needs: Needs) -> set[Needs]:
    """The same needs, as each running pod has them: admission can add tolerations and selectors to a template."""
    pods = cluster.pods_of(workload)
    rolling_out = any(not pod.node for pod in pods)  # `pod-fits-no-node` speaks of the new template then
    runtime = cluster.get("RuntimeClass", "", (workload.demands or NO_DEMANDS).runtime_class)
    found = set()
    for pod in pods:
        if name in ("", pod.name) and cluster.node(pod.node):
            placement = pod.placement
            if runtime:
                placement = replace(
                    placement, selector=tuple(sorted({*placement.selector, *runtime.placement.selector}))
                )
            requests = (pod.demands or NO_DEMANDS).requests if rolling_out else needs.requests
            found.add(Needs(placement, requests, needs.mounts))
    return found


def _homeless(cluster: Cluster, workload: Workload) -> Needs | None:
    """What the first of its running pods that could not come back would need."""
    runtime_class = (workload.demands or NO_DEMANDS).runtime_class
    only_its_pods_tell = bool(runtime_class) and cluster.get("RuntimeClass", "", runtime_class) is None
    for name, needs in _successors(cluster, workload):
        template_fits = _has_a_home(cluster, needs)
        if only_its_pods_tell or not template_fits:
            running = _as_running(cluster, workload, name, needs)
            if running and not any(_has_a_home(cluster, each) for each in sorted(running, key=repr)):
                return min(running, key=repr) if template_fits else needs
    return None


def _lost_by_its_host(cluster: Cluster, workload: Workload, needs: Needs) -> stranded.Stranded:
    """With no history, the node that it runs on shows what was lost."""
    found = stranded.why_stranded(cluster, needs)
    if found.near_miss:
        return found
    for host in filter(None, map(cluster.node, cluster.hosts(workload))):
        lacked = {key: value for key, value in needs.placement.selector if key not in host.node.labels}
        if lacked and accepts(needs, host.with_labels(host.node.labels | lacked)):
            near_miss = f" {host.name}, where it runs, may have lost the label."
            return found._replace(near_miss=near_miss, relabel=remedies.label(host, lacked))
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
        needs = _homeless(cluster, workload)
        assert needs
        runtime = cluster.get("RuntimeClass", "", (workload.demands or NO_DEMANDS).runtime_class)
        return latest(stranded.cause_for(cluster, workload, needs.nameless()), cluster.change(runtime, "spec"))

    def describe(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Finding:
        needs = _homeless(cluster, workload)
        assert needs
        title, found = workload_title(workload), _lost_by_its_host(cluster, workload, needs)
        runtime_class = (workload.demands or NO_DEMANDS).runtime_class
        added_by_runtime = runtime_class and needs.placement.selector != workload.placement.selector
        source = f" That selector comes from its RuntimeClass {runtime_class}." if added_by_runtime else ""
        return Finding(
            "warning",
            f"{title} will not come back from its next restart",
            f"{title} still runs on {some(cluster.hosts(workload), 3)}, but a new pod of it fits none of "
            f"{count(len(cluster.nodes()), 'node')}: {found.reasons}.{source}{found.near_miss}",
            remedies.steps(
                stranded.way_out(needs.placement, found), remedies.note("Until then, do not restart its pods.")
            ),
            group=group_of(workload),
        )
