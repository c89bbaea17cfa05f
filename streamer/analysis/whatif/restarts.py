"""The workloads whose pods a pull request leaves running, though it may keep them from coming back after a restart."""

from collections.abc import Iterator, Sequence

from streamer.analysis.whatif.edits import Edit
from streamer.analysis.whatif.quotas import Quotas
from streamer.engine.state.cluster import ClusterState
from streamer.model.kinds import Kind
from streamer.model.objects import CronJob, DaemonSet, LimitRange, Namespace, Pod, ResourceQuota, Workload
from streamer.model.snapshot import Manifests
from streamer.rules.daemons import eligible
from streamer.scheduling.filters import pod_affinity
from streamer.scheduling.next_pod import next_pod
from streamer.scheduling.node_sets import union
from streamer.scheduling.pod_request import request_of

_KINDS: tuple[Kind, ...] = ("DaemonSet", "Deployment", "StatefulSet", "CronJob")


def next_pod_without_companion(workload: Workload, state: ClusterState) -> Pod | None:
    """Returns the workload's next pod, if no node has the pods that its affinity wants beside it."""
    if not (workload.demands and workload.demands.near):
        return None
    pod = next_pod(workload, state)
    refused = pod_affinity.refuse(request_of(pod, state), state.layout)
    lonely = union(nodes for why, nodes in refused.items() if isinstance(why, pod_affinity.NoCompanion))
    return pod if lonely == state.layout.nodes.all else None


def _makes_pods(workload: Workload, state: ClusterState) -> bool:
    if isinstance(workload, DaemonSet):
        daemon = state.daemons.get((workload.namespace, workload.name))
        return daemon is not None and state.search.ask((eligible, daemon))
    return workload.replicas != 0 and not (isinstance(workload, CronJob) and workload.paused)


def bystanders(
    before: ClusterState, after: ClusterState, manifests: Manifests, edited: Sequence[Edit]
) -> Iterator[Workload]:
    """Yields those that would come back today, and that get other rules of admission or may lose a companion."""
    objects = manifests.objects.values()
    namespaces = {obj.namespace for obj in objects if isinstance(obj, ResourceQuota | LimitRange)}
    namespaces |= {obj.name for obj in objects if isinstance(obj, Namespace)}
    if not (namespaces or edited):
        return
    replaced = {edit.key for edit in edited if edit.replaces}
    quotas = Quotas(before)
    for kind in _KINDS:
        for name, today in sorted(before.objects[kind].items()):
            workload = after.objects[kind][name]
            may_lose_companion = edited and workload.demands and workload.demands.near
            if workload.namespace not in namespaces and not may_lose_companion:
                continue
            if (kind, *name) in replaced or not _makes_pods(workload, after):
                continue
            if not quotas.refusal_of_next(today) and not next_pod_without_companion(today, before):
                yield workload
